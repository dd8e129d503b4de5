"""Every shipped notebook runs to its end, twice, and shows what its text says."""

import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from bqflow_widget.demo import workspace
from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.commands import execute


@pytest.fixture(scope="module", params=[bunqueue_demo, bullmq_demo], ids=["bunqueue", "bullmq"])
def demo(request):
    with request.param() as running:
        yield running


@pytest.fixture
def run(tmp_path):
    folder = workspace.prepare(tmp_path)

    def run_notebook(name, variables=None, times=2):
        """Run All, `times` over in one kernel. Gives what all the runs showed."""
        path = folder / name
        notebook = nbformat.read(path, as_version=4)
        for _ in range(1, times):
            again = nbformat.read(path, as_version=4).cells
            notebook.cells += [new_code_cell(one.source) for one in again if "outputs" in one]
        return execute(notebook, path.parent, variables or {})

    return run_notebook


def test_each_notebook_is_tested_and_holds_no_outputs():
    folder = workspace.shipped_notebooks()
    paths = [*folder.glob("*.ipynb"), *folder.glob("recorded/*.ipynb")]
    tested = {"tour", "debugging", "post-mortem", "samples", "outage"}  # The last has its own file.
    assert {path.stem for path in paths} == tested
    cells = [cell for path in paths for cell in nbformat.read(path, as_version=4).cells]
    assert not any(cell.get("outputs") for cell in cells), "Clear the outputs before a commit."


def test_the_tour_finds_the_failure_from_a_healthy_job(run, demo):
    shown = run("tour.ipynb", demo.environment)
    for expected in ("fetch-87-93", "ECONNRESET", "no-worker", "charge-1043", "RUNNING"):
        assert expected in shown


def test_the_debugging_walk_fixes_the_order_and_replays_with_no_broker(run, demo, tmp_path):
    shown = run("debugging.ipynb", demo.environment, times=1)
    for expected in ("order-1043", "nothing was charged", "stuck → done", "**What was done**"):
        assert expected in shown
    pins = tmp_path / "output/order-1044"
    kept = {path: path.read_bytes() for path in pins.iterdir()}
    report = kept[pins / "report.html"].decode()
    assert "Payment gateway timed out" in report
    assert "retry(" in report
    assert "@example.com" not in report

    # With no URL, any read or write would raise. Printed text arrives in pieces of any size.
    assert run("debugging.ipynb", times=1).replace("\n", "") == shown.replace("\n", "")
    assert {path: path.read_bytes() for path in pins.iterdir()} == kept

    shutil.rmtree(pins)
    assert run("debugging.ipynb", demo.environment).startswith("DONE")


def test_the_post_mortem_needs_no_broker(run):
    shown = run("post-mortem.ipynb")
    assert 'Column "reason" does not exist' in shown
    assert "'schema': 1} → {'table': 'refunds', 'rows': 9000, 'schema': 2}" in shown
    assert "'rows': 30000} → {'table': 'orders', 'rows': 160000}" in shown


def test_the_recorded_samples_need_no_broker(run):
    shown = run("recorded/samples.ipynb")
    for expected in ("fetch-87-93", "charge-1043", "import-parse", "paused", "release-arm64"):
        assert expected in shown
