"""Finding the queues, and the jobs that can be wrong, on Redis."""

import pytest

from bqflow_widget.flow.gaps import ReadGap, gaps_in, is_whole
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import READ_ONLY_RULES, driving, node, redis_cluster
from tests.support.bunqueue import eventually

PACKAGE = "bqflow_widget.brokers.bullmq.redis"


@pytest.fixture(params=["script", "plain", "small batches"])
def connect(request, bull6, monkeypatch):
    if request.param == "small batches":
        monkeypatch.setattr(f"{PACKAGE}.lost_jobs._BATCH", 3)
        monkeypatch.setattr(f"{PACKAGE}.lost_jobs._LIST_PAGE", 2)
        monkeypatch.setattr(f"{PACKAGE}.suspects._CHECKED_AT_ONCE", 1)
    return lambda: bull6.connect(bull6.user() if request.param == "plain" else None)


@pytest.fixture
def large(bull6, monkeypatch):
    """A database that counts as large, with a search that stays recent."""
    monkeypatch.setattr(f"{PACKAGE}.known_queues.SMALL_DATABASE", 50)
    monkeypatch.setattr(f"{PACKAGE}.known_queues._KEYS_A_SECOND", 0.01)
    bull6.redis.mset({f"cache:{n}": n for n in range(100)})
    return bull6


def reader_of(broker):
    return broker._backend.reader(Task(), payloads=False)


def suspects(broker, kind, only=None):
    reader = reader_of(broker)
    pages = list(reader.suspect_pages(reader.queue_names(only).queues, kind))
    assert is_whole(note for page in pages for note in page.notes)
    return {job.id for page in pages for job in page.jobs}


def scans(bull):
    return bull.redis.info("commandstats").get("cmdstat_scan", {}).get("calls", 0)


def add_healthy(bull):
    bull.add(node("done", node("done-child", queue="old"), queue="old"))
    bull.drain("old")
    options = [{}, {"delay": 3_600_000}, {"priority": 3}, {"lifo": True}]
    bull.add(*[node(f"p{n}", node(f"c{n}", queue="work", **o)) for n, o in enumerate(options)])
    bull.add(node("top", node("middle", node("a:b:c", queue="work"), queue="steps")))
    bull.fill("plain", 5)
    bull.on_queue("plain", "upsertJobScheduler", "nightly", {"every": 86_400_000})
    bull.take("work")


def add_broken(bull):
    """Gives the suspects' ids."""
    names = ["evicted", "lost", "stranded", "disowned", "garbled", "unreleased"]
    bull.add(*[node(name, node(f"{name}-child", queue="bad")) for name in names])
    client, key = bull.redis, bull.key
    bull.evict(key("evicted-child", "bad"), key("stranded:dependencies"))
    client.lrem(key("wait", "bad"), 0, "lost-child")
    client.hdel(key("disowned-child", "bad"), "parentKey")
    bull.store(key("garbled"), "opts", "{not json")
    client.lrem(key("wait", "bad"), 0, "unreleased-child")
    client.zadd(key("completed", "bad"), {"unreleased-child": 1})

    bull.add(node("marked", node("culprit", queue="fails", failParentOnFailure=True)))
    bull.drain("fails", {"culprit": "boom"})
    bull.add(node("lost-root", node("ran", queue="fails"), queue="roots"))
    bull.drain("fails")
    bull.add(node("lost-plain", queue="roots"), node("step", queue="steps"))
    client.delete(key("wait", "roots"))
    client.sadd(key("step:dependencies", "steps"), key("never", "bad"))
    bull.add(node("deleted", node("orphan", queue="bad")))
    bull.evict(key("deleted"))
    return {*names, "orphan", "lost-child", "marked", "lost-root", "lost-plain", "step"}


def test_healthy_jobs_are_not_suspects(bull6, connect):
    add_healthy(bull6)
    assert suspects(connect(), "broken") == set()


def test_each_kind_of_broken_job_is_found_among_healthy_ones(bull6, connect):
    add_healthy(bull6)
    expected = add_broken(bull6)
    assert suspects(connect(), "broken") == expected
    elsewhere = {"orphan", "lost-child", "lost-root", "lost-plain", "step"}
    assert suspects(connect(), "broken", "q") == expected - elsewhere


