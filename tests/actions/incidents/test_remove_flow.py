"""Removing a whole flow strands nobody, and says what the broker keeps."""

import threading

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import chain


def family(site):
    node = site.node
    let_go = node("let-go", removeDependencyOnFailure=True)
    middle = node("M", node("ready", queue="w"), node("done"), node("broken"), let_go, queue="p")
    site.add(node("G", middle, queue="p"), node("other", node("o", queue="w"), queue="p"))
    site.driver.drain("q", {"broken": "boom", "let-go": "boom"})
    return site.broker.flow("G", "p")


def test_it_removes_all_that_the_broker_lets_go_and_names_the_rest(every_site):
    site, flow = every_site, family(every_site)
    with pytest.raises(bq.ConfirmationRequired, match="deletes") as asked:
        site.broker.remove_flow(flow)
    result = site.broker.remove_flow(flow, confirm=True)
    kept = {"done", "broken", "let-go"} if site.broker.kind == "Bunqueue" else set()
    assert set(site.ids(result.kept)) == kept
    assert set(result.removed) == set(asked.value.preview.removes)
    assert {job.id for job in flow.jobs.values() if site.state(job.id, job.queue)} == kept
    assert (site.driver.drain("p"), site.driver.drain("w")) == ([], ["o"])
    assert site.broker.record[-1].action == "remove_flow"
    assert not site.broker.repair(site.broker.flows()).steps, "what is left is not run again"


def test_it_is_refused_while_a_job_is_active(site):
    site.add(site.node("P", site.node("a"), site.node("b"), queue="p"))
    flow = site.broker.flow("P", "p")
    site.take()
    with pytest.raises(bq.ActionRefused, match="while a job is active"):
        site.broker.remove_flow(flow, confirm=True)
    assert all(site.state(job.id, job.queue) for job in flow.jobs.values())


def test_a_newer_flow_with_the_same_ids_is_left(bull_site):
    site = bull_site

    def add():
        site.add(site.node("P", site.node("a"), queue="p"))

    add()
    old = site.broker.flow("P", "p")
    site.broker.remove_flow(old, confirm=True)
    add()
    with pytest.raises(bq.ActionRefused, match="belongs to another job"):
        site.broker.remove_flow(old, confirm=True)
    assert site.state("a") == "waiting"


def test_stopping_part_of_the_way_strands_nobody(bunqueue_site):
    site, cancel = bunqueue_site, threading.Event()
    site.add(chain(*[site.node(f"s{n}") for n in range(5)]))

    def stop(at):
        if at[:2] == ("Removing", 1):
            cancel.set()

    with pytest.raises(bq.BrokerError, match="stopped after 1 step"):
        site.broker.remove_flow(site.broker.flow("s0"), confirm=True, progress=stop, cancel=cancel)
    assert site.work_until(lambda: site.state("s3") == "completed", "q") == ["s0", "s1", "s2", "s3"]


def test_a_lost_reply_is_recorded_as_unknown(site):
    site.add(site.node("P", site.node("a"), queue="p"))
    wire, broker = site.wired()
    removals = {b"RetryDlq": b"Cancel", b"reprocessJob": b"removeJob"}
    wire.fault_once("drop", when=removals.get(site.RETRY, b"remove(queue"))
    with pytest.raises(bq.OutcomeUnknown):
        broker.remove_flow(broker.flow("P", "p"), confirm=True)
    assert (broker.record[-1].action, broker.record[-1].outcome) == ("remove_flow", "unknown")
