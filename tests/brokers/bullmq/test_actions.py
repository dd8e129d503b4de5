"""The Job methods, checked with the official client."""

import threading
from datetime import timedelta

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.protocols.action import JobAction
from tests.support.bullmq import node
from tests.support.proxy import proxy_to


def handle(bull, job_id, **settings):
    return bull.connect(writable=True, **settings).job(job_id)


def stuck(bull, **options):
    bull.add(node("P", node("A", queue="work", **options), node("B", queue="work")))
    bull.drain("work", {"A": "boom"})


def refused(bull, words, write):
    before = bull.contents()
    with pytest.raises(bq.ActionRefused, match=words):
        write()
    assert bull.contents() == before


def finishes(bull, job_id="P"):
    bull.drain("work")
    bull.drain()
    return bull.state(job_id) == "completed"


def test_retry_needs_a_writable_connection_and_confirmation(bull):
    stuck(bull)
    refused(bull, "read-only", lambda: bull.connect().job("A").retry(confirm=True))
    refused(bull, "1 more attempt", handle(bull, "A").retry)
    entry = handle(bull, "A").retry(confirm=True)
    assert (entry.state_before, entry.state_after) == ("failed", "waiting")
    assert finishes(bull)


def test_preview_works_for_a_read_only_user(bull6):
    stuck(bull6)
    preview = bull6.connect(bull6.user()).job("A").preview("remove")
    assert preview.releases == ("bull:q:P",)
    job = bull6.connect(bull6.user(), writable=True).job("A")
    refused(bull6, "no permissions", lambda: job.retry(confirm=True))


def test_cascade_is_repaired_from_the_leaves_up(bull):
    bull.add(node("G", node("P", node("A", queue="work", failParentOnFailure=True))))
    bull.drain("work", {"A": "boom"})
    assert "will still fail" in str(handle(bull, "A").preview("retry"))
    bull.drain()
    refused(bull, "Retry A first", lambda: handle(bull, "P").retry(confirm=True))
    refused(bull, "could then never succeed", lambda: handle(bull, "A").remove(confirm=True))
    detach = handle(bull, "A").remove_child_dependency
    refused(bull, "no longer waits", lambda: detach(confirm=True))
    handle(bull, "A").retry(confirm=True)
    refused(bull, "before A is done", lambda: handle(bull, "P").retry(confirm=True))
    bull.drain("work")
    handle(bull, "P").retry(confirm=True)
    assert finishes(bull, "G")


def test_retry_that_could_only_fail_again_is_refused(bull):
    stuck(bull, failParentOnFailure=True, removeOnFail=True)
    bull.drain()
    assert not handle(bull, "P").preview("retry").allowed
    refused(bull, "fail again", lambda: handle(bull, "P").retry(confirm=True))


def test_retry_of_a_tolerated_failure_must_not_fail_its_parent(redis_bull):
    stuck(redis_bull, ignoreDependencyOnFailure=True)
    refused(redis_bull, "would make P fail", lambda: handle(redis_bull, "A").retry(confirm=True))
    redis_bull.drain()
    handle(redis_bull, "A").retry(confirm=True)
    assert redis_bull.drain("work") == ["A"]


def test_retried_tolerated_failure_is_awaited_again(redis_bull):
    redis_bull.add(node("P", node("A", ignoreDependencyOnFailure=True), node("B", queue="work")))
    redis_bull.drain(errors={"A": "boom"})
    assert "will wait for it again" in str(handle(redis_bull, "A").preview("retry"))
    handle(redis_bull, "A").retry(confirm=True)
    redis_bull.drain("work")
    assert redis_bull.state("P") == "waiting-children"
    assert finishes(redis_bull)


@pytest.mark.parametrize("action", ["remove", "remove_child_dependency"])
def test_last_child_leaving_releases_the_parent(bull, action):
    stuck(bull)
    job = handle(bull, "A")
    assert job.preview(action).releases == (bull.key("P"),)
    getattr(job, action)(confirm=True)
    assert bull.state("P") == "waiting"
    assert bull.state("A", "work") == ("unknown" if action == "remove" else "failed")
    assert finishes(bull)


def test_preview_says_that_a_released_parent_skips_its_delay(redis_bull):
    redis_bull.add(node("P", node("A", queue="work"), delay=600_000))
    assert "ignores its delay" in handle(redis_bull, "A").remove(confirm=True).message
    assert redis_bull.state("P") == "waiting"


