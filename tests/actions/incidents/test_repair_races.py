"""Two repairs of the same jobs run each job once, and each reports only what it sent."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import bqflow_widget as bq
from tests.actions.incidents.test_repair import outage


@pytest.mark.parametrize("then", ["waiting", "active"])
def test_a_retry_that_comes_second_by_an_instant_is_refused(every_site, then):
    site = every_site
    outage(site, 1)
    wire, broker = site.wired()
    repair, theirs = broker.repair(broker.flows()), [site.broker.job(site.key("a0"))]

    def overtake(data):
        if site.RETRY in data and theirs:
            theirs.pop().retry(confirm=True)
            if then == "active":
                site.take()

    wire.on_request = overtake
    result = repair.run(confirm=True)
    assert not theirs
    assert ([step.outcome for step in result.steps], site.state("a0")) == (["refused"], then)
    assert result.wait(0).pending == ()


def test_two_repairs_at_once_run_each_job_once_while_jobs_fail_again(every_site):
    site, errors = every_site, outage(every_site, 30)
    repairs = [broker.repair(broker.flows()) for broker in (site.broker, site.connect())]
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(repair.run, confirm=True, rate=None) for repair in repairs]
        taken = site.work_until(lambda: all(run.done() for run in runs), "q", errors)
    taken += site.driver.drain("q", errors)
    sent = [step.key for run in runs for step in run.result().steps if step.outcome == "done"]
    assert sorted(taken) == sorted(site.ids(sent)) == sorted(errors)
    assert [run.result().stopped for run in runs] == [None, None]


@pytest.mark.parametrize(
    "every_site", ["bunqueue", "bunqueue-2.8", "bunqueue-postgres"], indirect=True
)
def test_on_bunqueue_a_repair_waits_while_another_is_between_its_read_and_its_write(every_site):
    site = every_site
    outage(site, 1)
    wire, broker = site.wired()
    first, second = (each.repair(each.flows()) for each in (broker, site.broker))
    cancel = threading.Event()

    def overtake(data):
        if site.RETRY in data:
            give_up = lambda at: "another repair" in at.stage and cancel.set()  # noqa: E731
            second.run(confirm=True, cancel=cancel, progress=give_up)

    wire.on_request = overtake
    assert [step.outcome for step in first.run(confirm=True).steps] == ["done"]
    assert (second.result.stopped_by, second.result.unsent) == ("cancelled", ("a0",))
    assert site.driver.send("ListWorkers")["data"]["workers"] == []


def test_a_single_retry_that_comes_second_raises(bunqueue_site):
    site = bunqueue_site
    outage(site, 2)
    wire, broker = site.wired()

    def overtake(data):
        if site.RETRY in data:
            site.driver.send("MoveToWait", id="a0")

    wire.on_request = overtake
    with pytest.raises(bq.ActionRefused, match="someone else"):
        broker.job("a0").retry(confirm=True)
    assert site.state("a1") == "failed"
