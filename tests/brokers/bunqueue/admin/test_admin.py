"""Bunqueue's queues, single jobs, crons and health."""

import json
import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest

import bqflow_widget as bq
from bqflow_widget.brokers.bunqueue.admin import BunqueueAdmin
from tests.creation.inputs import job, pushed, stored, writable
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.proxy import http_reply, proxy_to

WRITES = {
    "add_job": ("q",),
    "add_jobs": ("q", [{}]),
    "add_cron": ("name", "q"),
    "add_webhook": ("http://127.0.0.1/", "job.failed"),
    "promote_jobs": ("q",),
    "resume_queue": ("q",),
    "set_rate_limit": ("q", 1),
    "clear_rate_limit": ("q",),
    "set_concurrency": ("q", 1),
    "clear_concurrency": ("q",),
    "set_stall_config": ("q",),
    "set_dlq_config": ("q",),
}
READS = {
    **dict.fromkeys(["health", "ping", "storage", "workers", "queues", "crons", "webhooks"], ()),
    **dict.fromkeys(
        ["queue_counts", "is_paused", "stall_config", "dlq", "dlq_stats", "dlq_config"], ("q",)
    ),
}


def recent(moment):
    return abs(datetime.now(UTC) - moment) < timedelta(minutes=5)


def test_health_storage_and_workers(bunqueue, broker):
    bunqueue.push(node("a"))
    bunqueue.register_worker("q", "mail", name="mailer")
    eventually(lambda: broker.health().jobs["waiting"])
    health = broker.health()
    assert (health.ok, health.status, health.storage) == (True, "healthy", None)
    assert health.version == bunqueue.send("Hello")["version"]
    assert health.jobs["waiting"] == 1
    assert timedelta() < broker.ping() < timedelta(seconds=10)
    assert (broker.storage().disk_full, broker.storage().error) == (False, None)
    (worker,) = broker.workers()
    assert (worker.name, worker.queues, worker.status) == ("mailer", ("q", "mail"), "active")
    assert recent(worker.last_seen)
    assert (len(broker.workers("mail")), broker.workers("other")) == (1, [])


@pytest.mark.parametrize("status", [200, 503])
def test_a_degraded_broker_is_an_answer(latest_bunqueue, status):
    healthy = httpx.get(f"{latest_bunqueue.url}/health").json()
    storage = {"diskFull": True, "error": "disk is full", "since": 1_798_220_843_500}
    body = json.dumps(
        healthy | {"ok": False, "status": "degraded", "storage": storage, "uptime": 90}
    )
    with proxy_to(latest_bunqueue.server.port) as proxy, bq.connect(proxy.url) as broker:
        proxy.on_request = lambda data: http_reply(status, body)
        health = broker.health()
    assert (health.ok, health.storage.disk_full) == (False, True)
    assert (health.uptime, health.storage.since.year) == (timedelta(seconds=90), 2026)


def test_a_reply_of_another_shape_or_a_failure_is_an_error(latest_bunqueue):
    bodies = ["null", "[1]", '{"ok":true}', '{"ok":true,"data":7}', '{"ok":false,"error":"no"}']
    with proxy_to(latest_bunqueue.server.port) as proxy, bq.connect(proxy.url) as broker:
        for body in bodies:
            proxy.on_request = lambda data, body=body: http_reply(200, body)
            for name, arguments in READS.items():
                with pytest.raises(bq.BrokerError if "false" in body else bq.BrokerUnavailable):
                    getattr(broker, name)(*arguments)


def test_health_needs_no_token_and_the_rest_do():
    with driven_bunqueue(token="letmein") as driver:
        with bq.connect(driver.url) as stranger:
            assert stranger.health().ok
            with pytest.raises(bq.AuthError):
                stranger.ping()
        with writable(driver, token="letmein") as broker:
            broker.set_concurrency("q", 3)
            assert broker.queue_limits("q").concurrency == 3
            assert len(broker.add(job("p", job("c"))).keys) == 2