def test_a_cycle_is_found_and_a_chain_is_not(bull6, connect):
    def chain(name):
        return node(f"{name}1", node(f"{name}2", node(f"{name}3", node(f"{name}4"))))

    bull6.add(chain("sound"), chain("loop"))
    bull6.store(bull6.key("loop1"), "parentKey", bull6.key("loop3"))
    bull6.redis.sadd(bull6.key("loop3:dependencies"), bull6.key("loop1"))
    found = suspects(connect(), "broken")
    assert found
    assert found <= {"loop1", "loop2", "loop3"}


def test_a_parent_of_thousands_is_checked_in_pages(bull6):
    bull6.add(node("wide", *[node(f"c{n}", queue="work") for n in range(2500)]))
    assert suspects(bull6.connect(), "broken") == set()
    bull6.evict(bull6.key("c1234", "work"))
    assert suspects(bull6.connect(), "broken") == {"wide"}


def test_jobs_that_finish_during_the_check_are_not_suspects(bull6, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}.suspects._SECONDS_BETWEEN_PAGES", -1)
    monkeypatch.setattr(f"{PACKAGE}.suspects._CHECKED_AT_ONCE", 2)
    bull6.add(*[node(f"p{n}", node(f"c{n}", removeOnComplete=n % 2 == 0)) for n in range(6)])
    cursor = reader_of(bull6.connect()).suspect_pages(["q"], "broken")
    pages = [next(cursor)]
    assert len(bull6.drain()) == 12
    assert [job for page in [*pages, *cursor] for job in page.jobs] == []


def test_failures_come_newest_first_and_none_is_hidden_by_a_retry(bull6, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}.suspects._FIRST_PAGE", 4)
    monkeypatch.setattr(f"{PACKAGE}.suspects._PAGE", 4)
    ids = [f"{queue}{n}" for queue in "ab" for n in range(7)]
    bull6.add(*[node(job_id, queue=job_id[0]) for job_id in ids])
    for queue in "ab":
        bull6.drain(queue, dict.fromkeys(ids, "boom"))
    cursor = reader_of(bull6.connect()).suspect_pages(["a", "b"], "failed")
    first = next(cursor)
    assert ([job.id for job in first.jobs], first.total) == (["a6", "a5", "b6", "b5"], 14)
    bull6.call("a6", "retry", queue="a")
    assert {job.id for page in [first, *cursor] for job in page.jobs} == set(ids)


