"""Workers of Python's bullmq: 2.15 names no connection, and 3.4 names several."""

from functools import partial

import pytest

from tests.support.bullmq import node
from tests.support.bunqueue import eventually
from tests.support.python_workers import python_workers
from tests.support.verdicts import causes, verdict_with

AN_HOUR = 3_600_000
VERSION_3 = [(3, 6), (3, "postgres")]


@pytest.fixture(params=[(2, 6), *VERSION_3], ids=str)
def client(request, drivers):
    """The driver, and what starts its Python workers."""
    major, kind = request.param
    yield drivers(kind), partial(python_workers, drivers(kind), major)
    drivers(kind).reset()


def parent_of(*children):
    return node("P", *children, queue="p")


def test_a_worker_that_has_been_busy_from_its_start(client):
    bull, workers = client
    bull.add(parent_of(node("A"), node("B")))
    broker = bull.connect()
    with workers(seconds=600, lockDuration=AN_HOUR):
        bull.until("A", "active")
        for verdict in (broker.why(bull.key("B")), broker.flow("B", "q").why()):
            assert causes(verdict) == ("running", ["backlog", "active"])
    bull.unlock(bull.key("A"))
    assert verdict_with("no-worker", broker, bull.key("B")).status == "stuck"


def test_a_worker_that_rushes_through_other_jobs(client):
    bull, workers = client
    bull.fill("q", 8000)
    bull.add(parent_of(node("A")))
    broker = bull.connect()
    with workers():
        eventually(lambda: bull.on_queue("q", "getCompletedCount"))
        seen = [each for _ in range(6) for each in broker.why(bull.key("A")).blockers]
    assert not [each for each in seen if each.needs_person and bull.key("A") in each.keys]


def test_a_worker_that_its_limiter_holds_back(client):
    bull, workers = client
    bull.add(parent_of(node("A"), node("B")))
    with workers(limiter={"max": 1, "duration": AN_HOUR}):
        bull.until("A", "completed")
        assert verdict_with("rate-limited", bull.connect(), bull.key("B")).status == "running"


def test_a_worker_that_waits_in_a_later_queue(client):
    bull, workers = client
    bull.add(parent_of(node("A", delay=AN_HOUR)))
    broker = bull.connect()

    def unserved():
        return [each for each in broker.flow("A", "q").findings if each.code == "no-worker-ahead"]

    assert len(unserved()) == 2
    with workers("q", "p"):
        eventually(lambda: not unserved())


def test_a_new_worker_is_given_time_for_its_first_stall_check(client):
    bull, workers = client
    bull.add(parent_of(node("A")))
    bull.take()
    bull.stop_workers()
    bull.unlock(bull.key("A"))
    broker = bull.connect()
    assert causes(broker.why(bull.key("A"))) == ("stuck", ["stalled"])
    with workers(stalledInterval=AN_HOUR):
        eventually(lambda: broker.why(bull.key("A")).status != "stuck")
        assert bull.state("A") == "active"


def test_a_failure_is_read_and_repaired(client):
    bull, workers = client
    error = '"crème"'  # It is JSON already, so that one decoding too many would show.
    bull.add(parent_of(node("A", failParentOnFailure=True), node("B")))
    broker = bull.connect(writable=True)
    with workers("q", "p", errors={"A": error}):
        bull.until("P", "failed", "p")
        bull.until("B", "completed")
    flow = broker.flow("A", "q")
    assert flow.jobs[bull.key("A")].error == error
    assert (flow.root.error, flow.root.stack) == (f"child {bull.key('A')} failed", ())
    assert [blocker.keys for blocker in flow.why().blockers] == [(bull.key("A"),)]
    assert [job.id for job in broker.find(error="crème")] == ["A"]
    with workers("q", "p"):
        broker.repair(flow).run(confirm=True)
        bull.until("P", "completed", "p")
    assert broker.flow("A", "q").why().status == "done"


@pytest.mark.parametrize("client", VERSION_3, indirect=True, ids=str)
def test_a_worker_counts_once_however_many_connections_it_names(client):
    bull, workers = client
    bull.add(parent_of(node("A", delay=AN_HOUR)))
    readers = [bull.connect(), bull.connect(bull.user())][: 1 + (bull.storage == "postgres")]
    with workers("q", "q", name="mailer"):
        eventually(lambda: len(bull._worker_connections()) >= 4)
        for broker in readers:
            eventually(lambda b=broker: "2 workers for queue q" in str(b.why(bull.key("A"))))
