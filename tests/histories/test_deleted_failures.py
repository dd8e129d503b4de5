"""A warning comes before removeOnFail deletes a child, and a failure that was seen stays."""

import re
from contextlib import closing

import pytest

import bqflow_widget as bq
from bqflow_widget.api.door import door_of
from bqflow_widget.api.history import queries_of
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import node
from tests.support.bunqueue import eventually

FAILING = ["c0", "c1", "c2", "c3"]


def four_of_six_failed(bull, parent=None, **options):
    children = [node(f"c{n}", queue="work", name="pay", data={"n": n}, **options) for n in range(6)]
    bull.add(node("P", *children, name="report", **parent or {}))
    bull.drain("work", dict.fromkeys(FAILING, "bank said 503"))


def fail_others(bull, number, first=0, **options):
    ids = [f"other-{n}" for n in range(first, first + number)]
    bull.add(*[node(job_id, queue="work", **options) for job_id in ids])
    bull.drain("work", dict.fromkeys(ids, "unrelated"))


def warnings(flow, code="remove-on-fail"):
    return [warning for warning in flow.why().warnings if warning.code == code]


def deleted_ids(flow):
    return sorted(job.id for job in flow.jobs.values() if job.failed_before_removal)


def failures_to_go(flow):
    (warning,) = warnings(flow)
    number = re.search(r"after (\d+) more", warning.message)
    return int(number[1]) if number else 1


def next_flow(updates, condition):
    return next(update.flow for update in updates if condition(update.flow))


def assert_ran_without_four(flow):
    verdict = flow.why()
    assert (verdict.status, verdict.tolerated) == ("done", ())
    assert verdict.counts == {"completed": 3, "failed": 4}
    assert [(len(g.keys), g.message) for g in verdict.deleted_failures] == [(4, "bank said 503")]
    assert "without 4 children" in verdict.headline
    assert [each.code for each in flow.findings if each.severity != "info"] == ["failure-deleted"]


def test_the_warning_counts_down_to_the_first_deletion(bull, tmp_path):
    four_of_six_failed(bull, removeOnFail=8)
    broker = bull.connect()
    flow = broker.flow("P")
    assert (flow.why().status, failures_to_go(flow)) == ("stuck", 5)
    assert sorted(warnings(flow)[0].keys) == [bull.key(n, "work") for n in FAILING]
    assert broker.why("P").warnings == flow.why().warnings
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()
    fail_others(bull, 4, removeOnFail=8)
    assert failures_to_go(broker.flow("P")) == 1
    assert bull.exists(*warnings(flow)[0].keys) == 4
    fail_others(bull, 1, 4, removeOnFail=8)
    assert bull.exists(*warnings(flow)[0].keys) == 3


@pytest.mark.parametrize("option", [True, 0, 2, {"count": 2}, {"age": 0}])
def test_the_warning_says_what_the_broker_then_does(latest_bull, option):
    bull, broker = latest_bull, latest_bull.connect()
    bull.add(node("P", node("A", queue="work", removeOnFail=option)))
    if option not in (True, 0) and option != {"age": 0}:
        assert not warnings(broker.flow("P"))
        bull.drain("work", {"A": "boom"})
    (warning,) = warnings(broker.flow("P"))
    bull.drain("work", {"A": "boom"})
    fail_others(bull, 2, removeOnFail=option)
    assert not bull.exists(bull.key("A", "work"))
    assert ("run without" in warning.message) == (bull.state("P") == "waiting")


def test_an_age_gives_the_time_from_which_a_failure_deletes_the_job(latest_bull):
    four_of_six_failed(latest_bull, removeOnFail={"age": 3600})
    flow = latest_bull.connect().flow("P")
    first = min(job.finished_at for job in flow.jobs.values() if job.state == "failed")
    assert f"{(first.hour + 1) % 24:02}:{first:%M:%S} UTC" in warnings(flow)[0].message


def test_the_limit_of_other_jobs_in_the_queue_counts_too(latest_bull):
    four_of_six_failed(latest_bull)
    broker = latest_bull.connect()
    assert not warnings(broker.flow("P"))
    fail_others(latest_bull, 1, removeOnFail=10)
    assert failures_to_go(broker.flow("P")) == 6


@pytest.mark.parametrize(
    "options",
    [
        {"removeOnFail": False},
        {"removeOnFail": -1},
        {"removeOnFail": True, "ignoreDependencyOnFailure": True},
        {"removeOnFail": 8, "ignoreDependencyOnFailure": True},
    ],
)
def test_no_warning_where_nothing_awaited_is_deleted(bull6, options):
    bull6.add(node("P", node("A", queue="work", **options), removeOnFail=True))
    assert not warnings(bull6.connect().flow("P"))
    bull6.drain("work", {"A": "boom"})
    assert not warnings(bull6.connect().flow("P"))


