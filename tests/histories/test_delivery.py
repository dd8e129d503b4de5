"""Each message arrives once and in order, whatever fails on the way."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sql

from bqflow_widget.histories import channels, delivery
from bqflow_widget.histories.channels import Channel
from bqflow_widget.histories.damage import damage_notes
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.messages import Message
from bqflow_widget.histories.schema import outbox
from tests.histories.test_channels import OPENS, PRISMA
from tests.histories.test_monitor import once
from tests.histories.test_store import kept_copy
from tests.support.bunqueue import eventually
from tests.support.services import URLS

WEBHOOK, PAGERDUTY = URLS["webhook"], URLS["pagerduty"]


def raised(name):
    return Message(name, "raised", name, ("Retry them.",))


def cleared(name):
    return Message(name, "cleared", f"Cleared: {name}", resolves=True)


def titles(services, service="webhook"):
    return [text.splitlines()[0] for text in services.shown[service]]


class Monitors:
    """Starts deliveries on one history, with a clock that the test moves."""

    def __init__(self, location):
        self.database = Database(location if "://" in str(location) else Path(location))
        self.now = datetime.now(UTC)

    def start(self, *urls, post=()):
        sender = delivery.Delivery(self.database, "redis://shop", list(map(Channel, urls)))
        self.post(sender, *post)
        return sender

    def post(self, sender, *messages):
        with self.database.writing() as connection:
            sender.post(messages, connection)

    def run(self, sender, passes, every=30):
        """Gives the last report, with the whole log."""
        log = []
        for _ in range(passes):
            report = sender.deliver()
            log += report.log
            self.now += timedelta(seconds=every)
        return report._replace(log=log)

    @contextmanager
    def read_only(self):
        def refuse_writes(connection, _):
            connection.execute("PRAGMA query_only=ON")

        sql.event.listen(self.database._engine, "connect", refuse_writes)
        yield
        sql.event.remove(self.database._engine, "connect", refuse_writes)


@pytest.fixture
def monitors_on(monkeypatch):
    def make(location):
        monitors = Monitors(location)
        monkeypatch.setattr(delivery, "_now", lambda: monitors.now)
        return monitors

    return make


@pytest.fixture
def monitors(monitors_on, tmp_path):
    return monitors_on(tmp_path / "flows.db")


def test_messages_outlive_an_outage_and_a_restart_in_order(services, monitors_on, location):
    monitors = monitors_on(location)
    services.fault = lambda *_: 503
    first = monitors.start(WEBHOOK, post=[raised("a"), cleared("a"), raised("a")])
    report = monitors.run(first, 20)
    assert report.undelivered == 3
    assert "503" in report.troubles[0]
    services.fault = lambda *_: None
    report = monitors.run(monitors.start(WEBHOOK), 3, every=600)
    assert titles(services) == ["a", "Cleared: a", "a"]
    assert all("delayed" in text for text in services.shown["webhook"])
    assert (len(report.log), report.troubles, report.undelivered) == (3, [], 0)


def test_a_message_is_not_sent_if_its_transaction_fails(services, monitors):
    sender = monitors.start(WEBHOOK)
    with suppress(OSError), monitors.database.writing() as connection:
        sender.post([raised("a")], connection)
        raise OSError
    assert sender.deliver() == ([], [], 0)


@pytest.mark.parametrize("fault", [400, 500, "drop"])
def test_messages_that_keep_failing_let_others_pass(services, monitors, fault):
    services.fault = lambda _, payload: fault if payload["title"].startswith("bad") else None
    sender = monitors.start(WEBHOOK, post=[*[raised(f"bad{n}") for n in range(5)], raised("a")])
    monitors.run(sender, 1)
    monitors.post(sender, raised("b"))
    assert monitors.run(sender, 1).undelivered == 5
    assert titles(services) == ["a", "b"]

    report = monitors.run(sender, 14, every=3 * 3600)
    assert (report.troubles, report.undelivered) == ([], 0)
    assert sorted(line[-4:] for line in report.log) == [f"bad{n}" for n in range(5)]


def test_a_trigger_that_was_passed_never_reopens_its_incident(services, monitors):
    services.fault = lambda _, event: 400 if event["event_action"] == "trigger" else None
    sender = monitors.start(PAGERDUTY, post=[raised("a"), cleared("a")])
    report = monitors.run(sender, 3)
    assert "400" in report.log[0]
    services.fault = lambda *_: None
    assert monitors.run(sender, 2, every=3600).undelivered == 0
    assert services.requests[-1][1]["event_action"] == "resolve"
    assert services.incidents == {}


def test_a_failing_url_or_recipient_repeats_nothing_to_the_rest(services, monitors):
    def chats():
        return [each["chat_id"] for service, each in services.requests if service == "telegram"]

    urls = URLS["discord"], URLS["telegram"] + "/1002/1003", WEBHOOK, WEBHOOK
    services.fault = lambda name, sent: 403 * (name == "discord" or sent.get("chat_id") == 1002)
    assert len(monitors.run(monitors.start(*urls, post=[raised("a")]), 2).troubles) == 2
    services.fault = lambda *_: None
    assert monitors.run(monitors.start(*urls), 2).undelivered == 0
    assert chats() == [1001, 1002, 1003, 1002, 1002]
    assert titles(services) == titles(services, "discord") == ["a"]


def test_a_slack_channel_that_is_gone_repeats_nothing_to_the_others(services, monitors):
    services.fault = lambda _, sent: 404 * (sent["channel"] == "#gone")
    report = monitors.run(monitors.start(URLS["slack"] + "/#gone/#ops", post=[raised("a")]), 5)
    assert (titles(services, "slack"), report.undelivered) == (["a"], 1)


@pytest.mark.parametrize("timeout", ["_ANSWER_SECONDS", "_SEND_SECONDS"])
def test_a_hanging_target_does_not_get_it_on_every_pass(services, monitors, monkeypatch, timeout):
    monkeypatch.setattr(channels, timeout, 0.5)
    services.fault = lambda *_: "hang"
    report = monitors.run(monitors.start(WEBHOOK, post=[raised("a")]), 12)
    assert len(services.requests) <= 2
    assert "did not answer" in report.troubles[0]
    monkeypatch.setattr(channels, timeout, 30)
    services.fault = lambda *_: None
    assert monitors.run(monitors.start(WEBHOOK), 1).undelivered == 0


def test_a_hanging_target_delays_no_other(services, monitors):
    services.fault = lambda name, _: "hang" if name == "webhook" else None
    sender = monitors.start(WEBHOOK + "?rto=600", PAGERDUTY, post=[raised("a")])
    with ThreadPoolExecutor() as pool:
        report = pool.submit(sender.deliver)
        try:
            eventually(lambda: services.incidents)
            assert not report.done()
        finally:
            services.released.set()


def test_a_rate_limit_ends_the_pass(services, monitors):
    services.fault = lambda *_: 429
    sender = monitors.start(WEBHOOK, post=map(raised, "abc"))
    monitors.run(sender, 1)
    assert len(services.requests) == 1
    services.fault = lambda *_: None
    monitors.run(sender, 1)
    assert titles(services) == ["a", "b", "c"]


def test_two_monitors_send_each_message_once(services, monitors_on, location):
    monitors, names = monitors_on(location), [f"alarm{n}" for n in range(8)]
    first = monitors.start(WEBHOOK, post=[*map(raised, names), *map(cleared, names)])
    together = threading.Barrier(2)

    def deliver(sender):
        together.wait()
        sender.deliver()

    with ThreadPoolExecutor() as pool:
        list(pool.map(deliver, [first, monitors.start(WEBHOOK)]))
    assert first.deliver().undelivered == 0
    for name in names:
        assert [title for title in titles(services) if name in title] == [name, f"Cleared: {name}"]


def test_a_message_is_sent_after_its_monitor_was_killed(services, monitors):
    killed = monitors.start(WEBHOOK, post=[raised("a")])._senders[0].outbox
    killed.refresh()
    assert killed.lease(killed.waiting()[0], monitors.now)
    sender = monitors.start(WEBHOOK)
    assert monitors.run(sender, 1, every=121).undelivered == 1
    assert monitors.run(sender, 1).undelivered == 0


def test_messages_go_out_once_while_the_history_cannot_be_written(services, monitors):
    sender = monitors.start(WEBHOOK, post=[raised("a")])
    with monitors.read_only():
        monitors.now += timedelta(seconds=1)
        sender.post([cleared("a"), raised("disk")])
        assert monitors.run(sender, 3).undelivered == 0
        services.fault = lambda *_: 503
        sender.post([raised("b")])
        assert monitors.run(sender, 1).undelivered == 1
    monitors.post(sender, cleared("b"))
    assert monitors.run(sender, 1).undelivered == 2
    services.fault = lambda *_: None
    monitors.run(monitors.start(WEBHOOK), 2)
    assert titles(services) == ["a", "Cleared: a", "disk", "b", "Cleared: b"]


def test_messages_go_out_when_the_history_cannot_be_opened(services, tmp_path):
    sender = delivery.Delivery(Database(tmp_path), "redis://shop", [Channel(WEBHOOK)])
    sender.post([raised("a")])
    assert sender.deliver().undelivered == sender.deliver().undelivered == 0
    assert titles(services) == ["a"]


@pytest.mark.parametrize(
    "damage", ["reached = '{'", "due_at = 'soon'", "title = NULL", r"body = '\x'", "kind = 'x'"]
)
def test_a_damaged_row_is_named_and_holds_up_no_other(services, monitors, damage):
    sender = monitors.start(WEBHOOK, post=map(raised, "ab"))
    with monitors.database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE bqflow_outbox SET {damage} WHERE id = 1")
    assert monitors.run(sender, 1).undelivered == 0
    assert titles(services) == ["b"]
    (note,) = damage_notes(monitors.database)
    assert "bqflow_outbox" in note.message


def test_messages_that_the_last_release_left_are_sent(services, monitors_on, tmp_path):
    monitors = monitors_on(kept_copy(tmp_path, 1))
    sender = monitors.start(WEBHOOK)
    row = {"channel": sender.channel_ids[0], "due_at": monitors.now}
    title, body = "1 flow stuck", f"postgres://app:hunter2@db\n\nOpen it in a notebook:\n{OPENS}"
    rows = [
        row | {"kind": "failure", "title": title, "body": body},
        row | {"kind": "success", "title": f"Cleared: {title}", "body": "1 flow finished."},
    ]
    with monitors.database.writing() as connection:
        connection.execute(outbox.insert(), rows)
    sender.deliver()
    alarm, ending = (payload for _, payload in services.requests)
    assert (alarm["type"], ending["type"]) == ("failure", "success")
    assert alarm["message"].endswith(OPENS)
    assert ending["message"] == "1 flow finished."
    assert "hunter2" not in json.dumps(alarm)


def test_a_long_error_reaches_every_service_and_its_incidents_resolve(app, history, services):
    names = [name for name in URLS if name not in ("slack-blocks", "jira")]
    options = [word for name in names for word in ("--notify", URLS[name])]
    app.add(app.order(1))
    app.drain("pay", {"charge-1": PRISMA.replace("{ ", "{\n  ") * 10})
    app.serve()
    for _ in range(2):
        once(app, history.location, *options)
    assert len(services.requests) == len(names)
    for name in names:
        (text,) = services.shown[name]
        assert "pay" in text.splitlines()[0]
        assert "prisma" in text.splitlines()[0]
        assert "explore" in text.splitlines()[-1]
    assert sorted(service for service, _ in services.incidents) == ["opsgenie", "pagerduty"]

    app.retry("charge-1", "pay")
    app.drain("pay")
    app.drain()
    once(app, history.location, *options)
    assert services.incidents == {}
    assert titles(services)[-1].startswith("Cleared")
