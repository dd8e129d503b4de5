"""Where a slow run lost its time, in a comparison and in a diff."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from bqflow_widget.api.comparison import Comparison
from bqflow_widget.api.flow import Flow
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job, Transition, missing_job
from bqflow_widget.flow.snapshot import EarlierRun, Snapshot, Source
from bqflow_widget.flow.timing.stages import at_most, stage_times
from bqflow_widget.flow.timing.usual import duration_of
from tests.support.flows import at


def step(name="pull", start=0, end=1, created=0, queue="crm", **fields):
    times = {"created_at": at(created), "started_at": at(start), "finished_at": at(end)}
    return Job(key="", id="", name=name, queue=queue, state="completed", **times, **fields)


def run(who, *steps):
    """The root runs for a second once its steps have ended."""
    keys = tuple(f"{who}-{n}" for n in range(len(steps)))
    end = max((each.finished_at - at(0)).total_seconds() for each in steps)
    root = step(f"sync:{who}", end, end + 1, queue="syncs", children=keys, depends_on=keys)
    jobs = {who: replace(root, key=who, id=who)}
    jobs |= {k: replace(job, key=k, id=k, parent=who) for k, job in zip(keys, steps, strict=True)}
    source = Source(kind="BullMQ", address="redis://host")
    return Snapshot(source=source, captured_at=at(900), root=who, start=who, jobs=jobs)


def compared(snapshot, *earlier, most=200):
    runs = tuple(
        EarlierRun(stages=at_most(most, stage_times(Graph(each))), duration=duration_of(each))
        for each in earlier
    )
    return Comparison(Analysis(snapshot.model_copy(update={"earlier_runs": runs})))


def timeline(*entries):
    return tuple(Transition(state, at(when), attempt=attempt) for state, when, attempt in entries)


BACKED_OFF = timeline(
    *[("waiting", 0, None), ("active", 0, None), ("failed", 1, 1), ("waiting", 1, 2)],
    *[("active", 23, None), ("completed", 24, None)],
)


@pytest.mark.parametrize(
    ("slow", "phase"),
    [
        (step(end=24), "running"),
        (step(start=23, end=24), "worker"),
        (step(start=23, end=24, options={"delay": 23_000}), "delay"),
        (step(start=23, end=24, attempts=3), "retries"),
        (step(start=23, end=24, attempts=1, due_at=at(23), timeline=BACKED_OFF), "retries"),
        (step(start=23, end=24, deferrals=4), "unknown"),
    ],
)
def test_the_phase_that_grew_is_named_and_the_waiting_parent_is_not_blamed(slow, phase):
    usual, now = run("acme", step()), run("zed", slow)
    (stage,) = compared(now, usual).slower
    assert (stage.name, stage.phase, stage.ratio) == ("pull", phase, 24)
    (change,) = Flow(usual).diff(Flow(now)).slower
    assert (change.key, change.phase, change.slower_by) == ("zed-0", phase, timedelta(seconds=23))
    (back,) = Flow(now).diff(Flow(usual)).changed
    assert (back.phase, back.slower_by) == (phase, timedelta(seconds=-23))


def test_a_long_run_is_slower_though_no_known_stage_is():
    now = run("zed", step(), step("audit", end=24))
    comparison = compared(now, run("acme", step()), run("bolt", step()))
    assert (comparison.is_slower, comparison.slower) == (True, ())
    assert (comparison.duration.seconds, comparison.usual_duration.seconds) == (25, 2)
    assert "audit" in comparison.summary


def test_a_parent_is_not_blamed_for_a_slow_child_that_was_removed():
    def removed(snapshot):
        key = f"{snapshot.root}-0"
        snapshot.jobs[key] = replace(missing_job(key, key), completed_before_removal=True)
        return snapshot

    comparison = compared(removed(run("zed", step(end=24))), removed(run("acme", step())))
    assert (comparison.is_slower, comparison.slower) == (True, ())


def test_the_place_in_line_is_no_change_but_a_longer_line_is():
    def line(who, *starts):
        return Flow(run(who, *[step(start=s, end=s + 1, data=n) for n, s in enumerate(starts)]))

    assert not line("acme", 0, 5, 10).diff(line("zed", 10, 5, 0))
    slower = line("acme", 0, 5, 10).diff(line("zed", 10, 5, 60)).slower
    assert [(change.key, change.phase) for change in slower] == [("zed-2", "worker")]


def test_a_job_that_ran_longer_is_slower_though_it_waited_less():
    diff = Flow(run("acme", step(start=60, end=61))).diff(Flow(run("zed", step(end=3))))
    assert [(change.phase, change.slower_by.seconds) for change in diff.slower] == [("running", 2)]


@pytest.mark.parametrize(
    ("form", "stage"), [("pull:{}", "pull:*"), ("{}-photos", "*-photos"), ("{}", "*")]
)
def test_steps_named_after_their_run_are_one_stage(form, stage):
    def named(who, end=1):
        return run(who, step(form.format(who), end=end), step("audit"))

    # One customer has run before, which must not leave only that run to compare with.
    earlier = [named(who) for who in ("acme", "bolt", "cyan", "dune", "zed")]
    comparison = compared(named("zed", 9), *earlier)
    assert [(each.name, each.runs) for each in comparison.slower] == [(stage, 5)]
    assert {each.name for each in comparison} == {stage, "audit", "sync:*"}
    diff = Flow(named("acme")).diff(Flow(named("zed", 9)))
    assert (len(diff.matches), [change.key for change in diff.slower]) == (3, ["zed-0"])


def test_stages_past_the_number_that_is_kept_still_count():
    def pages(who):
        return run(who, *[step(f"page:{who}{letter}") for letter in "ghijklmnop"])

    kept = at_most(3, stage_times(Graph(pages("acme"))))
    assert (len(kept), sum(stage.jobs for stage in kept)) == (4, 11)
    comparison = compared(pages("zed"), pages("acme"), pages("bolt"), most=3)
    assert {each.name for each in comparison} == {"page:*", "sync:*"}


def test_flows_in_one_queue_need_more_than_a_shape_to_be_related():
    def flow(root, child):
        snapshot = run(root, step(child, queue="syncs"))
        snapshot.jobs[root] = replace(snapshot.jobs[root], name=root)
        return Flow(snapshot)

    assert flow("acme", "acme/photos").diff(flow("zed", "zed/photos")).matches["acme-0"] == "zed-0"
    assert not flow("send-invoice", "render").diff(flow("send-news", "fetch")).related
