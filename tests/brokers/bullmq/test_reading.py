"""Keys, users, deployments and odd jobs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import bullmq
import pytest

import bqflow_widget as bq
from tests.support.bullmq import (
    READ_ONLY_RULES,
    driven_bullmq,
    driving,
    large_flow,
    node,
    redis_cluster,
    tls_bullmq,
)
from tests.support.proxy import proxy_to

LIMITED_USERS = [READ_ONLY_RULES, "~* +@read", "~* +@read +@scripting +@transaction"]


@pytest.fixture(params=["script", "pipeline"])
def broker(request, bull6):
    """A connection for each of the two ways of reading."""
    return bull6.connect(bull6.user() if request.param == "pipeline" else None)


def every_state(bull):
    bull.add(
        node(
            "root",
            node("done", data={"text": "naïve ✓", "big": 2**53}),
            node("gone", removeOnComplete=True),
            node("broken", keepLogs=5),
            node("ignored", ignoreDependencyOnFailure=True),
            node("fatal", node("origin", failParentOnFailure=True), queue="other"),
            node("again", attempts=2, backoff=600_000),
            node("running", queue="busy"),
            node("waiting", queue="busy"),
            node("ranked", queue="busy", priority=3),
            node("later", delay=600_000),
        )
    )
    bull.drain(errors=dict.fromkeys(["broken", "ignored", "origin", "again"], "boom"))
    bull.take("busy")
    bull.call("running", "updateProgress", 40, queue="busy")
    bull.call("broken", "log", "first line")


def commands_run(bull):
    return {name[8:]: stats["calls"] for name, stats in bull.redis.info("commandstats").items()}


def test_every_state_agrees_with_the_official_client(bull):
    every_state(bull)
    flow = bull.connect().flow("root")
    assert len(flow.jobs) == 12
    for job in flow.jobs.values():
        assert job.state == bull.state(job.id, job.queue).replace("unknown", "missing")
    done, failed = flow.jobs[bull.key("done")], flow.jobs[bull.key("broken")]
    assert (done.data, done.result) == ({"text": "naïve ✓", "big": 2**53}, "ok")
    assert done.created_at <= done.started_at <= done.finished_at <= flow.captured_at
    assert failed.options == {"keepLogs": 5}
    assert [line.message for line in flow.logs[failed.key]] == ["first line"]
    assert flow.jobs[bull.key("running", "busy")].progress == 40
    assert (
        flow.jobs[bull.key("fatal", "other")].pending_failure
        == f"child {bull.key('origin')} failed"
    )
    assert set(flow.root.children) - set(flow.root.depends_on) == {bull.key("ignored")}


@pytest.mark.parametrize("rules", LIMITED_USERS)
@pytest.mark.parametrize("payloads", [True, False])
def test_limited_users_read_the_same_jobs(bull6, rules, payloads):
    every_state(bull6)
    whole = bull6.connect().flow("root", payloads=payloads)
    limited = bull6.connect(bull6.user(rules)).flow("root", "q", payloads=payloads)
    assert limited.jobs == whole.jobs
    assert limited.complete
    assert {job.has_payloads for job in whole.jobs.values()} == {payloads}


def test_the_manuals_user_sees_workers_and_runs_the_script(bull6):
    bull6.add(node("P", node("A")))
    bull6.redis.config_resetstat()
    broker = bull6.connect(bull6.user(f"{READ_ONLY_RULES} +eval_ro +client|list"))
    assert broker.flow("P").why().blockers[0].cause == "no-worker"
    assert commands_run(bull6)["eval_ro"] == 3  # Each level, and the blocker once more.


def test_reading_changes_nothing_and_lists_no_keys(bull6):
    every_state(bull6)
    broker = bull6.connect()
    bull6.redis.config_resetstat()
    changes = bull6.redis.info("persistence")["rdb_changes_since_last_save"]
    broker.flow("root")
    broker.flows()
    broker.details("bull:q:broken")
    broker.job("broken").preview("retry")
    assert bull6.redis.info("persistence")["rdb_changes_since_last_save"] == changes
    assert not {"keys", "eval", "evalsha"} & commands_run(bull6).keys()


def test_cost_follows_the_flow_and_not_the_backlog(bull6, broker):
    bull6.fill("fetch", 4000)
    bull6.add(large_flow(5, 100))
    bull6.redis.config_resetstat()
    flow = broker.flow("report", "reports")
    commands = commands_run(bull6)
    assert len(flow.jobs) == 506
    assert "scan" not in commands
    assert commands["lpos"] <= 12
    assert commands["hmget"] < 520


def test_long_chain_is_read_ahead(bull6):
    steps = [{"name": "step", "queueName": f"q{n % 3}"} for n in range(1500)]
    keys = bull6.connect(writable=True).add_chain(steps).keys
    for start in (keys[0], keys[700], keys[-1]):
        with proxy_to(bull6.server.port) as proxy:
            flow = bull6.connect(f"redis://127.0.0.1:{proxy.port}").flow(start)
        assert (len(flow.jobs), flow.root.key) == (1500, keys[-1])
        assert flow.why().blockers[0].keys == (keys[0],)
        assert len(proxy.requests) < 60


def test_very_many_children_are_read_in_pages(bull6, broker, monkeypatch):
    bull6.add(node("P", node("A")))
    gone = {f"bull:q:old-{n}": str(n) for n in range(12_000)}
    bull6.redis.hset("bull:q:P:processed", mapping=gone)
    bull6.redis.config_resetstat()
    flow = broker.flow("P", "q")
    assert flow.why().counts == {"completed": 12_000, "waiting": 1, "waiting-children": 1}
    assert flow.jobs["bull:q:old-11999"].result == 11_999
    assert "hkeys" not in commands_run(bull6)
    monkeypatch.setattr("bqflow_widget.brokers.bullmq.redis.pipeline_reads.MAX_CHILDREN", 11_000)
    capped = broker.flow("A", "q")
    assert (capped.jobs["bull:q:P"].problem, capped.complete) == ("cap", False)


@pytest.mark.parametrize("prefix", ["x:app", "{app}", "a:b:c", "ünï code*"])
def test_any_prefix(redis_bull, prefix):
    redis_bull.prefix = prefix
    redis_bull.add(node("P", node("A", queue="work")))
    flow = redis_bull.connect().flow("A")
    assert [(job.queue, job.id) for job in (flow.root, flow.jobs[f"{prefix}:work:A"])] == [
        ("q", "P"),
        ("work", "A"),
    ]
    assert [found.root for found in redis_bull.connect().flows()] == [f"{prefix}:q:P"]
    with bq.connect(redis_bull.connect().address) as by_address:
        assert by_address.flow("A").jobs == flow.jobs


@pytest.mark.parametrize(
    "job_id", ["a:b:c", "two words", "über/straße?x=1#y", "<b>&", "2024:1:meta"]
)
def test_odd_ids(bull6, broker, job_id):
    bull6.add(node("G", node(job_id, node("A", queue="work"))))
    for start in [(job_id,), (job_id, "q"), (f"bull:q:{job_id}",), ("A",)]:
        job = broker.flow(*start).jobs[f"bull:q:{job_id}"]
        assert (job.id, job.queue, job.state) == (job_id, "q", "waiting-children")


def test_flow_that_crosses_prefixes(redis_bull):
    redis_bull.add(node("P", node("A") | {"prefix": "other"}))
    redis_bull.prefix = "other"
    redis_bull.idle_worker()
    flow = redis_bull.connect(prefix="bull").flow("other:q:A")
    assert {job.queue for job in flow.jobs.values()} == {"q", "other:q"}
    assert flow.why().blockers[0].cause == "backlog"


def test_python_producer_and_worker(bull6):
    """Python allows a colon in a queue's name, and names its connections in its own way."""

    async def run():
        producer = bullmq.FlowProducer({"connection": bull6.url})
        await producer.add(node("P", node("A", queue="mail:eu", delay=600_000), node("B")))
        worker = bullmq.Worker("mail:eu", lambda *_: None, {"connection": bull6.url})
        while not any(client["name"] for client in bull6.redis.client_list()):
            await asyncio.sleep(0.02)
        flow = bull6.connect().flow("A", "mail:eu")
        await worker.close(force=True)
        await producer.close()
        return flow

    with ThreadPoolExecutor() as pool:  # Playwright may have a loop running on this thread.
        flow = pool.submit(asyncio.run, run()).result()
    assert flow.jobs["bull:mail:eu:A"].state == "delayed"
    assert "1 worker for queue mail:eu" in str(flow.why())


