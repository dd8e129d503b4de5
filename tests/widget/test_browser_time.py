"""The evidence of time, and the warning about a queue ahead, in real JupyterLab."""

import pytest
from playwright.sync_api import expect

import bqflow_widget as bq
from tests.brokers.bullmq.test_headway import FEED, add_flow
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.verdicts import verdict_with
from tests.widget.looking import IMPORT


@pytest.fixture
def driver():
    """Its worker stays listed without heartbeats, however long the browser takes."""
    with driven_bunqueue(env={"WORKER_TIMEOUT_MS": "600000"}) as driver:
        yield driver


def test_the_banner_warns_ahead_and_the_inspector_gives_the_times(jupyter, driver):
    driver.send("SetStallConfig", queue="certificates", config={"stallInterval": 600_000})
    driver.fill("certificates", 8)
    driver.drain("certificates")
    driver.push(node("reload", node("legacy", queue="certificates", name="other"), queue="proxies"))
    driver.register_worker("certificates", "proxie", name="renewer")
    driver.pull("certificates")
    source = f"{IMPORT}\nbq.explore(bq.connect({driver.url!r}), 'reload')"
    with jupyter.notebook(source, size=(1280, 900)) as notebook:
        verdict = notebook.explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("RUNNING")
        expect(verdict.locator(".bqf-caveats")).to_contain_text("proxies has no worker")

    with bq.connect(driver.url, patience=0.05) as broker:
        verdict_with("hung", broker, "reload")
    with jupyter.notebook(
        source.replace("'), ", "', patience=0.05), "), size=(1280, 900)
    ) as notebook:
        verdict = notebook.explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("probably hung")
        expect(verdict.locator(".bqf-caveats")).to_be_hidden()
        inspector = notebook.explorer.get_by_role("region", name="Selected job")
        expect(inspector).to_contain_text("no progress")


def test_a_starved_job_is_freed_from_the_banner(jupyter, bull6):
    key = add_flow(bull6, priority=1, timestamp=1_000_000)
    bull6.work("parents")
    bull6.js(FEED, number=1, opts={"removeOnComplete": True})
    verdict_with("starved", bull6.connect(), key)
    source = f"{IMPORT}\nbq.explore(bq.connect({bull6.url!r}, writable=True), {key!r})"
    with jupyter.notebook(source, size=(1280, 900)) as notebook:
        explorer = notebook.explorer
        expect(explorer.get_by_role("region", name="Verdict")).to_contain_text("starved")
        explorer.get_by_role("button", name="priority 0").click()
        expect(explorer).to_contain_text("from 1 to 0")
        explorer.get_by_role("button", name="Yes,").click()
        bull6.until("P", "completed", "parents")
