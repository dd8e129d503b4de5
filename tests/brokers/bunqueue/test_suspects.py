"""The jobs that a survey starts from: all that can be wrong, and none of the healthy ones."""

import time

import pytest

from bqflow_widget.brokers.bunqueue import absences, listing, places, sifting
from bqflow_widget.brokers.bunqueue.dependencies import Dependencies
from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import chain, eventually, node
from tests.support.proxy import proxy_to

HOUR = 3_600_000


def reader_of(broker):
    return broker._backend.reader(Task(), payloads=False)


def suspects(broker, *kinds, queue=None):
    """The keys of the last kind, and the codes of its notes."""
    reader = reader_of(broker)
    queues = reader.queue_names(queue).queues
    for kind in kinds:
        pages = list(reader.suspect_pages(queues, kind))
    keys = {job.key for page in pages for job in page.jobs}
    return keys, [note.code for page in pages for note in page.notes]


def pairs(name, number, queue="leaves", **options):
    return [
        node(f"{name}{n}", node(f"{name}{n}-leaf", queue=queue, **options), queue="tops")
        for n in range(number)
    ]


def half_done(driver, number, **options):
    """Flows with one child that has completed, and one that waits."""
    driver.push(
        *[
            node(
                f"h{n}",
                node(f"h{n}-done", queue="quick", **options),
                node(f"h{n}-leaf", queue="leaves"),
                queue="tops",
            )
            for n in range(number)
        ]
    )
    driver.drain("quick")


