"""A write does no more than the user was shown, whatever has happened since."""

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.operator import Operator
from bqflow_widget.api.broker import flow_remover
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import node


def one_failed(site):
    site.add(site.node("P", site.node("a"), site.node("b", queue="w"), queue="p"))
    site.driver.drain("q", {"a": "boom"})
    return site.broker.flow("P", "p")


def retry_elsewhere(site):
    site.connect().job(site.key("a")).retry(confirm=True)


def all_there(site):
    return site.state("P", "p") and site.state("a") and site.state("b", "w")


@pytest.mark.parametrize("seen_in", ["the flow", "a preview of an earlier reading"])
def test_a_job_that_has_become_removable_is_asked_about(bunqueue_site, seen_in):
    site = bunqueue_site
    flow = one_failed(site)
    if seen_in != "the flow":
        with pytest.raises(bq.ConfirmationRequired) as first:
            site.broker.remove_flow(flow)
        assert len(first.value.preview.removes) == 2
    retry_elsewhere(site)
    flow = flow if seen_in == "the flow" else site.broker.refresh(flow)
    with pytest.raises(bq.InvalidInput):
        site.broker.remove_flow(flow, confirm="yes")
    with pytest.raises(bq.ConfirmationRequired) as asked:
        site.broker.remove_flow(flow, confirm=True)
    assert all_there(site)
    assert len(asked.value.preview.removes) == 3
    assert len(site.broker.remove_flow(flow, confirm=True).removed) == 3


def test_a_later_preview_does_not_widen_an_earlier_one(bunqueue_site):
    site = bunqueue_site
    flow = one_failed(site)
    first, second = flow_remover(site.broker, flow), flow_remover(site.broker, flow)
    first.preview(Task())
    retry_elsewhere(site)
    second.preview(Task())
    with pytest.raises(bq.ConfirmationRequired):
        first.send(True, Task())
    assert all_there(site)


@pytest.mark.parametrize("then", ["refresh", "log", "another handle"])
def test_a_preview_still_limits_the_write_after_other_calls(site, then):
    one_failed(site)
    job = site.broker.job(site.key("P", "p"))
    assert site.ids(job.preview("remove_unprocessed_children").removes) == ["b"]
    retry_elsewhere(site)
    match then:
        case "refresh":
            job.refresh()
        case "log":
            job.log("Removing b.")
        case _:
            job = site.broker.job(job.key)
    with pytest.raises(bq.ConfirmationRequired):
        job.remove_unprocessed_children(confirm=True)
    assert all_there(site)


def test_a_log_that_has_grown_is_not_cleared(site):
    site.add(site.node("P", site.node("a"), queue="p"))
    job = site.broker.job(site.key("a"))
    job.log("seen")
    job.preview("clear_logs")
    site.connect().job(job.key).log("not seen")
    with pytest.raises(bq.ConfirmationRequired, match="1 more log line"):
        job.clear_logs()
    assert len(site.broker.details(job.key).logs) == 2


def test_a_new_warning_is_shown_first(site):
    site.add(site.node("P", site.node("a"), queue="p"))
    job = site.broker.job(site.key("a"))
    assert not job.preview("update_data", data={"n": 1}).warnings
    site.take()
    job.get_state()
    with pytest.raises(bq.ConfirmationRequired) as asked:
        job.update_data({"n": 1}, confirm=True)
    assert asked.value.preview.warnings
    assert job.refresh().data == {}


def add_child(bull, job_id):
    parent = {"id": "P", "queue": bull.qualified("p")}
    bull.on_queue("q", "add", job_id, {}, {"jobId": job_id, "parent": parent})


def test_a_child_that_the_job_did_not_list_is_asked_about(latest_bull):
    bull = latest_bull
    bull.add(node("P", node("a"), queue="p"))
    job = bull.connect(writable=True).job("P", "p")
    add_child(bull, "late")
    with pytest.raises(bq.ConfirmationRequired):
        job.remove(confirm=True)
    assert bull.state("a") == bull.state("late") == "waiting"


@pytest.mark.parametrize("action", ["remove", "remove_unprocessed_children", "remove_flow"])
def test_a_child_that_comes_after_the_plan_is_left(latest_bull, monkeypatch, action):
    bull, carry_out = latest_bull, Operator._carry_out
    bull.add(node("P", node("a"), queue="p"))
    broker = bull.connect(writable=True)

    def after_a_child_is_added(*given, **more):
        add_child(bull, "late")
        return carry_out(*given, **more)

    monkeypatch.setattr(Operator, "_carry_out", after_a_child_is_added)
    if action == "remove_flow":
        broker.remove_flow(broker.flow("P", "p"), confirm=True)
    else:
        getattr(broker.job("P", "p"), action)(confirm=True)
    assert bull.drain("p") == []
    assert (bull.drain("q"), bull.state("late")) == (["late"], "completed")
    assert bull.drain("p") == (["P"] if action == "remove_unprocessed_children" else [])


def test_a_removal_does_not_reach_through_an_evicted_job(bull6):
    bull6.add(node("G", node("M", node("leaf", queue="w")), node("a"), queue="p"))
    bull6.evict(bull6.key("M"))
    job, before = bull6.connect(writable=True).job("G", "p"), bull6.job_keys()
    preview = job.preview("remove")
    job.remove(confirm=True)
    assert before - bull6.job_keys() == set(preview.removes)


def test_a_retry_says_what_it_erases(site):
    flow = one_failed(site)
    job = site.broker.job(site.key("a"))
    previews = [job.preview("retry"), site.broker.repair(flow).preview]
    job.retry(confirm=True)
    erases_stacks = not job.refresh().failures
    for preview in previews:
        (said,) = [effect for effect in preview.effects if "erases" in effect]
        assert ("all its stack traces" in said) == erases_stacks


def test_a_job_that_is_gone_is_not_taken_for_another(site):
    site.add(site.node("P", site.node("a"), queue="p"))
    job = site.broker.job(site.key("a"))
    site.broker.remove_flow(site.broker.flow("P", "p"), confirm=True)
    with pytest.raises(bq.ActionRefused):
        job.remove(confirm=True)
    assert not [entry for entry in site.broker.record if "another job" in entry.message]
