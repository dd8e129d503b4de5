"""Alarms on real brokers, a pass at a time."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from bqflow_widget.demo.process import free_ports
from bqflow_widget.histories.alarms.alarming import Alarms
from bqflow_widget.histories.entries import hashed
from bqflow_widget.histories.monitor import Monitor
from bqflow_widget.histories.queries import id_of
from bqflow_widget.histories.schema import alarms
from bqflow_widget.protocols.task import Task
from tests.histories.conftest import OnBullMQ
from tests.histories.test_deleted_failures import fail_others, four_of_six_failed
from tests.support.bunqueue import driven_bunqueue, eventually, node


class Watch:
    """Takes the place of the delivery. A call makes a pass, and gives the kinds of its messages."""

    channel_ids = (1,)

    def __init__(self, history, broker, limit=50_000):
        queries, backend, task = queries_of(history), broker._backend, Task()
        monitor = Monitor(queries, backend, task, payloads=False, limit=limit)
        self._alarms = Alarms(queries, backend, task, monitor.events, self)
        self.passes, self.sent = monitor.passes(0.001), []

    def post(self, messages, connection=None):
        self.sent += messages

    def __call__(self):
        before = len(self.sent)
        self._alarms.after(next(self.passes))
        return [message.kind for message in self.sent[before:]]

    @property
    def title(self):
        return self.sent[-1].title


@pytest.fixture
def watching(history):
    with ExitStack() as stack:

        def start(broker):
            watch = Watch(history, broker)
            stack.enter_context(closing(watch.passes))
            watch()
            return watch

        yield start


def test_one_old_failure_does_not_hide_many_new_ones(app, watching):
    app.stuck_orders([1])
    watch = watching(app.broker)
    app.stuck_orders(range(100, 130))
    assert watch() + watch() == ["grew"]
    first, second = watch.sent
    assert (first.kind, first.alarm) == ("raised", second.alarm)
    assert all(words in second.title for words in ("pay", "31 ", "card declined"))


@pytest.mark.parametrize("option", [{}, {"removeOnComplete": True}])
def test_a_retry_clears_only_once_it_has_succeeded(app, watching, option):
    watch = watching(app.broker)
    app.stuck_orders([1], **option)
    assert watch() == ["raised"]
    app.retry("charge-1", "pay")
    assert watch() == []
    app.drain("pay", {"charge-1": "card declined for order 1"})
    assert watch() == []
    app.retry("charge-1", "pay")
    app.finish("pay")
    app.finish()
    assert watch() + watch() == ["cleared"]


def test_a_repair_that_climbs_a_cascade_is_one_alarm(app, watching):
    passes_up = {"failParentOnFailure": True}
    watch = watching(app.broker)
    app.add(app.node("top", app.node("mid", app.node("leaf", queue="a", **passes_up), **passes_up)))
    app.drain("a", {"leaf": "bank said 503"})
    assert watch() == ["raised"]
    app.drain()
    for job, queue in [("leaf", "a"), ("mid", "q"), ("top", "q")]:
        assert watch() == []
        app.retry(job, queue)
        assert watch() == []
        app.finish(queue)
    assert watch() == ["cleared"]


def test_each_error_of_a_flow_has_its_alarm(app, watching):
    errors = {"c0": "bank said 503", "c1": "bank said 503", "c2": "bank said 503", "c3": "no IBAN"}
    watch = watching(app.broker)
    app.add(app.node("P", *[app.node(name, queue="pay") for name in errors]))
    app.drain("pay", errors)
    assert watch() == ["raised", "raised"]
    for name, kinds in [("c0", []), ("c1", []), ("c2", ["cleared"])]:
        app.retry(name, "pay")
        app.finish("pay")
        assert watch() == kinds
    assert "503" in watch.title


def test_a_retry_that_meets_another_error_is_no_all_clear(app, watching):
    app.stuck_orders([1])
    watch = watching(app.broker)
    app.retry("charge-1", "pay")
    app.drain("pay", {"charge-1": "no such customer"})
    assert watch() == ["raised", "ended"]


def test_children_that_retention_deletes_are_no_all_clear(latest_bull, watching):
    four_of_six_failed(latest_bull, removeOnFail=8)
    watch = watching(latest_bull.connect())
    fail_others(latest_bull, 8, removeOnFail=8)
    latest_bull.drain()
    watch()
    own = [(each.kind, each.resolves) for each in watch.sent if each.alarm == watch.sent[0].alarm]
    assert own == [("raised", False), ("ended", False)]
    assert "4 jobs were deleted" in watch.title


@pytest.mark.parametrize("failing", ["charge-1", "order-1"])
def test_a_flow_that_fails_with_remove_on_fail_is_an_alarm(app, watching, failing):
    app.add(app.order(1, removeOnFail=True))
    watch = watching(app.broker)
    for queue in ("pay", "q"):
        app.drain(queue, {failing: "bank said 503"})
    eventually(lambda: watch() and any("503" in each.title for each in watch.sent))
    watch()
    assert [each.kind for each in watch.sent] == ["raised"]


def test_a_child_that_fails_before_its_flow_is_read_still_gives_its_error(app, watching):
    app.driver.fill("pay", 1)
    app.drain("pay")
    watch = watching(app.broker)
    app.stuck_orders([1], removeOnFail=True)
    eventually(lambda: watch() and any("card declined" in each.title for each in watch.sent))


def test_plain_jobs_that_fail_with_remove_on_fail_are_an_alarm(app, watching):
    if isinstance(app, OnBullMQ):
        app.add(app.node("j1", queue="mail", removeOnFail=True))
    else:
        app.driver.send("PUSH", queue="mail", data={}, jobId="j1", maxAttempts=1, removeOnFail=True)
    watch = watching(app.broker)
    app.drain("mail", {"j1": "SMTP 550"})
    assert eventually(watch) + watch() == ["raised"]
    assert all(words in watch.title for words in ("mail", "SMTP 550"))


def test_flows_that_finish_or_tolerate_a_failure_raise_nothing(app, watching):
    tolerated = {"ignoreDependencyOnFailure": True, "removeOnFail": True}
    app.add(app.order(1, removeOnComplete=True))
    app.add(app.node("P", app.node("optional", queue="pay", **tolerated)))
    watch = watching(app.broker)
    app.drain("pay", {"optional": "boom"})
    watch()
    app.drain()
    watch()
    assert watch.sent == []


def test_workers_that_are_away_raise_an_alarm_only_after_patience(app, watching, tmp_path):
    app.add(app.order(1))
    with closing((patient := Watch(bq.history(tmp_path / "other.db"), app.broker)).passes):
        watch = watching(app.connect(patience=0.5))
        eventually(lambda: patient() or watch() or watch.sent)
        assert patient.sent == []
    assert [("pay" in each.title, "worker" in each.title) for each in watch.sent] == [(True, True)]
    app.finish("pay")
    app.finish()
    assert watch() == ["cleared"]


@pytest.mark.parametrize(("step", "ending"), [("run", "cleared"), ("remove", "ended")])
def test_an_overdue_scheduler_clears_only_if_it_runs_again(on_bull, watching, step, ending):
    watch = watching(on_bull.connect(patience=0.3))
    on_bull.driver.on_queue("q", "upsertJobScheduler", "nightly", {"every": 86_400_000})
    eventually(lambda: watch() and any("nightly" in each.title for each in watch.sent))
    (alarm,) = {each.alarm for each in watch.sent if "nightly" in each.title}
    if step == "run":
        on_bull.finish()
    else:
        on_bull.driver.on_queue("q", "removeJobScheduler", "nightly")
    watch()
    assert [each.kind for each in watch.sent if each.alarm == alarm] == ["raised", ending]


def test_a_flow_that_a_client_removes_has_not_vanished(on_bull, watching):
    on_bull.add(on_bull.order(1))
    watch = watching(on_bull.broker)
    on_bull.driver.call("order-1", "remove")
    assert watch() + watch() == []


@pytest.mark.parametrize("option", [{}, {"removeOnComplete": True}])
@pytest.mark.parametrize("call", [("obliterate",), ("drain", True), ("clean", 0, 0, "delayed")])
@pytest.mark.parametrize("broker", ["on_bull", "on_bull_postgres"])
def test_children_that_vanish_with_their_queue_are_an_alarm(
    request, watching, broker, call, option
):
    app = request.getfixturevalue(broker)
    children = [app.node(f"c{n}", queue="pay", delay=600_000, **option) for n in range(2)]
    app.add(app.node("P", *children, **option))
    watch = watching(app.broker)
    app.driver.on_queue("pay", *call)
    app.drain()
    assert watch() + watch() == ["raised"]
    if (broker, call) != ("on_bull_postgres", ("obliterate",)):  # That leaves the parent blocked.
        assert all(words in watch.title for words in ("pay", "2 unfinished jobs"))


def test_a_child_that_vanishes_above_finished_jobs_is_an_alarm(on_bull, watching):
    on_bull.add(
        on_bull.node("top", on_bull.node("mid", on_bull.node("leaf", queue="a"), queue="b"))
    )
    on_bull.finish("a")
    watch = watching(on_bull.broker)
    on_bull.wipe("b")
    assert watch() + watch() == ["raised"]
    assert "1 unfinished job" in watch.title


def test_a_child_that_vanishes_while_no_monitor_runs_is_an_alarm(on_bull, watching):
    on_bull.add(on_bull.order(1))
    watching(on_bull.broker).passes.close()
    on_bull.wipe("pay")
    assert "1 unfinished job" in watching(on_bull.broker).title


def test_a_child_that_vanishes_on_bunqueue_is_one_alarm(on_bunqueue, watching):
    on_bunqueue.add(on_bunqueue.order(1))
    watch = watching(on_bunqueue.broker)
    on_bunqueue.wipe("pay")
    assert eventually(watch) + watch() == ["raised"]


@pytest.mark.parametrize("broker", ["on_bull", "on_bull_postgres"])
def test_children_that_succeed_or_that_a_client_takes_out_have_not_vanished(
    request, watching, broker
):
    app = request.getfixturevalue(broker)
    done = app.node("done", queue="pay", removeOnComplete=True)
    removed = app.node("removed", app.node("below", queue="mail"), queue="mail")
    app.add(app.node("P", done, removed, app.node("detached", queue="mail")))
    app.add(app.node("Q", app.node("unprocessed", queue="mail")))
    watch = watching(app.broker)
    app.finish("pay")
    app.driver.call("detached", "removeChildDependency", queue="mail")
    if broker == "on_bull":  # On PostgreSQL, the first has no event and the second blocks Q.
        app.driver.call("removed", "remove", queue="mail")
        app.driver.call("Q", "removeUnprocessedChildren")
    app.drain()
    assert watch() + watch() == []


@pytest.mark.parametrize("in_flows", [True, False])
def test_a_broker_that_stops_and_comes_back_empty(watching, in_flows):
    ports = free_ports(2)
    with bq.connect(f"http://127.0.0.1:{ports[0]}", patience=0.5) as broker:
        with driven_bunqueue(ports=ports) as driver:
            later = {"delay": 600_000, "removeOnComplete": True}
            if in_flows:
                driver.push(*[node(f"P{n}", node(f"c{n}", **later)) for n in range(52)])
            for _ in range(0 if in_flows else 52):
                driver.send("PUSH", queue="q", data={}, **later)
            watch = watching(broker)
        assert eventually(watch) == ["raised"]
        with driven_bunqueue(ports=ports):
            assert eventually(watch) + watch() == ["raised", "ended"]
    down, loss, back = watch.sent
    assert down.alarm == back.alarm
    assert f"52 unfinished {'flows' if in_flows else 'jobs'}" in loss.title


def test_a_flushed_broker_is_an_alarm_after_a_restart_of_the_monitor(latest_bull, watching):
    app = OnBullMQ(latest_bull, None)
    app.add(*[app.order(n, removeOnComplete=True) for n in range(52)])
    watching(app.broker).passes.close()
    latest_bull.flush()
    (loss,) = watching(app.broker).sent
    assert (loss.kind, "52 unfinished flows" in loss.title) == ("raised", True)


def test_flows_that_finish_while_no_monitor_runs_have_not_vanished(app, watching):
    app.add(app.order(1, removeOnComplete=True))
    watching(app.broker).passes.close()
    app.finish("pay")
    app.finish()
    if not isinstance(app, OnBullMQ):  # As its clean-up does to an empty queue.
        app.wipe("q", "pay")
    assert watching(app.broker).sent == []


def test_alarms_go_on_while_the_history_cannot_be_written(on_bull, history, watching):
    def run(statement):
        with closing(sqlite3.connect(history.location)) as connection:
            connection.executescript(statement)

    tables, watch = ("brokers", "alarm_states"), watching(on_bull.connect(patience=0.3))
    for name in tables:
        run(
            f"CREATE TRIGGER {name} BEFORE INSERT ON bqflow_{name} "
            "BEGIN SELECT RAISE(ABORT, 'no space'); END"
        )
    assert eventually(watch) == ["raised"]
    assert "no space" in watch.sent[0].lines[0]
    on_bull.stuck_orders([1])
    assert watch() + watch() == ["raised"]
    run("".join(f"DROP TRIGGER {name};" for name in tables))
    assert watch() + watch() == ["cleared"]
    assert watch.sent[0].alarm == watch.sent[-1].alarm
    assert watching(on_bull.broker).sent == []


def test_two_monitors_say_each_thing_once(on_bull, watching):
    first, second = watching(on_bull.broker), watching(on_bull.connect())
    on_bull.stuck_orders([1])
    assert first() + second() + first() == ["raised"]
    on_bull.retry("charge-1", "pay")
    on_bull.finish("pay")
    assert second() + first() == ["cleared"]


def test_a_damaged_state_starts_again(on_bull, history, watching):
    on_bull.stuck_orders([1])
    watch = watching(on_bull.broker)
    with closing(sqlite3.connect(history.location)) as connection:
        connection.executescript("UPDATE bqflow_alarm_states SET state = x'00ff'")
    assert watch() + watch() == ["raised"]


def test_a_damaged_version_hides_no_loss(on_bull, history, watching):
    on_bull.add(on_bull.order(1), on_bull.order(2))
    watch = watching(on_bull.broker)
    on_bull.drain("pay", {"charge-1": "bank said 503"})
    history.capture(on_bull.broker)
    with closing(sqlite3.connect(history.location)) as connection:
        connection.executescript("UPDATE bqflow_versions SET snapshot = x'00' WHERE rowid <= 2")
    assert watch() == ["raised"]
    on_bull.wipe("q", "pay")
    watch()
    assert any("2 unfinished flows" in each.title for each in watch.sent)


def test_failures_beyond_the_limit_keep_the_alarm_up(on_bull, history):
    on_bull.add(*[on_bull.node(f"j{n}", queue="mail") for n in range(600)])
    on_bull.drain("mail", {f"j{n}": "SMTP 550" for n in range(600)})
    with closing((watch := Watch(history, on_bull.broker, limit=5)).passes):
        assert watch() + watch() == ["raised"]
        assert "At least" in watch.title
        on_bull.driver.on_queue("mail", "retryJobs")
        on_bull.drain("mail")
        assert watch() == ["cleared"]


@pytest.mark.parametrize("fixed_meanwhile", [False, True])
def test_an_alarm_of_version_1_is_not_repeated_and_ends(
    on_bull, history, watching, fixed_meanwhile
):
    def fix():
        on_bull.retry("charge-1", "pay")
        on_bull.finish("pay")
        on_bull.finish()

    on_bull.stuck_orders([1])
    (flow,) = history.capture(on_bull.broker)
    row = {"reason": hashed(flow.error_group), "title": "card declined", "flows": [id_of(flow)]}
    with queries_of(history).database.writing() as connection:
        connection.execute(alarms.insert().values(channel=1, **row))
    if fixed_meanwhile:
        fix()
    watch = watching(on_bull.broker)
    if not fixed_meanwhile:
        fix()
    watch()
    assert [(each.kind, "card declined" in each.title) for each in watch.sent] == [
        ("cleared", True)
    ]


def test_the_last_line_opens_a_flow_or_a_plain_job(on_bull, watching):
    watch, opened = watching(on_bull.broker), []
    on_bull.stuck_orders([1])
    on_bull.add(on_bull.node("it's", queue="mail"))
    on_bull.drain("mail", {"it's": "SMTP 550"})
    watch()

    def explore(source, job_id):
        with ExitStack() as stack:
            source = stack.enter_context(bq.connect(source)) if isinstance(source, str) else source
            opened.append(source.flow(job_id).root.id)

    for message in watch.sent:
        exec(message.opens.replace("bq.explore", "explore"), {"explore": explore})
    assert sorted(opened) == ["it's", "order-1"]