def test_removing_a_parent_removes_its_descendants(bull):
    bull.add(node("G", node("P", node("A", queue="work"), node("B", node("C"))), node("D")))
    bull.drain("work")
    job = handle(bull, "P")
    doomed = job.preview("remove").removes
    assert set(doomed) == {bull.key("P"), bull.key("A", "work"), bull.key("B"), bull.key("C")}
    job.remove(confirm=True)
    assert not bull.exists(*doomed)
    assert bull.drain() == ["D", "G"]


def test_nothing_is_removed_from_under_a_worker(bull):
    bull.add(node("P", node("A", queue="work")))
    bull.take("work")
    refused(bull, "a worker is running", lambda: handle(bull, "P").remove(confirm=True))
    refused(bull, "is active", lambda: handle(bull, "A").remove(confirm=True))


def test_removal_that_the_script_would_botch_is_refused(redis_bull):
    redis_bull.add(node("G", node("a:b:c", node("A", queue="work"))))
    refused(redis_bull, "colon", lambda: handle(redis_bull, "G").remove(confirm=True))
    refused(redis_bull, "colon", lambda: handle(redis_bull, "A").remove(confirm=True))
    handle(redis_bull, "a:b:c").remove(confirm=True)
    assert redis_bull.drain() == ["G"]


def test_removal_that_would_hold_redis_up_is_refused(bull6, monkeypatch):
    broker = bull6.connect(writable=True)
    chain = broker.add_chain([{"name": "step", "queueName": "q"}] * 2001)
    with pytest.raises(bq.ActionRefused, match="2,000 levels"):
        broker.job(chain.root).remove(confirm=True)
    broker.job(chain.keys[-2]).remove(confirm=True)
    assert bull6.redis.exists(*chain.keys) == 1
    bull6.add(node("P", node("A"), node("B")))
    monkeypatch.setattr("bqflow_widget.brokers.bullmq.redis.removal.MOST_LIST_STEPS", 5)
    refused(bull6, "long waiting list", lambda: broker.job("P").remove(confirm=True))


def test_remove_unprocessed_children_keeps_failed_and_finished_ones(bull):
    later = node("C", node("D", queue="idle"))
    bull.add(node("P", node("A", queue="work"), node("B", queue="work"), later))
    bull.drain("work", {"A": "boom"})
    job = handle(bull, "P")
    assert set(job.preview("remove_unprocessed_children").removes) == {
        bull.key("C"),
        bull.key("D", "idle"),
    }
    job.remove_unprocessed_children(confirm=True)
    assert {job.id for job in bull.connect().flow("P").jobs.values()} == {"P", "A", "B"}
    assert bull.state("P") == "waiting-children"


def test_remove_unprocessed_children_tells_that_it_gives_up_on_an_evicted_one(redis_bull):
    redis_bull.add(node("P", node("A", delay=600_000), node("B", queue="work")))
    redis_bull.redis.delete("bull:q:A")
    job = handle(redis_bull, "P")
    assert job.preview("remove_unprocessed_children").releases == ("bull:q:P",)
    job.remove_unprocessed_children(confirm=True)
    assert redis_bull.state("P") == "waiting"


def test_remove_unprocessed_children_spares_a_stalled_child(redis_bull):
    redis_bull.add(node("P", node("A", queue="work"), node("B", queue="work")))
    redis_bull.take("work")
    redis_bull.redis.delete("bull:work:A:lock")
    remove = handle(redis_bull, "P").remove_unprocessed_children
    refused(redis_bull, "has lost its worker", lambda: remove(confirm=True))


def test_delay_priority_and_promotion(bull):
    bull.add(node("A", delay=600_000), node("B"), node("C"))
    job = handle(bull, "A")
    job.change_delay(timedelta(hours=3))
    assert timedelta(hours=3) <= job.seen.due_at - job.seen.created_at < timedelta(hours=3.1)
    job.promote()
    handle(bull, "B").change_priority(7)
    assert bull.state("B") == "prioritized"
    handle(bull, "A").change_priority(0, lifo=True)
    refused(bull, "only of a job that is delayed", lambda: handle(bull, "C").change_delay(5))
    with pytest.raises(bq.InvalidInput, match="from 0 to 2,097,151"):
        handle(bull, "C").change_priority(-1)
    assert bull.drain() == ["A", "C", "B"]


