"""`find` on real brokers, with jobs as their own clients encode them."""

import asyncio
import json
import threading
import unicodedata
from contextlib import ExitStack

import bullmq
import pytest
from bunqueue import Queue

import bqflow_widget as bq
from tests.support import bullmq as bull_support
from tests.support import bunqueue as bun_support
from tests.support.bullmq import driving, redis_cluster
from tests.support.postgres import brokers_on
from tests.support.proxy import proxy_to

PEOPLE = {
    "ana": {"to": "Ana+Shop@example.com", "link": "https://example.com/a/b?c=<d>&e"},
    "jurgen": {"to": "Jürgen Straße", "note": 'said "no"\nand left C:\\tmp'},
    "zoe": {"to": unicodedata.normalize("NFD", "Zoé")},
    "ivan": {"to": "Иван Петров", "ticket": "77001"},
    "taro": {"to": "山田太郎 😀", "ticket": 77002, "at": 1798220843500},
    "hook": {"body": json.dumps({"customer": "Åsa"})},
    "large": {"file": "x" * 600_000 + " Ünique-tail"},
}
SEARCHES = [
    ("ana+shop@EXAMPLE.com", "ana"),
    ("/a/b?c=<d>&", "ana"),
    ("JÜRGEN STRASSE", "jurgen"),
    ('said "no"', "jurgen"),
    ("C:\\tmp", "jurgen"),
    ("zoé", "zoe"),
    ("иван", "ivan"),
    ("田太", "taro"),
    ("😀", "taro"),
    ("åsa", "hook"),
    ("ünique-tail", "large"),
    ({"ticket": 77001}, "ivan"),
    ({"ticket": "77002"}, "taro"),
    ({"at": 1798220843500}, "taro"),
]
BULLMQ = {"BullMQ": 6, "BullMQ without scripts": 5, "BullMQ on PostgreSQL": "postgres"}
KINDS = [*BULLMQ, "2.8.59", "2.9.5 by TCP", "SQLite", "PostgreSQL"]


def order(node, number):
    charge = node(f"charge-{number}", queue="pay", name="charge", data={"order": {"id": number}})
    return node(f"order-{number}", charge, queue="orders", name="order")


def fill_bullmq(driver):
    driver.add(*[order(bull_support.node, number) for number in (1042, 1043, 10420)])
    body = "for (const [name, data] of Object.entries(people)) await queue('js').add(name, data)"
    driver.js(body, people=PEOPLE)

    async def from_python():
        queue = bullmq.Queue("py", {"connection": driver.url, "backend": driver.storage})
        for name, data in PEOPLE.items():
            await queue.add(name, data)
        await queue.close()

    asyncio.run(from_python())


def fill_bunqueue(driver):
    driver.push(*[order(bun_support.node, number) for number in (1042, 1043, 10420)])
    driver.official(f"""
        const queue = new client.Queue("js", {{ connection }});
        for (const [name, data] of Object.entries({json.dumps(PEOPLE)}))
            await queue.add(name, data, {{ durable: true }});
    """)
    queue = Queue("py", host="127.0.0.1", port=driver.tcp)
    for name, data in PEOPLE.items():
        queue.add(name, data, durable=True)
    queue.close()


@pytest.fixture(scope="module", params=KINDS)
def shop(request, tmp_path_factory):
    """Three orders, of which one's charge has failed, and plain jobs from two clients."""
    kind = request.param
    with ExitStack() as stack:
        if kind.startswith("BullMQ"):
            driver = request.getfixturevalue("drivers")(BULLMQ[kind])
            stack.callback(driver.reset)
            fill_bullmq(driver)
            url, settings = driver.url if kind == "BullMQ" else driver.user(), {}
        else:
            if kind == "PostgreSQL":
                driver, _ = stack.enter_context(brokers_on(request.getfixturevalue("postgres")))
            else:
                path = tmp_path_factory.mktemp("find") / "jobs.db"
                flags = ["--data-path", str(path)] if kind == "SQLite" else []
                version = kind if kind == "2.8.59" else "2.9.5"
                driver = stack.enter_context(bun_support.driven_bunqueue(version, flags=flags))
            fill_bunqueue(driver)
            url, settings = driver.url, {"tcp": driver.tcp} if "TCP" in kind else {}
        driver.drain("pay", {"charge-1042": "read ECONNRESET"})
        driver.until("order-1043", "waiting", *(["orders"] if kind.startswith("BullMQ") else []))
        yield stack.enter_context(bq.connect(url, **settings))


