"""Real brokers and known sleeps. A busy machine only makes times longer, so bounds are lower."""

import time
from datetime import timedelta

import pytest

import bqflow_widget as bq
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.timing.phases import Timing
from tests.support import bullmq
from tests.support.bunqueue import chain, node

pytestmark = pytest.mark.slow

PAUSE = 0.15
NONE = timedelta()
# Brokers cut their times to whole milliseconds.
AT_LEAST = timedelta(seconds=PAUSE - 0.002)


def read(driver, job_id):
    with bq.connect(driver.url) as broker:
        return broker.flow(job_id)


def life(flow, key):
    return Timing(analysis_of(flow).graph).segments(flow.jobs[key])


def phases(flow, key):
    """In order, without the moments that the broker itself takes."""
    long = (each.phase for each in life(flow, key) if each.end - each.start >= AT_LEAST)
    return list(long)


def runs(flow, key):
    return [(each.attempt, each.failed) for each in life(flow, key) if each.phase == "running"]


def run(driver, queue, error=None):
    job_id = driver.pull(queue)
    time.sleep(PAUSE)
    if error:
        driver.send("FAIL", id=job_id, error=error)
    else:
        driver.send("ACK", id=job_id, result=1)


def wall_time(flow, path):
    return flow.jobs[path[-1].key].finished_at - min(flow.jobs[s.key].created_at for s in path)


def check_delay_wait_and_run(driver):
    slow = node("slow", queue="slow", delay=200)
    driver.push(node("P", node("quick"), slow, node("also-quick"), queue="p"))
    driver.drain()
    time.sleep(0.2 + PAUSE)
    run(driver, "slow")
    driver.until("P", "waiting")
    time.sleep(PAUSE)
    run(driver, "p")

    flow = read(driver, "quick")
    first, last = path = flow.critical_path()
    assert (first.key, last.key) == ("slow", "P")
    assert first.delay + first.worker >= timedelta(seconds=0.198) + AT_LEAST
    assert NONE < first.delay <= timedelta(seconds=0.2)
    assert min(first.worker, first.running, last.worker, last.running) >= AT_LEAST
    assert first.running == flow.jobs["slow"].duration
    assert last.dependencies >= first.delay + first.worker + first.running - timedelta(seconds=0.01)
    assert path.duration == first.share + last.share == wall_time(flow, path)
    assert path.totals["running"] == first.running + last.running
    assert path.summary.startswith("Took ")


def test_the_path_is_the_slowest_child_split_by_what_it_did(bunqueue):
    check_delay_wait_and_run(bunqueue)


def test_the_split_holds_on_postgres(postgres_pair):
    check_delay_wait_and_run(postgres_pair[0])


def check_retries(driver):
    driver.push(node("P", node("a", maxAttempts=3, backoff=200), queue="p"))
    for error in ("first", "second", "third"):
        run(driver, "q", error)
    time.sleep(PAUSE)
    stuck = read(driver, "P")
    driver.send("MoveToWait", id="a")
    run(driver, "q")
    driver.complete("p")
    done = read(driver, "P")

    assert runs(stuck, "a") == [(1, True), (2, True), (3, True)]
    assert [each.note for each in life(stuck, "a") if each.failed] == ["first", "second", "third"]
    step = stuck.critical_path()[0]
    assert step.running >= 3 * AT_LEAST
    assert step.delay >= AT_LEAST
    assert step.failed == stuck.captured_at - stuck.jobs["a"].finished_at
    assert "so far" in stuck.critical_path().summary

    assert runs(done, "a") == [(1, True), (2, True), (3, True), (4, False)]
    assert done.critical_path()[0].failed >= AT_LEAST
    return stuck


def test_attempts_back_offs_and_a_retry_by_hand(bunqueue):
    stuck = check_retries(bunqueue)
    # Only the last due time is kept, so the first back-off cannot be told from a queue's wait.
    (unknown,) = [each for each in life(stuck, "a") if each.phase == "unknown"]
    assert (unknown.start, unknown.end) == tuple(e.at for e in stuck.jobs["a"].timeline[2:5:2])


def test_attempts_on_postgres(postgres_pair):
    check_retries(postgres_pair[0])


def test_a_cut_timeline_is_unknown_up_to_the_last_run(bunqueue):
    bunqueue.push(node("a", maxAttempts=30, backoff=1))
    for _ in range(8):
        bunqueue.fail()
    run(bunqueue, "q")

    flow = read(bunqueue, "a")
    job = flow.jobs["a"]
    assert not job.timeline_complete
    assert runs(flow, "a") == [*[(n, True) for n in range(1, 7)], (9, False)]
    (cut,) = [each for each in life(flow, "a") if "only part" in each.note]
    assert (cut.phase, cut.start, cut.end) == ("unknown", job.timeline[-1].at, job.due_at)
    assert flow.critical_path().duration == job.finished_at - job.created_at