def test_data_progress_and_logs(bull):
    stuck(bull, keepLogs=3)
    job = handle(bull, "A")
    job.update_data({"fixed": "é"}, confirm=True)
    job.retry(confirm=True)
    bull.take("work")
    job.refresh()
    job.update_progress({"step": 2})
    with pytest.raises(bq.InvalidInput, match="no message"):
        job.update_progress(5, "text")
    official = bull.call("A", "toJSON", queue="work")
    assert (official["data"], official["progress"]) == ({"fixed": "é"}, {"step": 2})

    def logs():
        return bull.on_queue("work", "getJobLogs", "A")["logs"]

    for line in "abc":
        job.log(line)
    job.log("d", "warn")
    assert logs() == ["b", "c", "[warn] d"]
    job.clear_logs(keep=1)
    assert logs() == ["[warn] d"]
    job.clear_logs()
    assert logs() == []


def test_deduplication_key(bull):
    bull.on_queue("q", "add", "job", {}, {"jobId": "A", "deduplication": {"id": "once"}})
    bull.add(node("B"))
    assert [handle(bull, name).remove_deduplication_key() for name in "AAB"] == [True, False, False]
    assert bull.on_queue("q", "getDeduplicationJobId", "once") is None


def test_queries_equal_the_official_ones(bull):
    children = [node("A"), node("B", ignoreDependencyOnFailure=True), node("D", queue="idle")]
    bull.add(node("P", *children, node("C", failParentOnFailure=True), queue="top", data=[1]))
    bull.drain(errors={"B": "minor", "C": "major"}, result={"n": 1.5})
    broker = bull.connect()
    parent = broker.job("P")
    for ours, theirs in [
        (parent.get_dependencies, "getDependencies"),
        (parent.get_dependencies_count, "getDependenciesCount"),
        (parent.get_children_values, "getChildrenValues"),
        (parent.get_failed_children_values, "getFailedChildrenValues"),
        (parent.get_ignored_children_failures, "getIgnoredChildrenFailures"),
    ]:
        assert ours() == bull.call("P", theirs, queue="top")
    assert (parent.is_waiting(), broker.job("B").is_failed()) == (True, True)
    assert [n.job.id for _, n in broker.get_flow("P", "top", max_children=2).walk()] == list("PAB")
    for job in broker.flow("P").jobs.values():
        assert broker.job(job).to_json() == bull.call(job.id, "toJSON", queue=job.queue)
        if bull.major == 6:  # Version 5 abbreviates the options here.
            assert broker.job(job).as_json() == bull.call(job.id, "asJSON", queue=job.queue)


def test_wait_gets_the_result_of_a_job_that_removes_itself(bull):
    bull.add(node("A", removeOnComplete=True), node("B"))
    first, second = handle(bull, "A"), handle(bull, "B")
    bull.drain(errors={"B": "boom"}, result={"rows": 2})
    assert first.wait_until_finished() == {"rows": 2}
    with pytest.raises(bq.JobFailed, match="boom"):
        second.wait_until_finished()


def test_job_that_changed_since_it_was_seen_is_left_alone(bull):
    bull.add(node("A"))
    job = handle(bull, "A")
    bull.drain()
    refused(bull, "is completed now", lambda: job.remove(confirm=True))


def just_before_the_write(bull, proxy, meddle):
    """Runs `meddle` after all of our checks, while the write is on the wire."""
    once = threading.Lock()

    def on_request(data):
        is_write = b"\r\nEVAL\r\n" in data or b"READ COMMITTED" in data
        if is_write and once.acquire(blocking=False):
            meddle()

    proxy.on_request = on_request
    return bull.through(proxy)


def test_job_that_runs_while_its_removal_is_on_the_wire_is_kept(bull):
    bull.add(node("A"))
    with proxy_to(bull.server.port) as proxy:
        job = handle(bull, "A", url=just_before_the_write(bull, proxy, bull.drain))
        with pytest.raises(bq.ActionRefused, match="changed just before the write"):
            job.remove(confirm=True)
    assert bull.state("A") == "completed"


