"""Many jobs are planned from one read, and each is still checked just before its write."""

import threading

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.preview import preview_of
from bqflow_widget.actions.removal import Remove
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.protocols.action import JobAction
from tests.actions.helpers import commands, writes
from tests.support.bunqueue import chain, node
from tests.support.proxy import proxy_to


def plan_all(broker, action, jobs):
    return broker._operator.planner().plan_all([JobAction(action, job) for job in jobs])


def push_flows(driver, number):
    driver.push(*[node(f"P{n}", node(f"c{n}", queue="c")) for n in range(number)])
    return [f"c{n}" for n in range(number)]


def test_a_cancel_ends_the_scan_before_a_removal_and_nothing_is_sent(driver, wire, connect):
    (key,), cancel = push_flows(driver, 1), threading.Event()
    broker = connect(driver, tcp=wire.port, timeout=600)
    job = broker.job(key)
    wire.on_request = lambda data: b"GetJobCounts" in data and (cancel.set() or "hang")
    with pytest.raises(bq.Cancelled):
        job.remove(confirm=True, cancel=cancel)
    assert (writes(wire), driver.state(key)) == ([], "waiting")


def test_ten_removals_cost_one_scan(driver, wire, connect):
    keys = push_flows(driver, 10)
    with proxy_to(driver.server.port) as http:
        broker = connect(driver, url=f"http://127.0.0.1:{http.port}", tcp=wire.port)
        jobs = [broker.job(key).seen for key in keys]
        before = len(commands(wire))
        plans = plan_all(broker, Remove(), jobs)
        asked = commands(wire)[before:]
        assert asked.count("GetJobCounts") == 2, "once for each queue"
        assert len(asked) <= 2 * len(jobs) + 5, "each job, its parent, and the scan"
        assert [broker._operator.run_plan(plan).outcome for plan in plans] == ["done"] * 10
        assert b"".join(http.requests).count(b"GET /queues ") == 1
    assert commands(wire)[before:].count("GetJobCounts") == 2
    assert writes(wire) == ["RemoveChildDependency", "Cancel"] * 10
    assert {driver.state(f"P{n}") for n in range(10)} == {"waiting"}


def test_plans_made_together_equal_those_made_alone(driver, broker):
    keys = [*push_flows(driver, 2), "one", "two", "P0"]
    driver.push(chain(node("one"), node("two")))
    handles = [broker.job(key) for key in keys]
    plans = plan_all(broker, Remove(), [handle.seen for handle in handles])
    alone = [handle.preview("remove") for handle in handles]
    assert "leave two waiting" in str(plans[2])
    assert [
        plan.plain if isinstance(plan, bq.ActionRefused) else preview_of(plan) for plan in plans
    ] == [preview.refusal or preview for preview in alone]


def test_a_job_that_changes_after_planning_is_left_alone(driver, broker):
    jobs = [broker.job(key).seen for key in push_flows(driver, 2)]
    plans = {plan.job.key: plan for plan in plan_all(broker, Remove(), jobs)}
    finished = driver.complete("c")
    with pytest.raises(bq.ActionRefused, match="is completed now"):
        broker._operator.run_plan(plans.pop(finished))
    broker._operator.run_plan(*plans.values())
    assert [entry.outcome for entry in broker.record] == ["refused", "done"]
    assert driver.state(finished) == "completed"


def test_a_read_only_connection_plans_but_does_not_run(driver, connect):
    driver.push(node("a"))
    driver.fail()
    broker = connect(driver, writable=False)
    (plan,) = plan_all(broker, Retry(), [broker.job("a").seen])
    with pytest.raises(bq.ActionRefused, match="read-only"):
        broker._operator.run_plan(plan)
    assert driver.state("a") == "failed"


def test_a_sibling_that_completed_and_is_gone_does_not_hide_a_release(driver, broker):
    driver.push(node("P", node("tidy", queue="t", removeOnComplete=True), node("b", queue="b")))
    jobs = [broker.job(key).seen for key in ("tidy", "b")]
    driver.complete("t")
    refusal, plan = plan_all(broker, Remove(), jobs)
    assert "is missing now" in str(refusal)
    assert preview_of(plan).releases == ("P",)
