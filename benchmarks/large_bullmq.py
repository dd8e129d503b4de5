"""What the overview's benchmarks on Redis and on PostgreSQL share."""

import time
from collections.abc import Callable

import bqflow_widget as bq
from tests.support.bullmq import Driver, node

HEALTHY_FLOWS = 200_000
FINISHED_JOBS = 1_000_000
PATIENCE = 3600

_OFFICIAL = """
    const orders = queue("orders");
    await Promise.all([orders.waitUntilReady(), producer.waitUntilReady()]);
    const start = performance.now();
    let flows = 0;
    for (let first = 0; ; first += 1000) {
        const jobs = await orders.getJobs(["waiting-children"], first, first + 999, true);
        if (!jobs.length) break;
        const open = ({ id }) => producer.getFlow({ id, queueName: "orders" });
        flows += (await Promise.all(jobs.map(open))).length;
    }
    return [(performance.now() - start) / 1000, flows];
"""
SLOW_WORKERS = """
    const handle = () => new Promise((done) => setTimeout(done, 1000));
    for (const name of ["orders", "payments"]) await worker(name, handle).waitUntilReady();
"""


def official_seconds(bull: Driver, least: int) -> float:
    seconds, flows = bull.js(_OFFICIAL)
    assert flows >= least * 0.9  # The workers finish one a second.
    return float(seconds)


def whole_overview(
    broker: bq.Broker, so_far: Callable[[bq.Overview], object] | None = None
) -> None:
    overview = broker.overview(so_far=so_far)
    causes = {problem.cause for problem in overview.problems}
    assert (causes, overview.complete) == ({"failed", "missing", "stranded"}, True)


def first_problem(broker: bq.Broker) -> tuple[float, float]:
    """The seconds until the first problem, and until the whole overview."""
    times = []
    start = time.perf_counter()
    whole_overview(broker, lambda part: part.problems and times.append(time.perf_counter()))
    return times[0] - start, time.perf_counter() - start


def order_flow(parent: str, child: str) -> object:
    payment = node(child, queue="payments", name="charge", data={"cents": 1200})
    return node(parent, payment, queue="orders", name="order", data={"order": 17})


def add_finished_and_failed(bull: Driver) -> None:
    """A finished flow and a finished plain job to copy, and two flows with a failed child."""
    bull.add(order_flow("p-DONE", "c-DONE"), node("PLAIN", queue="emails", name="send"))
    bull.add(*[order_flow(f"failed-{n}", f"declined-{n}") for n in range(2)])
    bull.drain("payments", {f"declined-{n}": "card declined" for n in range(2)}, None)
    for queue in ("orders", "emails"):
        bull.drain(queue, result=None)
