"""The explorer in a real marimo page, which runs anywidgets but not ipywidgets."""

import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

import bqflow_widget as bq
from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from tests.support.jupyter import PATIENCE_MS, chromium
from tests.widget.driving import stuck_order
from tests.widget.looking import assert_readable, assert_selected

APP = """
import marimo

app = marimo.App(width="full")


@app.cell
def _():
    import bqflow_widget as bq

    bq.explore({url!r}, "order")
    return
"""


@contextmanager
def marimo_page(source, folder):
    (port,) = free_ports(1)
    (folder / "app.py").write_text(source)
    command = [sys.executable, "-m", "marimo", "run", folder / "app.py", "--headless"]
    command += ["--no-token", f"--host={LOOPBACK}", f"--port={port}"]
    environment = {
        "PYTHONPATH": str(Path(bq.__file__).parents[1]),
        "MARIMO_SKIP_UPDATE_CHECK": "1",
        **{f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "STATE", "CACHE")},
    }
    with running(command, ports=[port], env=environment), chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"http://{LOOPBACK}:{port}")
        yield page


def test_it_draws_and_gives_the_python_for_what_needs_a_form(latest_bunqueue, tmp_path):
    driver = latest_bunqueue
    stuck_order(driver)
    with marimo_page(APP.format(url=driver.url), tmp_path) as page:
        explorer = page.locator(".bqflow")
        assert_readable(explorer.locator(".bqf-node[data-id=order-charge]"))
        fix = explorer.get_by_role("region", name="Fix in Python")
        expect(fix).to_contain_text("marimo does not run")
        line = fix.locator("pre").inner_text()

        explorer.locator(".bqf-node[data-id=order-ship]").click()
        assert_selected(explorer, "order-ship")
        explorer.get_by_role("tab", name="Timeline").click()
        expect(explorer.locator(".bqt")).to_contain_text("charge")
        pane = explorer.get_by_role("region", name="In Python", exact=True)
        for tab, call in ("Create", "broker.add_chain("), ("Job methods", "job('order-ship')."):
            explorer.get_by_role("tab", name=tab).click()
            expect(pane).to_contain_text(call)
            expect(pane).to_contain_text("marimo does not run")

        explorer.get_by_role("switch", name="Live").click()
        expect(explorer.locator(".bqf-notice")).to_be_hidden()
        with bq.connect(driver.url, tcp=driver.tcp, writable=True) as broker:
            exec(line, {"broker": broker})
        driver.complete("order-steps")
        driver.complete("orders")
        expect(explorer.locator(".bqf-status")).to_have_text("DONE")
        expect(fix).to_be_hidden()
