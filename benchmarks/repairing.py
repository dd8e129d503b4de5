"""Planning and running a repair of 1,000 flows."""

import bqflow_widget as bq
from benchmarks.loading import on_sqlite
from benchmarks.measuring import at_most, medians, ms, no_slower, timed
from tests.support import bullmq, bunqueue
from tests.support.proxy import proxy_to

FLOWS = 1000
ERRORS = {f"charge-{n}": "ECONNRESET" for n in range(FLOWS)}


def orders(node):
    return [
        node(f"order-{n}", node(f"charge-{n}"), node(f"ship-{n}"), queue="orders")
        for n in range(FLOWS)
    ]


def plan_row(kind, broker):
    flows = broker.flows()
    assert len(broker.repair(flows).steps) == FLOWS
    ours, listing = medians(
        lambda: timed(lambda: broker.repair(flows)), lambda: timed(broker.flows)
    )
    return no_slower(f"{kind}: plan a repair of 1,000 flows, against flows()", ours, listing, 2)


def run_row(kind, broker, proxies):
    repair = broker.repair(broker.flows())
    for proxy in proxies:
        proxy.requests.clear()
    seconds = timed(lambda: repair.run(confirm=True, rate=None))
    assert {step.outcome for step in repair.result.steps} == {"done"}
    each = sum(len(proxy.requests) for proxy in proxies) / FLOWS
    row = at_most(f"{kind}: run it with no rate limit", each, 5, "requests a step")
    return row._replace(figure=f"{row.figure}, {ms(seconds)} in all")


def measure():
    with on_sqlite() as driver:
        driver.push(*orders(bunqueue.node))
        driver.drain("q", ERRORS)
        with bq.connect(driver.url, tcp=driver.tcp) as broker:
            yield plan_row("Bunqueue", broker)
        with (
            proxy_to(driver.server.port) as http,
            proxy_to(driver.tcp) as tcp,
            bq.connect(http.url, tcp=tcp.port, writable=True) as broker,
        ):
            yield run_row("Bunqueue", broker, [http, tcp])
    with bullmq.driven_bullmq() as driver, proxy_to(driver.server.port) as wire:
        driver.add(*orders(bullmq.node))
        driver.drain("q", ERRORS)
        yield plan_row("BullMQ", driver.connect())
        broker = driver.connect(f"redis://127.0.0.1:{wire.port}", writable=True)
        yield run_row("BullMQ", broker, [wire])
