"""Loading BullMQ flows, against Node's getFlow (limits raised) plus getState for each job."""

from collections.abc import Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks import floors
from benchmarks.measuring import (
    Row,
    at_most,
    beside_the_floor,
    faster,
    medians,
    ms,
    no_slower,
    timed,
)
from tests.support.bullmq import Driver, driven_bullmq, large_flow
from tests.support.proxy import proxy_to

_OFFICIAL = """
    const flows = new bullmq.FlowProducer({ connection });
    await flows.waitUntilReady();
    const start = performance.now();
    const limits = { depth: 100, maxChildren: 1000000 };
    const tree = await flows.getFlow({ id: "report", queueName: "reports", ...limits });
    const jobs = (node) => [node.job, ...(node.children ?? []).flatMap(jobs)];
    const states = await Promise.all(jobs(tree).map((job) => job.getState()));
    const seconds = (performance.now() - start) / 1000;
    await flows.close();
    return [seconds, states.length];
"""
_NOISE = 1.15


def measure() -> Iterator[Row]:
    with driven_bullmq() as bull, driven_bullmq() as other:
        bull.stuck_large_flow()
        yield from _ten_thousand(bull)
        yield from _hundred_thousand(other, bull)
        bull.reset()
        other.reset()
        yield from _beside_a_backlog(other, bull)
        bull.reset()
        yield from _long_chain(bull)


def official_seconds(bull: Driver) -> float:
    seconds, found = bull.js(_OFFICIAL)
    assert found == 10_000
    return float(seconds)


def load_seconds(broker: bq.Broker, jobs: int = 10_000, key: str = "bull:reports:report") -> float:
    flows = []

    def load() -> None:
        flows.append(broker.flow(key, max_jobs=jobs))
        flows[0].why()

    seconds = timed(load)
    assert (len(flows[0].jobs), flows[0].complete) == (jobs, True)
    return seconds


def why_seconds(broker: bq.Broker, prefix: str = "bull:", leaf: str = "fetch-3-4") -> float:
    verdicts = []
    seconds = timed(lambda: verdicts.append(broker.why(f"{prefix}fetch:{leaf}")))
    assert verdicts[0].blockers[0].keys == (f"{prefix}fetch:fetch-87-93",)
    return seconds


def _ten_thousand(bull: Driver) -> Iterator[Row]:
    broker, port = bull.connect(), bull.server.port
    keys = list(broker.flow("bull:reports:report").jobs)
    scripted, verdict, with_events, piped, theirs = medians(
        partial(load_seconds, broker),
        partial(why_seconds, broker),
        # Its id was chosen, so its queue's 10,000 events are searched for a second add.
        partial(why_seconds, broker, leaf="fetch-87-93"),
        partial(load_seconds, bull.connect(bull.user())),
        partial(official_seconds, bull),
        runs=5,
    )
    yield faster("`why` on 10,000 BullMQ jobs, against Node's load", verdict, theirs, 20)
    yield faster("The same from the failed job, whose id was chosen", with_events, theirs, 20)
    yield faster("Load 10,000 jobs from BullMQ, against Node's load", scripted, theirs, 10)
    yield beside_the_floor(partial(load_seconds, broker), partial(floors.on_redis, port, keys))
    yield faster("The load as a user who may not run scripts, against Node's", piped, theirs, None)
    (longest,) = medians(partial(_longest, bull), runs=5)
    yield at_most("Longest that one command of the load holds Redis", 1000 * longest, 10, "ms")
    with proxy_to(port) as proxy:
        proxy.latency = 0.05
        (far,) = medians(partial(load_seconds, bull.connect(f"redis://127.0.0.1:{proxy.port}")))
    yield Row("The load with 50 ms of added latency", ms(far))


def _longest(bull: Driver) -> float:
    bull.redis.config_set("slowlog-log-slower-than", 100)
    bull.redis.slowlog_reset()
    load_seconds(bull.connect())
    return float(max(entry["duration"] for entry in bull.redis.slowlog_get(128)) / 1e6)


def _beside_a_backlog(busy: Driver, quiet: Driver) -> Iterator[Row]:
    """No job has run, since it is a waiting job's state that costs a search of the backlog."""
    busy.fill("fetch", 100_000)
    for bull in (busy, quiet):
        bull.add(large_flow())
    beside, alone = medians(
        *[partial(load_seconds, bull.connect()) for bull in (busy, quiet)], runs=5
    )
    work = "Load 10,000 jobs that are yet to run: beside 100,000 waiting jobs, against alone"
    yield no_slower(work, beside, alone, _NOISE)


def _long_chain(bull: Driver) -> Iterator[Row]:
    broker = bull.connect(writable=True)
    first = broker.add_chain([{"name": "step", "queueName": "steps"}] * 10_000).keys[0]
    with proxy_to(bull.server.port) as proxy:
        proxy.latency = 0.05
        far = bull.connect(f"redis://127.0.0.1:{proxy.port}")
        near_by, far_off = medians(*[partial(load_seconds, b, key=first) for b in (broker, far)])
    figure = f"{ms(near_by)}; {ms(far_off)} with 50 ms of added latency"
    yield Row("Load a 10,000-step BullMQ chain from its first step", figure)


def _hundred_thousand(large: Driver, small: Driver) -> Iterator[Row]:
    large.add(large_flow(369, 270))
    large.drain("fetch", {"fetch-87-93": "ECONNRESET"}, {"rows": 1})
    large.drain("regions")
    many, few = large.connect(), small.connect()
    times = medians(partial(why_seconds, many), partial(why_seconds, few), runs=15)
    yield no_slower("`why` on 100,000 jobs, against 10,000", *times, 3)
    (seconds,) = medians(partial(load_seconds, many, 100_000))
    yield Row("Load 100,000 jobs", ms(seconds))
