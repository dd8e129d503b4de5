"""An alarm is confirmed before it is raised."""

import threading
import time

import pytest
from msgspec.structs import replace

import bqflow_widget as bq
from bqflow_widget.brokers.bunqueue.requests import Requests
from tests.support import bullmq
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.outcomes import outcome
from tests.support.postgres import new_namespace

STALL_SECONDS = 600


def when_the_queues_are_checked(change):
    """A progress callback that makes the change between the reads of jobs and of queues."""
    changes = [change]
    return lambda step: step.stage == "Checking the queues" and changes and changes.pop()()


@pytest.fixture
def sqlite(tmp_path):
    """300 jobs, created before the stall interval and just taken by a healthy worker."""
    with driven_bunqueue(flags=["--data-path", str(tmp_path / "jobs.db")]) as driver:
        driver.send("SetStallConfig", queue="q", config={"stallInterval": STALL_SECONDS * 1000})
        old = float(int(time.time() - 2 * STALL_SECONDS) * 1000)
        children = [node(f"c{n}", timestamp=old, durable=True) for n in range(300)]
        driver.push(node("P", *children, queue="p", timestamp=old, durable=True))
        driver.register_worker("q", "p")
        assert len(driver.send("PULLB", queue="q", count=300)["jobs"]) == 300
        eventually(lambda: len(driver.send("GetJobs", queue="q", state="active")["jobs"]) >= 100)
        yield driver


@pytest.mark.parametrize("tcp", [False, True])
def test_a_listings_old_heartbeat_is_no_stall(sqlite, connect, tcp):
    broker = connect(sqlite, tcp=tcp, requests_per_minute=10_000)
    flow = broker.flow("P")
    assert [(b.cause, len(b.keys)) for b in flow.why().blockers] == [("active", 300)]
    assert [(each.status, each.cause) for each in broker.flows()] == [("running", "active")]
    with broker.watch(flow) as watch:
        assert outcome(next(watch.checks()).flow) == outcome(flow)


def test_heartbeats_that_only_single_reads_show_are_believed_or_left_unknown(
    sqlite, connect, monkeypatch
):
    """The jobs are taken to have run for longer than the stall interval, still beating."""
    listing = Requests.listing

    def long_ago(*arguments):
        return [replace(job, started_at=job.created_at) for job in listing(*arguments)]

    monkeypatch.setattr(Requests, "listing", long_ago)
    assert outcome(connect(sqlite).flow("P"))[1][0] == "active"
    monkeypatch.setattr("bqflow_widget.brokers.bunqueue.bulk._MOST_SINGLES", {False: 50})
    flow = connect(sqlite).flow("P")
    assert (flow.why().status, flow.complete) == ("unknown", False)
    assert {blocker.cause for blocker in flow.why().blockers} == {"unknown", "active"}


def test_a_dependency_that_only_a_postgres_listing_still_shows_is_no_blocker(postgres, connect):
    with driven_bunqueue(env=new_namespace(postgres)) as driver:
        for n in range(60):
            let_go = node(f"A{n}", queue="a", ignoreDependencyOnFailure=True)
            driver.push(node(f"P{n}", let_go, node(f"B{n}", queue=f"b{n}"), queue="p"))
        driver.drain("a", {f"A{n}": "boom" for n in range(60)})
        eventually(lambda: driver.send("GetJob", id="P59")["job"]["dependsOn"] == ["B59"])
        flows = connect(driver, storage="postgres").flows()
    assert [flow.cause for flow in flows] == ["no-worker"] * 60


@pytest.mark.parametrize("read", ["flow", "flows"])
def test_a_job_that_finished_before_its_queue_was_paused_is_not_held_by_it(
    latest_bunqueue, bull6, connect, read
):
    latest_bunqueue.push(node("P", node("A"), queue="p"))
    latest_bunqueue.fill("q", 2)
    latest_bunqueue.register_worker("p")
    bull6.add(bullmq.node("P", bullmq.node("A"), queue="p"))
    bull6.fill("q", 2)
    bull6.idle_worker("p")
    for broker, change in [
        (
            connect(latest_bunqueue),
            lambda: (latest_bunqueue.complete(), latest_bunqueue.send("Pause", queue="q")),
        ),
        (bull6.connect(), lambda: (bull6.drain(most=1), bull6.on_queue("q", "pause"))),
    ]:
        progress = when_the_queues_are_checked(change)
        if read == "flow":
            assert broker.flow("P", progress=progress).why().status == "running"
        else:
            assert [flow.status for flow in broker.flows(progress=progress)] == ["running"]


def regions(make, **options):
    def region(r):
        leaves = [make(f"leaf-{r}-{n}", **options) for n in range(20)]
        return make(f"region-{r}", *leaves, **options)

    return make("P", *map(region, range(50)), queue="p")


def assert_healthy(flow):
    alarms = [each for each in flow.findings if each.severity != "info"]
    # Nothing takes the root, so that the flow is still there at the end.
    unserved = ("no-worker-ahead", (flow.root.key,))
    assert [each.message for each in alarms if (each.code, each.keys) != unserved] == []
    assert "missing" not in flow.why().counts, flow.why()
    assert flow.why().counts.keys() <= {"completed", "active", "waiting", "waiting-children"}


def load_until_drained(broker):
    """Loads over and over, beside a watch that must end with every job counted as done."""
    first = broker.flow("P")
    yield
    with broker.watch(first, poll=0.2) as watch:
        for update in watch.checks(timeout=120):
            assert_healthy(update.flow)
            assert_healthy(broker.flow("P"))
            if update.flow.root.state == "waiting":
                break
    assert watch.flow.why().counts == {"completed": 1050, "waiting": 1}


def test_a_bullmq_flow_that_is_removed_as_it_drains_raises_no_alarm(bull6):
    bull6.add(regions(bullmq.node, removeOnComplete=True))
    loads = load_until_drained(bull6.connect())
    next(loads)
    slowly = "() => new Promise((done) => setTimeout(done, 5))"
    bull6.js(f"await worker('q', {slowly}, {{ concurrency: 3 }}).waitUntilReady()")
    next(loads, None)


def test_a_bunqueue_flow_that_is_removed_as_it_drains_raises_no_alarm(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(regions(node, removeOnComplete=True))
    driver.register_worker("q", "p")
    loads = load_until_drained(connect(driver, tcp=True, requests_per_minute=10**6))
    next(loads)
    worker = threading.Thread(target=lambda: [driver.complete() for _ in range(1050)])
    worker.start()
    try:
        next(loads, None)
    finally:
        worker.join()


@pytest.mark.parametrize("level", [1, 2, 3])
def test_branches_that_finish_between_the_reads_of_two_levels(bull6, level):
    def tidy(job_id, *children):
        return bullmq.node(job_id, *children, removeOnComplete=True)

    bull6.add(bullmq.node("P", tidy("G", tidy("R", tidy("A"), tidy("B"))), queue="p"))
    steps = []

    def progress(step):
        steps.append(step.stage)
        if step.stage == "Reading jobs" and steps.count(step.stage) == level:
            bull6.drain()

    flow = bull6.connect().flow("P", "p", progress=progress)
    assert_healthy(flow)
    assert flow.root.state == "waiting"


def test_a_flow_that_is_removed_whole_while_it_is_read_is_not_found(bull6):
    bull6.add(bullmq.node("P", bullmq.node("A", removeOnComplete=True), removeOnComplete=True))
    with pytest.raises(bq.JobNotFound, match="removed while its flow was read"):
        bull6.connect().flow("P", progress=lambda s: s.stage == "Reading jobs" and bull6.drain())