def test_counts_and_resuming(bunqueue, broker):
    bunqueue.push(node("p", node("a", queue="a:b"), node("b", queue="a:b"), queue="a:b"))
    bunqueue.send("Pause", queue="a:b")
    # On PostgreSQL, counts and settings come from a cache that may lag.
    eventually(lambda: broker.queues()[0].paused and broker.queue_counts("a:b").paused)
    (summary,) = broker.queues()
    assert (summary.name, summary.paused, summary.counts["waiting"]) == ("a:b", True, 2)
    counts = broker.queue_counts(" a:b\n")
    assert (counts.paused, counts.waiting, counts.waiting_children) == (2, 0, 1)
    broker.resume_queue("a:b")
    assert bunqueue.send("IsPaused", queue="a:b")["paused"] is False
    assert bunqueue.pull("a:b") in ("a", "b")
    with pytest.raises(bq.ActionRefused, match="not paused"):
        broker.resume_queue("a:b")
    assert [(entry.target, entry.outcome) for entry in broker.record] == [
        ("a:b", "done"),
        ("a:b", "refused"),
    ]


def test_dead_letters(bunqueue, broker):
    assert (broker.dlq("q").total, broker.dlq_stats("q").oldest_entry) == (0, None)
    bunqueue.push(node("p", *[node(key, data={"secret": 1}) for key in "abc"]))
    bunqueue.drain("q", {key: f"boom {key}" for key in "abc"})
    page = eventually(lambda: (page := broker.dlq("q")).total == 3 and page)
    entry = next(entry for entry in page.entries if entry.key == "b")
    assert (entry.error, entry.parent, entry.data["secret"]) == ("boom b", "p", 1)
    assert entry.reason == entry.attempts[0].reason == "max_attempts_exceeded"
    assert recent(entry.entered_at)
    assert recent(entry.expires_at - timedelta(days=7))
    assert broker.dlq("q", limit=1, offset=1).entries == page.entries[1:2]
    stats = broker.dlq_stats("q")
    assert stats.total == stats.by_reason["max_attempts_exceeded"] == 3


def test_dlq_policy_keeps_retention_and_never_turns_auto_retry_on(bunqueue, broker):
    bunqueue.send(
        "SetDlqConfig", queue="q", config={"autoRetry": True, "maxAge": None, "maxEntries": 7}
    )
    eventually(lambda: broker.dlq_config("q").auto_retry)
    for change in ({"auto_retry": True}, {"max_auto_retries": 50}):
        with pytest.raises(bq.ActionRefused, match="only be turned off"):
            broker.set_dlq_config("q", **change)
    broker.set_dlq_config("q", auto_retry=False, auto_retry_interval=timedelta(days=30))
    eventually(lambda: not broker.dlq_config("q").auto_retry)
    config = broker.dlq_config("q")
    assert (config.auto_retry, config.auto_retry_interval) == (False, timedelta(days=30))
    assert (config.max_age, config.max_entries, config.max_auto_retries) == (None, 7, 3)


def test_stall_settings_change_only_what_is_given(bunqueue, broker):
    before = bunqueue.send("GetStallConfig", queue="q")["config"]
    broker.set_stall_config("q", stall_interval=timedelta(minutes=2), enabled=False)
    eventually(lambda: not broker.stall_config("q").enabled)
    after = bunqueue.send("GetStallConfig", queue="q")["config"]
    assert after == before | {"stallInterval": 120_000, "enabled": False}
    assert broker.stall_config("q").stall_interval == timedelta(minutes=2)
    assert broker.record[-1].call == "set_stall_config(enabled=False, stall_interval=120000)"


def test_limits_hold_workers_back_until_cleared(bunqueue, broker):
    def can_pull():
        return bunqueue.send("PULL", queue="q")["job"] is not None

    bunqueue.fill("q", 6)
    broker.set_concurrency("q", 1)
    assert [can_pull(), can_pull()] == [True, False]
    eventually(lambda: broker.queue_limits("q").maxed)
    limits = broker.queue_limits("q")
    assert (limits.concurrency, limits.maxed, limits.rate_limit) == (1, True, None)
    broker.clear_concurrency("q")
    broker.set_rate_limit("q", 1, timedelta(hours=1))
    assert [can_pull(), can_pull()] == [True, False]
    eventually(lambda: broker.queue_limits("q").rate_limit)
    limits = broker.queue_limits("q")
    assert (limits.rate_limit, limits.rate_duration) == (1, timedelta(hours=1))
    broker.clear_rate_limit("q")
    assert can_pull()


def test_limits_are_not_read_from_another_brokers_port(latest_bunqueue):
    latest_bunqueue.fill("q", 1)
    with driven_bunqueue() as other, bq.connect(latest_bunqueue.url, tcp=other.tcp) as broker:
        other.fill("q", 1)
        with pytest.raises(bq.TargetMismatch):
            broker.queue_limits("q")


