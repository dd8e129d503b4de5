"""The overview's queues, beside what was put into them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from tests.support.bunqueue import eventually


def queues_of(broker):
    return {queue.name: queue for queue in broker.overview().queues}


def test_counts_workers_and_the_oldest_ready_job(every_site):
    site, node = every_site, every_site.node
    site.add(node("done"), node("broken"))
    site.driver.drain("q", {"broken": "boom"})
    site.add(node("busy"))
    site.take()
    site.add(node("parent", node("oldest"), node("later", delay=3_600_000), queue="parents"))
    site.add(node("urgent", priority=3), node("newest"))

    queues = queues_of(site.broker)

    assert queues["q"].counts == {
        **{"waiting": 2, "prioritized": 1, "delayed": 1, "waiting-children": 0},
        **{"active": 1, "completed": 1, "failed": 1},
    }
    oldest = site.broker.details(site.key("oldest")).job
    assert abs(queues["q"].oldest_ready_at - oldest.created_at) < timedelta(milliseconds=50)
    parents = queues["parents"]
    assert (parents.counts["waiting-children"], parents.ready) == (1, 0)
    assert (parents.workers, parents.paused, parents.oldest_ready) == (0, False, None)


def test_a_parent_is_ready_from_when_its_last_child_ended(site):
    site.add(site.node("parent", site.node("child", delay=300), queue="parents"))
    eventually(lambda: site.driver.drain("q"))
    child = site.broker.details(site.key("child")).job
    ready_at = eventually(lambda: queues_of(site.broker)["parents"].oldest_ready_at)
    assert ready_at >= child.started_at


def test_a_paused_queue_with_limits_on_bullmq(bull):
    bull.fill("q", 3)
    bull.on_queue("q", "setGlobalConcurrency", 4)
    bull.on_queue("q", "setGlobalRateLimit", 10, 60_000)
    bull.on_queue("q", "pause")
    bull.idle_worker()
    queue = queues_of(bull.connect())["q"]
    assert (queue.paused, queue.ready, queue.workers) == (True, 3, 1)
    assert (queue.concurrency, queue.rate_limit.jobs) == (4, 10)
    assert queue.oldest_ready is not None


def test_a_paused_queue_with_limits_on_bunqueue(bunqueue_site):
    driver = bunqueue_site.driver
    driver.fill("q", 3)
    driver.send("SetConcurrency", queue="q", limit=4)
    driver.send("RateLimit", queue="q", limit=10)
    driver.send("Pause", queue="q")
    driver.register_worker("q")
    queue = queues_of(bunqueue_site.broker)["q"]
    assert (queue.paused, queue.ready, queue.workers) == (True, 3, 1)
    assert (queue.concurrency, queue.rate_limit.jobs) == (4, 10)
    assert queue.oldest_ready is not None


def test_only_a_queue_that_moves_has_a_pace(site):
    site.add(site.node("later", queue="still", delay=3_600_000))

    def has_pace():
        site.driver.fill("q", 4)
        site.driver.drain("q")
        queues = queues_of(site.broker)
        return queues["q"].added_per_minute and queues

    queues = eventually(has_pace, 60)
    assert queues["q"].finished_per_minute > 0
    assert (queues["still"].added_per_minute, queues["still"].finished_per_minute) == (0, 0)


def test_jobs_that_bunqueue_removes_as_they_complete_still_give_a_pace(bunqueue_site):
    driver, stop = bunqueue_site.driver, threading.Event()
    driver.register_worker("q")

    def work():
        while not stop.wait(0.02):
            driver.send("PUSHB", queue="q", jobs=[{"data": {}, "removeOnComplete": True}] * 5)
            driver.drain("q")

    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            for broker in (bunqueue_site.broker, bunqueue_site.connect(tcp=None)):
                eventually(partial(has_both_rates, broker), 60)
        finally:
            stop.set()
        working.result()


def has_both_rates(broker):
    queue = queues_of(broker).get("q")
    return queue and queue.finished_per_minute and queue.added_per_minute
