"""Finding a job by its data, against Node's getJobs in pages and then a filter."""

import time
from collections.abc import Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks.distant import LATENCY, QUEUES
from benchmarks.measuring import Row, at_most, faster, medians, ms, no_slower, timed
from tests.support import bullmq, bunqueue
from tests.support.proxy import proxy_to

_JOBS = 100_000
_IN_EACH_QUEUE = 10
_SPREAD = len(QUEUES) * _IN_EACH_QUEUE
_ORDER = """(n) => ({
    name: "charge",
    data: {
        order: { id: 500000 + n, cents: 100 + (n % 9000), currency: "EUR" },
        customer: { email: `customer-${n}@example.com`, name: n % 2 ? "Zoë Müller" : "Sam Hill" },
    },
})"""
_FILL = f"""
    for (let start = 0; start < number; start += 1000) {{
        const length = Math.min(1000, number - start);
        const numbers = Array.from({{ length }}, (_, n) => first + start + n);
        await queue(name).addBulk(numbers.map({_ORDER}));
    }}
"""
_FILL_BUNQUEUE = f"""
    for (const [name, first, number] of queues) {{
        const opened = new client.Queue(name, {{ connection }});
        const queue = () => opened;
        {_FILL}
    }}
"""
_OFFICIAL = """
    const orders = new bullmq.Queue("orders", { connection: { host: "127.0.0.1", port } });
    await orders.waitUntilReady();
    const start = performance.now();
    let found = 0;
    for (let first = 0; ; first += 1000) {
        const jobs = await orders.getJobs(undefined, first, first + 999);
        if (!jobs.length) break;
        found += jobs.filter((job) => job.data.order.id === 500137).length;
    }
    const seconds = (performance.now() - start) / 1000;
    await orders.close();
    return [seconds, found];
"""


def measure() -> Iterator[Row]:
    with bullmq.driven_bullmq() as bull:
        yield from _on_redis(bull)
    yield from _many_queues_on_redis()
    yield from _on_bunqueue()


def _ours(broker: bq.Broker, jobs: int = _JOBS) -> float:
    found = []
    seconds = timed(lambda: found.append(broker.find(data={"order.id": 500137})))
    assert (len(found[0]), found[0].scanned, found[0].complete) == (1, jobs, True)
    return seconds


def _until_first_match(broker: bq.Broker) -> float:
    times = []
    start = time.perf_counter()
    broker.find(f"customer-{_JOBS - 50}@", so_far=lambda _: times.append(time.perf_counter()))
    return times[0] - start


def _official(bull: bullmq.Driver, port: int) -> float:
    seconds, found = bull.js(_OFFICIAL, port=port)
    assert found == 1
    return float(seconds)


def _on_redis(bull: bullmq.Driver) -> Iterator[Row]:
    bull.js(_FILL, name="orders", first=0, number=_JOBS)
    broker, official = bull.connect(), partial(_official, bull, bull.server.port)
    ours, piped, theirs = medians(
        partial(_ours, broker), partial(_ours, bull.connect(bull.user())), official
    )
    yield faster("Find a job by its data among 100,000 on BullMQ", ours, theirs, 5)
    yield faster("The same, as a user who may not run scripts", piped, theirs, None)
    (first,) = medians(partial(_until_first_match, broker))
    yield Row("Until a recent match is shown", ms(first))
    bull.redis.config_set("slowlog-log-slower-than", 100)
    bull.redis.config_set("slowlog-max-len", 10_000)
    bull.redis.slowlog_reset()
    _ours(broker)
    longest = max(entry["duration"] for entry in bull.redis.slowlog_get(10_000)) / 1000
    yield at_most("Longest that one command of that search holds Redis", longest, 10, "ms")
    with proxy_to(bull.server.port) as proxy:
        proxy.latency = LATENCY
        far = partial(_ours, bull.connect(f"redis://127.0.0.1:{proxy.port}"))
        ours, theirs = medians(far, partial(_official, bull, proxy.port))
    yield faster("That search with 50 ms of added latency", ours, theirs, None)


def _many_queues_on_redis() -> Iterator[Row]:
    with bullmq.driven_bullmq() as bull, proxy_to(bull.server.port) as proxy:
        proxy.latency = LATENCY
        bull.js(_FILL, name="orders", first=0, number=_SPREAD)
        bull.prefix = "spread"
        for place, queue in enumerate(QUEUES):
            bull.js(_FILL, name=queue, first=place * _IN_EACH_QUEUE, number=_IN_EACH_QUEUE)
        url = f"redis://127.0.0.1:{proxy.port}"
        brokers = [bull.connect(url, prefix=prefix) for prefix in ("spread", "bull")]
        spread, together = medians(*[partial(_ours, each, _SPREAD) for each in brokers])
    work = "Search 1,500 BullMQ jobs with that latency, in 150 queues and in one"
    yield no_slower(work, spread, together, 2)


def _on_bunqueue() -> Iterator[Row]:
    with bunqueue.driven_bunqueue() as driver:
        driver.official(f"const queues = [['orders', 0, {_JOBS}]]; {_FILL_BUNQUEUE}")
        with bq.connect(driver.url) as broker, proxy_to(driver.server.port) as proxy:
            whole, first = medians(partial(_ours, broker), partial(_until_first_match, broker))
            with bq.connect(proxy.url) as counted:
                _ours(counted)
            requests = sum(chunk.count(b"GET /") for chunk in proxy.requests)
    figure = f"{ms(whole)}; {ms(first)} until a recent match"
    yield Row("Find a job by its data among 100,000 on Bunqueue, over HTTP", figure)
    yield at_most("Requests for that search", requests, 70, "requests")
    with bunqueue.driven_bunqueue() as driver, proxy_to(driver.server.port) as proxy:
        queues = [[queue, n * _IN_EACH_QUEUE, _IN_EACH_QUEUE] for n, queue in enumerate(QUEUES)]
        driver.official(f"const queues = {queues}; {_FILL_BUNQUEUE}")
        proxy.latency = LATENCY
        with bq.connect(proxy.url) as broker:
            (spread,) = medians(partial(_ours, broker, _SPREAD))
    yield Row("Search 1,500 Bunqueue jobs in 150 queues, with 50 ms of added latency", ms(spread))