def test_results_and_progress_of_every_kind(bull6, broker):
    bull6.add(node("P", *[node(name) for name in ("nothing", "null", "cut")]))
    body = """
        const results = { nothing: undefined, null: null, cut: "ab😀".slice(0, 3) };
        worker("q", async (job) => {
            await job.updateProgress(job.id === "cut" ? { step: 2 } : "halfway");
            return job.id === "P" ? 1 : results[job.id];
        });
    """
    bull6.js(body)
    bull6.until("P", "completed")
    jobs = {job.id: job for job in broker.flow("P").jobs.values()}
    assert jobs["nothing"].result is None
    assert (jobs["cut"].result, jobs["cut"].progress_message) == ("ab?", '{"step":2}')
    assert jobs["null"].progress_message == "halfway"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda redis: redis.hset("bull:q:A", "opts", "{not json"),
        lambda redis: redis.hset("bull:q:A", "timestamp", "soon"),
        lambda redis: redis.hset("bull:q:A", "timestamp", "9" * 30),
        lambda redis: redis.hdel("bull:q:A", "name"),
        lambda redis: redis.set("bull:q:A", "text"),
        lambda redis: redis.set("bull:q:A:dependencies", "text"),
    ],
)
def test_corrupt_job_costs_one_node(bull6, broker, spoil):
    bull6.add(node("P", node("A"), node("B")))
    spoil(bull6.redis)
    flow = broker.flow("P", "q")
    assert (flow.jobs["bull:q:A"].problem, flow.jobs["bull:q:B"].state) == ("malformed", "waiting")
    assert not flow.complete
    with pytest.raises(bq.BqflowError, match=r"cannot be read|not a job"):
        broker.flow("A", "q")