def test_promoting_leaves_blocked_jobs_blocked(bunqueue, broker):
    hour = 3_600_000
    bunqueue.push(node("p", *[node(key, delay=hour) for key in "abc"], delay=hour))
    assert [broker.promote_jobs("q", 1), broker.promote_jobs("q")] == [1, 2]
    assert [bunqueue.state(key) for key in "abcp"] == ["waiting"] * 3 + ["waiting-children"]


def test_a_job_is_the_one_that_the_http_route_makes(bunqueue, broker):
    body = {
        "data": {"name": "kept"},
        **{"priority": 3, "delay": 60_000, "maxAttempts": 2, "backoff": 50, "timeout": 900},
        **{"removeOnComplete": True, "removeOnFail": True, "durable": True, "lifo": True},
        **{"ttl": 90_000, "uniqueKey": "once", "tags": ["x"]},
    }
    httpx.post(f"{bunqueue.url}/queues/theirs/jobs", json=body | {"jobId": "t:1"})
    key = broker.add_job(
        "ours",
        {"name": "kept"},
        job_id="o:1",
        priority=3,
        delay=timedelta(minutes=1),
        attempts=2,
        backoff=50,
        timeout=900,
        remove_on_complete=True,
        remove_on_fail=True,
        durable=True,
        lifo=True,
        ttl=90_000,
        unique_key="once",
        tags=["x"],
    )
    ours, theirs = stored(bunqueue, key), stored(bunqueue, "t:1")
    own = {"id", "customId", "queue", "createdAt", "runAt", "lastHeartbeat", "timeline"}
    assert {name for name in ours | theirs if ours[name] != theirs[name]} <= own
    assert (key, round((ours["runAt"] - ours["createdAt"]) / 60_000)) == ("o:1", 1)
    assert broker.add_job("ours", unique_key="once") == key


def test_many_jobs(bunqueue, broker):
    jobs = [{"name": "a", "data": [1]}, {"data": "text", "opts": {"jobId": "b", "attempts": 7}}, {}]
    made = [stored(bunqueue, key) for key in broker.add_jobs("q", jobs)]
    assert [(each["name"], each["data"], each["maxAttempts"]) for each in made] == [
        ("a", [1], 3),
        ("default", "text", 7),
        ("default", {}, 3),
    ]
    assert made[1]["id"] == "b"
    assert broker.add_jobs("q", []) == []


def test_a_job_never_replaces_one_with_its_id(bunqueue, broker):
    bunqueue.push(node("p", node("failed"), node("done")))
    bunqueue.drain("q", {"failed": "boom"})
    for key, state in [("failed", "failed"), ("done", "completed"), ("p", "waiting-children")]:
        with pytest.raises(bq.ActionRefused, match="already exists"):
            broker.add_jobs("q", [{}, {"opts": {"jobId": key}}])
        assert bunqueue.state(key) == state
    assert pushed(bunqueue) == 3


def test_crons(bunqueue, broker):
    cron = broker.add_cron(
        "daily", "q", schedule=" 0  6 * * *\n", timezone="Asia/Tokyo", priority=2
    )
    assert (cron.schedule, cron.priority, cron.next_run.hour) == ("0 6 * * *", 2, 21)
    (listed,) = broker.crons()
    assert listed.model_dump(exclude={"priority"}) == cron.model_dump(exclude={"priority"})
    with pytest.raises(bq.ActionRefused, match="replace=True"):
        broker.add_cron("daily", "other", repeat_every=60_000)
    for bad in ({"schedule": "often"}, {"schedule": "0 6 * * *", "timezone": "Mars/Base"}):
        with pytest.raises(bq.ActionRefused, match="declined"):
            broker.add_cron("bad", "q", **bad)
    assert broker.crons() == [listed]
    broker.add_cron("daily", "q", repeat_every=timedelta(days=40), replace=True)
    assert [each.repeat_every for each in broker.crons()] == [timedelta(days=40)]
    broker.add_cron(
        "soon", "ticks", {"name": "n"}, repeat_every=50, max_limit=1, job_options={"attempts": 6}
    )
    made = stored(bunqueue, bunqueue.pull("ticks"))
    assert (made["name"], made["data"], made["maxAttempts"]) == ("default", {"name": "n"}, 6)


