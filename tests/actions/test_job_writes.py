"""Each write, on both versions and on PostgreSQL, checked with the broker's own commands."""

import json
import time
from datetime import timedelta

import httpx
import pytest

import bqflow_widget as bq
from tests.actions.helpers import log_lines, raw
from tests.support.bunqueue import chain, driven_bunqueue, eventually, node


def test_edits(deployment):
    driver, broker = deployment
    driver.push(node("P", node("a", queue="a", data={"old": 1}), node("b", queue="b")))
    job = broker.job("a")

    job.update_data({"at": 1_798_220_843_500, "__parentId": "forged"}, confirm=True)
    over_http = httpx.get(f"{driver.url}/jobs/a").json()["job"]["data"]
    assert over_http == {"at": 1_798_220_843_500, "__parentId": "P", "__parentQueue": "q"}

    job.change_priority(7, lifo=True)
    assert [raw(driver, "a")[name] for name in ("priority", "lifo")] == [7, True]
    job.change_delay(timedelta(minutes=10))
    assert driver.state("a") == "delayed"
    assert raw(driver, "a")["runAt"] / 1000 == pytest.approx(time.time() + 600, abs=60)
    assert job.promote().state_after == driver.state("a") == "prioritized"

    for number in range(3):
        job.log(f"line {number}", "warn")
    job.clear_logs(keep=2)
    assert [(line.message, line.level) for line in job.get_logs()] == [
        ("line 1", "warn"),
        ("line 2", "warn"),
    ]
    job.clear_logs()
    assert log_lines(driver, "a") == []

    active = broker.job(driver.pull("b"))
    active.update_progress(42.5, "half")
    assert [raw(driver, "b")[name] for name in ("progress", "progressMessage")] == [42.5, "half"]
    active.update_progress({"page": 3.0, "of": [10, "é"]})
    snapshot = raw(driver, "b")
    assert (snapshot["progress"], snapshot["progressMessage"]) == (0, '{"page":3,"of":[10,"é"]}')
    largest = {"t": "é" * 32_764}
    active.update_progress(largest)
    assert json.loads(raw(driver, "b")["progressMessage"]) == largest

    assert job.remove_deduplication_key() is False
    once = driver.send("PUSH", queue="u", name="once", data={}, uniqueKey="k")["id"]
    assert broker.job(once).remove_deduplication_key() is True
    assert driver.send("PUSH", queue="u", name="once", data={}, uniqueKey="k")["id"] != once
    assert {entry.outcome for entry in broker.record} == {"done"}


def test_a_cascade_is_repaired_from_the_leaves_up(deployment):
    driver, broker = deployment
    children = [node("A", queue="a", failParentOnFailure=True), node("B", queue="b")]
    driver.push(node("G", node("P", *children, queue="p"), queue="g"))
    driver.fail("a")
    driver.until("P", "failed")

    def retry_of_parent():
        return broker.job("P").preview("retry")

    with pytest.raises(bq.ActionRefused, match="Retry A first"):
        broker.job("P").retry(confirm=True)
    assert "Retry the parent too" in str(broker.job("A").preview("retry"))
    broker.job("A").retry(confirm=True)
    assert "before A and B are done" in retry_of_parent().refusal
    driver.complete("a")
    assert "before B is done" in retry_of_parent().refusal
    with pytest.raises(bq.ActionRefused, match="while its parent is failed"):
        broker.job("B").remove(confirm=True)
    with pytest.raises(bq.ActionRefused, match="P is failed"):
        broker.job("B").remove_child_dependency(confirm=True)
    assert driver.state("P") == "failed"

    driver.complete("b")
    assert "G can run" in str(retry_of_parent())
    broker.job("P").retry(confirm=True)
    assert [driver.complete("p"), driver.complete("g")] == ["P", "G"]


def test_a_tolerated_failure_does_not_hold_up_the_retry_of_a_parent(deployment):
    driver, broker = deployment
    optional = node("optional", queue="o", ignoreDependencyOnFailure=True)
    driver.push(node("P", node("vital", queue="v", failParentOnFailure=True), optional))
    driver.fail("v")
    driver.until("P", "failed")
    driver.fail("o")
    broker.job("vital").retry(confirm=True)
    driver.complete("v")
    broker.job("P").retry(confirm=True)
    assert driver.complete() == "P"


def test_removing_children_never_strands_the_parent(deployment):
    driver, broker = deployment
    driver.push(node("P", node("a", queue="a"), node("b", queue="b"), node("c", queue="c")))
    first = broker.job("a").preview("remove")
    assert (first.removes, first.releases) == (("a",), ())
    broker.job("a").remove(confirm=True)
    assert raw(driver, "a") is None
    assert raw(driver, "P")["childrenIds"] == raw(driver, "P")["dependsOn"] == ["b", "c"]

    broker.job("b").remove_child_dependency(confirm=True)
    assert (raw(driver, "b")["parentId"], driver.state("b")) == (None, "waiting")

    last = broker.job("c").preview("remove")
    assert last.releases == ("P",)
    assert broker.job("c").remove(confirm=True).state_after == "missing"
    assert driver.complete() == "P"


