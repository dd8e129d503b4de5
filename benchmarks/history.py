"""A history's pass over a broker where nothing has changed."""

import statistics
import tempfile
from pathlib import Path

import bqflow_widget as bq
from benchmarks.loading import NO_RATE_LIMIT
from benchmarks.measuring import no_slower, timed
from tests.support import bullmq, bunqueue

FLOWS = 10_000


def orders(node, numbers):
    """Half will be done, a quarter have a failed job, and a quarter have no worker."""
    return [
        node(
            f"order-{n}",
            node(f"pay-{n}", name="pay", queue="pay" if n % 4 else "idle"),
            name="order",
        )
        for n in numbers
    ]


def pass_rows(kind, driver, add, node, folder):
    for start in range(0, FLOWS, 500):
        add(*orders(node, range(start, start + 500)))
    driver.drain("pay", {f"pay-{n}": "card declined" for n in range(1, FLOWS, 4)})
    driver.drain("q")
    path, stored = folder / f"{kind}.db", []
    history = bq.history(path)
    with bq.connect(driver.url) as broker:
        first, *again = [
            timed(lambda: stored.append(len(history.capture(broker)))) for _ in range(3)
        ]
    assert stored == [FLOWS, 0, 0], stored
    work = f"An unchanged pass against the first, {FLOWS:,} flows, {kind}"
    row = no_slower(work, statistics.median(again), first, 0.2)
    size = path.stat().st_size / FLOWS / 1000
    yield row._replace(figure=f"{row.figure}; nothing stored; {size:.1f} KB a flow")


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with bullmq.driven_bullmq() as driver:
            yield from pass_rows("BullMQ", driver, driver.add, bullmq.node, folder)
        with bunqueue.driven_bunqueue(env=NO_RATE_LIMIT) as driver:
            yield from pass_rows("Bunqueue", driver, driver.push, bunqueue.node, folder)