def test_a_chain_is_its_own_path_and_an_active_job_runs_until_now(latest_bunqueue):
    latest_bunqueue.push(chain(node("one"), node("two"), node("three")))
    run(latest_bunqueue, "q")
    latest_bunqueue.pull()
    time.sleep(PAUSE)
    flow = read(latest_bunqueue, "one")
    one, two, three = flow.critical_path()
    assert [one.key, two.key, three.key] == ["one", "two", "three"]
    assert two.running == flow.captured_at - flow.jobs["two"].started_at
    assert three.share == three.running == NONE


def test_a_parent_released_by_a_policy_waited_for_that_child_only(bunqueue):
    early = node("early", queue="early", continueParentOnFailure=True)
    bunqueue.push(node("P", early, node("late"), queue="p"))
    run(bunqueue, "early", "boom")
    bunqueue.complete()
    time.sleep(PAUSE)
    run(bunqueue, "p")
    flow = read(bunqueue, "P")
    child, parent = flow.critical_path()
    assert child.key == "early"
    assert child.failed == parent.delay == parent.unknown == NONE
    assert phases(flow, "P") == ["dependencies", "worker", "running"]


def test_a_parent_failed_by_its_child_ends_then_and_never_ran(latest_bunqueue):
    latest_bunqueue.push(node("P", node("a", failParentOnFailure=True), node("b", queue="b")))
    run(latest_bunqueue, "q", "boom")
    latest_bunqueue.until("P", "failed")
    time.sleep(PAUSE)
    flow = read(latest_bunqueue, "P")
    path = flow.critical_path()
    assert [step.key for step in path] == ["a", "P"]
    assert path[1].running == NONE
    assert path.duration == wall_time(flow, path)


def test_a_removed_child_that_came_last_is_on_the_path_with_no_times(latest_bunqueue):
    gone = node("gone", queue="gone", removeOnComplete=True)
    latest_bunqueue.push(node("P", node("kept"), gone, queue="p"))
    latest_bunqueue.complete()
    time.sleep(PAUSE)
    run(latest_bunqueue, "gone")
    latest_bunqueue.complete("p")
    removed, parent = path = read(latest_bunqueue, "P").critical_path()
    assert (removed.key, removed.state, removed.share) == ("gone", "missing", NONE)
    assert path.totals["dependencies"] == parent.dependencies >= 2 * AT_LEAST


def test_a_stuck_flows_path_leads_to_its_blocker(latest_bunqueue):
    branches = [node(name, node(f"{name}-leaf", queue=name)) for name in ("a", "b", "c")]
    latest_bunqueue.push(node("P", *branches))
    latest_bunqueue.fail("b")
    latest_bunqueue.pull("c")
    path = read(latest_bunqueue, "P").critical_path()
    assert [step.key for step in path] == ["b-leaf", "b", "P"]


@pytest.fixture(scope="module", params=list(bullmq.RUNTIMES))
def redis_driver(request):
    with bullmq.driven_bullmq(major=request.param) as driver:
        yield driver


def worked_slowly(driver, queue, failures=0):
    body = """
        worker(name, async (job) => {
            await new Promise((resolve) => setTimeout(resolve, pause));
            if (job.attemptsMade < failures) throw new Error("boom");
        });
    """
    driver.js(body, name=queue, pause=PAUSE * 1000 + 2, failures=failures)


def test_bullmq_times_are_split_from_creation_start_and_finish(redis_driver):
    driver = redis_driver
    driver.reset()
    children = bullmq.node("quick"), bullmq.node("slow", queue="slow", delay=200)
    driver.add(bullmq.node("P", *children, queue="p", delay=200))
    driver.drain()
    time.sleep(0.2 + PAUSE)
    worked_slowly(driver, "slow")
    driver.until("slow", "completed", "slow")
    time.sleep(0.2 + PAUSE)
    worked_slowly(driver, "p")
    driver.until("P", "completed", "p")

    flow = driver.connect().flow("P", "p")
    first, last = path = flow.critical_path()
    assert (first.key, last.key) == ("bull:slow:slow", "bull:p:P")
    assert first.delay == last.delay == timedelta(seconds=0.2)
    assert phases(flow, first.key) == ["delay", "worker", "running"]
    assert phases(flow, last.key) == ["dependencies", "delay", "worker", "running"]
    assert last.dependencies == flow.jobs[first.key].finished_at - flow.root.created_at
    assert path.duration == wall_time(flow, path)


def test_bullmq_earlier_attempts_are_unknown(redis_driver):
    driver = redis_driver
    driver.reset()
    driver.add(bullmq.node("a", attempts=3, backoff=50))
    worked_slowly(driver, "q", failures=2)
    driver.until("a", "completed")

    flow = driver.connect().flow("a", "q")
    (step,) = flow.critical_path()
    assert runs(flow, step.key) == [(3, False)]
    assert step.unknown == flow.root.started_at - flow.root.created_at >= 2 * AT_LEAST
    assert step.worker == step.delay == NONE