def test_a_long_queue_is_represented_by_its_ends(redis_bull):
    bull = redis_bull
    bull.add(*[node(f"w{n}") for n in range(20)])
    bull.add(*[node(f"p{n}", priority=1 + n // 10) for n in range(20)])
    bull.add(*[node(f"d{n}", delay=(100 - n) * 60_000) for n in range(20)])
    bull.add(node("parent", node("child", queue="work")))
    assert bull.take() == "w0"
    bull.on_queue("q", "pause")
    found = suspects(bull.connect(), "pending", "q")
    assert found >= {"w0", "w1", "w19", "p0", "p10", "p19", "d19", "parent"}
    assert found.isdisjoint({"w10", "p5", "d10", "child"})


@pytest.mark.parametrize("kind", ["failed", "pending", "broken"])
def test_a_queue_that_may_not_be_read_is_a_gap(bull6, kind):
    bull6.add(node("open"), node("hidden", queue="secret"))
    broker = bull6.connect(bull6.user(READ_ONLY_RULES.replace("~*", "~bull:q:*")))
    pages = reader_of(broker).suspect_pages(["q", "secret"], kind)
    assert gaps_in(note for page in pages for note in page.notes) == {ReadGap.UNREADABLE}


def test_members_are_listed_from_the_given_places_only(bull6):
    add_healthy(bull6)
    before = scans(bull6)
    pages = list(reader_of(bull6.connect()).member_pages(100, ["work", "plain"], ["prioritized"]))
    assert ([job.id for page in pages for job in page.jobs], pages[0].total) == (["c2"], 1)
    assert scans(bull6) == before


def test_a_small_database_is_searched_by_every_call(bull6):
    broker = bull6.connect()
    for queues in (["a"], ["a", "b"]):
        bull6.fill(queues[-1], 1)
        assert reader_of(broker).queue_names() == ((), [], queues)


def test_a_large_database_is_searched_now_and_then(large, monkeypatch):
    broker = large.connect()
    large.fill("a", 1)
    large.fill("gone", 1)
    assert reader_of(broker).queue_names().queues == ["a", "gone"]
    large.on_queue("gone", "obliterate")
    large.fill("named", 1)
    large.fill("new", 1)
    before = scans(large)
    assert suspects(broker, "failed", "named") == set()
    remembered = reader_of(broker).queue_names()
    assert (remembered.queues, scans(large)) == (["a", "named"], before)
    assert [note.code for note in remembered.notes] == ["queues-remembered"]
    monkeypatch.setattr(f"{PACKAGE}.known_queues._LONGEST_KEPT_SECONDS", 0)
    assert reader_of(broker).queue_names().queues == ["a", "named", "new"]


def test_a_search_for_jobs_sees_a_new_queue_at_once(large):
    broker = large.connect()
    large.fill("a", 1)
    broker.flows()
    large.add(node("wanted", queue="new"))
    assert [job.id for job in broker.find(name="wanted")] == ["wanted"]


def test_a_failure_is_shown_before_a_long_search_for_queues(large):
    large.add(node("served", queue="a"), node("unserved", queue="b"))
    for queue in "ab":
        large.drain(queue, {"served": "boom", "unserved": "boom"})
    large.idle_worker("a")
    before, shown = scans(large), []

    def note(part):
        shown.append(([problem.queue for problem in part.problems], scans(large)))

    overview = large.connect().overview(so_far=note)
    assert shown[0] == (["a"], before)
    assert sorted(problem.queue for problem in overview.problems) == ["a", "b"]


def test_a_lost_root_is_still_given_between_searches(large):
    large.add(node("root", node("child", queue="work")))
    large.drain("work")
    large.redis.delete(large.key("wait"))
    broker = large.connect()
    reader_of(broker).queue_names()
    assert suspects(broker, "broken") == {"root"}
    before = scans(large)
    assert (suspects(broker, "broken"), scans(large)) == ({"root"}, before)


@pytest.fixture
def sampled(large, monkeypatch):
    """Its sample is a small part of its keys."""
    monkeypatch.setattr(f"{PACKAGE}.discovery._SCAN_PAGE", 20)
    monkeypatch.setattr(f"{PACKAGE}.lost_jobs._SAMPLED_KEYS", 100)
    large.fill("plain", 600)
    return large


def test_a_healthy_large_database_is_complete_and_says_what_was_sampled(sampled):
    sampled.idle_worker("plain")
    broker = sampled.connect(patience=3600)
    for queue in (None, "plain"):
        overview = broker.overview(queue)
        assert (overview.status, overview.complete) == ("done", True)
        assert [note.code for note in overview.notes] == ["sampled"]


@pytest.mark.parametrize("queue", [None, "plain"])
def test_a_lost_job_in_the_sample_leads_to_all_the_others(sampled, queue):
    sampled.redis.ltrim(sampled.key("wait", "plain"), 0, 99)
    broker = sampled.connect()
    overview = broker.overview(queue)
    assert [len(each.keys) for each in overview.problems if each.cause == "lost"] == [500]
    assert (overview.complete, overview.notes) == (True, ())
    before = scans(sampled)
    assert (len(suspects(broker, "broken", queue)), scans(sampled)) == (500, before)


def test_every_key_is_checked_once_redis_has_evicted_one(sampled):
    client = sampled.redis
    lost = client.rpop(sampled.key("wait", "plain"))
    client.set("cache:large", "x" * 5_000_000, ex=3600)
    limit = client.info("memory")["used_memory"] - 1_000_000
    try:
        client.config_set("maxmemory-policy", "volatile-ttl", "maxmemory", limit)
        eventually(lambda: client.info("stats")["evicted_keys"])
        client.config_set("maxmemory", 0)
        pages = list(reader_of(sampled.connect()).suspect_pages(["plain"], "broken"))
    finally:
        client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        client.config_resetstat()
    assert [job.id for page in pages for job in page.jobs] == [lost]
    assert not pages[-1].notes


def test_every_primary_of_a_cluster_is_checked():
    with redis_cluster() as servers, driving(servers[0], cluster=True) as bull:
        for tag in ("{a}", "{b}"):
            flows = [node(f"{name}{tag[1]}", node(f"{name}-c", queue=f"{tag}w"), queue=f"{tag}q")
                     for name in ("sound", "evicted")]  # fmt: skip
            bull.add(*flows)
            bull.js("await connection.del(key)", key=bull.key("evicted-c", f"{tag}w"))
        assert suspects(bull.connect(), "broken") == {"evicteda", "evictedb"}
        assert {"sounda", "soundb"} <= suspects(bull.connect(), "pending")
