"""A pass beside more jobs than its limit."""

from contextlib import closing

from bqflow_widget.api.history import queries_of
from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.histories import capture
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.protocols.task import Task

HOUR_MS = 3_600_000


def one_pass(history, broker, limit):
    monitor = Monitor(queries_of(history), broker._backend, Task(), payloads=False, limit=limit)
    with closing(monitor.passes(1)) as passes:
        return next(passes)


def add_healthy(app, number):
    app.add(
        *[app.node(f"p{n}", app.node(f"c{n}", queue="later", delay=HOUR_MS)) for n in range(number)]
    )
    for queue in ("q", "later"):
        app.serve(queue)


def complete_long_ago(bull, queue, number):
    bull.fill(queue, number)
    bull.drain(queue)
    backdate(bull, queue)


def backdate(bull, queue):
    key = bull.key("completed", queue)
    ended = bull.redis.zrange(key, 0, -1, withscores=True)
    bull.redis.zadd(key, {job: at - HOUR_MS for job, at in ended})


def test_a_flow_that_is_stuck_behind_a_healthy_backlog_is_recorded(app, history):
    add_healthy(app, 40)
    app.stuck_orders([1])
    result = one_pass(history, app.broker, limit=20)
    assert is_whole(result.notes)
    stuck = history.flows(("stuck", "failed"))
    assert ([flow.name for flow in stuck], stuck.complete) == (["order"], True)
    assert not history.flows().complete


def test_more_trouble_than_the_limit_is_a_gap(on_bull, history):
    on_bull.stuck_orders(range(30))
    assert not is_whole(one_pass(history, on_bull.broker, limit=10).notes)
    assert not history.flows("stuck").complete


def test_a_backlog_is_not_judged_again_on_every_pass(on_bull, history, monkeypatch):
    add_healthy(on_bull, 80)
    assert len(history.capture(on_bull.broker, limit=60)) == 60
    monkeypatch.setattr(capture, "_SAMPLED_AT_EACH_END", 1)
    read, last_seen = [], queries_of(history).last_seen
    monkeypatch.setattr(
        queries_of(history), "last_seen", lambda ids: read.extend(ids) or last_seen(ids)
    )
    assert not history.capture(on_bull.broker, limit=60)
    assert len(read) == 2


def test_jobs_that_completed_long_ago_are_not_checked_again(on_bull, history):
    bull, broker = on_bull.driver, on_bull.broker
    on_bull.add(on_bull.order(1))
    for queue in ("pay", "q"):
        on_bull.drain(queue)
        backdate(bull, queue)
    complete_long_ago(bull, "mail", 200)
    assert not history.capture(broker, limit=100).complete
    bull.redis.config_resetstat()
    assert history.capture(broker, limit=100).complete
    assert bull.redis.info("stats")["total_commands_processed"] < 100
    assert [flow.on_broker for flow in history.flows()] == [True]

    on_bull.add(on_bull.order(2))
    on_bull.drain("pay")
    on_bull.drain()
    assert [flow.status for flow in history.capture(broker, limit=100)] == ["done"]
    on_bull.wipe("q", "pay")
    history.capture(broker, limit=100)
    assert [flow.on_broker for flow in history.flows()] == [False, False]


def test_a_new_queue_with_a_worker_needs_no_search_of_a_large_database(
    on_bull, history, monkeypatch
):
    known = "bqflow_widget.brokers.bullmq.redis.known_queues"
    monkeypatch.setattr(f"{known}.SMALL_DATABASE", 50)
    monkeypatch.setattr(f"{known}._KEYS_A_SECOND", 0.01)
    bull = on_bull.driver
    bull.redis.mset({f"cache:{n}": n for n in range(2000)})
    bull.fill("old", 1)
    one_pass(history, on_bull.broker, limit=100)
    bull.fill("new", 1)
    bull.idle_worker("new")
    overview = one_pass(history, on_bull.broker, limit=100).overview
    assert {queue.name for queue in overview.queues} == {"old", "new"}
    assert "queues-remembered" in [note.code for note in overview.survey.notes]
