"""Times the explorer in real JupyterLab: from running a cell to a drawn graph, and Live."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.measuring import Row, at_most, medians, no_slower
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.jupyter import Notebook, running_jupyter

RUNS = 9

_SETUP = """
import bqflow_widget as bq
from bqflow_widget.api.flow import analysis_of
broker = bq.connect({url!r})
snapshots = {{root: analysis_of(broker.flow(root)).snapshot for root in ("report", "small")}}
e = None
"""
# A new Flow each time, so that its verdict and findings are part of what is timed.
_NEXT_RUN = "e and e.close(); flow = bq.Flow(snapshots[{root!r}]); import gc; gc.collect()"

_UNTIL_PAINTED = """async ([selector, command]) => {
    const seen = new Promise((resolve) => {
        const look = () => document.querySelector(selector) && (watcher.disconnect(), resolve());
        const watcher = new MutationObserver(look);
        watcher.observe(document.body, {childList: true, subtree: true, attributes: true});
        look();
    });
    const start = performance.now();
    if (command) jupyterapp.commands.execute(command);
    await seen;
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""


def measure() -> Iterator[Row]:
    with driven_bunqueue() as driver, running_jupyter() as jupyter:
        driver.stuck_large_flow()
        leaves = [node(f"leaf-{number}", queue="leaves") for number in range(9)]
        driver.push(node("small", *leaves))
        driver.drain("leaves", {"leaf-7": "ECONNRESET"})
        with jupyter.notebook("e = bq.explore(flow); e", run=False) as notebook:
            notebook.wait_for_kernel()
            notebook.run(_SETUP.format(url=driver.url))
            _draw(notebook, "small")  # The first also imports and loads ipywidgets.
            large, small = medians(
                lambda: _draw(notebook, "report"), lambda: _draw(notebook, "small"), runs=RUNS
            )
            yield no_slower("Cell run to drawn: 10,000 jobs against 10", large, small, 2)

        with jupyter.notebook(
            f"import bqflow_widget as bq\nbq.explore({driver.url!r}, 'report', live=True)"
        ) as notebook:
            notebook.page.get_by_role("region", name="Activity").get_by_text("jobs/s").wait_for()
            delays = [_change(notebook, driver) for _ in range(RUNS)]
            work = "Live, in 10,000 jobs: from a job failing to the screen"
            yield at_most(f"{work}, median", 1000 * statistics.median(delays), 1000, "ms")
            yield at_most(f"{work}, slowest of {RUNS}", 1000 * max(delays), 1000, "ms")


def _draw(notebook: Notebook, root: str) -> float:
    notebook.command("notebook:clear-all-cell-outputs")
    notebook.run(_NEXT_RUN.format(root=root))
    eventually(lambda: not notebook.explorer.count())
    return notebook.page.evaluate(_UNTIL_PAINTED, [".bqf-node.bqf-red", "notebook:run-cell"])


def _change(notebook: Notebook, driver) -> float:
    card = ".bqf-node[data-id='fetch-87-93']"
    driver.send("RetryDlq", queue="fetch", jobId="fetch-87-93")
    job_id = driver.pull("fetch")
    notebook.page.locator(f"{card}.bqf-blue").wait_for()
    time.sleep(1)
    start = time.perf_counter()
    driver.send("FAIL", id=job_id, error="ECONNRESET")
    notebook.page.evaluate(_UNTIL_PAINTED, [f"{card}.bqf-red", None])
    return time.perf_counter() - start
