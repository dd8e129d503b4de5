"""Whatever happens during a write, it is not sent twice, and the next call works."""

import signal
import threading
from contextlib import contextmanager

import pytest

import bqflow_widget as bq
from tests.actions.helpers import log_lines, raw, writes
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.proxy import proxy_to
from tests.support.tls import tls_bunqueue


def push_flow(driver):
    driver.push(node("P", node("bad", queue="bad"), node("late", delay=600_000), node("a")))
    driver.fail("bad")


@pytest.mark.parametrize("fault", ["lose-reply", "cut-reply"])
def test_a_lost_reply_is_found_out_where_the_job_shows_it(deployment, connect, fault):
    driver, _ = deployment
    push_flow(driver)
    with proxy_to(driver.tcp) as wire:
        broker = connect(driver, tcp=wire.port)
        for command, write in [
            ("RetryDlq", lambda: broker.job("bad").retry(confirm=True)),
            ("Promote", lambda: broker.job("late").promote()),
            ("ChangeDelay", lambda: broker.job("late").change_delay(60_000)),
            ("ChangePriority", lambda: broker.job("a").change_priority(4)),
            ("Update", lambda: broker.job("a").update_data({"n": 1}, confirm=True)),
            ("RemoveChildDependency", lambda: broker.job("a").remove(confirm=True)),
            ("Cancel", lambda: broker.job("late").remove(confirm=True)),
        ]:
            wire.requests.clear()
            wire.fault_once(fault, command.encode())
            assert write().outcome == "done"
            assert writes(wire).count(command) == 1
    assert raw(driver, "P")["childrenIds"] == ["bad"]
    assert [raw(driver, "a"), raw(driver, "late")] == [None, None]


@pytest.mark.parametrize(("fault", "lines"), [("lose-reply", ["once"]), ("drop", [])])
def test_otherwise_the_outcome_is_unknown(driver, wire, connect, fault, lines):
    push_flow(driver)
    broker = connect(driver, tcp=wire.port)
    wire.fault_once(fault, b"AddLog")
    with pytest.raises(bq.OutcomeUnknown, match="not sent again"):
        broker.job("a").log("once")
    assert broker.record[-1].outcome == "unknown"
    broker.job("a").log("next")
    assert log_lines(driver, "a") == [*lines, "next"]


def test_a_removal_that_is_cut_between_its_steps_strands_nobody(driver, wire, connect):
    driver.push(node("P", node("a", queue="a")))
    broker = connect(driver, tcp=wire.port)
    wire.fault_once("drop", b"Cancel")
    with pytest.raises(bq.OutcomeUnknown):
        broker.job("a").remove(confirm=True)
    assert "done: remove_child_dependency of a." in broker.record[-1].message
    assert [driver.state("a"), driver.state("P")] == ["waiting", "waiting"]
    broker.job("a").remove(confirm=True)
    assert raw(driver, "a") is None


@contextmanager
def signalled_at(wire, command, process, number):
    def on_request(data):
        if command in data:
            process.send_signal(number)
            if number == signal.SIGKILL:
                process.wait()

    wire.on_request = on_request
    try:
        yield
    finally:
        wire.on_request = lambda data: None


def test_a_broker_that_freezes_during_a_write(driver, wire, connect):
    push_flow(driver)
    job = connect(driver, tcp=wire.port, timeout=2).job("bad")
    process = driver.server.process
    with signalled_at(wire, b"RetryDlq", process, signal.SIGSTOP):
        with pytest.raises(bq.OutcomeUnknown):
            job.retry(confirm=True)
        with pytest.raises(bq.BrokerUnavailable):
            job.retry(confirm=True)
    process.send_signal(signal.SIGCONT)
    driver.until("bad", "waiting")
    with pytest.raises(bq.ActionRefused, match="is waiting now"):
        job.retry(confirm=True)
    job.refresh()
    job.log("next")
    assert writes(wire) == ["RetryDlq", "AddLog"]


def test_a_broker_that_is_killed_during_a_write_and_restarted(connect, tmp_path):
    flags = ["--data-path", str(tmp_path / "jobs.db")]
    with driven_bunqueue(flags=flags) as driver, proxy_to(driver.tcp) as wire:
        driver.push(node("a", delay=600_000, durable=True))
        broker = connect(driver, tcp=wire.port)
        job = broker.job("a")
        with (
            signalled_at(wire, b"Promote", driver.server.process, signal.SIGKILL),
            pytest.raises(bq.OutcomeUnknown),
        ):
            job.promote()
        with pytest.raises(bq.BrokerUnavailable):
            job.promote()
        ports = [driver.server.port, driver.tcp]
        with driven_bunqueue(flags=flags, ports=ports) as restarted:
            assert restarted.state("a") == "delayed"
            job.promote()
            assert restarted.state("a") == "waiting"
        # A restart between two writes costs nothing.
        with driven_bunqueue(flags=flags, ports=ports) as restarted:
            job.refresh()
            job.log("next")
            assert log_lines(restarted, "a") == ["next"]
    assert [entry.outcome for entry in broker.record] == ["unknown", "refused", "done", "done"]


def test_an_interrupted_cell_is_recorded_as_unknown(driver, wire, connect):
    push_flow(driver)
    broker = connect(driver, tcp=wire.port)

    def interrupt(data):
        if b"AddLog" in data:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return "hang"
        return None

    wire.on_request = interrupt
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            broker.job("a").log("once")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert broker.record[-1].outcome == "unknown"
    wire.on_request = lambda data: None
    eventually(lambda: log_lines(driver, "a"))
    broker.job("a").log("next")
    assert log_lines(driver, "a") == ["once", "next"]


def test_a_write_that_the_rate_limit_declines_is_refused_not_unknown(connect):
    with driven_bunqueue(env={"RATE_LIMIT_MAX_REQUESTS": "40"}) as driver:
        driver.push(node("a"))
        broker = connect(driver, timeout=0.5)
        job, made = broker.job("a"), 0
        with pytest.raises(bq.BqflowError, match=r"(?i)rate limit"):  # noqa: PT012
            for _ in range(40):
                job.log("line")
                made += 1
        assert broker.record[-1].outcome == "refused"
        assert len(log_lines(driver, "a")) == made > 0


def test_writes_over_tls_with_a_token(connect, tmp_path):
    with tls_bunqueue(tmp_path, token="secret") as (driver, ca):
        push_flow(driver)
        broker = connect(driver, ca=ca, token="secret")
        broker.job("bad").retry(confirm=True)
        broker.job("P").remove_unprocessed_children(confirm=True)
        assert driver.state("P") == "waiting"
        plain = connect(driver, ca=ca, token="secret", tcp_tls=False, timeout=1)
        with pytest.raises((bq.BrokerUnavailable, bq.TargetMismatch)):
            plain.job("P").log("x")
        assert log_lines(driver, "P") == []