def test_replacing_a_cron_keeps_its_waiting_job(bunqueue, broker):
    broker.add_cron("tick", "q", repeat_every=3_600_000, immediately=True)
    eventually(lambda: pushed(bunqueue) == 1)
    broker.add_cron("tick", "q", repeat_every=7_200_000, prevent_overlap=True, replace=True)
    assert pushed(bunqueue) == 1


def test_every_method_is_a_read_or_a_guarded_write(latest_bunqueue):
    public = {name for name in dir(BunqueueAdmin) if not name.startswith("_")}
    assert public == {*READS, *WRITES, "queue_limits"}
    with (
        proxy_to(latest_bunqueue.tcp) as tcp,
        bq.connect(latest_bunqueue.url, tcp=tcp.port) as broker,
    ):
        for name, arguments in READS.items():
            getattr(broker, name)(*arguments)
        for name, arguments in WRITES.items():
            with pytest.raises(bq.ActionRefused, match="writable=True"):
                getattr(broker, name)(*arguments)
        assert [(entry.action, entry.outcome) for entry in broker.record] == [
            (name, "refused") for name in WRITES
        ]
        assert tcp.requests == []


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ('queue: cannot hold "/"', lambda b: b.queue_counts("q/jobs")),
        ("queue: expected text, got null", lambda b: b.resume_queue(None)),
        ("limit: expected a whole number from 1", lambda b: b.set_concurrency("q", 0)),
        ("limit: expected a whole number from 1", lambda b: b.set_rate_limit("q", None)),
        ("duration: expected milliseconds", lambda b: b.set_rate_limit("q", 1, "1s")),
        ("count: expected a whole number", lambda b: b.promote_jobs("q", -1)),
        ("limit: expected a whole number from 0 to 1,000", lambda b: b.dlq("q", 10**6)),
        ("Give a setting", lambda b: b.set_stall_config("q")),
        ("max_stalls: expected", lambda b: b.set_stall_config("q", max_stalls=True)),
        ("auto_retry: expected true or false", lambda b: b.set_dlq_config("q", auto_retry="no")),
        ("job_id: the job could not be read", lambda b: b.add_job("q", job_id="a b")),
        ("tags: expected a list of tags", lambda b: b.add_job("q", tags="x")),
        ("data.n: 18446744073709551616 is beyond", lambda b: b.add_job("q", {"n": 2**64})),
        ("data.__parentId: keys that", lambda b: b.add_job("q", {"__parentId": "p"})),
        ("jobs[1].opts.dlay: did you", lambda b: b.add_jobs("q", [{}, {"opts": {"dlay": 1}}])),
        ("jobs[0].delay: did you mean opts.delay?", lambda b: b.add_jobs("q", [{"delay": 1}])),
        (
            'jobs[1].opts.jobId: "a" is also the id of jobs[0]',
            lambda b: b.add_jobs("q", [{"opts": {"jobId": "a"}}] * 2),
        ),
        (
            "jobs[1000].opts.jobId: one call can choose at most 1,000",
            lambda b: b.add_jobs("q", ({"opts": {"jobId": f"j{n}"}} for n in range(1001))),
        ),
        ("jobs: more than 10,000 jobs", lambda b: b.add_jobs("q", [{}] * 10_001)),
        ("Give either schedule", lambda b: b.add_cron("c", "q")),
        ("Give either", lambda b: b.add_cron("c", "q", schedule="* * * * *", repeat_every=5)),
    ],
)
def test_bad_arguments_are_refused_before_any_request(offline, message, call):
    with pytest.raises(bq.InvalidInput, match="^" + re.escape(message)):
        call(offline)


def test_every_length_of_time_takes_a_timedelta(latest_bunqueue):
    hour, ms = timedelta(hours=1), 3_600_000
    options = {"delay": hour, "backoff": hour, "timeout": hour}
    with writable(latest_bunqueue) as broker:
        job = stored(latest_bunqueue, broker.add_job("q", ttl=2 * hour, **options))
        assert (job["backoff"], job["timeout"], job["ttl"]) == (ms, ms, 2 * ms)
        (key,) = broker.add_jobs("q", [{"opts": {"backoff": {"type": "fixed", "delay": hour}}}])
        assert stored(latest_bunqueue, key)["backoff"] == ms
        broker.add_cron("c", "q", repeat_every=hour, job_options=options | {"stallTimeout": hour})
        assert broker.record[-1].call.count(str(ms)) == 5
        broker.set_stall_config("q", grace_period=hour)
        assert broker.stall_config("q").grace_period == hour
