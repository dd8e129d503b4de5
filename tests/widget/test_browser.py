"""The explorer in real JupyterLab, on a real broker."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.proxy import proxy_to
from tests.widget.driving import port_of, stuck_order
from tests.widget.looking import (
    IMPORT,
    assert_contrast,
    assert_readable,
    assert_selected,
    picture,
    sight,
)

HOSTILE = "<img src=x onerror=window.hacked=1> $x$ </style>"
LABELS_OVERLAP = """(head) => [...head.querySelectorAll(".bqt-tick, .bqt-idle")]
    .filter((label) => getComputedStyle(label).visibility === "visible")
    .map((label) => label.getBoundingClientRect())
    .some((box, index, all) => box.right > all[index + 1]?.left)"""

# What a change of theme does, if cytoscape's timer fires while JupyterLab hides the page.
MEASURE_WHILE_HIDDEN = """(canvas) => {
    canvas.hidden = true;
    canvas._cyreg.cy.resize();
    canvas.hidden = false;
}"""


@pytest.fixture(scope="module")
def broker():
    with driven_bunqueue() as driver:
        driver.stuck_large_flow()
        stuck_order(driver)
        stuck_order(driver, "refund", "bank closed")
        yield driver


def cell(url, *arguments, more=""):
    return f"{IMPORT}\ne = bq.explore({', '.join(map(repr, (url, *arguments)))}{more})\ne"


def writing(driver, job_id):
    broker = f"bq.connect({driver.url!r}, tcp={driver.tcp}, writable=True)"
    return f"{IMPORT}\ne = bq.explore({broker}, {job_id!r})\ne"


def test_the_failed_job_of_ten_thousand_is_on_the_first_screen(jupyter, broker):
    with jupyter.notebook(cell(broker.url, "fetch-3-5"), size=(1280, 800)) as notebook:
        explorer, failed = notebook.explorer, notebook.card("fetch-87-93")
        assert_readable(failed)
        expect(failed).to_be_in_viewport(ratio=0.99)
        expect(failed).to_have_attribute("aria-pressed", "true")
        expect(failed).to_contain_text("✕ failed")
        verdict = explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text(re.compile("STUCK.*ECONNRESET.*9,997 done · 1 failed"))
        expect(verdict).to_contain_text(re.compile(r"deletes this flow in \d+ min"))
        assert_readable(notebook.card("fetch-3-5"))
        expect(explorer.locator(".bqf-node")).to_have_count(8)
        expect(picture(notebook.page)).to_be_hidden()

        explorer.get_by_role("button", name="Group region ×97").dblclick()
        expect(explorer.get_by_role("button", name="Group region ×77")).to_have_count(1)
        assert_readable(notebook.card("region-0"))
        explorer.get_by_role("button", name="Fit").click()
        assert sight(explorer.get_by_role("button", name="Group region ×77"))["in_view"]
        verdict.get_by_role("button", name="Show").click()
        eventually(lambda: sight(failed)["text_pixels"] >= 11)
        assert_readable(failed)
        explorer.get_by_role("button", name="Close groups").click()
        expect(explorer.locator(".bqf-node")).to_have_count(8)

        explorer.get_by_role("combobox", name="Find a job").fill("fetch-50-7")
        explorer.get_by_role("option").first.click()
        assert_selected(explorer, "fetch-50-7")
        assert_readable(notebook.card("fetch-50-7"))
        assert notebook.value("e.selected") == "fetch-50-7"
        assert notebook.errors == []


def test_clicks_links_errors_and_the_wheel(jupyter, broker):
    with jupyter.notebook(cell(broker.url), "print('\\n' * 200)") as notebook:
        page, explorer = notebook.page, notebook.explorer
        explorer.get_by_role("tab", name="Flows").click()
        explorer.get_by_role("textbox", name="Name").fill("refu")
        expect(explorer.locator(".bqf-flow")).to_have_count(1)
        explorer.get_by_role("button", name="refund").click()
        notebook.card("refund-ship").click()
        assert_selected(explorer, "refund-ship")
        explorer.get_by_text("Raw JSON").click()
        expect(explorer.locator("[data-section='Raw JSON'] pre")).to_contain_text('"parentId"')

        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("https://dashboard.invalid/flows?root=order&node=order-ship")
        box.press("Enter")
        assert_selected(explorer, "order-ship")
        explorer.get_by_role("button", name="Back").click()
        assert_selected(explorer, "refund-ship")
        box.fill("nobody")
        box.press("Enter")
        expect(explorer.get_by_role("alert")).to_contain_text("has no job 'nobody'")
        assert_readable(notebook.card("refund-charge"))
        explorer.get_by_role("button", name="Dismiss").click()
        expect(explorer.get_by_role("alert")).to_have_count(0)

        canvas = explorer.locator(".bqf-canvas")
        canvas.evaluate(MEASURE_WHILE_HIDDEN)
        expect(canvas.locator("canvas").last).not_to_have_attribute("width", "0")

        card = notebook.card("refund")
        left, top, width = sight(card)["place"]
        card.hover()
        page.mouse.down()
        page.mouse.move(
            card.bounding_box()["x"] + width / 2 + 40, card.bounding_box()["y"], steps=4
        )
        page.mouse.up()
        assert sight(card)["place"][0] > left + 20
        assert notebook.value("e.selected") == "refund-ship"
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        page.keyboard.up("Control")
        eventually(lambda: sight(card)["place"][2] > width)
        place, top = sight(card)["place"], explorer.bounding_box()["y"]
        page.mouse.wheel(0, 120)
        eventually(lambda: explorer.bounding_box()["y"] < top)
        assert sight(card)["place"] == place
        assert notebook.errors == []


def test_the_keyboard_alone_reaches_every_job_and_deletes_no_cell(jupyter, broker):
    with jupyter.notebook(writing(broker, "report"), "1") as notebook:
        explorer, keys = notebook.explorer, notebook.page.keyboard
        expect(notebook.card("fetch-87-93")).to_be_visible()
        explorer.get_by_role("tab", name="Explore").focus()
        keys.press("Tab")
        keys.press("ArrowDown")
        expect(explorer.get_by_role("option").first).to_have_attribute("aria-setsize", "10000")
        keys.press("PageDown")
        expect(explorer.get_by_text("51–100 of 10,000")).to_be_visible()
        keys.press("ArrowUp")
        expect(explorer.get_by_text("1–50 of 10,000")).to_be_visible()
        keys.type("fetch-9-9")
        keys.press("Enter")
        assert_selected(explorer, "fetch-9-9")

        for _ in range(5):  # Past Fold, the two zoom buttons and Fit.
            keys.press("Tab")
        expect(notebook.card("fetch-9-9")).to_be_focused()
        keys.press("ArrowLeft")
        keys.press("Enter")
        assert_selected(explorer, "region-9")
        keys.type("ddx")
        explorer.get_by_role("button", name="Retry").first.focus()
        keys.type("ddx")
        for part in (".bqf-node[aria-pressed=true]", ".bqf-canvas", ".bqf-legend"):
            explorer.locator(part).first.click(position={"x": 8, "y": 8})
            keys.type("ddx")
        explorer.get_by_role("tab", name="Explore").press("ArrowRight")
        notebook.until("e.tool == 'timeline'")
        expect(notebook.page.locator(".jp-Notebook .jp-Cell")).to_have_count(2)


def test_tab_goes_down_the_screen_and_escape_closes_a_preview(jupyter, broker):
    with jupyter.notebook(writing(broker, "refund"), "1", size=(520, 1200)) as notebook:
        explorer, keys = notebook.explorer, notebook.page.keyboard
        remedies = explorer.locator(".bqf-remedies")
        retry = remedies.get_by_role("button", name="Retry")
        show = explorer.get_by_role("region", name="Verdict").get_by_role("button", name="Show")
        expect(retry).to_be_visible()
        show.press("Tab")
        expect(retry).to_be_focused()
        keys.press("Enter")
        expect(remedies.get_by_role("button", name="Yes, retry")).to_be_visible()
        expect(remedies.locator(".bqf-card")).to_be_focused()
        keys.press("Escape")
        expect(remedies.locator(".bqf-card")).to_be_hidden()
        expect(retry).to_be_focused()
        keys.press("Shift+Tab")
        expect(show).to_be_focused()

        remedies.get_by_role("button").last.press("Tab")
        expect(explorer.get_by_role("tab", name="Explore")).to_be_focused()
        keys.press("End")
        expect(explorer.get_by_role("tab", name="Flows")).to_have_attribute("aria-selected", "true")
        keys.press("Home")
        expect(explorer.get_by_role("tab", selected=True)).to_have_text("Overview")
        keys.press("ArrowRight")
        keys.press("ArrowRight")
        rows = explorer.get_by_role("listbox", name="Jobs over time")
        expect(rows).to_be_visible()
        eventually(lambda: not explorer.locator(".bqt-head").evaluate(LABELS_OVERLAP))
        rows.press("Tab")
        expect(explorer.locator(":focus")).to_have_count(0)

        explorer.get_by_role("tab", name="Timeline").press("ArrowRight")
        explorer.get_by_label("Method", exact=True).focus()
        expect(explorer.locator("select:focus")).to_have_css("box-shadow", re.compile("inset"))
        assert notebook.errors == []


def test_live_keeps_the_viewport_and_shows_a_lost_connection(jupyter, latest_bunqueue):
    latest_bunqueue.push(node("top", *[node(f"leaf-{n}") for n in range(12)], queue="tops"))
    long_ago = (time.time() - 51 * 60) // 1 * 1000
    latest_bunqueue.push(node("old", node("kid", queue="idle"), timestamp=long_ago))
    with (
        proxy_to(port_of(latest_bunqueue)) as proxy,
        jupyter.notebook(cell(proxy.url, "top")) as notebook,
    ):
        explorer = notebook.explorer
        notebook.card("leaf-2").click()
        explorer.get_by_role("button", name="Zoom out").click()
        explorer.get_by_role("switch", name="Live").click()
        activity = explorer.get_by_role("region", name="Activity")
        expect(activity).to_contain_text("jobs/s")
        place = notebook.card("leaf-2").bounding_box()
        failed = latest_bunqueue.fail()
        expect(notebook.card(failed)).to_contain_text("✕ failed")
        expect(activity.get_by_role("button").first).to_contain_text(f"{failed}failed")
        expect(notebook.card("leaf-2")).to_have_attribute("aria-pressed", "true")
        expect(explorer.get_by_role("button", name=f"Retry {failed}")).to_be_visible()
        eventually(lambda: notebook.card("leaf-2").bounding_box() == pytest.approx(place, abs=1))

        proxy.on_request = lambda data: "drop"
        proxy.disconnect()
        expect(explorer.locator(".bqf-live")).to_contain_text(re.compile(r"lost, read \d+ s ago"))
        expect(notebook.card(failed)).to_be_visible()
        proxy.on_request = lambda data: None
        expect(explorer.locator(".bqf-live")).not_to_contain_text("lost")

        notebook.run("e.live = False; e.show('old')")
        countdown = explorer.locator(".bqf-expiry.bqf-urgent")
        expect(countdown).to_contain_text(re.compile(r"deletes this flow in \d min \d+ s"))
        expect(countdown).not_to_have_text(countdown.inner_text())

        notebook.run("import threading; e.live = True")
        running = "[t for t in threading.enumerate() if t.name.startswith('bqflow')]"
        notebook.until(running)
        notebook.command("notebook:clear-all-cell-outputs")
        notebook.until(f"not {running}")
        assert notebook.errors == []


def test_both_themes_and_a_narrow_window_are_readable(jupyter, broker):
    with jupyter.notebook(cell(broker.url, "fetch-3-5")) as notebook:
        explorer, backgrounds = notebook.explorer, []
        for theme in ("light", "dark"):
            notebook.set_theme(theme)
            for tab, sign in [
                ("Overview", ".bqo-members"),
                ("Flows", ".bqf-flow"),
                ("Job methods", ".bqf-pane button:visible"),
                ("Create", ".bqf-pane button:visible"),
                ("Explore", ".bqf-node"),
            ]:
                explorer.get_by_role("tab", name=tab).click()
                expect(explorer.get_by_role("tab", selected=True)).to_have_text(tab)
                expect(explorer.locator(sign).first).to_be_visible()
                assert_contrast(explorer)
            colour = "(grid) => getComputedStyle(grid).backgroundColor"
            backgrounds.append(explorer.locator(".bqf-grid").evaluate(colour))
        assert backgrounds == ["rgb(255, 255, 255)", "rgb(21, 24, 29)"]

        notebook.page.set_viewport_size({"width": 480, "height": 900})
        eventually(lambda: explorer.bounding_box()["width"] < 480)
        eventually(lambda: sight(notebook.card("fetch-87-93"))["in_view"])
        assert_readable(notebook.card("fetch-87-93"))
        assert explorer.locator(".bqf-grid").evaluate("(g) => g.scrollWidth <= g.clientWidth")


def test_a_hidden_tab_two_views_and_two_explorers(jupyter, broker):
    cells = [
        f"{IMPORT}\nimport ipywidgets\nflow = bq.connect({broker.url!r}).flow('order')",
        "e = bq.explore(flow)\ntabs = ipywidgets.Tab([ipywidgets.HTML('first'), e])\ntabs",
        "e",
        "other = bq.explore(flow)\nother",
    ]
    with jupyter.notebook(*cells) as notebook:
        hidden, second, other = [notebook.page.locator(".bqflow").nth(n) for n in range(3)]
        expect(other).to_contain_text(re.compile(r"Recording of \d{4}-.* UTC"))
        expect(other).to_contain_text(re.compile(r"was due to delete this flow in \d+ min"))
        expect(other.get_by_role("switch")).to_have_count(0)
        second.locator("[data-id='order-ship']").click()
        assert_selected(second, "order-ship")
        notebook.run("tabs.selected_index = 1")
        assert_readable(hidden.locator("[data-id='order-ship'][aria-pressed='true']"))
        assert_selected(other, "order-charge")

        notebook.run("e.close()")
        expect(notebook.page.locator(".bqf-canvas")).to_have_count(1)
        expect(picture(notebook.page).first).to_be_visible()
        hidden.locator("[data-id='order']").click()  # The only explorer left is now the first.
        notebook.until("other.selected == 'order'")
        assert notebook.errors == []


def test_it_draws_while_the_next_cell_runs_and_again_after_a_reload(jupyter, broker, tmp_path):
    go_on = tmp_path / "go-on"
    busy = f"import os, time\nwhile not os.path.exists({str(go_on)!r}): time.sleep(0.05)"
    with jupyter.notebook(cell(broker.url, "order"), busy, run=False) as notebook:
        notebook.wait_for_kernel()
        notebook.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        assert_readable(notebook.card("order-charge"))
        notebook.card("order-ship").click()
        expect(notebook.explorer.get_by_text("waiting for the kernel")).to_be_visible()
        go_on.touch()
        assert_selected(notebook.explorer, "order-ship")
        expect(notebook.explorer.get_by_text("waiting for the kernel")).to_be_hidden()
        assert notebook.value("e._view.app is None")
        notebook.save()
        notebook.page.reload()
        assert_selected(notebook.explorer, "order-ship")
        expect(picture(notebook.page)).to_be_hidden()


def test_hostile_and_huge_text_stays_text_and_the_page_answers(jupyter, latest_bunqueue):
    data = {HOSTILE: "x" * (10 * 2**20 - 1000)}
    children = [node("bad", name=HOSTILE, data=data), node("self", queue="idle")]
    latest_bunqueue.push(node("top", *children, name=HOSTILE, queue="tops"))
    for _ in range(100):
        latest_bunqueue.send("AddLog", id="bad", message=HOSTILE * 1000)
    latest_bunqueue.fail(error=HOSTILE)
    with jupyter.notebook(cell(latest_bunqueue.url, "top")) as notebook:
        explorer = notebook.explorer
        expect(explorer.locator(".bqf-headline")).to_contain_text(HOSTILE)
        for title in ("Data", "Logs", "Raw JSON"):
            explorer.locator(f"[data-section='{title}'] summary").click()
            expect(explorer.locator(f"[data-section='{title}'] pre")).to_contain_text(HOSTILE)
        assert len(explorer.inner_html()) < 200_000
        explorer.get_by_role("tab", name="Flows").click()
        expect(explorer.locator(".bqf-flow")).to_contain_text(HOSTILE)
        explorer.get_by_role("tab", name="Overview").click()
        expect(explorer.locator(".bqo-open")).to_contain_text(HOSTILE)
        expect(notebook.page.locator("img[src='x'], mjx-container")).to_have_count(0)
        assert notebook.page.evaluate("window.hacked") is None
