"""A broker with a queue for each tenant, behind a link that adds 50 ms to each round trip."""

from collections.abc import Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import Row, medians, ms, no_slower, timed
from tests.support import bullmq
from tests.support.bunqueue import chain, node
from tests.support.proxy import proxy_to

LATENCY = 0.050
QUEUES = [f"tenant-{number}" for number in range(150)]


def measure() -> Iterator[Row]:
    yield from _bunqueue()
    yield from _bullmq()


def _turns(*works) -> list[float]:
    """The first run opens the connections, and is not counted."""
    for work in works:
        work()
    return medians(*[partial(timed, work) for work in works], runs=3)


def _listed(broker: bq.Broker, number: int) -> None:
    flows = broker.flows()
    assert (len(flows), flows.complete) == (number, True)


def _bunqueue() -> Iterator[Row]:
    with (
        on_sqlite() as quiet,
        on_sqlite() as busy,
        proxy_to(quiet.server.port) as to_quiet,
        proxy_to(busy.server.port) as to_busy,
        bq.connect(to_quiet.url) as alone,
        bq.connect(to_busy.url, requests_per_minute=100_000) as beside,
    ):
        to_quiet.latency = to_busy.latency = LATENCY
        for driver in (quiet, busy):
            driver.push(chain(*[node(f"step-{n}", queue="steps") for n in range(3)]))
        for queue in QUEUES:
            busy.push(node(f"order-{queue}", node(f"pay-{queue}", queue=queue), queue=queue))
            busy.fill(queue, 10)
        for name, read, most in [("Load", bq.Broker.flow, 5), ("`why` of", bq.Broker.why, 5)]:
            times = _turns(partial(read, beside, "step-0"), partial(read, alone, "step-0"))
            work = f"{name} a Bunqueue chain beside 150 unrelated queues, against the chain alone"
            yield no_slower(work, *times, most)
        (seconds,) = _turns(partial(_listed, beside, 151))
        yield Row("`flows()` on that broker, with a flow in each queue", ms(seconds))


def _bullmq() -> Iterator[Row]:
    with bullmq.driven_bullmq() as bull, proxy_to(bull.server.port) as proxy:
        proxy.latency = LATENCY
        bull.add(
            bullmq.node("wide", *[bullmq.node(f"in-{queue}", queue=queue) for queue in QUEUES]),
            bullmq.node("narrow", *[bullmq.node(f"in-{queue}", queue="one") for queue in QUEUES]),
        )
        broker = bull.connect(f"redis://127.0.0.1:{proxy.port}")
        for name, read in [("Load", broker.flow), ("`why` of", broker.why)]:
            times = _turns(partial(read, "bull:q:wide"), partial(read, "bull:q:narrow"))
            yield no_slower(f"{name} 150 BullMQ jobs in 150 queues, against one queue", *times, 2)
        (seconds,) = _turns(partial(_listed, broker, 2))
        yield Row("`flows()` on that Redis", ms(seconds))
