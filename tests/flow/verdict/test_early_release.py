"""Parents that `continueParentOnFailure` let run before all of their children had finished."""

import bqflow_widget as bq
from tests.support import bullmq, bunqueue
from tests.support.verdicts import causes


def test_a_failed_sibling_still_holds_a_released_parent(bull):
    early = bullmq.node("A", continueParentOnFailure=True)
    droppable = bullmq.node("C", queue="unserved")
    bull.add(bullmq.node("P", bullmq.node("B"), early, droppable, queue="parents"))
    bull.drain("q", {"A": "boom", "B": "disk full"})
    bull.take("parents")
    bull.call("P", "removeUnprocessedChildren", queue="parents")
    assert (bull.state("B"), bull.state("C", "unserved")) == ("failed", "unknown")
    verdict = bull.connect().why("P", "parents")
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", (bull.key("B"),))


def test_a_released_parent_that_failed_is_retried_after_its_children(latest_bunqueue):
    early = bunqueue.node("A", continueParentOnFailure=True)
    latest_bunqueue.push(bunqueue.node("P", early, bunqueue.node("B", queue="unserved")))
    assert [latest_bunqueue.fail(), latest_bunqueue.fail()] == ["A", "P"]
    with bq.connect(latest_bunqueue.url) as broker:
        verdict = broker.why("P")
        assert causes(verdict) == ("failed", ["failed", "no-worker"])
        assert [r.ready for r in verdict.blockers[0].remedies if r.action] == [False]
        assert not broker.job("P").preview("retry").allowed
        latest_bunqueue.complete("unserved")
        assert [r.ready for r in broker.why("P").blockers[0].remedies if r.action] == [True]