def add_broken_jobs(driver):
    """Gives their keys."""
    driver.push(
        node("lost", node("cancelled", queue="leaves"), queue="tops"),
        node("half-lost", node("gone", queue="x"), node("there", queue="leaves"), queue="tops"),
        node("deleted-first", node("late", queue="leaves", delay=2 * HOUR), queue="tops"),
        node("top", node("mid", node("too-deep", queue="x", delay=HOUR // 2)), ttl=HOUR // 4),
        node("expired-parent", node("fine", queue="leaves"), queue="tops", ttl=1),
        node("expired", queue="leaves", ttl=1),
        node("due-after-ttl", queue="leaves", ttl=HOUR // 4, delay=HOUR // 2),
        node("soon", node("in-time", queue="leaves", delay=HOUR // 2), queue="tops"),
    )
    driver.send("Cancel", id="cancelled"), driver.send("Cancel", id="gone")
    time.sleep(0.01)
    return {"lost", "half-lost", "late", "too-deep", "expired-parent", "expired", "due-after-ttl"}


@pytest.mark.parametrize("tcp", [False, True])
def test_only_the_broken_jobs_are_given(bunqueue, connect, monkeypatch, tcp):
    monkeypatch.setattr(places, "_BLOCK", 300)
    monkeypatch.setattr(sifting, "_MOST_SINGLES", {False: 5, True: 1000})
    bunqueue.push(*pairs("early", 400))
    broken = add_broken_jobs(bunqueue)
    half_done(bunqueue, 300)
    broker = connect(bunqueue, tcp=tcp)
    eventually(lambda: "expired" in suspects(broker, "broken")[0])  # By the broker's clock.
    assert suspects(broker, "pending", "broken") == (broken, [])
    assert suspects(broker, "broken", queue="tops") == ({"lost", "half-lost", "expired-parent"}, [])
    assert suspects(broker, "broken", queue="x") == ({"too-deep"}, [])


def test_the_same_on_postgres_where_no_blocked_job_is_deleted(postgres_pair, connect):
    driver = postgres_pair[0]
    driver.push(*pairs("ok", 300), *pairs("slow", 1, delay=2 * HOUR))
    driver.push(node("P", node("late", queue="leaves", delay=HOUR), queue="tops", ttl=HOUR // 2))
    driver.push(*pairs("bad", 1, queue="x"))
    driver.fail("x")
    broker = connect(driver)
    eventually(lambda: suspects(broker, "failed") == ({"bad0-leaf"}, []))
    assert suspects(broker, "pending", "broken") == ({"late"}, [])
    assert {"late", "ok0-leaf"} <= suspects(broker, "pending")[0]


@pytest.mark.parametrize("singles", [1, 100])
def test_jobs_whose_parent_is_gone_are_given(latest_bunqueue, connect, monkeypatch, singles):
    monkeypatch.setattr(sifting, "_MOST_SINGLES", {False: singles})
    driver = latest_bunqueue
    driver.push(*pairs("p", 5), node("top", node("mid", node("leaf"))))
    driver.push(node("failed", node("bad", queue="x", failParentOnFailure=True), node("goes-on")))
    driver.fail("x")
    driver.until("failed", "failed")
    for key in ("p1", "p3", "top"):
        driver.send("Cancel", id=key)
    assert suspects(connect(driver), "broken") == ({"p1-leaf", "p3-leaf", "mid"}, [])


def test_a_step_that_moves_between_two_listings_is_found(latest_bunqueue, connect, monkeypatch):
    driver, counts, pulled = latest_bunqueue, listing.Listings.counts, []
    driver.push(chain(node("s1", queue="a"), node("s2", queue="b")))
    driver.fill("b", 150)
    driver.complete("a")
    driver.until("s2", "waiting")
    driver.send("ChangePriority", id="s2", priority=5)

    def counts_then_move(listings, queue):
        """The step is always in the state that the counts show as empty, for the first searches."""
        found = counts(listings, queue)
        if queue == "b" and len(pulled) < 2:
            pulled.append(driver.send("MoveToWait", id="s2") if pulled else driver.pull("b"))
        return found

    monkeypatch.setattr(listing.Listings, "counts", counts_then_move)
    assert set(connect(driver).flow("s1").jobs) == {"s1", "s2"}


def test_a_cycle_holds_its_members_and_their_waiters():
    needs = {"a": "b", "b": "ac", "c": "z", "self": ["self"], "above": "a", "d": "c"}
    dependencies = Dependencies()
    fields = {"queue": "q", "created_at": 0, "parent_id": None, "children_ids": (), "state": ""}
    jobs = [StoredJob(id=key, depends_on=tuple(own), **fields) for key, own in needs.items()]
    dependencies.add_blocked(jobs, HOUR)
    assert dependencies.held_by_cycles() == {"a", "b", "self", "above"}


def test_parents_of_removed_children_are_sampled_and_that_is_said(
    latest_bunqueue, connect, monkeypatch
):
    monkeypatch.setattr(sifting, "_MOST_IN_DOUBT", {False: 10})
    half_done(latest_bunqueue, 30, removeOnComplete=True)
    latest_bunqueue.push(*pairs("lost", 1))
    latest_bunqueue.send("Cancel", id="lost0-leaf")
    keys, notes = suspects(connect(latest_bunqueue), "broken")
    assert ("lost0" in keys, len(keys), notes) == (True, 11, ["sampled"])


def test_no_sample_is_taken_if_the_children_cannot_have_completed(
    latest_bunqueue, connect, monkeypatch
):
    monkeypatch.setattr(sifting, "_MOST_IN_DOUBT", {False: 2})
    for n in range(5):
        latest_bunqueue.push(node(f"p{n}", node(f"a{n}"), node(f"b{n}")))
        latest_bunqueue.send("Cancel", id=f"a{n}")
    assert suspects(connect(latest_bunqueue), "broken") == ({f"p{n}" for n in range(5)}, [])


def test_a_queue_that_drains_meanwhile_hides_nothing(latest_bunqueue, connect, monkeypatch):
    monkeypatch.setattr(places, "_BLOCK", 300)
    driver, start = latest_bunqueue, time.time() * 1000 // 1 - 10_000
    late = {"ttl": HOUR // 4, "delay": HOUR // 2}
    driver.push(
        *[
            node(f"j{n}", timestamp=start + n, **(late if n % 7 == 0 else {"delay": HOUR}))
            for n in range(2500)
        ]
    )
    healthy = (f"j{n}" for n in range(2500) if n % 7)
    found, notes = set(), []
    for page in reader_of(connect(driver)).suspect_pages(["q"], "broken"):
        found |= {job.key for job in page.jobs}
        notes += page.notes
        for _ in range(40):
            driver.send("Cancel", id=next(healthy))
    assert (found, notes) == ({f"j{n}" for n in range(0, 2500, 7)}, [])


def test_failures_come_newest_first_with_the_queues_taking_turns(bunqueue, connect):
    start = time.time() * 1000 // 1 - 10_000
    for queue, size in (("many", 500), ("few", 3)):
        ids = [f"{queue}{n}" for n in range(size)]
        bunqueue.push(*[node(key, queue=queue, timestamp=start + n) for n, key in enumerate(ids)])
        bunqueue.drain(queue, dict.fromkeys(ids, "boom"))
    bunqueue.push(node("P", node("c", queue="few", failParentOnFailure=True), queue="many"))
    bunqueue.fail("few")
    bunqueue.until("P", "failed")
    pages = list(reader_of(connect(bunqueue)).suspect_pages(["many", "few"], "failed"))
    first = {job.key: job for job in pages[0].jobs}
    assert {"many499", "few0", "P"} <= first.keys()
    assert (len(first) <= 200, pages[0].total) == (True, 505)
    assert "boom" in first["P"].error
    assert sum(len(page.jobs) for page in pages) == 505


def test_a_few_jobs_stand_for_a_long_queue(bunqueue, connect):
    start = time.time() * 1000 // 1 - 10_000
    bunqueue.push(*[node(f"j{n}", timestamp=start + n) for n in range(600)])
    bunqueue.push(node("later", delay=HOUR), node("sooner", delay=HOUR // 2), *pairs("p", 1))
    active = {bunqueue.pull() for _ in range(3)}
    expected = {*active, "j3", "j599", "sooner", "p0", "p0-leaf"}
    assert suspects(connect(bunqueue), "pending") == (expected, [])
    bunqueue.send("Pause", queue="q")
    assert suspects(connect(bunqueue), "pending") == (expected, [])


def test_each_group_has_a_representative(latest_bunqueue, connect):
    start = time.time() * 1000 // 1 - 10_000
    groups = ["a"] * 300 + ["b"] * 5 + ["a"] * 300
    latest_bunqueue.push(
        *[node(f"j{n}", timestamp=start + n, groupId=group) for n, group in enumerate(groups)]
    )
    broker = connect(latest_bunqueue)
    assert suspects(broker, "pending") == ({"j0", "j300", "j604"}, [])
    assert suspects(broker, "pending", "broken") == (set(), [])


def test_chains_and_trees_are_listed_whole(bunqueue, connect):
    driver = bunqueue
    driver.push(chain(*[node(f"s{n}", queue=f"s{n}") for n in range(3)]))
    root, bad, good = chain(node("root", queue="a"), node("bad", queue="b"), node("good"))
    good["input"].update(dependsOn=["root"], data=bad["input"]["data"])
    driver.push([root, bad, good], node("plain", queue="s0"))
    driver.fail("s0"), driver.fail("s0"), driver.complete("a"), driver.fail("b")
    driver.push(node("keeps-the-queue-listed", delay=HOUR))
    driver.complete("q")
    broker = connect(driver)
    listed = broker.flows(status=("stuck", "failed"))
    assert listed.complete
    assert sorted((each.root, sum(each.counts.values())) for each in listed) == sorted(
        (flow.root.key, len(flow.jobs)) for flow in map(broker.flow, ["s0", "bad"])
    )


def test_a_queue_with_only_a_cron_is_named(bunqueue, connect):
    bunqueue.send("Cron", name="nightly", queue="reports", data={}, schedule="0 2 1 1 *")
    bunqueue.push(node("a"))
    reader = reader_of(connect(bunqueue))
    assert reader.queue_names().queues == ["q", "reports"]
    assert reader.queue_names("reports").queues == ["reports"]
    assert [note.code for note in reader.queue_names("typo").notes] == ["no-queues"]


def test_members_are_listed_by_queue_and_state(bunqueue, connect):
    bunqueue.push(*pairs("p", 150), *pairs("small", 2, queue="x"), *pairs("late", 1, delay=HOUR))
    bunqueue.fill("leaves", 20)
    bunqueue.send("Pause", queue="leaves")
    pages = list(reader_of(connect(bunqueue)).member_pages(10_000, ["leaves", "x"], {"waiting"}))
    keys = {job.key for page in pages for job in page.jobs}
    assert keys == {"small0-leaf", "small1-leaf", *(f"p{n}-leaf" for n in range(150))}
    assert pages[0].total == 172


def test_a_crowded_brokers_blocked_jobs_are_listed_once(latest_bunqueue, connect, monkeypatch):
    latest_bunqueue.push(*pairs("p", 3))
    latest_bunqueue.send("Cancel", id="p1-leaf")
    monkeypatch.setattr(absences, "_CROWDED", 1)
    latest_bunqueue.register_worker("leaves", "tops")
    with proxy_to(latest_bunqueue.server.port) as proxy:
        assert [flow.root for flow in connect(proxy.url).flows(status="stuck")] == ["p1"]
    assert sum(b"state=waiting-children" in request for request in proxy.requests) == 1


def test_a_small_queue_is_counted_once_and_listed_once(latest_bunqueue, connect):
    latest_bunqueue.push(*[node(f"j{n}", queue=f"q{n}") for n in range(50)])
    with proxy_to(latest_bunqueue.server.port) as proxy:
        assert suspects(connect(proxy.url), "failed", "pending", "broken") == (set(), [])
        assert len(proxy.requests) <= 2 * 50 + 10
