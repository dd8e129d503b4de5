"""Every shipped notebook runs to its end, twice, and shows what its text says."""

import re
import socket

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from bqflow_widget.demo import workspace
from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from bqflow_widget.demo.process import LOOPBACK
from bqflow_widget.investigations.file import InvestigationFile
from tests.support.commands import execute

FINISHED = "recorded/checkouts.bqflow"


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
    tested = {"tour", "debugging", "post-mortem", "samples", "outage"}
    assert {path.stem for path in paths} == tested
    cells = [cell for path in paths for cell in nbformat.read(path, as_version=4).cells]
    assert not any(cell.get("outputs") for cell in cells), "Clear the outputs before a commit."


def test_the_tour_finds_the_failure_from_a_healthy_job(run, demo):
    shown = run("tour.ipynb", demo.environment)
    for expected in ("fetch-87-93", "ECONNRESET", "No worker", "charge-1043", "RUNNING"):
        assert expected in shown


def test_the_debugging_walk_fixes_the_order_once(run, demo, tmp_path):
    recorded = run("debugging.ipynb", demo.environment)
    for shown in (recorded, run("debugging.ipynb", times=1)):
        for expected in ("order-1043", "nothing was charged", "stuck → done", "1 write"):
            assert expected in shown
    report = (tmp_path / "output/order-1044.html").read_text()
    assert "Payment gateway timed out" in report
    assert "retry(" in report
    assert "@example.com" not in report


def test_the_outage_is_repaired_once_and_keeps_its_record(run, demo):
    first = run("outage.ipynb", demo.environment, times=1)
    record = first[first.rindex("\n[") :]
    assert (record.count("repair("), record.count("replay(")) == (1, 3)
    for shown in (first, run("outage.ipynb", demo.environment, 1), run("outage.ipynb", times=1)):
        assert "Repair 194 jobs in 97 flows" in shown
        assert "194 succeeded. 97 of 97 flows finished." in shown
        assert "100 subscriptions are renewed." in shown
        assert "stuck → done" in shown
        assert shown.endswith(record)


def test_the_post_mortem_needs_no_broker_and_ignores_the_demos(run, tmp_path):
    with socket.create_server((LOOPBACK, 0)) as other:
        shown = run(
            "post-mortem.ipynb", {"BQFLOW_URL": f"redis://{LOOPBACK}:{other.getsockname()[1]}"}
        )
    for expected in ("tenant is globex", "currency is JPY", "deploy is v42", "time_worker"):
        assert expected in shown
    assert "200 flows: 200 done" in shown
    assert "Nothing was sent" in shown
    shipped = workspace.shipped_notebooks() / FINISHED
    assert (tmp_path / FINISHED).read_bytes() == shipped.read_bytes()


def test_the_finished_investigation_names_no_folder_of_the_machine_that_made_it():
    file = InvestigationFile(workspace.shipped_notebooks() / FINISHED)
    bodies = map(file.body, file.entries.values())
    content = b" ".join(part for body in bodies for part in (body.text, *body.job_chunks))
    content += " ".join(entry.model_dump_json() for entry in file.entries.values()).encode()
    assert set(re.findall(rb"(?<![\w/.])/[a-z]+/[\w.-]+", content)) == {b"/srv/workers"}


def test_the_recorded_samples_need_no_broker(run):
    shown = run("recorded/samples.ipynb")
    for expected in ("fetch-87-93", "charge-1043", "import-parse", "paused", "release-arm64"):
        assert expected in shown
