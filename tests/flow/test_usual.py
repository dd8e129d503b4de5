from datetime import timedelta

import pytest

import bqflow_widget as bq
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import EarlierRun, Facts, QueueFacts, Snapshot, Source, Worker
from bqflow_widget.flow.timing.stages import stage_of, stage_times
from bqflow_widget.flow.timing.usual import compare_stages
from tests.support.flows import at


def run(fetch, *, now=None, waited=0, earlier=()):
    """ "fetch" waits, then runs for so many seconds; "report" then runs for 10."""

    def job(name, start, end, **links):
        times = {"created_at": at(0), "started_at": at(start), "finished_at": at(end)}
        state = "completed"
        if now is not None and now < end:
            state = "active" if now >= start else "waiting-children"
            times |= {"finished_at": None, "started_at": at(start) if now >= start else None}
        return Job(key=name, id=name, name=name, queue="q", state=state, **times, **links)

    end = waited + fetch
    report = job("report", end, end + 10, children=("fetch",), depends_on=("fetch",))
    queue = QueueFacts(paused=False, workers=(Worker(id="w"),), ready=0, active=1)
    return Snapshot(
        source=Source(kind="BullMQ", address="redis://host"),
        captured_at=at(end + 10 if now is None else now),
        root="report",
        start="report",
        jobs={"report": report, "fetch": job("fetch", waited, end, parent="report")},
        facts=Facts(queues={"q": queue}),
        earlier_runs=tuple(EarlierRun(stages=stage_times(Graph(run(n)))) for n in earlier),
    )


RUNS = (18, 19, 20, 21, 26)


def test_the_eta_plays_the_rest_out_with_each_earlier_run(tmp_path):
    flow = bq.Flow(run(20, now=5, earlier=RUNS))
    eta = flow.why().eta
    assert (eta.earliest, eta.at, eta.latest, eta.runs) == (at(28), at(30), at(36), 5)
    assert "25 s" in flow.why().headline
    assert all(fact in flow.why().detail for fact in ("23 s to 31 s", "5 earlier runs"))
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()


def test_an_overdue_job_pushes_the_eta_out():
    assert bq.Flow(run(500, now=100, earlier=RUNS)).why().eta.at == at(190)


@pytest.mark.parametrize("flow", [run(20, now=5, earlier=RUNS[:4]), run(20, earlier=RUNS)])
def test_too_few_runs_or_a_finished_flow_have_no_eta(flow):
    assert bq.Flow(flow).why().eta is None


def test_waiting_and_running_are_told_apart():
    (worst, other), _ = compare_stages(Graph(run(20, waited=60, earlier=RUNS)))
    assert (worst.name, worst.slower, worst.ratio, other.slower) == ("fetch", True, 4, False)
    assert (worst.waiting, worst.usual_waiting) == (timedelta(seconds=60), timedelta())
    assert worst.running == worst.usual_running == timedelta(seconds=20)


def test_a_time_that_an_earlier_run_also_took_is_not_slower():
    assert not compare_stages(Graph(run(40, earlier=(*RUNS, 45))))[0][0].slower


@pytest.mark.parametrize(
    ("name", "stage", "as_root"),
    [
        ("charge-1043", "charge-#", "charge-#"),
        ("step2", "step2", "step#"),
        ("sync 3f2b8c1e-77aa-4c1d-9e0f-123456789abc", "sync #", "sync #"),
        ("deadface", "deadface", "deadface"),
    ],
)
def test_ids_in_names_do_not_part_runs(name, stage, as_root):
    job = Job(key="k", id="k", name=name, queue="q", state="waiting")
    assert (stage_of(job), stage_of(job, "k")) == (("q", stage), ("q", as_root))
