"""What BullMQ 5.7 and 5.45 store or do differently."""

import pytest

import bqflow_widget as bq
from tests.support.bullmq import EARLY_5, MIDDLE_5, driving, node
from tests.support.bunqueue import eventually
from tests.support.verdicts import causes


@pytest.fixture
def old(drivers):
    yield drivers(EARLY_5)
    drivers(EARLY_5).reset()


@pytest.fixture
def middle(drivers):
    yield drivers(MIDDLE_5)
    drivers(MIDDLE_5).reset()


def ignored_failure(old, *siblings):
    """BullMQ 5.7 keeps this policy only in a job's options."""
    old.add(node("P", node("A", ignoreDependencyOnFailure=True), *siblings, queue="p"))
    assert "idof" not in old.stored(old.key("A"), "parent")
    old.drain("q", {"A": "boom"})
    return old.connect(writable=True)


def errors_in(flow):
    return [finding for finding in flow.findings if finding.severity == "error"]


def test_an_ignored_failure_is_read_as_one(old):
    broker = ignored_failure(old)
    old.drain("p")
    for start in (old.key("A"), old.key("P", "p")):
        flow = broker.flow(start)
        assert flow.jobs[old.key("A")].policies == ("ignoreDependencyOnFailure",)
        assert not errors_in(flow)
        assert flow.why().status == broker.why(start).status == "done"
    assert not broker.repair(flow).steps


@pytest.mark.parametrize("policy_is_stored", [True, False])
def test_it_is_not_retried_under_a_parent_that_is_about_to_run(old, policy_is_stored):
    broker = ignored_failure(old)
    if not policy_is_stored:
        old.store(old.key("A"), "opts", "{}")
    with pytest.raises(bq.ActionRefused, match="no longer waits"):
        broker.job("A", "q").retry(confirm=True)
    assert (old.drain("p"), old.state("P", "p")) == (["P"], "completed")
    broker.job("A", "q").retry(confirm=True)
    assert (old.drain("q"), old.drain("p")) == (["A"], [])


def test_a_parent_that_still_waits_awaits_the_retry_and_runs_once(old):
    broker = ignored_failure(old, node("B", queue="slow"))
    job = broker.job("A", "q")
    assert "will wait for it again" in str(job.preview("retry"))
    job.retry(confirm=True)
    assert (old.drain("slow"), old.drain("p")) == (["B"], [])
    assert (old.drain("q"), old.drain("p"), old.state("P", "p")) == (["A"], ["P"], "completed")
    assert not errors_in(broker.flow("P", "p"))


def failed_parent(bull, **options):
    bull.add(node("P", node("A", failParentOnFailure=True, **options), queue="p"))
    bull.drain("q", {"A": "boom"})
    bull.drain("p")
    assert bull.state("P", "p") == "failed"
    return bull.connect(writable=True)


def assert_retry_completes(bull, broker):
    assert broker.why(bull.key("P", "p")).blockers[0].remedies[0].action == "retry"
    broker.job("P", "p").retry(confirm=True)
    assert (bull.drain("p"), bull.state("P", "p")) == (["P"], "completed")
    assert bull.call("P", "getChildrenValues", queue="p") == {bull.key("A"): "second"}
    flow = broker.flow("P", "p")
    assert (flow.why().status, errors_in(flow)) == ("done", [])


@pytest.mark.parametrize("removed", [False, True])
def test_a_parent_is_retried_after_the_client_itself_retried_the_child(old_bull, removed):
    broker = failed_parent(old_bull, removeOnComplete=removed)
    old_bull.call("A", "retry")
    old_bull.drain(result="second")
    assert_retry_completes(old_bull, broker)


def test_a_parent_gets_the_result_that_a_retry_of_the_whole_queue_kept_from_it(bull5):
    broker = failed_parent(bull5)
    bull5.on_queue("q", "retryJobs")
    assert not broker.job("P", "p").preview("retry").allowed
    bull5.drain(result="second")
    assert bull5.call("P", "getChildrenValues", queue="p") == {}
    assert "1 child job" in str(broker.job("P", "p").preview("retry"))
    with pytest.raises(bq.ActionRefused, match="Retry the parent first"):
        broker.job("A", "q").remove(confirm=True)
    assert_retry_completes(bull5, broker)


def test_another_job_with_the_childs_id_is_not_taken_for_the_child(bull5):
    broker = failed_parent(bull5, removeOnFail=True)
    bull5.on_queue("q", "add", "other", {}, {"jobId": "A"})
    bull5.drain()
    before = bull5.contents()
    with pytest.raises(bq.ActionRefused):
        broker.job("P", "p").retry(confirm=True)
    assert bull5.contents() == before


