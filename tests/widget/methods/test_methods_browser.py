"""From verdict to fix, in JupyterLab, with a worker that behaves as it would in production."""

import threading
from contextlib import closing, contextmanager

from playwright.sync_api import expect

from tests.actions.helpers import log_lines
from tests.support.bunqueue import Driver, node
from tests.support.jupyter import jupyter  # noqa: F401


@contextmanager
def worker(driver, *queues):
    """Completes whatever becomes ready, and gives the ids in that order."""
    ran, stop = [], threading.Event()

    def work():
        with closing(Driver(driver.server)) as own:
            own.register_worker(*queues)
            while not stop.wait(0.1):
                for queue in queues:
                    ran.extend(own.drain(queue))

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield ran
    finally:
        stop.set()
        thread.join()


def opening(driver, job_id):
    return (
        "import bqflow_widget as bq\n"
        f"broker = bq.connect({driver.url!r}, tcp={driver.tcp}, writable=True)\n"
        f"explorer = bq.explore(broker, {job_id!r})\n"
        "explorer"
    )


def test_a_stuck_flow_is_done_in_two_clicks(jupyter, driver):  # noqa: F811
    driver.push(node("report", node("eu-7", queue="fetch"), node("us-1", queue="fetch")))
    driver.drain("fetch", {"eu-7": "ECONNRESET"})
    with worker(driver, "fetch", "q") as ran, jupyter.notebook(opening(driver, "report")) as book:
        explorer = book.explorer
        expect(explorer.get_by_text("stuck", exact=False).first).to_be_visible()
        explorer.get_by_role("button", name="Retry eu-7…").click()
        expect(explorer.get_by_text("report can run.")).to_be_visible()
        assert driver.state("eu-7") == "failed"
        explorer.get_by_role("button", name="Yes, retry").click()

        expect(book.card("report")).to_contain_text("done")
        explorer.get_by_role("button", name="Close", exact=True).press("Enter")
        expect(explorer.locator(".bqf-remedies .bqf-outcome")).to_be_hidden()
        book.page.wait_for_function("document.activeElement.closest('.bqflow')")
        assert book.value("explorer.flow.why().status") == "done"
        assert book.value("[entry.call for entry in broker.record]") == ["retry()"]
        assert (ran, book.errors) == (["eu-7", "report"], [])


def test_a_cascade_is_repaired_from_the_leaves_up_and_a_form_runs(jupyter, driver):  # noqa: F811
    leaf = node("leaf", queue="leaves", failParentOnFailure=True)
    driver.push(node("top", node("middle", leaf)))
    driver.fail("leaves")
    driver.until("middle", "failed")
    with worker(driver, "leaves", "q") as ran, jupyter.notebook(opening(driver, "top")) as book:
        explorer = book.explorer
        explorer.get_by_role("button", name="Retry leaf, then its parent…").click()
        explorer.get_by_role("button", name="Yes, retry 2 jobs").click()
        expect(book.card("top")).to_contain_text("done")
        assert ran == ["leaf", "middle", "top"]

        book.card("middle").click()
        explorer.get_by_role("tab", name="Job methods").click()
        expect(explorer.get_by_role("button", name="Retry…")).to_be_disabled()
        expect(explorer.get_by_text("A completed job is never run again")).to_be_visible()
        explorer.get_by_role("button", name="Add log line…").click()
        explorer.get_by_role("textbox", name="Line").press_sequentially("added by hand")
        explorer.get_by_role("button", name="Apply").click()
        expect(explorer.get_by_role("cell", name="Added a log line to middle.")).to_be_visible()
        assert (log_lines(driver, "middle"), book.errors) == (["added by hand"], [])
