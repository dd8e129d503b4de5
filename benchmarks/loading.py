"""Loading a flow from Bunqueue on SQLite, against the dashboard's way and the official client."""

import gc
import tempfile
import tracemalloc
from contextlib import contextmanager
from functools import partial

import httpx

import bqflow_widget as bq
from benchmarks import floors
from benchmarks.measuring import (
    SHORT_RUNS,
    Row,
    at_most,
    beside_the_floor,
    faster,
    medians,
    ms,
    timed,
)
from tests.support.bunqueue import chain, driven_bunqueue, node
from tests.support.proxy import proxy_to

LEAF = "fetch-3-4"
# The two baselines send one request for each job, which the default limit would refuse.
NO_RATE_LIMIT = {"RATE_LIMIT_MAX_REQUESTS": "100000000"}
OFFICIAL_GET_FLOW = """
    const far = new client.FlowProducer({ connection: { host: "127.0.0.1", port: %d } });
    const size = (tree) => 1 + (tree.children ?? []).reduce((sum, each) => sum + size(each), 0);
    const read = (id, queueName) => far.getFlow({ id, queueName, depth: 10, maxChildren: 500 });
    await read("region-0", "regions");
    const start = performance.now();
    const tree = await read("report", "reports");
    return [(performance.now() - start) / 1000, size(tree)];
"""


@contextmanager
def on_sqlite():
    with (
        tempfile.TemporaryDirectory() as folder,
        driven_bunqueue(flags=["--data-path", f"{folder}/jobs.db"], env=NO_RATE_LIMIT) as driver,
    ):
        yield driver


def load(url, job_id, size, **settings):
    """Seconds, on a new connection."""

    def work():
        with bq.connect(url, **settings) as broker:
            flow = broker.flow(job_id)
            flow.why()
        assert len(flow.jobs) == size
        assert flow.complete
        kept.append(flow)  # Freeing the flow is no part of loading it.

    kept = []
    return timed(work)


def requests_for(driver, job_id, size):
    with proxy_to(driver.server.port) as proxy:
        load(proxy.url, job_id, size)
        return len(proxy.requests)


def one_get_per_job(url):
    def work():
        ids = ["report"]
        with httpx.Client(base_url=url) as client:
            for job_id in ids:
                ids += client.get(f"/jobs/{job_id}").json()["job"]["childrenIds"]

    return timed(work)


def official_get_flow(driver, port):
    seconds, size = driver.official(OFFICIAL_GET_FLOW % port)
    assert size == 10_000
    return seconds


def kilobytes_per_job(url):
    with bq.connect(url) as broker:
        broker.flow(LEAF, payloads=False)
        tracemalloc.start()
        flow = broker.flow(LEAF, payloads=False)
        flow.why(), flow.findings, flow.edges
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return held / len(flow.jobs) / 1000


def why(url):
    def work():
        with bq.connect(url) as broker:
            assert broker.why(LEAF).blockers[0].keys == ("fetch-87-93",)

    return timed(work)


def large_flow_rows(driver):
    url, tcp = driver.url, driver.tcp
    over_http, over_tcp = (
        partial(load, url, LEAF, 10_000),
        partial(load, url, LEAF, 10_000, tcp=tcp),
    )
    ours, verdict, theirs = medians(over_http, lambda: why(url), lambda: one_get_per_job(url))
    yield faster("`why` on 10,000 jobs with results, against one GET per job", verdict, theirs, 50)
    yield faster("Load 10,000 jobs over HTTP, against one GET per job", ours, theirs, 15)
    yield beside_the_floor(over_http, lambda: floors.over_http(url))
    yield at_most("Requests for that load", requests_for(driver, LEAF, 10_000), 30, "requests")
    ours, theirs = medians(over_tcp, lambda: official_get_flow(driver, tcp), runs=SHORT_RUNS)
    yield faster("Load 10,000 jobs with `tcp=`, against the official `getFlow`", ours, theirs, 4)
    yield beside_the_floor(over_tcp, lambda: floors.over_tcp(tcp))
    yield at_most("Memory for a job, beyond its payload", kilobytes_per_job(url), 5, "KB")


def no_result_rows(driver):
    """The usual case. A parent then keeps no record of which children have completed."""
    driver.stuck_large_flow(results=False)
    verdict, theirs = medians(lambda: why(driver.url), lambda: one_get_per_job(driver.url))
    work = "`why` on 10,000 jobs that returned nothing, against one GET per job"
    yield faster(work, verdict, theirs, 50)


def latency_row(driver):
    with proxy_to(driver.server.port) as http, proxy_to(driver.tcp) as tcp:
        http.latency = tcp.latency = 0.050
        over_http, over_tcp = medians(
            lambda: load(http.url, LEAF, 10_000),
            lambda: load(http.url, LEAF, 10_000, tcp=tcp.port),
        )
    figure = f"{ms(over_http)} over HTTP, {ms(over_tcp)} with `tcp=`"
    return Row("Load 10,000 jobs with 50 ms of added latency", figure)


def crowded_queue_rows(driver):
    driver.fill("q", 50_000)
    driver.push(node("wide", *[node(f"wide-{n}") for n in range(5000)]))
    driver.push(node("small", *[node(f"small-{n}") for n in range(9)]))
    driver.fill("q", 50_000)
    for size, job_id, most in [(5001, "wide-7", 150), (10, "small-7", 30)]:
        driver.register_worker("q")  # It is listed for 30 seconds.
        work = f"Load {size:,} jobs inside a queue of 105,000, over HTTP"
        row = at_most(work, requests_for(driver, job_id, size), most, "requests")
        (seconds,) = medians(lambda size=size, job_id=job_id: load(driver.url, job_id, size))
        yield row._replace(figure=f"{row.figure}, {ms(seconds)}")


def chain_rows(driver):
    driver.push(chain(*[node(f"step-{n}") for n in range(10_000)]))
    for which, job_id in [("first", "step-0"), ("last", "step-9999")]:
        (seconds,) = medians(lambda job_id=job_id: load(driver.url, job_id, 10_000))
        figure = f"{requests_for(driver, job_id, 10_000)} requests, {ms(seconds)}"
        yield Row(f"Load a 10,000-step chain from its {which} step, over HTTP", figure)


def measure():
    with on_sqlite() as driver:
        driver.stuck_large_flow()
        yield from large_flow_rows(driver)
        yield latency_row(driver)
    for rows in (no_result_rows, crowded_queue_rows, chain_rows):
        with on_sqlite() as driver:
            yield from rows(driver)