@pytest.mark.parametrize("action", ["remove", "remove_child_dependency"])
def test_a_parent_runs_without_a_failed_child_that_was_taken_away(old_bull, action):
    broker = failed_parent(old_bull)
    getattr(broker.job("A", "q"), action)(confirm=True)
    assert f"without the result of {old_bull.key('A')}" in str(
        broker.job("P", "p").preview("retry")
    )
    broker.job("P", "p").retry(confirm=True)
    assert (old_bull.drain("p"), old_bull.state("P", "p")) == (["P"], "completed")
    flow = broker.flow("P", "p")
    assert (flow.why().status, errors_in(flow)) == ("done", [])


@pytest.mark.parametrize("policy", ["ignoreDependencyOnFailure", "removeDependencyOnFailure"])
def test_a_failure_that_was_passed_up_is_tolerated(middle, policy):
    parent = node("P", node("A", failParentOnFailure=True), queue="p", **{policy: True})
    middle.add(node("G", parent, node("B", queue="slow"), queue="g"))
    middle.drain("q", {"A": "boom"})
    assert middle.redis.zrange(middle.key("G:unsuccessful", "g"), 0, -1) == [middle.key("P", "p")]
    middle.idle_worker("slow")
    broker, root = middle.connect(), middle.key("G", "g")
    for verdict in (broker.why(root), broker.flow(root).why()):
        assert causes(verdict) == ("running", ["backlog"])
    assert (middle.drain("slow"), middle.drain("g")) == (["B"], ["G"])
    flow = broker.flow(root)
    assert (flow.why().status, errors_in(flow)) == ("done", [])


@pytest.mark.parametrize("policy", [{}, {"failParentOnFailure": True}], ids=["default", "fails"])
def test_a_repair_finishes_a_deep_flow(old_bull, policy):
    leaves = [node(name, **policy) for name in "AB"]
    old_bull.add(node("G", node("P", *leaves, queue="p", **policy), queue="g", name="job"))
    old_bull.drain("q", {"A": "ECONNRESET", "B": "ECONNRESET"})
    broker = old_bull.connect(writable=True)
    flow = broker.flow("G", "g")
    assert causes(flow.why()) == ("failed" if policy else "stuck", ["failed"])
    old_bull.work("q", "p", "g")
    broker.repair(flow).run(confirm=True)
    old_bull.until("G", "completed", "g")
    flow = broker.flow("G", "g")
    assert (flow.why().status, errors_in(flow)) == ("done", [])


def test_a_stall_is_no_deferral(old_bull):
    old_bull.add(node("P", node("A"), queue="p"))
    old_bull.take()
    old_bull.stop_workers()
    old_bull.unlock(old_bull.key("A"))
    old_bull.forget_stall_check()
    old_bull.work(stalledInterval=50)
    old_bull.until("A", "completed")
    assert old_bull.stored(old_bull.key("A"), "stalledCounter") == "1"
    assert old_bull.connect().flow("A", "q").jobs[old_bull.key("A")].deferrals == 0


def opened(bull, queue):
    bull.on_queue(queue, "getJobCounts")
    eventually(lambda: bull.stored(bull.key("meta", queue), "version"))


CONTINUES = node("P", node("A", continueParentOnFailure=True), queue="p")


def test_an_option_that_the_queues_workers_would_ignore_is_refused(middle):
    opened(middle, "q")
    broker, before = middle.connect(writable=True), middle.contents()
    kept = node("K", deduplication={"id": "k", "keepLastIfActive": True})
    for flow, needed in ((CONTINUES, "5.47"), (kept, "5.72")):
        with pytest.raises(bq.InvalidInput, match=f"{needed} or later.* 5.45"):
            broker.add(flow)
    assert middle.contents() == before
    (note,) = broker.add(node("J", backoff={"type": "fixed", "delay": 1, "jitter": 0.5})).notes
    assert "5.54" in note
    assert not middle.connect(writable=True, version=6).add(kept).notes
    with driving(middle.server) as upgraded:
        upgraded.on_queue("q", "getJobCounts")
        eventually(lambda: "bullmq:6" in middle.stored(middle.key("meta"), "version"))
    assert not broker.add(CONTINUES).notes


def test_a_policy_that_the_worker_ignored_is_named(middle):
    opened(middle, "p")
    broker = middle.connect(writable=True)
    (note,) = broker.add(CONTINUES).notes
    assert "5.47" in note
    middle.drain("q", {"A": "boom"})
    verdict = broker.why(middle.key("P", "p"))
    assert causes(verdict) == ("stuck", ["failed"])
    assert "continueParentOnFailure had no effect" in verdict.blockers[0].explanation
    assert "current version" in " ".join(verdict.blockers[0].prevention)
    opened(middle, "q")
    assert "5.47" in " ".join(broker.replay(broker.flow("P", "p"), confirm=True).notes)
