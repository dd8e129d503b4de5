"""What reading costs in memory when the payloads are large and not wanted."""

from collections.abc import Iterator

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import Row, peak_bytes
from tests.support import bullmq
from tests.support.bunqueue import node

DATA = {"text": "x" * 100_000}


def _rows(kind: str, broker: bq.Broker, key: str) -> Iterator[Row]:
    load = peak_bytes(lambda: broker.flow(key, payloads=False).why())
    scan = peak_bytes(broker.flows)
    yield Row(f"{kind}: `payloads=False`, on 500 jobs with 50 MB", f"{load / 1e6:.0f} MB")
    yield Row(f"{kind}: `flows()` over four such flows, with 200 MB", f"{scan / 1e6:.0f} MB")


def measure() -> Iterator[Row]:
    with on_sqlite() as driver, bq.connect(driver.url) as broker:
        for flow in range(4):
            leaves = [node(f"leaf-{flow}-{n}", queue="leaves", data=DATA) for n in range(499)]
            driver.push(node(f"root-{flow}", *leaves))
        yield from _rows("Bunqueue", broker, "root-1")
    with bullmq.driven_bullmq() as bull:
        for flow in range(4):
            leaves = [bullmq.node(f"{flow}-{n}", queue="leaves", data=DATA) for n in range(499)]
            bull.add(bullmq.node(f"root-{flow}", *leaves))
        yield from _rows("BullMQ", bull.connect(), "bull:q:root-1")
