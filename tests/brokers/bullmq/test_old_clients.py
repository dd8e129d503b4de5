"""BullMQ 5.7 keeps ignoreDependencyOnFailure only in a job's options."""

import pytest

import bqflow_widget as bq
from tests.support.bullmq import EARLY_5, node


@pytest.fixture
def old(drivers):
    yield drivers(EARLY_5)
    drivers(EARLY_5).reset()


def ignored_failure(old, *siblings):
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
