"""Options whose effect takes a second job, or the passing of time, to show."""

import time

import pytest

import bqflow_widget as bq
from tests.actions.helpers import log_lines, raw
from tests.support import bullmq
from tests.support.bunqueue import eventually, node

HOUR = 3_600_000


def wait_out_ttl(driver, key):
    job = raw(driver, key)
    eventually(lambda: time.time() * 1000 > job["createdAt"] + job["ttl"] + 100)


def test_a_job_past_its_ttl_is_not_retried(deployment):
    driver, broker = deployment
    driver.push(node("P", node("A", queue="a", ttl=1500)))
    driver.fail("a")
    wait_out_ttl(driver, "A")
    with pytest.raises(bq.ActionRefused, match="ttl of A ended"):
        broker.job("A").retry(confirm=True)
    assert driver.state("A") == "failed"
    remedies = broker.flow("A").why().blockers[0].remedies
    assert "retry" not in [remedy.action for remedy in remedies]
    assert (remedies[0].replay, "ttl" in remedies[0].text) == (True, True)

    driver.send("MoveToWait", id="A")
    assert driver.send("PULL", queue="a")["job"] is None
    assert driver.state("A") != "failed"


def test_a_parent_is_not_released_or_held_past_its_ttl(driver, broker):
    old = {"ttl": 1000, "timestamp": time.time() * 1000 - 60_000}
    driver.push(node("P", node("a", queue="a"), **old), node("Q", node("b"), ttl=60_000))
    for action in ("remove", "remove_child_dependency"):
        assert "ttl of P ended" in broker.job("a").preview(action).refusal
    assert broker.job("P").preview("remove").allowed
    assert "deletes Q" in broker.job("b").preview("change_delay", delay=120_000).refusal
    assert "must take Q" in str(broker.job("b").preview("remove"))


def test_a_job_that_could_never_run_is_not_added(driver, broker):
    with pytest.raises(bq.InvalidInput, match="ttl: ends before the job is due"):
        broker.add_job("q", delay=5000, ttl=1000)
    assert driver.send("GetJobs", queue="q")["jobs"] == []


def test_a_retry_waits_for_the_holder_of_its_unique_key(deployment):
    driver, broker = deployment
    first = broker.add_job("q", unique_key="u", attempts=1)
    driver.fail()
    twin = broker.add_job("q", unique_key="u")
    assert broker.record[-1].message == f"Added {twin}."
    assert broker.add_job("q", unique_key="u") == twin != first
    assert broker.record[-1].message.startswith("Added nothing. Deduplicated 1 job")
    job = broker.job(first)
    assert twin in job.preview("retry").refusal
    with pytest.raises(bq.ActionRefused, match="holds the uniqueKey"):
        job.retry(confirm=True)
    assert driver.complete() == twin
    job.retry(confirm=True)
    assert driver.complete() == first


@pytest.mark.parametrize("group", [{}, {"groupId": "g"}])
def test_the_order_of_priorities_is_as_the_preview_says(deployment, group):
    driver, broker = deployment
    driver.push(*[node(key, priority=5, **group) for key in "abc"])
    said = str(broker.job("b").preview("change_priority", priority=1)).lower()
    broker.job("b").change_priority(1)
    broker.job("c").change_priority(9)
    first = driver.pull()
    assert {"b": "a lower number runs sooner", "c": "a higher number runs sooner"}[first] in said


def test_clearing_logs_says_what_goes(driver, broker, bull6):
    driver.push(node("a"))
    bull6.add(bullmq.node("a", keepLogs=3))
    for job in (broker.job("a"), bull6.connect(writable=True).job("a")):
        for line in "123":
            job.log(line)
        assert "2 older lines" in str(job.preview("clear_logs", keep=1))
        assert job.clear_logs(5).message.startswith("Deleted nothing")
        full = job.preview("log", message="4").warnings
        assert any("oldest line" in each for each in full) == job.key.startswith("bull")
        assert job.clear_logs(1).message.endswith("from the log of a, and kept the newest 1.")
        assert [line.message for line in job.get_logs()] == ["3"]
        assert job.clear_logs().message == "Cleared the log of a."
    assert log_lines(driver, "a") == []


def test_a_schedulers_next_run_is_not_removed(redis_bull):
    redis_bull.on_queue("q", "upsertJobScheduler", "nightly:eu", {"pattern": "0 3 1 1 *"})
    (job_id,) = redis_bull.redis.zrange("bull:q:delayed", 0, -1)
    job = redis_bull.connect(writable=True).job(f"bull:q:{job_id}")
    assert "next run of a job scheduler" in job.preview("remove").refusal
    assert "no later run" in job.change_delay(HOUR).message
    assert job.preview("promote").warnings == ()
    job.promote()
    assert redis_bull.drain() == [job_id]
    assert redis_bull.redis.zcard("bull:q:delayed") == 1
    job.refresh()
    assert job.remove(confirm=True).outcome == "done"


def test_a_deduplicated_job_is_not_created_and_a_retry_names_its_twin(bull):
    broker = bull.connect(writable=True)
    tree = {"name": "n", "queueName": "q", "opts": {"deduplication": {"id": "u"}}}
    first = broker.add(tree)
    again = broker.add(tree)
    assert (first.deduplicated, again.deduplicated) == ((), first.keys)
    assert broker.record[-1].message == "Created nothing. Deduplicated 1 job."
    bull.drain(errors={first.jobs[0].id: "boom"})
    twin = broker.add(tree).jobs[0].id
    assert twin in broker.job(first.root).retry(confirm=True).message
    assert len(bull.drain()) == 2


def test_a_job_that_started_too_often_runs_when_retried(bull):
    bull.add(bullmq.node("a"))
    bull.drain(errors={"a": "boom"})
    bull.call("a", "retry")
    bull.work(maxStartedAttempts=1)
    bull.until("a", "failed")
    bull.stop_workers()
    job = bull.connect(writable=True).job("a")
    assert "count of starts" in str(job.preview("retry"))
    job.retry(confirm=True)
    bull.work(maxStartedAttempts=1)
    assert job.wait_until_finished() == "ok"


def test_what_bullmq_does_not_check_is_pointed_out(latest_bull):
    latest_bull.add(bullmq.node("a", sizeLimit=10, rush=True))
    broker = latest_bull.connect()
    unknown, size = broker.job("a").preview("update_data", data={"text": "x" * 20}).warnings
    assert "does not know the option rush" in unknown
    assert "over its sizeLimit" in size
    (note,) = broker.plan("add", bullmq.node("b", backoff={"type": "linear"})).notes
    assert "backoffStrategy" in note
