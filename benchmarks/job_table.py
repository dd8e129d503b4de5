"""The table of all jobs of many small flows, against listing those flows."""

from collections.abc import Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks.loading import NO_RATE_LIMIT
from benchmarks.measuring import Row, medians, no_slower, timed
from tests.support import bullmq, bunqueue

FLOWS = 10_000


def fill(driver, add, node) -> None:
    """Seven in ten are done, one has a failed job, and two have not started."""

    def order(n: int) -> object:
        data = {"order": n, "tenant": f"tenant-{n % 20}", "cents": 100 + n, "currency": "EUR"}
        queue = "pay" if n % 10 < 8 else "later"
        return node(
            f"order-{n}",
            node(f"pay-{n}", name="pay", queue=queue, data=data),
            data=data,
            name="order",
        )

    for start in range(0, FLOWS, 500):
        add(*map(order, range(start, start + 500)))
    driver.drain("pay", {f"pay-{n}": f"card declined for order {n}" for n in range(0, FLOWS, 10)})
    driver.drain("q")


def table_row(kind: str, broker: bq.Broker) -> Row:
    def table() -> float:
        flows, tables = broker.flows(), []
        seconds = timed(lambda: tables.append(flows.jobs().to_pandas(data=["tenant"])))
        assert tables[0]["data.tenant"].count() == 2 * FLOWS
        return seconds

    work = f"`flows.jobs().to_pandas()` of {FLOWS:,} flows, against `flows()`, {kind}"
    return no_slower(work, *medians(table, partial(timed, broker.flows)), 2)


def measure() -> Iterator[Row]:
    with bullmq.driven_bullmq() as bull:
        fill(bull, bull.add, bullmq.node)
        yield table_row("Redis", bull.connect())
    with bunqueue.driven_bunqueue(env=NO_RATE_LIMIT) as driver:
        fill(driver, driver.push, bunqueue.node)
        with bq.connect(driver.url) as broker:
            yield table_row("Bunqueue", broker)
