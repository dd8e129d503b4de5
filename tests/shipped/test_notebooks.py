"""Every shipped notebook runs to its end, and shows what its text says."""

import nbformat
import pytest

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

    def run_notebook(name, variables=None):
        path = folder / name
        return execute(nbformat.read(path, as_version=4), path.parent, variables or {})

    return run_notebook


def test_each_notebook_is_tested_here_and_holds_no_outputs():
    folder = workspace.shipped_notebooks()
    paths = [*folder.glob("*.ipynb"), *folder.glob("recorded/*.ipynb")]
    assert {path.stem for path in paths} == {"tour", "debugging", "post-mortem", "samples"}
    cells = [cell for path in paths for cell in nbformat.read(path, as_version=4).cells]
    assert not any(cell.get("outputs") for cell in cells), "Clear the outputs before a commit."


def test_the_tour_finds_the_failure_from_a_healthy_job(run, demo):
    shown = run("tour.ipynb", demo.environment)
    for expected in ("fetch-87-93", "ECONNRESET", "no-worker", "charge-1043", "RUNNING"):
        assert expected in shown


def test_the_debugging_walk_fixes_the_order_and_can_be_run_again(run, demo, tmp_path):
    for _ in range(2):
        shown = run("debugging.ipynb", demo.environment)
        assert "nothing was charged" in shown
        assert "stuck → done" in shown
    (report,) = tmp_path.glob("output/*/order-1044.html")
    assert "Payment gateway timed out" in report.read_text()
    assert "@example.com" not in report.read_text()


def test_the_post_mortem_needs_no_broker(run):
    shown = run("post-mortem.ipynb")
    assert 'Column "reason" does not exist' in shown
    assert "'schema': 1} → {'table': 'refunds', 'rows': 9000, 'schema': 2}" in shown
    assert "'rows': 30000} → {'table': 'orders', 'rows': 160000}" in shown


def test_the_recorded_samples_need_no_broker(run):
    shown = run("recorded/samples.ipynb")
    for expected in ("fetch-87-93", "charge-1043", "import-parse", "paused", "release-arm64"):
        assert expected in shown