@pytest.mark.parametrize("data", [b"{cut", b"\xff\xfe", b"[" * 5000 + b"]" * 5000, b"NaN"])
def test_data_that_cannot_be_parsed_is_kept_as_text(bull6, broker, data, tmp_path):
    bull6.add(node("P", node("A")))
    bull6.redis.hset("bull:q:A", "data", data)
    flow = broker.flow("P")
    assert flow.jobs["bull:q:A"].data == data.decode(errors="replace")
    assert bq.load(flow.save(tmp_path / "flow.json")).jobs == flow.jobs


def test_large_payloads_and_their_limits(bull6, broker, monkeypatch):
    bull6.add(node("P", node("A"), node("B")))
    text = "x" * 10 * 2**20
    bull6.redis.hset("bull:q:A", "data", json.dumps(text))
    assert broker.flow("P").jobs["bull:q:A"].data == text

    with monkeypatch.context() as patch:
        patch.setattr("bqflow_widget.brokers.bullmq.redis.pipeline_reads.MAX_PAYLOAD_BYTES", 2**20)
        flow = broker.flow("P")
    assert [job.id for job in flow.jobs.values() if not job.has_payloads] == ["A"]
    assert [finding.keys for finding in flow.findings] == [("bull:q:A",)]

    for limit in ("decoding.MAX_LOAD_BYTES", "redis.connection.MAX_REPLY_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(f"bqflow_widget.brokers.bullmq.{limit}", 2**20)
            with pytest.raises(bq.BqflowError, match="payloads=False"):
                broker.flow("P")
            assert len(broker.flow("P", payloads=False).jobs) == 3


def test_long_log_is_cut_to_its_end(bull6):
    bull6.add(node("A"))
    bull6.redis.rpush("bull:q:A:logs", *range(5000))
    details = bull6.connect().details("bull:q:A")
    lines = [line.message for line in details.logs]
    assert (lines[0], lines[1], lines[-1]) == ("(4,000 earlier lines not read)", "4000", "4999")
    assert details.raw["opts"]["jobId"] == "A"


def test_max_jobs_bounds_the_read(latest_bull):
    latest_bull.add(large_flow(3, 20))
    flow = latest_bull.connect().flow("fetch-2-5", max_jobs=10)
    assert (len(flow.jobs), flow.root.id, flow.complete) == (10, "report", False)


def test_queue_that_a_user_may_not_read_is_unavailable_and_not_missing(bull6):
    bull6.add(node("P", node("A", queue="secret"), node("B", delay=600_000)))
    broker = bull6.connect(bull6.user("~bull:q:* +@all"))
    flow = broker.flow("P")
    assert (flow.jobs["bull:secret:A"].problem, flow.why().status) == ("unreadable", "unknown")
    assert flow.jobs["bull:q:B"].state == "delayed"
    assert not broker.flows().complete
    with pytest.raises(bq.AuthError, match="not among the keys that this user may read"):
        broker.flow("A", "secret")


def test_flows_lists_running_and_finished_flows_and_says_when_bounded(bull):
    bull.add(node("done", node("A")))
    bull.drain()
    bull.add(node("ready", node("B")), node("alone", queue="plain"))
    bull.drain(most=1)
    bull.add(*[node(f"p{n}", node(f"c{n}", queue="work")) for n in range(4)])
    bull.fill("plain", 50)
    broker = bull.connect()
    statuses = {flow.root.rpartition(":")[2]: flow.status for flow in broker.flows()}
    assert statuses == {"done": "done", **dict.fromkeys(["ready", "p0", "p1", "p2", "p3"], "stuck")}
    few = broker.flows(limit=3)
    assert ([flow.status for flow in few], few.complete) == (["stuck"] * 5, False)
    assert "1 of them blocked" in few.notes[0].message
    assert len(broker.flows(limit=30)) == 6


def test_the_search_for_queues_goes_through_every_key(bull6, monkeypatch):
    bull6.add(*[node(f"p{n}", node("c", queue=f"q{n}")) for n in range(20)])
    monkeypatch.setattr("bqflow_widget.brokers.bullmq.redis.discovery._SCAN_PAGE", 5)
    assert len(bull6.connect().find(name="c")) == 20


def test_live_view_needs_no_poll_and_no_scripts(bull):
    bull.add(node("P", node("A", queue="work")))
    with bull.connect(bull.user()).watch("P", poll=3600) as watch:
        updates = watch.checks(timeout=60)
        next(updates)
        bull.drain("work", {"A": "boom"})
        update = next(u for u in updates if any(event.kind == "failed" for event in u.events))
        assert update.flow.jobs[bull.key("A", "work")].state == "failed"
        assert [e.error for e in update.events if e.kind == "failed"] == ["boom"]
        bull.call("A", "retry", queue="work")
        bull.on_queue("work", "pause")
        assert next(u for u in updates if u.flow.why().blockers[0].cause == "paused")


def test_password_and_database():
    password = "p@ss/w:rd#1"
    with driven_bullmq("--requirepass", password, password=password, db=3) as bull:
        bull.add(node("P", node("A")))
        bull.idle_worker()
        place, secret = bull.url.removeprefix("redis://"), "p%40ss%2Fw%3Ard%231"
        for url in [
            f"redis://:{secret}@{place}/3",
            f"redis://default:{secret}@{place}?db=3",
            f"redis://{secret}@{place}/3",
            f"redis://{place}/3?password={secret}",
        ]:
            broker = bull.connect(url)
            assert broker.flow("A").why().status == "running"
            assert (broker.address, broker.has_credentials) == (f"{bull.url}/3", True)
        with pytest.raises(bq.JobNotFound, match=r"keys in database 3: end the URL with /3"):
            bull.connect(f"redis://:{secret}@{place}").flow("A")
        bull.redis.copy("bull:q:A", "bull:q:A", destination_db=0)
        bull.redis.execute_command("SWAPDB", 0, 3)
        elsewhere = bull.connect(f"redis://:{secret}@{place}/0").flow("P", "q")
        assert elsewhere.why().blockers[0].cause == "no-worker"


def test_tls_with_a_private_authority(tmp_path):
    with tls_bullmq(tmp_path) as (bull, url, authority):
        broker = bull.connect(url, ca=authority, writable=True)
        broker.add(node("P", node("A")))
        bull.work()
        assert broker.wait("P", "done").root.result == "ok"
        with pytest.raises(bq.BrokerUnavailable, match=r"certificate.*ca="):
            bull.connect(url).flow("P")
        with pytest.raises(bq.BrokerUnavailable, match="rediss://"):
            bull.connect(url.replace("rediss", "redis"), timeout=2).flow("P")
        with pytest.raises(bq.BrokerUnavailable, match="redis:// if it has no TLS"):
            bull.connect(bull.url.replace("redis", "rediss"), timeout=0.5).flow("P")


@pytest.fixture(scope="module")
def cluster():
    with redis_cluster() as servers:
        yield servers


@pytest.mark.parametrize(("major", "prefix", "tag"), [(5, "{a}", ""), (6, "plain", "{a}")])
def test_cluster_is_entered_through_a_node_that_lacks_the_flow(cluster, major, prefix, tag):
    with driving(cluster[0], major, prefix=prefix, cluster=True) as bull:
        top, work = f"{tag}top", f"{tag}work"
        bull.add(node("P", node("A", queue=work), node("B", queue=work), queue=top))
        broker = bull.connect(writable=True)
        assert broker.flow("B").why().blockers[0].cause == "no-worker"
        assert [flow.root for flow in broker.flows()] == [f"{prefix}:{top}:P"]
        bull.work(top, work, errors={"A": "boom"})
        assert broker.wait("P", "stuck").root.state == "waiting-children"
        bull.until("A", "failed", work)
        bull.stop_workers(force=False)
        bull.work(top, work)
        bull.connect(writable=True).job("A", work).retry(confirm=True)
        assert broker.wait("P", "done").why().counts == {"completed": 3}
        created = bull.connect(writable=True).add(node("Q", node("C", queue=work), queue=top))
        assert broker.wait(created.root, "done").root.result == "ok"


def test_cluster_refuses_a_flow_across_slots_and_another_database(cluster):
    with bq.connect(cluster[0].url, writable=True) as broker:
        with pytest.raises(bq.InvalidInput, match="must share a hash tag"):
            broker.add(node("P", node("A", queue="{a}work"), queue="{b}top"))
        with pytest.raises(bq.InvalidInput, match="must share a hash tag"):
            broker.add(node("P"))
    with pytest.raises(bq.InvalidInput, match="only database 0"):
        bq.connect(f"{cluster[0].url}/2").flow("P")


def test_cluster_is_read_by_a_user_who_may_not_list_its_nodes(cluster):
    with driving(cluster[0], prefix="{a}ro", cluster=True) as bull, driving(cluster[1]) as other:
        bull.add(node("P", node("A")))
        other.user()
        broker = bull.connect(bull.user())
        assert len(broker.flow("A", "q").jobs) == 2
        assert "CLUSTER SLOTS" in broker.flows().notes[0].message
        with pytest.raises(bq.JobNotFound, match=r"CLUSTER SLOTS.*Give the queue"):
            broker.flow("A")
