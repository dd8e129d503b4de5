"""The storage is told from the broker's replies, with no `storage=`."""

import pytest

from bqflow_widget.brokers.bunqueue import storage
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import eventually, node
from tests.support.outcomes import outcome
from tests.support.proxy import proxy_to


def on_postgres(broker):
    backend = broker._backend
    return backend.storage.look(backend.reader(Task()).requests)


def waiting(driver):
    driver.push(node("P", node("A")))


def failed_child(driver):
    waiting(driver)
    driver.fail()


def completed(driver):
    driver.push(node("A"))
    driver.complete()


@pytest.mark.parametrize("fill", [waiting, failed_child, completed])
def test_postgres_is_told_by_whatever_jobs_it_holds(postgres_pair, connect, fill):
    driver, _ = postgres_pair
    broker = connect(driver)
    assert on_postgres(broker) is None
    fill(driver)
    assert eventually(lambda: on_postgres(broker)) is True


def test_no_other_storage_passes_for_postgres(bunqueue, connect):
    bunqueue.push(node("failed"), node("parked"))
    bunqueue.fail()
    bunqueue.send("MoveToWaitingChildren", id=bunqueue.pull())
    assert on_postgres(connect(bunqueue)) is None
    failed_child(bunqueue)
    assert on_postgres(connect(bunqueue)) is False


def test_postgres_has_no_countdown_and_no_job_is_due_too_late(postgres_pair, connect):
    driver, _ = postgres_pair
    driver.push(node("P", node("A", delay=7_200_000)))
    driver.register_worker("q")
    flow = connect(driver).flow("P")
    assert (outcome(flow), flow.findings) == (("running", ("delayed", "A")), ())
    assert flow.why().expires_at is None
    assert connect(driver).why("P").status == "running"
    assert [each.status for each in connect(driver).flows()] == ["running"]


def test_a_connection_asks_again_only_once_its_answer_is_old(latest_bunqueue, connect, monkeypatch):
    waiting(latest_bunqueue)
    for seconds, times in [(3600, 1), (0, 3)]:
        monkeypatch.setattr(storage, "_TRUSTED_SECONDS", seconds)
        with proxy_to(latest_bunqueue.server.port) as proxy:
            broker = connect(proxy.url)
            assert [on_postgres(broker) for _ in range(3)] == [False] * 3
        assert sum(b"/stats" in request for request in proxy.requests) == times