def test_the_history_says_that_the_parent_ran_without_them(redis_bull, history):
    bull, broker = redis_bull, redis_bull.connect()
    four_of_six_failed(bull, removeOnFail=8)
    history.capture(broker)
    fail_others(bull, 6, removeOnFail=8)
    history.capture(broker)
    partly = history.flow("P")
    assert (len(deleted_ids(partly)), len(partly.why().blockers[0].keys)) == (2, 2)
    fail_others(bull, 2, 6, removeOnFail=8)
    bull.drain()
    (kept,) = history.capture(broker)
    assert (kept.status, kept.deleted_failures, kept.error) == ("done", 4, "bank said 503")
    assert not history.capture(broker)
    assert_ran_without_four(history.flow("c0"))
    assert not broker.flow("P").why().deleted_failures
    with_history = bull.connect(history=history)
    assert_ran_without_four(with_history.flow("P"))
    assert with_history.why("P").deleted_failures == history.flow("P").why().deleted_failures
    bull.call("P", "remove")
    history.capture(broker)
    assert deleted_ids(history.flow("P")) == FAILING


def test_a_refresh_keeps_them_and_a_replay_has_their_data(bull6, tmp_path):
    four_of_six_failed(bull6, removeOnFail=8)
    broker = bull6.connect(writable=True)
    before = broker.flow("c0")
    fail_others(bull6, 8, removeOnFail=8)
    bull6.drain()
    after = broker.refresh(broker.refresh(before))
    assert_ran_without_four(after)
    assert_ran_without_four(bq.load(after.save(tmp_path / "flow.json")))
    assert before.diff(after).happened[bull6.key("c0", "work")] == ("removed",)
    assert after.redact(keep_errors=False).why().deleted_failures
    assert "bank said 503" in after.to_html()
    assert "bank said 503" in after.to_markdown()
    copy = broker.flow(broker.replay(after, confirm=True).root)
    assert sorted(job.data["n"] for job in copy.jobs.values() if job.parent) == [*range(6)]
    again = broker.replay(broker.refresh(after), unfinished_only=True, again=True, confirm=True)
    redone = broker.flow(again.root).jobs.values()
    assert sorted(job.data["n"] for job in redone if job.parent) == [*range(4)]


@pytest.mark.parametrize("option", [True, 8])
def test_a_monitor_keeps_them_when_every_job_removes_itself(bull6, history, option):
    options = {"removeOnComplete": True, "removeOnFail": option}
    child = {"name": "job", "queueName": "work", "opts": options}
    bull6.add({**child, "queueName": "q", "children": [child] * 6})
    broker = bull6.connect()
    failing = [job.id for job in broker.flow(broker.flows()[0].root).jobs.values() if job.parent][
        :4
    ]
    monitor = Monitor(
        queries_of(history), door_of(broker).backend, Task(), payloads=False, limit=100
    )
    with closing(monitor.passes(every=0.01)) as passes:
        next(passes)
        bull6.drain("work", dict.fromkeys(failing, "bank said 503"))
        if option == 8:
            next(passes)
            fail_others(bull6, 8, removeOnFail=8)
        bull6.drain()
        for _ in range(2):
            assert next(passes).error is None
    (kept,) = history.flows()
    assert_ran_without_four(history.flow(kept))


@pytest.mark.parametrize("removed", [False, True], ids=["parent-kept", "parent-removed"])
def test_a_watch_keeps_them(bull6, removed):
    four_of_six_failed(bull6, {"removeOnComplete": removed}, removeOnFail=8)
    with bull6.connect().watch("P", poll=0.1) as watch:
        updates = watch.checks(timeout=60)
        next(updates)
        fail_others(bull6, 8, removeOnFail=8)
        released = next_flow(updates, lambda flow: flow.root.state == "waiting")
        assert len(warnings(released, "failure-deleted")[0].keys) == 4
        bull6.drain()
        assert_ran_without_four(next_flow(updates, lambda flow: flow.why().status == "done"))
        later = next(updates)
        assert_ran_without_four(later.flow)
        assert not later.changed