def ids(jobs):
    return sorted(job.id for job in jobs)


def test_an_order_number_gives_the_job_and_its_flow(shop):
    jobs = shop.find(data={"order.id": "1042"})
    assert (ids(jobs), jobs.complete, jobs.scanned) == (["charge-1042"], True, 20)
    assert jobs.matches[jobs[0].key] == ("data.order.id", "1042")
    assert (jobs[0].state, jobs[0].error) == ("failed", "read ECONNRESET")
    (flow,) = flows = jobs.flows()
    assert (flow.name, flow.status, flow.cause) == ("order", "stuck", "failed")
    assert flows.complete
    assert flow.root == jobs[0].parent


def test_text_is_found_however_a_client_encoded_it(shop):
    for asked, name in SEARCHES:
        jobs = shop.find(data=asked) if isinstance(asked, dict) else shop.find(asked)
        assert sorted((job.queue, job.name) for job in jobs) == [("js", name), ("py", name)], asked


def test_conditions_narrow_each_other(shop):
    assert ids(shop.find(error="econnreset")) == ["charge-1042"]
    assert ids(shop.find("ECONNRESET", state="completed")) == []
    assert ids(shop.find(1042, queue="pay")) == ["charge-1042", "charge-10420"]
    assert ids(shop.find(name="order", state=["blocked", "failed"])) == ["order-1042"]


def test_the_newest_come_first_and_a_limit_is_reported(shop):
    everything = shop.find(queue="py")
    times = [job.created_at for job in everything]
    assert (len(times), times) == (len(PEOPLE), sorted(times, reverse=True))
    two = shop.find(queue="py", limit=2)
    assert (list(two), two.complete, two.flows().complete) == (list(everything[:2]), False, False)
    assert shop.find(queue="py", limit=len(PEOPLE), scan_limit=len(PEOPLE)).complete


def test_no_absence_is_claimed_that_was_not_shown(shop):
    assert repr(shop.find("nobody")).startswith("No match among 20 jobs.")
    cut = shop.find("nobody", scan_limit=5)
    assert (cut.complete, cut.scanned) == (False, 5)
    assert "Searched 5 of 20 jobs" in repr(cut)
    misspelt = shop.find("ana", queue="pya")
    assert not misspelt.complete
    assert "py" in misspelt.notes[0].message.partition("lists")[2]


def test_a_plain_job_is_a_flow_of_one_and_its_text_stays_text(shop):
    jobs = shop.find("<d>&")
    assert [flow.counts for flow in jobs.flows()] == [{"waiting": 1}] * 2
    assert "<d>" not in jobs._repr_html_()
    assert list(jobs.to_pandas()["field"]) == ["data.link"] * 2


@pytest.fixture(params=["BullMQ", "Bunqueue"])
def backlog(request):
    """A driver with 6,000 waiting jobs, and one with a mark at each end of them."""
    on_redis = request.param == "BullMQ"
    driver = request.getfixturevalue("bull6" if on_redis else "latest_bunqueue")
    node, add = (bull_support.node, driver.add) if on_redis else (bun_support.node, driver.push)
    add(node("oldest", data={"mark": "needle"}))
    driver.fill("q", 6000)
    add(node("newest", data={"mark": "needle"}))
    return driver


def test_matches_arrive_early_and_a_job_that_moves_on_is_still_found(backlog, connect):
    seen = []

    def so_far(jobs):
        if not seen:
            backlog.drain()
        seen.append((ids(jobs), jobs.complete))

    jobs = connect(backlog).find("needle", so_far=so_far)
    assert seen[0] == (["newest"], False)
    assert [job.id for job in jobs] == ["newest", "oldest"]


