"""An id that passes to a job of another flow links nothing: in a load, a list or a write."""

import time

import pytest

from bqflow_widget.actions.removal import Remove
from tests.support import bunqueue
from tests.support.bullmq import node
from tests.support.bunqueue import eventually


def later(job):
    """The same job, created a moment after all that is on the broker."""
    start = time.time()
    eventually(lambda: time.time() > start + 0.002)
    return job


def statuses(broker):
    return {row.root.rpartition(":")[2]: row.status for row in broker.flows()}


def test_removing_a_finished_flow_spares_the_job_that_has_its_childs_id(bull):
    bull.add(node("P1", node("K", queue="k", removeOnComplete=True)))
    bull.drain("k", result=7)
    bull.drain()
    broker = bull.connect(writable=True)
    before = broker.flow("P1")
    bull.add(later(node("P2", node("K", node("below", queue="b"), queue="k"))))

    flow = broker.flow("P1")
    assert (flow.why().status, flow.jobs[bull.key("K", "k")].result) == ("done", 7)
    assert flow.jobs == before.jobs
    assert set(broker.flow("K").jobs) == {
        bull.key("P2"),
        bull.key("K", "k"),
        bull.key("below", "b"),
    }
    assert broker.get_flow("P1").root.children[0].job.state == "missing"
    assert statuses(broker) == {"P1": "done", "P2": "stuck"}

    assert broker.job("P1").preview("remove").removes == (bull.key("P1"),)
    broker.job("P1").remove(confirm=True)
    assert [bull.drain(queue) for queue in "bkq"] == [["below"], ["K"], ["P2"]]


def test_an_id_that_is_taken_after_the_preview_is_spared(latest_bull):
    latest_bull.add(
        node("P1", node("K", queue="k", removeOnComplete=True), node("other", queue="o"))
    )
    latest_bull.drain("k")
    broker = latest_bull.connect(writable=True)
    seen, operator = broker.job("P1").seen, broker._operator
    plan = operator.planner().plan(Remove(), seen, seen)
    latest_bull.on_queue("k", "add", "plain", {}, {"jobId": "K"})
    assert broker.flow("P1").jobs[latest_bull.key("K", "k")].completed_before_removal
    operator.run_plan(plan)
    assert (latest_bull.drain("k"), latest_bull.drain("o")) == (["K"], [])


@pytest.mark.parametrize("successor", ["plain", "child"])
def test_removing_unprocessed_children_gives_up_on_a_lost_childs_id(bull6, successor):
    bull6.add(node("P1", node("K", queue="k"), node("other", queue="o")))
    bull6.redis.delete("bull:k:K", "bull:k:wait")
    if successor == "plain":
        bull6.on_queue("k", "add", "plain", {}, {"jobId": "K"})
    else:
        bull6.add(later(node("P2", node("K", queue="k"), queue="p")))
    job = bull6.connect(writable=True).job("P1")
    preview = job.preview("remove_unprocessed_children")
    assert (preview.removes, preview.releases) == (("bull:o:other",), ("bull:q:P1",))
    job.remove_unprocessed_children(confirm=True)
    assert (bull6.drain(), bull6.drain("k")) == (["P1"], ["K"])


def test_flows_whose_removed_children_had_one_id_are_listed_apart(latest_bull):
    for root in ("P1", "P2"):
        latest_bull.add(node(root, node("K", queue="k", removeOnComplete=True), node(f"{root}-b")))
        latest_bull.drain("k")
        latest_bull.drain(errors={"P2-b": "boom"})
    assert statuses(latest_bull.connect()) == {"P1": "done", "P2": "stuck"}


def test_a_child_does_not_join_the_job_that_has_its_parents_id(bull6):
    bull6.add(node("P", node("old", queue="k"), removeOnComplete=True))
    bull6.drain("k")
    bull6.drain()
    bull6.add(later(node("P", node("new", queue="k"))))
    broker = bull6.connect()
    flow = broker.flow("old")
    assert set(flow.jobs) == {"bull:k:old"}
    (row,) = broker.flows()
    assert set(broker.flow(row.root).jobs) == {"bull:q:P", "bull:k:new"}


def test_bunqueue_keeps_a_new_job_out_of_the_flows_that_had_its_id(driver, broker):
    job = bunqueue.node
    driver.push(job("P", job("K")), bunqueue.chain(job("one", queue="c"), job("two", queue="c")))
    for queue in "qqcc":
        driver.complete(queue)
    for key in later(["K", "one"]):
        driver.send("PUSH", queue="other", jobId=key, data={})
    for old, key in (("P", "K"), ("two", "one")):
        flow = broker.flow(old)
        assert (flow.why().status, flow.jobs[key].state) == ("done", "missing")
        assert set(broker.flow(key).jobs) == {key}
    assert "no unstarted child" in str(broker.job("P").preview("remove_unprocessed_children"))
