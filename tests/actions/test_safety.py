"""The safety rules, as a user meets them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import bqflow_widget as bq
from bqflow_widget.actions.catalog import ACTIONS
from tests.actions.helpers import commands, log_lines, raw, writes
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.proxy import http_reply, proxy_to

ARGUMENTS = {
    "update_data": {"data": {"new": 1}},
    "update_progress": {"progress": 5},
    "change_delay": {"delay": 1000},
    "change_priority": {"priority": 3},
    "log": {"message": "seen"},
}
CONFIRMED = ["retry", "remove", "remove_unprocessed_children", "remove_child_dependency"]
CONFIRMED += ["update_data"]
MOVING = ["retry", "promote", "remove", "change_delay", "change_priority"]


def perform(job, action, confirm=True):
    confirmation = {"confirm": confirm} if action in CONFIRMED else {}
    return getattr(job, action)(**ARGUMENTS.get(action, {}), **confirmation)


def failed_child(driver):
    driver.push(node("P", node("a", queue="a"), node("b", queue="b")))
    driver.fail("a")


def test_a_connection_is_read_only_by_default(driver, wire):
    failed_child(driver)
    with bq.connect(driver.url, tcp=wire.port) as broker:
        for action in ACTIONS:
            for key in "Pab":
                broker.job(key).preview(action, **ARGUMENTS.get(action, {}))
            with pytest.raises(bq.ActionRefused, match="writable=True"):
                perform(broker.job("a"), action)
        preview = broker.job("a").preview("retry")
        assert preview.effects
        assert not preview.allowed
        assert [entry.outcome for entry in broker.record] == ["refused"] * len(ACTIONS)
    assert "GetJob" in commands(wire)
    assert "RegisterWorker" not in commands(wire)
    assert writes(wire) == []


def test_the_tcp_port_is_never_guessed(driver, connect):
    failed_child(driver)
    job = connect(driver, tcp=None).job("a")
    assert "tcp=" in job.why_not("retry")
    with pytest.raises(bq.ActionRefused, match="tcp="):
        job.retry(confirm=True)


def test_another_broker_with_the_very_same_job_is_not_written_to(driver, connect):
    with driven_bunqueue() as other:
        now = float(int(time.time() * 1000))
        for each in (driver, other):
            each.push(node("a", timestamp=now))
        broker = connect(driver, tcp=other.tcp)
        for _ in range(2):
            with pytest.raises(bq.TargetMismatch, match="another broker"):
                broker.job("a").remove(confirm=True)
        assert [driver.state("a"), other.state("a")] == ["waiting", "waiting"]


@pytest.mark.parametrize(
    "fault",
    [
        "drop",
        http_reply(502, "<h1>Bad Gateway</h1>", "text/html"),
        http_reply(200, '{"ok": true, "data": {"workers": [7]}}'),
        http_reply(200, '{"ok": true, "data": {"workers": []}}'),
    ],
    ids=["cut", "html", "strange", "absent"],
)
def test_the_same_broker_check_fails_closed_and_leaves_no_worker(driver, wire, connect, fault):
    driver.push(node("a"))
    with proxy_to(driver.server.port) as web:
        web.fault_once(fault, b"GET /workers")
        job = connect(driver, url=web.url, tcp=wire.port).job("a")
        with pytest.raises(bq.TargetMismatch):
            job.log("first")
        assert writes(wire) == []
        job.log("second")
    assert log_lines(driver, "a") == ["second"]
    eventually(lambda: not httpx.get(f"{driver.url}/workers").json()["data"]["workers"])


def test_the_http_port_given_as_tcp_is_a_mismatch(driver, connect):
    driver.push(node("a"))
    with pytest.raises((bq.TargetMismatch, bq.BrokerUnavailable), match="TCP port"):
        connect(driver, tcp=driver.server.port, timeout=1).job("a").log("x")
    assert log_lines(driver, "a") == []


def test_each_new_socket_is_verified_once(driver, wire, connect):
    driver.push(node("a"))
    job = connect(driver, tcp=wire.port).job("a")
    job.log("1"), job.log("2")
    assert commands(wire).count("RegisterWorker") == 1
    wire.disconnect()
    job.log("3")
    assert commands(wire).count("RegisterWorker") == 2

    with driven_bunqueue() as other:
        other.push(node("a", timestamp=raw(driver, "a")["createdAt"]))
        wire.target_port = other.tcp
        wire.disconnect()
        with pytest.raises(bq.TargetMismatch):
            job.log("4")
        assert log_lines(other, "a") == []
    assert log_lines(driver, "a") == ["1", "2", "3"]


def push_in_state(driver, key, state):
    options = {"prioritized": {"priority": 1}, "delayed": {"delay": 600_000}}.get(state, {})
    below = [node(f"{key}-child", queue="spare")] if state == "waiting-children" else []
    driver.push(node(f"{key}-parent", node(key, *below, queue=key, **options), queue="spare"))
    settle = {"active": driver.pull, "completed": driver.complete, "failed": driver.fail}
    if state in settle:
        settle[state](key)
    driver.send("Pause", queue=key)


def test_the_gates_tell_buttons_python_and_the_broker_the_same(bunqueue, connect):
    broker = connect(bunqueue)
    states = ["waiting", "prioritized", "delayed", "waiting-children"]
    for state in [*states, "active", "completed", "failed"]:
        for action in ACTIONS:
            push_in_state(bunqueue, key := f"{state}.{action}", state)
            job = broker.job(key)
            assert job.seen.state == state
            if why_not := job.why_not(action):
                before = raw(bunqueue, key)
                with pytest.raises(bq.ActionRefused) as refusal:
                    perform(job, action)
                assert why_not in str(refusal.value)
                assert raw(bunqueue, key) == before
            else:
                assert not (state == "active" and action in MOVING)
                perform(job, action)
                assert broker.record[-1].outcome == "done"


def test_a_job_that_changed_since_it_was_shown_is_left_alone(driver, broker):
    failed_child(driver)
    drawn = broker.flow("P").jobs["a"]
    job = broker.job("a")
    driver.send("MoveToWait", id="a")
    for stale in (job, broker.job(drawn)):
        with pytest.raises(bq.ActionRefused, match="was failed when you saw it, and is waiting"):
            stale.log("x")
    job.refresh()
    job.log("x")
    assert log_lines(driver, "a") == ["x"]


@pytest.mark.parametrize("changed", [{"timestamp": 1_700_000_000_001.0}, {"queue": "other"}])
def test_another_job_under_the_same_id_is_left_alone(driver, broker, changed):
    driver.push(node("a", timestamp=1_700_000_000_000.0))
    job = broker.job("a")
    driver.send("Cancel", id="a")
    assert job.get_state() == "missing"
    driver.push(node("a", **{"timestamp": 1_700_000_000_000.0, **changed}))
    job.get_state()
    assert "another job" in job.preview("remove").refusal
    with pytest.raises(bq.ActionRefused, match="another job"):
        job.remove(confirm=True)
    assert driver.state("a") == "waiting"


def test_the_last_look_is_on_the_socket_that_writes(driver, wire, connect):
    driver.push(node("a"))
    job = connect(driver, tcp=wire.port).job("a")
    wire.on_request = lambda data: b"UnregisterWorker" in data and driver.pull() and None
    with pytest.raises(bq.ActionRefused, match="is active now"):
        job.change_delay(60_000)
    assert writes(wire) == []


def test_a_job_that_is_taken_in_the_last_instant_is_reported(driver, wire, connect):
    driver.push(node("raced"), node("P", node("a", queue="a")))
    broker = connect(driver, tcp=wire.port)
    wire.on_request = lambda data: b"ChangeDelay" in data and driver.pull() and None
    assert "may run twice" in broker.job("raced").change_delay(60_000).message

    wire.on_request = lambda data: b"Cancel" in data and driver.pull("a") and None
    with pytest.raises(bq.BrokerError, match="stopped after 1 step") as stopped:
        broker.job("a").remove(confirm=True)
    assert not isinstance(stopped.value, bq.ActionRefused)
    assert broker.record[-1].outcome == "partial"
    assert [driver.state("a"), driver.state("P")] == ["active", "waiting"]


def test_five_methods_need_confirmation(driver, wire, connect):
    failed_child(driver)
    broker = connect(driver, tcp=wire.port)
    targets = {"retry": "a", "remove_unprocessed_children": "P"}
    for action in CONFIRMED:
        job = broker.job(targets.get(action, "b"))
        with pytest.raises(bq.ConfirmationRequired, match="confirm=True") as asked:
            perform(job, action, confirm=False)
        assert asked.value.preview == job.preview(action, **ARGUMENTS.get(action, {}))
        assert asked.value.preview.effects[0] in str(asked.value)
        with pytest.raises(bq.InvalidInput, match="True or False"):
            perform(job, action, confirm="no")
    assert writes(wire) == []


def test_a_confirmation_covers_only_what_the_preview_said(driver, broker):
    driver.push(node("P", node("a", queue="a"), node("b", queue="b")))
    job = broker.job("a")
    assert job.preview("remove").releases == ()
    driver.complete("b")
    with pytest.raises(bq.ConfirmationRequired, match="also let P run") as asked:
        job.remove(confirm=True)
    assert (asked.value.preview.releases, driver.state("a")) == (("P",), "waiting")
    job.remove(confirm=True)
    assert driver.state("P") == "waiting"


def test_two_threads_that_retry_one_job_send_one_retry(driver, wire, connect):
    failed_child(driver)
    broker = connect(driver, tcp=wire.port)
    jobs = [broker.job("a") for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        errors = [pool.submit(job.retry, confirm=True) for job in jobs]
    assert sum(isinstance(each.exception(), bq.ActionRefused) for each in errors) == 3
    assert writes(wire) == ["RetryDlq"]


def test_what_is_never_offered_is_named_and_absent(driver, broker):
    driver.push(node("a"))
    named = " ".join(entry.methods for entry in broker.never_offered)
    members = {name.replace("_", "") for name in [*dir(broker), *dir(broker.job("a"))]}
    for method in [
        *("retryDlq", "retryCompleted", "drain", "clean", "obliterate", "purgeDlq", "discard"),
        *("extendLock", "moveToCompleted", "moveToFailed", "moveToWait", "moveToDelayed"),
        "moveToWaitingChildren",
    ]:
        assert method in named
        assert method.lower() not in members


def test_the_record_is_shown_as_text_and_keeps_no_secret(connect, tmp_path):
    hostile = "<img src=x onerror=alert(1)>\x1b[2J {0}"
    with driven_bunqueue(token="s3cret-token") as driver:
        driver.push(node("a", name=hostile))
        broker = connect(driver, token="s3cret-token")
        job = broker.job("a")
        with pytest.raises(bq.ConfirmationRequired) as asked:
            job.update_data({"password": "hunter2"})
        job.update_data({"password": "hunter2"}, confirm=True)
        job.log("hunter2")
        job.change_priority(2)

    record = broker.record
    assert [(entry.call, entry.outcome) for entry in record] == [
        ("update_data(data=<22 bytes>)", "refused"),
        ("update_data(data=<22 bytes>)", "done"),
        ("log(message=<9 bytes>, level='info')", "done"),
        ("change_priority(priority=2)", "done"),
    ]
    assert (record[-1].state_before, record[-1].state_after) == ("waiting", "prioritized")
    saved = record.save(tmp_path / "record.json").read_text()
    assert [bq.ActionEntry(**entry) for entry in json.loads(saved)] == list(record)
    assert "&lt;img" in record._repr_html_()
    assert "<img" not in record._repr_html_()
    for text in (saved, repr(record), record._repr_html_(), str(asked.value), repr(job)):
        assert not any(secret in text for secret in ("s3cret", "hunter2", "\x1b"))
    with pytest.raises(bq.InvalidInput, match="Cannot save"):
        record.save(tmp_path / "no-folder" / "record.json")
