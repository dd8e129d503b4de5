"""Finding what is wrong on a large Redis, against Node's getJobs and a getFlow for each parent."""

from collections.abc import Iterator
from functools import partial

import bqflow_widget as bq
from benchmarks.large_bullmq import (
    FINISHED_JOBS,
    HEALTHY_FLOWS,
    PATIENCE,
    SLOW_WORKERS,
    add_finished_and_failed,
    first_problem,
    official_seconds,
    order_flow,
    whole_overview,
)
from benchmarks.measuring import Row, at_most, faster, medians, ms, no_slower, peak_bytes, timed
from tests.support.bullmq import Driver, driven_bullmq

_OTHER_KEYS = 2_000_000
_BATCH = 10_000
_STUCK = {f"bull:orders:{name}" for name in ("failed-0", "failed-1", "evicted", "stranded")}

# The client takes minutes to add and run this many jobs, so Redis copies what it stored for a few.
# KEYS: the keys of those jobs. ARGV: the part of their ids to replace, and the copies' numbers.
_COPY = """
    local originals = {}
    for _, key in ipairs(KEYS) do
        local queue, id = key:match("^(.*:)(.*)$")
        local job = {queue = queue, id = id, hash = redis.call("HGETALL", key), state = "wait",
            awaited = redis.call("SMEMBERS", key .. ":dependencies"),
            results = redis.call("HGETALL", key .. ":processed")}
        for _, state in ipairs({"completed", "waiting-children"}) do
            local score = redis.call("ZSCORE", queue .. state, id)
            if score then job.state, job.score = state, score end
        end
        originals[#originals + 1] = job
    end
    for number = ARGV[2], ARGV[3] do
        local mark = redis.sha1hex(ARGV[1] .. number):sub(1, 34)
        local function renamed(texts)
            local copy = {}
            for n, text in ipairs(texts) do
                copy[n] = text:find(ARGV[1], 1, true) and text:gsub(ARGV[1], mark) or text
            end
            return unpack(copy)
        end
        for _, job in ipairs(originals) do
            local id = renamed({job.id})
            local key, place = job.queue .. id, job.queue .. job.state
            redis.call("HSET", key, renamed(job.hash))
            if job.awaited[1] then
                redis.call("SADD", key .. ":dependencies", renamed(job.awaited))
            end
            if job.results[1] then redis.call("HSET", key .. ":processed", renamed(job.results)) end
            if job.score then
                redis.call("ZADD", place, job.score - 1e6 + number, id)
            else
                redis.call("LPUSH", place, id)
            end
        end
    end
"""
_CACHE = 'for n = ARGV[1], ARGV[2] do redis.call("SET", "cache:" .. n, n) end'


def measure() -> Iterator[Row]:
    with driven_bullmq() as bull:
        fill(bull, HEALTHY_FLOWS, FINISHED_JOBS)
        yield from _few_stuck_among_many(bull)
    with driven_bullmq() as bull, driven_bullmq() as crowded:
        yield from _beside_other_keys(crowded, bull)
        yield from _all_flows(bull)


def fill(bull: Driver, healthy: int, finished: int) -> None:
    """Two-job flows, four of them stuck. Half of the finished jobs are in flows."""
    add_finished_and_failed(bull)
    bull.add(
        order_flow("evicted", "gone"),
        order_flow("p-OPEN", "c-OPEN"),
        order_flow("stranded", "c-OPEN"),
    )
    bull.evict("bull:payments:gone")
    bull.redis.lrem("bull:payments:wait", 0, "gone")
    for mark, keys, copies in (
        ("DONE", ["orders:p-DONE", "payments:c-DONE"], finished // 4),
        ("PLAIN", ["emails:PLAIN"], finished // 2),
        ("OPEN", ["orders:p-OPEN", "payments:c-OPEN"], healthy),
    ):
        for first in range(1, copies, _BATCH):
            last = min(first + _BATCH, copies) - 1
            bull.redis.eval(_COPY, len(keys), *[f"bull:{key}" for key in keys], mark, first, last)
    bull.js(SLOW_WORKERS)


def _stuck_flows(broker: bq.Broker) -> None:
    flows = broker.flows(status=("stuck", "failed"))
    assert ({flow.root for flow in flows}, flows.complete) == (_STUCK, True)


def _few_stuck_among_many(bull: Driver) -> Iterator[Row]:
    connect = partial(bull.connect, patience=PATIENCE)
    broker = connect()
    bull.redis.config_set("slowlog-log-slower-than", 1000)
    bull.redis.config_set("slowlog-max-len", 100_000)
    bull.redis.slowlog_reset()
    first, whole = first_problem(broker)
    held = sorted(entry["duration"] / 1000 for entry in bull.redis.slowlog_get(100_000))
    first_again, whole_again = first_problem(broker)
    theirs = official_seconds(bull, HEALTHY_FLOWS)
    stuck = timed(lambda: _stuck_flows(connect()))
    work = "`overview()`: 4 stuck flows, 200,000 healthy ones and a million finished jobs"
    yield faster(work, whole, theirs, 10)
    yield faster("The same, on a connection that knows the queues", whole_again, theirs, 10)
    yield faster("`flows(status=...)` for those four", stuck, theirs, 10)
    yield no_slower("Until the first problem, against the whole overview", first, whole, 0.1)
    yield no_slower("The same, when the queues are known", first_again, whole_again, 0.1)
    yield at_most("Longest that one command holds Redis", max(held, default=1), 10, "ms")
    yield at_most("Memory", peak_bytes(lambda: whole_overview(connect())) / 1e6, 200, "MB")
    plain = timed(lambda: whole_overview(connect(bull.user("~* +@all -@scripting"))))
    yield faster("That overview as a user who may not run scripts", plain, theirs, None)


def _beside_other_keys(crowded: Driver, alone: Driver) -> Iterator[Row]:
    for first in range(0, _OTHER_KEYS, 10 * _BATCH):
        crowded.redis.eval(_CACHE, 0, first, first + 10 * _BATCH - 1)

    def redis_seconds(bull: Driver, broker: bq.Broker) -> float:
        bull.redis.config_resetstat()
        whole_overview(broker)
        return float(sum(each["usec"] for each in bull.redis.info("commandstats").values()) / 1e6)

    sides = []
    for bull in (crowded, alone):
        fill(bull, 1000, 1000)
        sides.append(partial(redis_seconds, bull, bull.connect(patience=PATIENCE)))
    searching = sides[0]()
    work = "Redis's time for a repeated overview: beside 2 million other keys, against alone"
    yield no_slower(work, *medians(*sides), 2)
    yield Row("Redis's time for an overview that searches those keys", ms(searching))
    crowded.reset()


def _all_flows(bull: Driver) -> Iterator[Row]:
    def ours(broker: bq.Broker, number: int) -> float:
        found = []
        seconds = timed(lambda: found.append(broker.flows(limit=4 * number)))
        assert (len(found[0]) >= number, found[0].complete) == (True, True)
        return seconds

    times = []
    for number in (5000, 50_000):
        bull.reset()
        fill(bull, number, 0)
        broker = bull.connect(patience=PATIENCE)
        own, theirs = medians(
            partial(ours, broker, number), partial(official_seconds, bull, number)
        )
        times.append(own)
        yield faster(f"`flows()` with no filter, on {number:,} flows", own, theirs, 3)
    yield no_slower("50,000 flows, against 5,000", times[1], times[0], 12)