def test_removing_unprocessed_children_takes_their_subtrees_and_keeps_the_rest(deployment):
    driver, broker = deployment
    limb = node("limb", node("leaf", queue="x"), node("busy-leaf", queue="l"), queue="x")
    sibling = node("sibling", queue="x", after=["limb"])
    driver.push(node("P", limb, sibling, node("late", delay=60_000), node("busy", queue="b")))
    driver.pull("b"), driver.pull("l")
    job = broker.job("P")
    assert set(job.preview("remove_unprocessed_children").removes) == {
        *("limb", "leaf", "sibling", "late")
    }
    job.remove_unprocessed_children(confirm=True)
    assert [raw(driver, key) for key in ("limb", "leaf", "sibling", "late")] == [None] * 4
    assert [driver.state(key) for key in ("busy", "busy-leaf")] == ["active", "active"]
    with pytest.raises(bq.ActionRefused, match="no unstarted child"):
        job.remove_unprocessed_children(confirm=True)
    driver.send("ACK", id="busy")
    assert driver.complete() == "P"


def test_a_job_that_others_wait_for_is_not_removed(deployment):
    driver, broker = deployment
    driver.push(chain(node("one"), node("two", queue="elsewhere")))
    driver.push(node("P", node("a", queue="a")))
    driver.send("PUSH", queue="far", name="outsider", data={}, jobId="outsider", dependsOn=["a"])
    for job_id, method, waiter in [
        ("one", "remove", "two"),
        ("a", "remove", "outsider"),
        ("P", "remove_unprocessed_children", "outsider"),
    ]:
        with pytest.raises(bq.ActionRefused, match=f"leave {waiter}.* waiting"):
            getattr(broker.job(job_id), method)(confirm=True)
    assert raw(driver, "P")["dependsOn"] == ["a"]
    broker.job("two").remove(confirm=True)
    broker.job("one").remove(confirm=True)
    assert raw(driver, "one") is None


def test_the_verdicts_remedies_are_methods(deployment):
    driver, broker = deployment
    driver.push(node("P", node("a", queue="mail")))
    with pytest.raises(bq.ActionRefused, match="not paused"):
        broker.job("a").resume_queue()
    driver.send("Pause", queue="mail")
    eventually(lambda: broker.flow("P").why().blockers[0].cause == "paused")
    remedy = broker.flow("P").why().blockers[0].remedies[0]
    getattr(broker.job(remedy.key), remedy.action)()
    assert driver.complete("mail") == "a"


def test_nothing_is_removed_unless_the_search_for_waiters_was_complete(driver, broker, connect):
    driver.push(node("a"), node("other", node("child"), queue="far"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bqflow_widget.brokers.bunqueue.waiters.MOST_BLOCKED_JOBS", 0)
        with pytest.raises(bq.ActionRefused, match="are blocked"):
            broker.job("a").remove(confirm=True)
    assert driver.state("a") == "waiting"


def test_a_preview_tells_what_a_detachment_costs_the_parent(bunqueue, connect):
    tidy = node("tidy", queue="t", removeOnComplete=True)
    bunqueue.push(node("P", tidy, node("b", queue="b"), delay=600_000))
    bunqueue.complete("t", "kept")
    broker = connect(bunqueue)
    assert broker.job("P").get_children_values() == {"tidy": "kept"}
    preview = broker.job("b").preview("remove_child_dependency")
    assert preview.releases == ("P",)
    assert "P also loses the result of tidy" in str(preview)
    assert "although it is delayed" in str(preview)

    broker.job("b").remove_child_dependency(confirm=True)
    assert broker.job("P").get_children_values() == {}
    assert bunqueue.state("P") == "waiting"


def test_a_parent_whose_child_is_gone_can_still_be_retried(driver, broker):
    tidy = node("tidy", queue="t", removeOnComplete=True)
    driver.push(node("P", tidy, node("b", queue="b")))
    driver.complete("t"), driver.complete("b"), driver.fail()
    job = broker.job("P")
    assert "without tidy" in job.preview("retry").warnings[0]
    job.retry(confirm=True)
    assert driver.complete() == "P"


def test_a_delay_that_would_lose_a_job_is_refused(driver, broker):
    driver.push(node("P", node("a", queue="a")), chain(node("one"), node("two")))
    driver.push(node("brief", ttl=60_000))
    for job_id, loser in [("a", "P waits"), ("one", "two waits"), ("brief", "its ttl")]:
        with pytest.raises(bq.ActionRefused, match=loser):
            broker.job(job_id).change_delay(timedelta(minutes=61))
        assert driver.state(job_id) == "waiting"
    driver.push(node("alone"))
    broker.job("alone").change_delay(timedelta(days=365))
    assert driver.state("alone") == "delayed"


def test_a_long_removal_keeps_within_the_brokers_rate_limit(connect, monkeypatch):
    monkeypatch.setattr("bqflow_widget.brokers.bunqueue.budget._WINDOW_SECONDS", 1)
    monkeypatch.setattr("bqflow_widget.brokers.bunqueue.writer.COMMANDS_PER_MINUTE", 90)
    limit = {"RATE_LIMIT_MAX_REQUESTS": "200", "RATE_LIMIT_WINDOW_MS": "1000"}
    with driven_bunqueue(env=limit) as driver:
        driver.push(node("P", *[node(f"c{n}", queue="c") for n in range(50)]))
        job = connect(driver).job("P")
        assert "one by one" in job.preview("remove_unprocessed_children").warnings[0]
        job.remove_unprocessed_children(confirm=True)
        assert driver.send("GetJobCounts", queue="c")["counts"]["waiting"] == 0
        assert driver.state("P") == "waiting"
