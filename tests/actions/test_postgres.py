"""Where PostgreSQL storage differs, with and without being told of it."""

from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import eventually, node
from tests.support.proxy import proxy_to


def lease(driver, queue):
    def pull():
        reply = driver.send("PULL", queue=queue, owner="worker", lockTtl=60_000)
        return reply["job"] and reply

    return eventually(pull)["token"]


def test_a_failed_child_can_be_detached(postgres_pair, connect):
    first, second = postgres_pair
    first.push(node("P", node("a", queue="a")))
    first.fail("a")
    eventually(lambda: "remove_child_dependency" in connect(second).job("a").valid_actions)

    broker = connect(second)
    remedies = broker.flow("P").why().blockers[0].remedies
    (remedy,) = [each for each in remedies if each.action == "remove_child_dependency"]
    assert broker.job(remedy.key).preview(remedy.action).releases == ("P",)
    broker.job(remedy.key).remove_child_dependency(confirm=True)
    assert first.complete() == "P"

    first.push(node("Q", node("b", queue="b")))
    broker.job("b").change_delay(timedelta(hours=2))
    assert first.state("b") == "delayed"


def test_a_detachment_never_runs_a_parent_again(postgres_pair, connect):
    driver, _ = postgres_pair
    driver.push(node("P", node("a", queue="a")))
    driver.complete("a")
    with proxy_to(driver.tcp) as wire:
        job = connect(driver, tcp=wire.port, storage="postgres").job("a")
        driver.complete()
        with pytest.raises(bq.ActionRefused, match="P is completed"):
            job.remove_child_dependency(confirm=True)

        driver.push(node("Q", node("b", queue="b")))
        job = connect(driver, tcp=wire.port, storage="postgres").job("b")
        driver.pull("b")
        job.refresh()

        def finish_the_parent_after_planning(data):
            if b"GetState" in data:
                driver.send("ACK", id="b")
                driver.complete()

        wire.on_request = finish_the_parent_after_planning
        with pytest.raises(bq.ActionRefused, match="no longer waiting"):
            job.remove_child_dependency(confirm=True)
    assert [driver.state("P"), driver.state("Q")] == ["completed", "completed"]


@pytest.mark.parametrize("storage", [None, "postgres"])
def test_an_active_job_stays_with_its_worker(postgres_pair, connect, storage):
    first, second = postgres_pair
    first.push(node("a"))
    broker = connect(first, storage=storage)
    seen_waiting = broker.job("a")
    token = lease(first, "q")
    for job in (seen_waiting, broker.job("a"), connect(second, storage=storage).job("a")):
        for write in (job.promote, lambda: job.change_delay(1), lambda: job.retry(confirm=True)):  # noqa: B023
            with pytest.raises(bq.ActionRefused, match="active"):
                write()
    first.send("ACK", id="a", token=token)
    assert second.state("a") == "completed"


def test_a_job_taken_from_its_worker_in_the_last_instant_is_reported(postgres_pair, connect):
    driver, _ = postgres_pair
    driver.push(node("a"))
    with proxy_to(driver.tcp) as wire:
        wire.on_request = lambda data: b"ChangeDelay" in data and lease(driver, "q") and None
        entry = connect(driver, tcp=wire.port).job("a").change_delay(60_000)
    assert "may run twice" in entry.message


def test_a_released_parent_still_runs_after_its_delay_is_changed(postgres_pair, connect):
    driver, _ = postgres_pair
    driver.push(node("P", node("a", queue="a"), delay=600_000))
    driver.complete("a")
    driver.until("P", "delayed")
    broker = connect(driver, storage="postgres")
    entry = broker.job("P").promote()
    assert entry.state_after == "waiting-children"
    assert "waiting-children" in entry.message
    assert driver.complete() == "P"
