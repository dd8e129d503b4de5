"""Jobs that end and are removed before the monitor can read them."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from bqflow_widget.api.history import queries_of
from bqflow_widget.histories import missed
from bqflow_widget.histories.entries import JobEvents
from bqflow_widget.histories.event_links import EventLinks
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import chain, eventually

REMOVED = {"removeOnComplete": True, "removeOnFail": True}
EVERY_BROKER = ["on_bunqueue", "on_bunqueue_postgres", "on_bull", "on_bull_postgres"]


@contextmanager
def passing(app, history):
    """Gives `until`. The monitor reads nothing unless that is running."""
    monitor = Monitor(queries_of(history), app.broker._backend, Task(), payloads=False, limit=5000)
    with closing(monitor.passes(0.05)) as passes:

        def until(condition):
            def after_a_pass():
                result = next(passes)
                assert result.error is None
                return condition(result)

            return eventually(after_a_pass, seconds=30)

        until(lambda _: True)
        yield until


@pytest.mark.parametrize("app", EVERY_BROKER, indirect=True)
def test_quick_flows_are_recorded_from_events_also_in_queues_that_are_new(app, history):
    with passing(app, history) as until:
        for number in range(5):
            app.add(app.order(number, removeOnComplete=True))
            app.finish("pay")
            app.finish()
        until(lambda _: len(history.flows()) == 5)
    assert history.flows().complete
    assert [flow.status for flow in history.flows()] == ["done"] * 5
    flow = history.flow("charge-3")
    assert {(job.id, job.queue) for job in flow.jobs.values()} == {
        ("order-3", "q"),
        ("charge-3", "pay"),
    }
    assert (flow.root.id, [each.code for each in flow.findings]) == ("order-3", ["from-events"])


@pytest.mark.parametrize("app", ["on_bunqueue", "on_bull"], indirect=True)
def test_a_nested_flow_whose_leaf_is_kept_is_one_flow(app, history):
    leaf, node = app.node("leaf", queue="pay"), app.node
    with passing(app, history) as until:
        app.add(node("G", node("P", leaf, queue="pay", **REMOVED), **REMOVED))
        app.finish("pay")
        app.finish("pay")
        app.finish()
        (kept,) = until(lambda _: history.flows())
    assert history.flow(kept).why().counts == {"completed": 3}


def test_a_quick_chain_is_one_flow(on_bunqueue, history):
    with passing(on_bunqueue, history) as until:
        on_bunqueue.add(chain(*[on_bunqueue.node(step, **REMOVED) for step in "abc"]))
        for _ in "abc":
            on_bunqueue.finish()
        (kept,) = until(lambda _: history.flows())
    assert history.flow(kept).why().counts == {"completed": 3}


@pytest.mark.parametrize("app", ["on_bull", "on_bull_postgres"], indirect=True)
@pytest.mark.parametrize("parent_is_removed", [False, True])
def test_a_failed_child_that_was_never_read_stays_in_its_flow(app, history, parent_is_removed):
    child = app.node("A", queue="pay", **REMOVED)
    with passing(app, history) as until:
        app.add(app.node("P", child, removeOnComplete=parent_is_removed))
        app.drain("pay", {"A": "cannot reach postgres://app:hunter2@db/x"})
        app.drain()
        until(lambda _: any(flow.deleted_failures for flow in history.flows()))
        until(lambda result: not result.changed)
    verdict = history.flow("A").why()
    assert verdict.counts == {"completed": 1, "failed": 1}
    assert ("cannot reach" in verdict.headline, "hunter2" in verdict.headline) == (True, False)


def test_on_bunqueue_it_is_why_the_flow_is_stuck(on_bunqueue, history):
    app = on_bunqueue
    with passing(app, history) as until:
        app.add(app.node("P", app.node("A", queue="pay", **REMOVED)))
        app.drain("pay", {"A": "card declined"})
        until(lambda _: history.flow("P").jobs["A"].has_failed)
        until(lambda result: not result.changed)
    verdict = history.flow("P").why()
    assert (verdict.status, "card declined" in verdict.headline) == ("stuck", True)


def test_plain_jobs_are_neither_flows_nor_missed(app, history):
    with passing(app, history) as until:
        app.add(app.node("plain", queue="pay", **REMOVED))
        app.drain("pay", {"plain": "boom"})
        app.add(app.order(1, **REMOVED))
        app.finish("pay")
        app.finish()
        (kept,) = until(lambda _: history.flows())
    assert (history.flows().complete, len(history.flow(kept).jobs)) == (True, 2)


def test_what_events_cannot_place_is_counted_and_stays_counted(on_bull, history):
    with passing(on_bull, history) as until:
        on_bull.add(on_bull.order(1))
        on_bull.driver.call("order-1", "remove")
        until(lambda result: result.missed)
        until(lambda result: not result.missed)
    assert not history.flows().complete
    assert [note.code for note in history.flows().notes].count("missed") == 1


def test_a_miss_is_a_gap_only_in_the_lists_that_it_may_belong_in(on_bull, history):
    history.capture(on_bull.broker)
    database, address = queries_of(history).database, on_bull.broker.address
    missed.add(database, address, datetime.now(UTC) - timedelta(hours=1), missed.Missed(85))
    assert "85 jobs" in repr(history.flows())
    assert history.flows("stuck").complete
    assert history.flows(newer_than=60).complete
    missed.add(database, address, datetime.now(UTC), missed.Missed(1, failed=1))
    assert not history.flows("failed").complete


def events(added, ended, released=None, **fields):
    def at(ms):
        return None if ms is None else datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)

    own = {"name": "job", "id": "x", "queue": "q" if released else "pay", **fields}
    blocked = {"was_added_blocked": bool(released), "released_at": at(released)}
    return JobEvents(added_at=at(added), ended_at=at(ended), **blocked, **own)


@pytest.mark.parametrize(
    ("job", "waiters", "is_doubtful"),
    [
        (events(101, 150), ("P",), False),
        (events(100, 120), ("P", "Q"), True),
        (events(101, 170), ("Q",), False),
        (events(101, 150, id="17"), (), False),
        (events(99, 150), (), False),
        (events(130, 150), (), False),
        (events(101, 181), ("Q",), False),
        (events(101, 195), (), False),
        (events(101, 140, released=130, number=3), ("P", "Q"), True),
    ],
)
def test_a_link_is_inferred_only_where_one_parent_fits(job, waiters, is_doubtful):
    seen = {"P": events(100, 200, 150, number=1), "Q": events(100, 200, 180, number=2), "J": job}
    assert EventLinks(seen, ()).waiters("J")[:2] == (waiters, is_doubtful)
