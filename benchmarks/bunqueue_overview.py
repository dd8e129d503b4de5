"""A few stuck flows on a full Bunqueue, against the official client's `getJobs` and `getFlow`.

Past 100,000 jobs, Bunqueue denies the ids of blocked jobs, and `getFlow` no longer works.
"""

import statistics
import time
from datetime import timedelta

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import faster, medians, no_slower, timed
from tests.support.bunqueue import node

FLOWS = 25_000
FINISHED = 45_000
STUCK = {f"order-{n}" for n in (7, 12_345, 24_000)}
FAILED = {"refund"}

OFFICIAL_LOOP = """
    const queue = new client.Queue("orders", { connection });
    const start = performance.now();
    const parents = [];
    for (let page = [0]; page.length; parents.push(...page)) {
        const range = { start: parents.length, end: parents.length + 5000 };
        page = await queue.getJobsAsync({ state: "waiting-children", ...range });
    }
    for (const { id } of parents) {
        await producer.getFlow({ id, queueName: "orders" }).catch(() => "a child is gone");
    }
    return [(performance.now() - start) / 1000, parents.length];
"""


def fill(driver, child_queue):
    driver.push(node("refund", node("charge", queue=child_queue), queue="orders"))
    driver.fail(child_queue)
    driver.fill(child_queue, FINISHED)
    driver.drain(child_queue)
    for start in range(0, FLOWS, 1000):
        driver.push(
            *[
                node(f"order-{n}", node(f"order-{n}-pack", queue=child_queue), queue="orders")
                for n in range(start, start + 1000)
            ]
        )
    for key in STUCK:
        driver.send("Cancel", id=f"{key}-pack")


def official(driver):
    seconds, parents = driver.official(OFFICIAL_LOOP)
    assert parents == FLOWS + len(FAILED)
    return seconds


def stuck_flows(broker):
    flows = broker.flows(status=("stuck", "failed"))
    assert flows.complete
    assert {flow.root for flow in flows} == STUCK | FAILED


def overview(broker, so_far=None):
    found = broker.overview(so_far=so_far)
    assert found.complete
    assert {root for problem in found.problems for root in problem.roots} == STUCK | FAILED


def ours(driver, read, **settings):
    driver.register_worker("orders", "packing")  # It is listed for 30 seconds.
    with bq.connect(driver.url, patience=timedelta(hours=1), **settings) as broker:
        return timed(lambda: read(broker))


def rows(driver, where):
    firsts = []

    def with_previews(broker):
        start, shown = time.perf_counter(), []
        overview(broker, lambda part: part.problems and shown.append(time.perf_counter()))
        firsts.append(shown[0] - start)

    flows, whole, theirs = medians(
        lambda: ours(driver, stuck_flows, tcp=driver.tcp),
        lambda: ours(driver, with_previews),
        lambda: official(driver),
    )
    yield faster(f"`overview()` of {FLOWS:,} flows {where}", whole, theirs, 3)
    yield no_slower("Its first problem, against the whole", statistics.median(firsts), whole, 0.1)
    yield faster("Stuck and failed `flows()` there, with `tcp=`", flows, theirs, 3)


def measure():
    for queue, where in (("packing", "in two queues"), ("orders", "in one queue")):
        with on_sqlite() as driver:
            fill(driver, queue)
            yield from rows(driver, where)
