"""What Bunqueue hides is never taken for a fault."""

from datetime import timedelta

import pytest

from bqflow_widget.flow.verdict.pending_causes import doubts
from tests.brokers.bunqueue.test_movement import application, like_jobs_done, parent_of
from tests.support.bunqueue import eventually, node
from tests.support.verdicts import causes, verdict_with


def still_verdict(broker, key="A"):
    """The first verdict after the queue has stood still for the patience."""
    return eventually(lambda: (v := broker.why(key)).blockers[0].cause != "backlog" and v)


def test_a_workers_own_limiter_is_not_called_idle(bunqueue, connect, monkeypatch):
    body = """
        const limiter = { max: 1, duration: 600_000 };
        new Worker("q", async () => 1, { connection, limiter, heartbeatInterval: 50 });
    """
    with application(bunqueue, body):
        eventually(lambda: bunqueue.send("ListWorkers")["data"]["workers"])
        bunqueue.push(node("first"), parent_of(node("A", delay=100)))
        bunqueue.until("first", "completed")
        for tcp in (False, True):
            broker = connect(bunqueue, tcp=tcp, patience=1)
            verdict = verdict_with("unknown", broker, "A")
            assert (verdict.status, "limiter" in verdict.detail) == ("unknown", True)
        monkeypatch.setattr(doubts, "_LONGEST_WINDOW", timedelta(seconds=1))
        assert verdict_with("idle-worker", broker, "A").status == "stuck"


def test_the_tcp_port_settles_whether_the_queue_is_limited(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.fill("q", 1)
    driver.push(parent_of(node("A")))
    driver.send("RateLimit", queue="q", limit=1, duration=600_000)
    driver.complete()
    body = 'new Worker("q", async () => 1, { connection, heartbeatInterval: 50 });'
    with application(driver, body):
        eventually(lambda: driver.send("ListWorkers")["data"]["workers"])
        verdict = verdict_with("unknown", connect(driver, patience=1), "A")
        assert "tcp=" in verdict.hint
        over_tcp = connect(driver, tcp=True, patience=1)
        assert causes(over_tcp.why("A")) == ("running", ["rate-limited"])


def test_a_worker_that_has_taken_no_job_has_reached_no_limit(latest_bunqueue, connect):
    like_jobs_done(latest_bunqueue)
    body = 'new Worker("q", async () => 1, { connection, heartbeatInterval: 50 }).pause();'
    with application(latest_bunqueue, body):
        eventually(lambda: latest_bunqueue.send("ListWorkers")["data"]["workers"])
        latest_bunqueue.push(parent_of(node("A")))
        verdict = still_verdict(connect(latest_bunqueue, tcp=True, patience=1))
    assert causes(verdict) == ("stuck", ["idle-worker"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ({"cmd": "RateLimitGroup", "duration": 600_000}, ("running", ["rate-limited"])),
        ({"cmd": "PauseGroup"}, ("stuck", ["paused"])),
    ],
)
def test_a_group_that_is_held_is_read_over_tcp(latest_bunqueue, connect, command, expected):
    driver = latest_bunqueue
    driver.push(parent_of(node("A", groupId="eu")))
    driver.register_worker("q")
    driver.send(**command, queue="q", groupId="eu")
    assert causes(still_verdict(connect(driver, tcp=True, patience=0.1))) == expected
    verdict = still_verdict(connect(driver, patience=0.1))
    assert (verdict.status, "tcp=" in verdict.hint) == ("unknown", True)


def test_progress_must_be_seen_to_stand_still(latest_bunqueue, connect, monkeypatch):
    monkeypatch.setattr("bqflow_widget.reading.queue_facts._LOOK_AT_PROGRESS", timedelta())
    monkeypatch.setattr("bqflow_widget.flow.verdict.movement.HUNG_AFTER_PATIENCES", 0.01)
    monkeypatch.setattr("bqflow_widget.reading.queue_facts.HUNG_AFTER_PATIENCES", 0.01)
    monkeypatch.setattr("bqflow_widget.flow.verdict.movement._HUNG_AFTER_USUAL", 1)
    driver = latest_bunqueue
    like_jobs_done(driver)
    driver.push(parent_of(node("A", name="other")))
    driver.register_worker("q")
    driver.send("Progress", id=driver.pull(), progress=10)
    broker = connect(driver, patience=3)
    verdict = eventually(lambda: (v := broker.flow("A").why()).status != "running" and v)
    assert causes(verdict) == ("unknown", ["unknown"])
    assert verdict_with("hung", broker, "A").status == "stuck"
