"""Round trips grow with a flow's depth, and not with the number of queues."""

import tracemalloc
from contextlib import contextmanager

import pytest

import bqflow_widget as bq
from tests.support import bullmq
from tests.support.bunqueue import chain, driven_bunqueue, node
from tests.support.proxy import RoundTrips, proxy_to

QUEUES = [f"tenant-{number}" for number in range(150)]
# One request after another would take at least one round trip for each queue.
MOST = len(QUEUES) // 2


def fill_bunqueue(driver):
    """A flow with a child in every queue, of which a third fail; and a chain beside it."""
    driver.push(node("wide", *[node(f"in-{queue}", queue=queue) for queue in QUEUES]))
    for queue in QUEUES[::3]:
        driver.fail(queue)
    driver.push(chain(*[node(f"step-{number}", queue="steps") for number in range(3)]))


@pytest.fixture(scope="module")
def many_queues():
    with driven_bunqueue() as driver:
        fill_bunqueue(driver)
        yield driver


@contextmanager
def counted(driver, tcp):
    with (
        proxy_to(driver.server.port) as http,
        proxy_to(driver.tcp) as port,
        bq.connect(http.url, tcp=port.port if tcp else None) as broker,
    ):
        yield broker, RoundTrips(http, port), http.requests


READS = {
    "load": lambda broker: len(broker.flow("wide", queue="q").jobs) == 151,
    "why": lambda broker: len(broker.why("wide", queue="q").blockers[0].keys) == 50,
    "flows": lambda broker: (flows := broker.flows()).complete and len(flows) == 2,
    "chain": lambda broker: len(broker.flow("step-0", queue="steps").jobs) == 3,
}


def check(trips, broker, read):
    right = []
    assert trips.during(lambda: right.append(READS[read](broker))) <= MOST
    assert right == [True]


@pytest.mark.parametrize("tcp", [False, True], ids=["http", "tcp"])
@pytest.mark.parametrize("read", READS)
def test_on_bunqueue(many_queues, read, tcp):
    many_queues.register_worker(*QUEUES, "steps")
    with counted(many_queues, tcp) as (broker, trips, _):
        check(trips, broker, read)


def test_postgres_gets_no_burst_of_listings_that_name_no_state(postgres_pair):
    driver = postgres_pair[0]
    driver.push(node("wide", *[node(f"in-{queue}", queue=queue) for queue in QUEUES[:20]]))
    with proxy_to(driver.server.port) as proxy, bq.connect(proxy.url) as broker:
        flows = broker.flows()
    assert [sum(flow.counts.values()) for flow in flows] == [21]
    listings = [request for request in proxy.requests if b"/jobs/list" in request]
    assert listings
    assert all(b"state=" in request for request in listings)


@pytest.mark.parametrize("scripts", [True, False])
def test_on_bullmq(bull6, scripts):
    bull6.add(bullmq.node("wide", *[bullmq.node(f"in-{queue}", queue=queue) for queue in QUEUES]))
    bull6.drain(QUEUES[0], {f"in-{QUEUES[0]}": "boom"})
    bull6.add(bullmq.node("narrow", *[bullmq.node(f"in-{n}", queue="one") for n in range(150)]))
    bull6.drain("one", {"in-0": "boom"}, most=1)
    with proxy_to(bull6.server.port) as proxy:
        url = bull6.url if scripts else bull6.user()
        broker = bull6.connect(url.replace(str(bull6.server.port), str(proxy.port)))
        broker.flow("bull:q:narrow")
        trips = RoundTrips(proxy)
        for read in (broker.flow, broker.why):
            narrow = trips.during(lambda read=read: read("bull:q:narrow"))
            assert trips.during(lambda read=read: read("bull:q:wide")) <= 2 * narrow
        assert trips.during(broker.flows) <= 4 * narrow


@pytest.mark.parametrize("read", ["flow", "flows"])
def test_payloads_that_are_not_wanted_are_not_held(latest_bunqueue, connect, read, monkeypatch):
    """20 MB of them, in pages of a sixteenth of the usual size."""
    monkeypatch.setattr("bqflow_widget.brokers.bunqueue.listing._PAGE_BYTES", 2**19)
    data = {"text": "x" * 20_000}
    groups = [
        node(f"group-{g}", *[node(f"leaf-{g}-{n}", data=data) for n in range(20)], queue="g")
        for g in range(50)
    ]
    latest_bunqueue.push(node("root", *groups, queue="g"))
    broker = connect(latest_bunqueue)
    broker.details("root")
    tracemalloc.start()
    try:
        found = broker.flow("root", payloads=False).why() if read == "flow" else broker.flows()[0]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(found.counts.values()) == 1051
    assert peak < 12e6
