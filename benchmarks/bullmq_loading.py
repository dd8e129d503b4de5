"""Loading BullMQ flows, against Node's getFlow (limits raised) plus getState for each job."""

from collections.abc import Callable, Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks.measuring import Row, faster, medians, ms, no_slower, timed
from tests.support.bullmq import Driver, driven_bullmq, large_flow
from tests.support.proxy import proxy_to

_OFFICIAL = """
    const connection = { host: "127.0.0.1", port };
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
    with driven_bullmq() as bull:
        bull.stuck_large_flow()
        yield from _ten_thousand(bull)
        yield from _beside_a_backlog(bull)
        bull.reset()
        yield from _long_chain(bull)
        bull.reset()
        yield from _hundred_thousand(bull)


def _official(bull: Driver, port: int, jobs: int = 10_000) -> float:
    seconds, found = bull.js(_OFFICIAL, port=port)
    assert found == jobs
    return float(seconds)


def _ours(broker: bq.Broker, jobs: int = 10_000, key: str = "bull:reports:report") -> float:
    flows = []

    def load() -> None:
        flows.append(broker.flow(key, max_jobs=jobs))
        flows[0].why()

    seconds = timed(load)
    assert (len(flows[0].jobs), flows[0].complete) == (jobs, True)
    return seconds


def _ten_thousand(bull: Driver) -> Iterator[Row]:
    official = partial(_official, bull, bull.server.port)
    scripted, piped, theirs = medians(
        partial(_ours, bull.connect()), partial(_ours, bull.connect(bull.user())), official
    )
    yield faster("Load 10,000 jobs from BullMQ", scripted, theirs, 3)
    yield faster("The same, as a user who may not run scripts", piped, theirs, None)
    yield Row("Longest that one command of that load holds Redis", ms(_longest(bull)))
    with proxy_to(bull.server.port) as proxy:
        proxy.latency = 0.02
        far = partial(_ours, bull.connect(f"redis://127.0.0.1:{proxy.port}"))
        ours, theirs = medians(far, partial(_official, bull, proxy.port))
    yield faster("The same load with 20 ms of added latency", ours, theirs, None)


def _longest(bull: Driver) -> float:
    bull.redis.config_set("slowlog-log-slower-than", 100)
    bull.redis.slowlog_reset()
    _ours(bull.connect())
    return float(max(entry["duration"] for entry in bull.redis.slowlog_get(128)) / 1e6)


def _beside_a_backlog(quiet: Driver) -> Iterator[Row]:
    """No job has run, since it is a waiting job's state that costs a search of the backlog."""
    quiet.reset()
    with driven_bullmq() as busy:
        busy.fill("fetch", 100_000)
        loads: list[Callable[[], float]] = []
        for bull in (busy, quiet):
            bull.add(large_flow())
            loads.append(partial(_ours, bull.connect()))
        ours, alone, theirs = medians(*loads, partial(_official, quiet, quiet.server.port))
        yield faster("Load 10,000 BullMQ jobs that are yet to run", alone, theirs, 3)
        yield no_slower(
            "The same with 100,000 other jobs waiting, and without", ours, alone, _NOISE
        )
        yield faster("That load, against Node's", ours, _official(busy, busy.server.port), 3)


def _long_chain(bull: Driver) -> Iterator[Row]:
    broker = bull.connect(writable=True)
    first = broker.add_chain([{"name": "step", "queueName": "steps"}] * 10_000).keys[0]
    with proxy_to(bull.server.port) as proxy:
        proxy.latency = 0.02
        far = bull.connect(f"redis://127.0.0.1:{proxy.port}")
        near_by, far_off = medians(*[partial(_ours, b, key=first) for b in (broker, far)], runs=3)
    figure = f"{ms(near_by)}; {ms(far_off)} with 20 ms of added latency"
    yield Row("Load a 10,000-step BullMQ chain from its first step", figure)


def _hundred_thousand(bull: Driver) -> Iterator[Row]:
    bull.add(large_flow(369, 270))
    bull.drain("fetch", {"fetch-87-93": "ECONNRESET"}, {"rows": 1})
    official = partial(_official, bull, bull.server.port, 100_000)
    ours, theirs = medians(partial(_ours, bull.connect(), 100_000), official, runs=3)
    yield faster("Load 100,000 jobs from BullMQ", ours, theirs, 3)