def test_a_long_queue_is_searched_whole_in_few_requests_or_until_it_is_stopped(backlog, connect):
    broker = connect(backlog)
    jobs = broker.find("needle")
    assert (len(jobs), jobs.scanned, jobs.complete) == (2, 6002, True)
    if broker.kind == "Bunqueue":
        assert broker._backend.budget_spent < 14 * 60 / 2000
    assert ids(broker.find("needle", scan_limit=3000)) == ["newest"]
    cancel = threading.Event()
    with pytest.raises(bq.Cancelled):
        broker.find("needle", so_far=lambda jobs: cancel.set(), cancel=cancel)


def test_matches_outlive_the_broker(backlog, connect):
    scheme, _, port = backlog.url.rstrip("/").split(":")
    with ExitStack() as stack:
        proxy = stack.enter_context(proxy_to(int(port.partition("/")[0])))
        broker = connect(f"{scheme}://127.0.0.1:{proxy.port}")
        jobs = broker.find("needle", so_far=lambda jobs: stack.close())
    assert (ids(jobs), jobs.complete) == (["newest"], False)
    assert "The search ended after" in jobs.notes[0].message


def test_the_flows_are_read_afresh_and_chains_are_whole(latest_bunqueue, connect):
    node = bun_support.node
    steps = [node("first", data={"mark": "needle"}), node("second", queue="r")]
    latest_bunqueue.push(bun_support.chain(*steps), node("gone", queue="s", data={"to": "needle"}))
    jobs = connect(latest_bunqueue).find("needle")
    latest_bunqueue.fail()
    latest_bunqueue.send("Cancel", id="gone")
    (flow,) = flows = jobs.flows()
    assert (flow.status, flow.counts) == ("stuck", {"failed": 1, "waiting-children": 1})
    assert [note.code for note in flows.notes] == ["removed"]


def test_an_error_that_only_the_dead_letter_queue_has(latest_bunqueue, connect):
    node = bun_support.node
    latest_bunqueue.push(node("parent", node("child", failParentOnFailure=True)))
    latest_bunqueue.fail(error="card declined")
    latest_bunqueue.until("parent", "failed")
    assert ids(connect(latest_bunqueue).find(error="declined")) == ["child", "parent"]


def test_a_paused_queue(bunqueue, connect):
    bunqueue.push(bun_support.node("held", data={"mark": "needle"}))
    bunqueue.send("Pause", queue="q")
    assert ids(connect(bunqueue).find("needle", state="waiting")) == ["held"]


def test_large_jobs_are_ruled_out_in_redis_a_few_at_a_time(bull6):
    bull6.js("""
        const data = (n) => ({ text: "ж".repeat(20000), n: `item-${n}-` });
        await queue("q").addBulk([...Array(200).keys()].map((n) => ({ name: "a", data: data(n) })));
    """)
    bull6.redis.config_resetstat()
    jobs = bull6.connect().find("item-137-")
    assert (len(jobs), jobs.scanned) == (1, 200)
    assert bull6.redis.info("stats")["total_net_output_bytes"] < 200_000
    assert bull6.redis.info("commandstats")["cmdstat_eval_ro"]["calls"] >= 50


def test_a_job_that_cannot_be_read_is_named(bull6):
    bull6.add(bull_support.node("sound", data={"to": "ana"}), bull_support.node("spoilt"))
    bull6.redis.set(bull6.key("spoilt"), "not a hash")
    for broker in (bull6.connect(), bull6.connect(bull6.user())):
        for jobs in (broker.find("ana"), broker.find(data={"to": "ana"})):
            assert (ids(jobs), jobs.complete) == (["sound"], False)
            assert jobs.notes[0].keys == (bull6.key("spoilt"),)


def test_every_node_of_a_cluster_is_searched():
    with redis_cluster() as servers, driving(servers[0], cluster=True) as driver:
        for queue in ("{a}mail", "{b}mail"):
            driver.on_queue(queue, "add", "send", {"to": "ana"})
        assert sorted(job.queue for job in driver.connect().find("ana")) == ["{a}mail", "{b}mail"]