@pytest.mark.parametrize("removed", [False, True], ids=["parent-kept", "parent-removed"])
def test_a_failure_that_is_deleted_at_once_is_taken_from_the_events(latest_bull, removed):
    bull = latest_bull
    child = node("A", queue="work", removeOnFail=True)
    bull.add(node("G", node("P", child, removeOnComplete=removed)))
    with bull.connect().watch("G", poll=0.1) as watch:
        updates = watch.checks(timeout=60)
        next(updates)
        bull.drain("work", {"A": "boom"})
        bull.drain()
        verdict = next_flow(updates, lambda flow: flow.why().status == "done").why()
    assert [(g.keys, g.message) for g in verdict.deleted_failures] == [
        ((bull.key("A", "work"),), "boom")
    ]


def test_a_deleted_failure_keeps_the_jobs_below_it(bull6):
    bull6.add(node("P", node("A", node("leaf", queue="work"), queue="work", removeOnFail=1)))
    bull6.drain("work", {"A": "boom"})
    with bull6.connect().watch("P", poll=0.1) as watch:
        updates = watch.checks(timeout=60)
        fail_others(bull6, 1, removeOnFail=1)
        bull6.drain()
        next_flow(updates, lambda flow: flow.why().status == "done")
        flow = next(updates).flow
    assert flow.why().counts == {"completed": 2, "failed": 1}
    assert [finding.code for finding in flow.findings] == ["failure-deleted"]


def test_the_history_masks_an_error_from_the_events(latest_bull, history):
    latest_bull.add(node("P", node("A", queue="work", removeOnFail=True)))
    history.capture(broker := latest_bull.connect())
    latest_bull.drain("work", {"A": "cannot reach postgres://app:hunter2@db/x"})
    history.capture(broker)
    error = history.flow("P").jobs[latest_bull.key("A", "work")].error
    assert "cannot reach" in error
    assert "hunter2" not in error


@pytest.mark.parametrize("how", ["remove", "removeChildDependency", "retry"])
def test_what_a_person_did_about_a_failure_is_no_deletion(latest_bull, how):
    bull, broker = latest_bull, latest_bull.connect()
    bull.add(node("P", node("A", queue="work", removeOnFail=8, removeOnComplete=True)))
    bull.drain("work", {"A": "boom"})
    before = broker.flow("P")
    bull.call("A", how, queue="work")
    bull.drain("work")
    bull.drain()
    after = broker.refresh(before)
    # On PostgreSQL, no event tells a removal by hand from a clean-up.
    untold = ["A"] if (bull.storage, how) == ("postgres", "remove") else []
    assert (after.why().status, deleted_ids(after)) == ("done", untold)


def test_a_later_run_under_the_same_ids_inherits_no_failure(bull6):
    four_of_six_failed(bull6, removeOnFail=8)
    before = (broker := bull6.connect()).flow("P")
    bull6.flush()
    bull6.add(node("P", node("new", queue="work")))
    assert not deleted_ids(broker.refresh(before))


def test_on_postgres_the_parent_waits_for_a_trimmed_child_whose_error_stays(postgres_bull, history):
    four_of_six_failed(postgres_bull, removeOnFail=8)
    history.capture(broker := postgres_bull.connect())
    fail_others(postgres_bull, 8, removeOnFail=8)
    history.capture(broker)
    assert not history.capture(broker)
    verdict = history.flow("P").why()
    assert (verdict.status, verdict.blockers[0].cause) == ("stuck", "missing")
    assert "bank said 503" in verdict.headline
    assert (deleted_ids(history.flow("P")), verdict.deleted_failures) == (FAILING, ())


def test_bunqueue_on_postgres_keeps_an_awaited_job_and_gets_no_warning(on_bunqueue_postgres):
    app = on_bunqueue_postgres
    app.add(app.node("P", app.node("A", queue="pay", removeOnFail=True)))
    broker = app.connect(storage="postgres")
    assert not warnings(broker.flow("P"))
    app.drain("pay", {"A": "card declined"})
    assert broker.flow("P").jobs["A"].state == "failed"


def test_on_bunqueue_a_watch_keeps_the_error_and_the_data(on_bunqueue):
    app = on_bunqueue
    app.add(app.node("P", app.node("A", queue="pay", data={"n": 1}, removeOnFail=True)))
    with app.broker.watch("P", poll=0.1) as watch:
        assert warnings(watch.flow)[0].keys == ("A",)
        updates = watch.checks(timeout=30)
        next(updates)
        eventually(lambda: watch._listener._stream)
        app.drain("pay", {"A": "card declined"})
        next_flow(updates, deleted_ids)
        flow = next(updates).flow
    assert (flow.why().status, flow.why().blockers[0].cause) == ("stuck", "missing")
    assert "card declined" in flow.why().headline
    assert flow.jobs["A"].data["n"] == 1
