"""A child that is gone with no result: it was cancelled, or it completed and returned nothing."""

import pytest

from tests.support.bunqueue import chain, node
from tests.support.outcomes import errors, finding, outcome


def remove_a_job_on_completion(driver):
    driver.push(node("unrelated", queue="other", removeOnComplete=True))
    driver.complete("other")


@pytest.mark.parametrize("sibling", [node("B"), node("B", delay=600_000), node("B", node("C"))])
def test_a_silent_success_never_makes_a_healthy_flow_stuck(bunqueue, connect, sibling):
    bunqueue.push(node("P", node("A", queue="first", removeOnComplete=True), sibling))
    bunqueue.register_worker("q")
    bunqueue.send("ACK", id=bunqueue.pull("first"))
    broker = connect(bunqueue)
    flow = broker.flow("P")
    assert outcome(flow)[:2] == ("unknown", ("unknown", "A"))
    assert (finding(flow, "missing").severity, errors(flow)) == ("warning", set())
    assert broker.why("P").status == "unknown"


def test_a_broker_that_holds_all_it_completed_proves_a_loss(bunqueue, read):
    bunqueue.push(node("P", node("A"), node("B"), node("C")))
    bunqueue.send("Cancel", id="A")
    bunqueue.complete(), bunqueue.pull()
    flow = read("P")
    assert outcome(flow) == ("stuck", ("missing", "A"), ("active", "C"))
    assert errors(flow) == {"missing"}
    assert flow.why().blockers[0].remedies[0].replay


def test_a_doubtful_loss_is_settled_when_the_siblings_end(bunqueue, read):
    remove_a_job_on_completion(bunqueue)
    bunqueue.push(node("P", node("A"), node("B")))
    bunqueue.register_worker("q")
    bunqueue.send("Cancel", id="A")
    assert outcome(read("P")) == ("unknown", ("unknown", "A"), ("backlog", "B"))
    bunqueue.complete()
    assert outcome(read("P")) == ("stuck", ("missing", "A"))


@pytest.mark.parametrize(
    ("end", "expected"),
    [("ACK", ("running", ("backlog", "P"))), ("Cancel", ("stuck", ("missing", "A")))],
)
def test_a_second_look_settles_it_if_the_last_sibling_ends(bunqueue, connect, end, expected):
    remove_a_job_on_completion(bunqueue)
    bunqueue.push(node("P", node("A", queue="first", removeOnComplete=True), node("B")))
    bunqueue.register_worker("q")
    bunqueue.send(end, id=bunqueue.pull("first") if end == "ACK" else "A")
    bunqueue.pull()

    def finish(progress):
        if progress.stage == "Looking again at the jobs":
            bunqueue.send("ACK", id="B")
            bunqueue.until("P", "waiting" if end == "ACK" else "waiting-children")

    assert outcome(connect(bunqueue).flow("P", progress=finish)) == expected


def test_steps_beyond_a_removed_one_leave_doubt_only_while_unfinished(bunqueue, connect):
    bunqueue.push(chain(node("a"), node("b", removeOnComplete=True), node("c"), node("d")))
    assert [bunqueue.complete() for _ in range(3)] == ["a", "b", "c"]
    broker = connect(bunqueue)
    flow = broker.flow("a")
    assert flow.why().status == "unknown"
    bunqueue.complete()
    flow = broker.flow("a")
    assert flow.why().status == "done"
    assert any("may have more steps" in each.message for each in flow.findings)


def test_a_flow_that_is_stuck_anyway_names_a_doubtful_loss_with_a_caution(bunqueue, read):
    remove_a_job_on_completion(bunqueue)
    bunqueue.push(node("P", node("A"), node("B")))
    bunqueue.send("Cancel", id="A")
    flow = read("P")
    assert outcome(flow) == ("stuck", ("missing", "A"), ("no-worker", "B"))
    assert "removeOnComplete" in flow.why().hint


def test_the_root_stays_when_a_job_below_it_removes_itself(bunqueue, connect):
    middle = node("M", node("A", node("B", removeOnComplete=True)), removeOnComplete=True)
    bunqueue.push(node("P", middle))
    broker = connect(bunqueue)
    earlier = broker.flow("A")
    assert [bunqueue.complete() for _ in range(4)] == ["B", "A", "M", "P"]
    flow = broker.refresh(earlier)
    assert (flow.root.id, outcome(flow)) == ("P", ("done",))