def test_parent_that_is_released_while_a_retry_is_on_the_wire_is_spared(redis_bull):
    redis_bull.add(node("P", node("A", ignoreDependencyOnFailure=True), node("B", queue="work")))
    redis_bull.drain(errors={"A": "boom"})
    with proxy_to(redis_bull.server.port) as proxy:
        job = handle(
            redis_bull,
            "A",
            url=just_before_the_write(redis_bull, proxy, lambda: redis_bull.drain("work")),
        )
        with pytest.raises(bq.ActionRefused, match="would make P fail"):
            job.retry(confirm=True)
    assert finishes(redis_bull)


ENQUEUEING = {
    "retry": ("work", lambda broker: broker.job("A").retry(confirm=True)),
    "promote": ("work", lambda broker: broker.job("late").promote()),
    "priority": ("work", lambda broker: broker.job("ranked").change_priority(0)),
    "add": ("work", lambda broker: broker.add(node("N", node("M", queue="work")))),
    "remove": ("q", lambda broker: broker.job("A").remove(confirm=True)),
    "detach": ("q", lambda broker: broker.job("A").remove_child_dependency(confirm=True)),
    "children": ("q", lambda broker: broker.job("R").remove_unprocessed_children(confirm=True)),
}


def ready_for_every_write(bull):
    stuck(bull)
    bull.add(node("R", node("late", queue="work", delay=600_000)))
    bull.add(node("ranked", queue="work", priority=2), node("w1", queue="work"), node("q1"))


@pytest.mark.parametrize("write", ENQUEUEING)
def test_write_onto_a_paused_version_5_queue_is_refused_even_in_a_race(bull5, write):
    queue, send = ENQUEUEING[write]
    ready_for_every_write(bull5)
    with proxy_to(bull5.server.port) as proxy:
        url = just_before_the_write(bull5, proxy, lambda: bull5.on_queue(queue, "pause"))
        with pytest.raises(bq.ActionRefused, match=f"The queue {queue} is paused"):
            send(bull5.connect(url, writable=True))
    assert not bull5.redis.exists(f"bull:{queue}:wait")
    refused(bull5, "version=6", lambda: send(bull5.connect(writable=True)))
    refused(bull5, "despite version=6", lambda: send(bull5.connect(writable=True, version=6)))


def test_the_hazard_is_real(bull5):
    stuck(bull5)
    bull5.on_queue("work", "pause")
    handle(bull5, "A", version=6).retry(confirm=True)
    bull5.fill("work", 1)
    bull5.on_queue("work", "resume")
    assert bull5.connect().flow("P").why().blockers[0].cause == "lost"


@pytest.mark.parametrize("write", ENQUEUEING)
def test_declared_version_6_may_write_to_a_paused_queue(bull6, write):
    queue, send = ENQUEUEING[write]
    ready_for_every_write(bull6)
    bull6.on_queue(queue, "pause")
    send(bull6.connect(writable=True, version=6))
    bull6.on_queue(queue, "resume")
    assert bull6.on_queue(queue, "getWaitingCount") == 2


def test_resume_is_the_remedy_for_a_paused_queue(bull):
    bull.add(node("P", node("A", queue="work")))
    bull.on_queue("work", "pause")
    broker = bull.connect(writable=True)
    remedy = broker.flow("P").why().blockers[0].remedies[0]
    getattr(broker.job(remedy.key), remedy.action)()
    assert finishes(bull)


def test_resume_keeps_the_jobs_of_both_lists_in_order(bull5):
    bull5.add(node("A"))
    bull5.on_queue("q", "pause")
    bull5.redis.lpush("bull:q:paused", *range(15_000))
    bull5.redis.lpush("bull:q:wait", "newest")
    handle(bull5, "A").resume_queue()
    expected = ["A", *map(str, range(15_000)), "newest"]
    assert bull5.redis.lrange("bull:q:wait", 0, -1)[::-1] == expected


def test_each_of_many_plans_gets_its_own_refusal(redis_bull):
    tolerated = node("B", ignoreDependencyOnFailure=True)
    redis_bull.add(node("A"), node("P", tolerated, queue="top"), node("C"))
    redis_bull.drain(errors=dict.fromkeys("ABC", "boom"))
    operator = redis_bull.connect(writable=True)._operator
    wanted = [JobAction(Retry(), handle(redis_bull, name).seen) for name in "ABC"]
    first, refusal, last = operator.planner().plan_all(wanted)
    assert "would make P fail" in str(refusal)
    operator.run_plan(first), operator.run_plan(last)
    assert redis_bull.drain() == ["A", "C"]
