"""Time as evidence, the queues ahead, and workers that Redis does not list."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

import bqflow_widget as bq
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import driving, node
from tests.support.bunqueue import eventually
from tests.support.verdicts import causes, verdict_with

NEVER = "() => new Promise(() => {})"
REMOVED = {"removeOnComplete": True}


def parent_of(*children):
    return node("P", *children, queue="parents")


def run(bull, handler, queue="q", **options):
    body = f"await worker(name, {handler}, options).waitUntilReady()"
    bull.js(body, name=queue, options=options)


def like_jobs_done(bull, number=20):
    """Their times are fixed, since a loaded machine would stretch them."""
    bull.fill("q", number)
    for job_id in bull.drain():
        ended = int(bull.stored(bull.key(job_id), "finishedOn"))
        bull.store(bull.key(job_id), "processedOn", ended - 5)


def test_a_worker_that_was_never_started_is_idle_after_the_patience(bull, tmp_path):
    bull.add(parent_of(node("A")))
    bull.idle_worker(name="mailer")
    assert causes(bull.connect().flow("A", "q").why()) == ("running", ["backlog"])
    broker = bull.connect(patience=0.2)
    verdict = verdict_with("idle-worker", broker, bull.key("A"))
    assert verdict.status == "stuck"
    assert "mailer" in str(verdict)

    flow = broker.flow("A", "q")
    flow.save(tmp_path / "flow.json")
    assert bq.load(tmp_path / "flow.json").why() == flow.why()
    assert [(f.status, f.cause) for f in broker.flows()] == [("stuck", "idle-worker")]


def test_a_worker_that_paused_itself_leaves_an_overdue_job(latest_bull):
    latest_bull.js(
        "const w = worker('q', async () => 1); await w.waitUntilReady(); await w.pause()"
    )
    latest_bull.add(parent_of(node("A", delay=50)))
    verdict = verdict_with("idle-worker", latest_bull.connect(patience=0.2), latest_bull.key("A"))
    assert "overdue" in verdict.detail


def test_a_job_that_is_removed_between_two_looks_is_no_sign_of_a_worker(latest_bull):
    bull = latest_bull
    bull.add(parent_of(node("A")), node("other"))
    bull.idle_worker()
    verdict_with("idle-worker", bull.connect(patience=0.2), bull.key("A"))
    with bull.connect(patience=0.2).watch(bull.key("A"), poll=0.05) as watch:
        checks = watch.checks(timeout=60)
        next(checks)
        bull.call("other", "remove")
        removed_at = datetime.now(UTC)
        for update in checks:
            assert causes(update.flow.why()) == ("stuck", ["idle-worker"])
            if update.flow.captured_at > removed_at + timedelta(seconds=1):
                break


def test_a_watched_flow_turns_stuck_by_time_alone(latest_bull):
    latest_bull.add(parent_of(node("A")))
    latest_bull.idle_worker()
    flow = latest_bull.connect().flow("A", "q")
    assert flow.why().status == "running"
    with latest_bull.connect(patience=0.5).watch(flow, poll=0.1) as watch:
        assert any(u.flow.why().status == "stuck" for u in watch.checks(timeout=20))
        assert causes(watch.flow.why()) == ("stuck", ["idle-worker"])


def test_a_handler_that_never_returns_is_hung(bull):
    like_jobs_done(bull)
    bull.add(parent_of(node("A", name="other")))
    run(bull, NEVER)
    verdict = verdict_with("hung", bull.connect(patience=0.03), bull.key("A"))
    assert verdict.status == "stuck"
    assert "probably" in verdict.headline
    assert all(fact in verdict.detail for fact in ("20 ", "5 ms"))
    assert causes(bull.connect().flow("A", "q").why()) == ("running", ["active"])


def test_a_hung_job_is_hung_whether_its_unlisted_worker_lives_or_not(latest_bull):
    like_jobs_done(latest_bull)
    latest_bull.add(parent_of(node("A", name="other")))
    key = latest_bull.key(latest_bull.take())
    latest_bull.stop_workers()
    latest_bull.started_an_hour_ago(key)
    assert causes(latest_bull.connect().flow(key).why()) == ("stuck", ["hung"])


def test_bulls_option_timeout_does_not_excuse_a_hung_job(latest_bull):
    like_jobs_done(latest_bull)
    latest_bull.add(parent_of(node("A", name="other", attempts=3, timeout=1000)))
    key = latest_bull.key(latest_bull.take())
    latest_bull.started_an_hour_ago(key)
    assert causes(latest_bull.connect().flow(key).why()) == ("stuck", ["hung"])


def test_a_concurrency_limit_of_0_is_named_and_not_its_idle_workers(latest_bull):
    latest_bull.on_queue("q", "setGlobalConcurrency", 0)
    latest_bull.add(parent_of(node("A", timestamp=1_000_000)))
    latest_bull.work()
    verdict = verdict_with("concurrency", latest_bull.connect(), latest_bull.key("A"))
    assert (verdict.status, "limit of 0" in verdict.headline) == ("stuck", True)


def test_a_long_job_is_not_hung_while_its_progress_moves(latest_bull):
    like_jobs_done(latest_bull)
    latest_bull.add(parent_of(node("A", name="other")))
    key = latest_bull.key(latest_bull.take())
    latest_bull.started_an_hour_ago(key)
    broker = latest_bull.connect()
    assert causes(broker.flow(key).why()) == ("stuck", ["hung"])
    latest_bull.call("A", "updateProgress", {"rows": 7})
    assert causes(broker.flow(key).why()) == ("running", ["active"])


@pytest.mark.parametrize(("name", "others"), [("other", 4), ("unlike", 20)])
def test_a_long_job_with_too_few_like_it_keeps_running(latest_bull, name, others):
    like_jobs_done(latest_bull, others)
    latest_bull.add(parent_of(node("A", name=name)))
    key = latest_bull.key(latest_bull.take())
    latest_bull.started_an_hour_ago(key)
    verdict = latest_bull.connect().flow(key).why()
    assert causes(verdict) == ("running", ["active"])
    assert "1 h" in verdict.detail


def test_a_job_behind_another_flows_job_is_stuck_only_if_that_is_hung(bull6):
    like_jobs_done(bull6)
    bull6.fill("q", 1)
    holder = bull6.key(bull6.take())
    bull6.add(parent_of(node("A", timestamp=1_000_000)))
    bull6.redis.delete("bull:q:events", "bull:q:failed")
    bull6.redis.hincrby(holder, "processedOn", -3_600_000)
    broker = bull6.connect(patience=0.2)
    verdict = verdict_with("idle-worker", broker, bull6.key("A"))
    assert "hung" in verdict.detail
    bull6.redis.hset(holder, "name", "unlike")
    assert causes(broker.flow("A", "q").why()) == ("running", ["backlog"])


def test_the_moment_between_two_stall_checks_does_not_make_a_flow_stuck(bull6):
    bull6.add(parent_of(node("A")))
    bull6.take()
    bull6.stop_workers()
    bull6.unlock(bull6.key("A"))
    bull6.idle_worker()
    bull6.forget_stall_check()

    def check_for_stalls(progress):
        if progress.stage == "Looking again at the queues":
            bull6.redis.set("bull:q:stalled-check", 1, px=600_000)

    broker = bull6.connect()
    assert causes(broker.flow("A", "q").why()) == ("stuck", ["stalled"])
    flow = broker.flow("A", "q", progress=check_for_stalls)
    assert causes(flow.why()) == ("running", ["stalled"])


def test_a_stall_that_no_worker_checks_for_is_stuck(bull):
    bull.add(parent_of(node("A")))
    bull.take()
    bull.stop_workers()
    bull.unlock(bull.key("A"))
    bull.forget_stall_check()
    bull.work(skipStalledCheck=True)
    eventually(bull._worker_connections)
    verdict = bull.connect().flow("A", "q").why()
    assert causes(verdict) == ("stuck", ["stalled"])
    assert "checks for stalled jobs" in verdict.detail

    bull.work(stalledInterval=600_000)
    eventually(lambda: bull.checks_stalls())
    assert causes(bull.connect().flow("A", "q").why()) == ("running", ["stalled"])


def test_a_frozen_process_is_stuck_though_redis_lists_it(bull6):
    bull6.add(parent_of(node("A"), node("B")))
    with driving(bull6.server) as frozen:
        run(frozen, NEVER, lockDuration=1000, stalledInterval=1000)
        bull6.until("A", "active")
        frozen.process.send_signal(signal.SIGSTOP)
        broker = bull6.connect(patience=0.2)
        expected = ("stuck", ["stalled", "idle-worker"])
        eventually(lambda: causes(broker.flow("A", "q").why()) == expected)


def test_a_draining_backlog_is_running_with_its_rate(latest_bull):
    latest_bull.js("await queue('q').addBulk(Array(2000).fill({ name: 'x', opts }))", opts=REMOVED)
    latest_bull.add(parent_of(node("A", timestamp=1_000_000)))
    run(latest_bull, "() => new Promise((done) => setTimeout(done, 30))")
    eventually(lambda: latest_bull.on_queue("q", "getWaitingCount") < 1990)
    verdict = latest_bull.connect().flow("A", "q").why()
    assert causes(verdict) == ("running", ["backlog"])
    assert "a minute" in verdict.detail


def test_a_paused_queue_ahead_is_stuck(bull):
    bull.add(parent_of(node("A")))
    bull.take()
    bull.on_queue("parents", "pause")
    verdict = bull.connect().flow("A", "q").why()
    assert causes(verdict) == ("stuck", ["paused", "active"])
    assert "parents" in verdict.headline
    remedy = verdict.blockers[0].remedies[0]
    assert (remedy.action, remedy.key) == ("resume_queue", bull.key("P", "parents"))


def test_an_unserved_queue_ahead_is_a_warning(latest_bull):
    latest_bull.add(parent_of(node("A")))
    latest_bull.take()
    flow = latest_bull.connect().flow("A", "q")
    assert flow.why().status == "running"
    assert [w.code for w in flow.why().warnings] == ["no-worker-ahead"]
    assert flow.findings == flow.why().warnings
    assert "parents" in flow.why().warnings[0].message
    latest_bull.idle_worker("parents")
    assert latest_bull.connect().flow("A", "q").why().warnings == ()


def test_a_worker_whose_name_redis_refuses_still_counts(bull):
    bull.add(parent_of(node("A"), node("B")))
    run(bull, NEVER, name="Audio Processor")
    bull.until("A", "active")
    assert causes(bull.connect().flow("A", "q").why()) == ("running", ["backlog", "active"])


def test_movement_proves_a_worker_with_no_client_name(bull6):
    bull6.fill("q", 2000)
    bull6.add(parent_of(node("A")))
    with driving(bull6.server, **login(bull6, "~* +@all -client|setname")) as nameless:
        run(nameless, "() => new Promise((done) => setTimeout(done, 20))")
        eventually(lambda: bull6.redis.zcard("bull:q:completed"))
        assert not bull6._worker_connections()
        broker = bull6.connect()
        seen = []
        eventually(lambda: seen.append(broker.flow("A", "q").why()) or seen[-1].status == "running")
        assert {verdict.status for verdict in seen} <= {"unknown", "running"}


def login(bull, rules):
    bull.user(rules)
    return {"username": "guest", "password": "open"}


def test_movement_decides_where_workers_cannot_be_listed(bull6):
    bull6.add(parent_of(node("A"), node("B")))
    url = bull6.user()
    assert bull6.connect(url).flow("B", "q").why().status == "unknown"
    verdict = verdict_with("no-worker", bull6.connect(url, patience=0.1), bull6.key("B"))
    assert "taking jobs" in verdict.headline
    bull6.take()
    assert causes(bull6.connect(url).flow("B", "q").why()) == ("running", ["backlog", "active"])


@pytest.mark.parametrize(
    ("queue", "options", "words"),
    [
        ("emails", {"prefix": "app:prod"}, "prefix 'app:prod'"),
        ("email", {}, "queue email,"),
        ("Emials", {}, "Emials"),
    ],
)
def test_the_likely_slip_is_named(bull6, queue, options, words):
    bull6.add(parent_of(node("A", queue="emails")))
    bull6.idle_worker(queue, **options)
    verdict = bull6.connect().flow("A", "emails").why()
    assert causes(verdict) == ("stuck", ["no-worker"])
    assert words in verdict.detail


def test_a_worker_in_another_database_is_named(bull6):
    bull6.add(parent_of(node("A")))
    with driving(bull6.server, db=3) as elsewhere:
        elsewhere.idle_worker()
        assert "database 3" in bull6.connect().flow("A", "q").why().detail


def test_a_workers_limiter_is_named_while_another_job_is_active(bull):
    bull.add(parent_of(node("A"), node("B")))
    run(bull, NEVER, concurrency=5, limiter={"max": 1, "duration": 600_000})
    bull.until("A", "active")
    verdict = bull.connect().flow("B", "q").why()
    assert causes(verdict) == ("running", ["rate-limited", "active"])
    assert "add workers" not in str(verdict)


def test_round_trips_for_facts_do_not_grow_with_the_queues(bull6, monkeypatch):

    bull6.add(parent_of(*[node(f"A{n}", queue=f"q{n}", priority=n % 2) for n in range(150)]))
    broker = bull6.connect()
    jobs = [job for job in broker.flow("P", "parents").jobs.values() if job.id != "P"]
    sends, send = [], NodeConnection.send
    monkeypatch.setattr(NodeConnection, "send", lambda *args: sends.append(1) or send(*args))

    def round_trips(pending):
        sends.clear()
        reader = broker._backend.reader(Task())
        assert len(reader.facts(pending).queues) == len(pending)
        assert len(reader.activity(pending, timedelta(seconds=1))) == len(pending)
        return len(sends)

    assert round_trips(jobs) == round_trips(jobs[:2]) <= 8


def test_one_paused_queue_in_a_thousand_is_found(latest_bull):
    latest_bull.add(*[node(f"P{n}", node("A", queue=f"t{n}"), queue=f"t{n}") for n in range(1000)])
    latest_bull.on_queue("t999", "pause")
    flows = latest_bull.connect().flows(status="stuck")
    assert (flows[0].root, flows[0].cause) == (latest_bull.key("P999", "t999"), "paused")
    assert [flow.cause for flow in flows[1:]] == ["no-worker"] * 999
