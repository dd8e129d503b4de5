"""`broker.why` gives the verdict of a full load, without reading the finished jobs."""

import random
from collections import Counter
from itertools import count

import pytest

import bqflow_widget as bq
from tests.brokers.bullmq.test_properties import POLICIES, QUEUES, random_flows
from tests.support import bullmq
from tests.support.bunqueue import chain, eventually, node
from tests.support.proxy import proxy_to


def essence(verdict):
    """All but the words, which hold ages."""
    blockers = [
        (b.cause, sorted(b.keys), b.needs_person, b.detail, {(r.action, r.key) for r in b.remedies})
        for b in verdict.blockers
    ]
    return verdict.status, sorted(blockers, key=lambda blocker: blocker[:2])


def compare(broker, keys):
    """Gives how often each status and cause came up."""
    seen = Counter()
    for key in keys:
        try:
            whole = broker.flow(key).why()
        except bq.JobNotFound:
            with pytest.raises(bq.JobNotFound):
                broker.why(key)
            continue
        short = broker.why(key)
        assert essence(short) == essence(whole), key
        assert "completed" not in short.counts
        seen.update([whole.status, *[blocker.cause for blocker in whole.blockers]])
    return seen


def random_bunqueue_flow(rng, ids):
    def tree(depth, after=()):
        options = {}
        if depth and rng.random() < 0.4:
            options[rng.choice(POLICIES)] = True
        if depth and rng.random() < 0.08:
            options[rng.choice(["removeOnComplete", "removeOnFail"])] = True
        if depth and rng.random() < 0.02:
            options["delay"] = 600_000
        children = []
        for _ in range(rng.choice([0, 0, 1, 4][2 * (not depth) :]) if depth < 2 else 0):
            sibling = [children[-1][0]["id"]] if children and rng.random() < 0.04 else []
            children.append(tree(depth + 1, sibling))
        return node(f"j{next(ids)}", *children, queue=rng.choice(QUEUES), after=after, **options)

    if rng.random() < 0.15:
        return chain(*[node(f"j{next(ids)}", queue=rng.choice(QUEUES)) for _ in range(3)])
    return tree(0)


def compare_on_bunqueue(driver, broker, seed):
    rng, ids = random.Random(seed), count()
    flows = [random_bunqueue_flow(rng, ids) for _ in range(20)]
    driver.push(*flows)
    size = sum(map(len, flows))
    for turn in range(size):
        if turn == size // 2:
            driver.send("Pause", queue="c")
        if job := driver.send("PULL", queue=rng.choice(QUEUES))["job"]:
            luck = rng.random()
            if luck < 0.15:
                driver.send("FAIL", id=job["id"], error="boom")
            elif luck < 0.96:
                driver.send("ACK", id=job["id"], **({"result": 1} if luck < 0.8 else {}))
    driver.register_worker("a")
    seen = compare(broker, [job["id"] for flow in flows for job in (flow[0], rng.choice(flow))])
    assert {"stuck", "failed", "paused"} <= seen.keys()


@pytest.mark.parametrize("seed", [0, 1])
def test_it_equals_a_full_load_on_bunqueue(bunqueue, connect, seed):
    compare_on_bunqueue(bunqueue, connect(bunqueue, tcp=bool(seed), requests_per_minute=9000), seed)


def test_it_equals_a_full_load_on_bunqueue_with_postgres(postgres_pair, connect):
    driver = postgres_pair[0]
    compare_on_bunqueue(driver, connect(driver, tcp=True, storage="postgres"), 2)


@pytest.mark.parametrize("scripts", [True, False])
def test_it_equals_a_full_load_on_bullmq(bull, scripts):
    rng = random.Random(bull.major + 10 * scripts)
    trees, errors = random_flows(rng, 40, delay=600_000)
    bull.add(*trees)
    keys = sorted(bull.job_keys())
    for _ in range(8):
        bull.drain(rng.choice(QUEUES), errors, most=rng.randint(10, 40))
    bull.evict(*rng.sample(keys, 4))
    bull.on_queue("c", "pause")
    bull.idle_worker("a")
    limits = [f"{bullmq.READ_ONLY_RULES} +client|list"] * (bull.storage == "redis")
    seen = compare(
        bull.connect(None if scripts else bull.user(*limits)),
        rng.sample(keys, 100),
    )
    assert {"stuck", "failed", "paused"} <= seen.keys()


def test_a_hung_job_is_told_by_its_finished_siblings(latest_bull):
    latest_bull.add(bullmq.node("root", *[bullmq.node(f"part-{n}", name="part") for n in range(7)]))
    latest_bull.drain(most=6)
    hung = latest_bull.key(latest_bull.take())
    for key in {latest_bull.key(f"part-{n}") for n in range(7)} - {hung}:
        latest_bull.store(key, "processedOn", 1000)
        latest_bull.store(key, "finishedOn", 1010)
    latest_bull.started_an_hour_ago(hung)
    assert compare(latest_bull.connect(), [hung]).keys() == {"stuck", "hung"}


def test_an_old_parent_is_ready_only_since_its_last_child_ended(bull6):
    bull6.add(bullmq.node("root", bullmq.node("child", queue="first"), timestamp=1000))
    bull6.idle_worker()
    bull6.drain("first")
    broker = bull6.connect()
    # A worker that has only just connected is given five seconds.
    eventually(lambda: any(c["name"] and int(c["age"]) > 5 for c in bull6.redis.client_list()))
    assert compare(broker, ["bull:q:root"]).keys() == {"running", "backlog"}


@pytest.mark.parametrize("scripts", [True, False])
def test_redis_sends_no_more_for_more_finished_jobs(bull6, scripts):
    broker = bull6.connect(None if scripts else bull6.user())
    sent = []
    for size in (3, 300):
        leaves = [bullmq.node(f"leaf-{size}-{n}", queue="leaves") for n in range(size)]
        bull6.add(bullmq.node(f"root-{size}", *leaves))
        bull6.drain("leaves", {f"leaf-{size}-1": "boom"})
        before = bull6.redis.info("stats")["total_net_output_bytes"]
        verdict = broker.why(f"leaf-{size}-2", queue="leaves")
        sent.append(bull6.redis.info("stats")["total_net_output_bytes"] - before)
        assert verdict.blockers[0].keys == (f"bull:leaves:leaf-{size}-1",)
        assert verdict.counts == {"failed": 1, "waiting-children": 1}
        assert verdict.summary.endswith("not completed: 1 failed, 1 blocked.")
    assert sent[1] < sent[0] + 500


def test_bunqueue_is_asked_no_more_for_more_finished_jobs(latest_bunqueue, connect):
    driver, asked = latest_bunqueue, []
    for size in (3, 30):
        groups = [
            node(f"g{size}-{g}", *[node(f"l{size}-{g}-{n}") for n in range(size)], queue="groups")
            for g in range(size)
        ]
        driver.push(node(f"root-{size}", *groups, queue="roots"))
        driver.drain("q", {f"l{size}-1-1": "boom"})
        eventually(lambda n=size: driver.state(f"g{n}-{n - 1}") == "waiting")
        driver.drain("groups")
        with proxy_to(driver.server.port) as proxy:
            assert connect(proxy.url).why(f"l{size}-0-0").blockers[0].keys == (f"l{size}-1-1",)
            listings = [request for request in proxy.requests if b"/jobs/list" in request]
            assert all(b"/bqflow-replays/" in request for request in listings)
            asked.append(len(proxy.requests))
    assert asked[0] == asked[1]
