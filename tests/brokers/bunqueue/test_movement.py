"""Time as evidence, the queues ahead, and workers that do not register."""

import subprocess
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import bqflow_widget as bq
from bqflow_widget.cli import main
from bqflow_widget.demo import npm
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.verdicts import causes, verdict_with

# The broker's check for stalls, which runs every five seconds, never comes.
NO_STALL_CHECK = """
    const every = setInterval;
    globalThis.setInterval = (work, ms) => every(work, ms === 5000 ? 3_600_000 : ms);
"""


def parent_of(*children):
    return node("P", *children, queue="parents")


@contextmanager
def application(driver, body):
    """Runs JavaScript with the official `Worker` and a `connection`, until the block ends."""
    script = f"""
        import {{ Worker }} from "bunqueue/client";
        const connection = {{ host: "127.0.0.1", port: {driver.tcp} }};
        {body}
    """
    with subprocess.Popen([npm.bun(), "--eval", script], cwd=driver.server.folder) as process:
        try:
            yield
        finally:
            process.kill()


def like_jobs_done(driver, number=20):
    driver.fill("q", number)
    driver.drain()


@pytest.mark.parametrize("tcp", [False, True])
def test_a_worker_that_takes_nothing_is_idle_after_the_patience(bunqueue, connect, tcp, tmp_path):
    bunqueue.push(parent_of(node("A")))
    bunqueue.register_worker("q", name="mailer")
    assert causes(connect(bunqueue, tcp=tcp).flow("A").why()) == ("running", ["backlog"])
    broker = connect(bunqueue, tcp=tcp, patience=0.1)
    verdict = verdict_with("idle-worker", broker, "A")
    assert verdict.status == "stuck"
    assert "mailer" in str(verdict)

    flow = broker.flow("A")
    flow.save(tmp_path / "flow.json")
    assert bq.load(tmp_path / "flow.json").why() == flow.why()
    assert [(f.status, f.cause) for f in broker.flows()] == [("stuck", "idle-worker")]


def test_an_official_worker_that_paused_itself_is_idle(latest_bunqueue, connect):
    body = """
        const worker = new Worker("q", async () => 1, { connection });
        worker.on("completed", () => worker.pause());
    """
    latest_bunqueue.push(node("first"))
    with application(latest_bunqueue, body):
        latest_bunqueue.until("first", "completed")
        latest_bunqueue.push(parent_of(node("A", delay=500)))
        verdict = verdict_with("idle-worker", connect(latest_bunqueue, patience=0.2), "A")
    assert any("last took or finished a job" in line for line in verdict.blockers[0].evidence)


def test_wait_and_the_command_line_take_the_patience(latest_bunqueue, connect):
    latest_bunqueue.push(parent_of(node("A")))
    latest_bunqueue.register_worker("q")
    flow = connect(latest_bunqueue, patience=0.5).wait("A", timeout=30)
    assert causes(flow.why()) == ("stuck", ["idle-worker"])
    result = CliRunner().invoke(main, ["why", latest_bunqueue.url, "A", "--patience", "0.5"])
    assert (result.exit_code, "taking no jobs" in result.output) == (4, True)


@pytest.mark.parametrize("patience", [0, -1, "60", None, True, float("nan")])
def test_a_bad_patience_is_refused(patience):
    with pytest.raises(bq.InvalidInput, match="patience must be a number of seconds"):
        bq.connect("http://127.0.0.1:1", patience=patience)


def test_a_rate_limit_explains_a_still_queue(latest_bunqueue, connect):
    latest_bunqueue.fill("q", 1)
    latest_bunqueue.push(parent_of(node("A")))
    latest_bunqueue.register_worker("q")
    latest_bunqueue.send("RateLimit", queue="q", limit=1, duration=600_000)
    latest_bunqueue.complete()
    verdict = connect(latest_bunqueue, tcp=True, patience=0.001).flow("A").why()
    assert causes(verdict) == ("running", ["rate-limited"])


@pytest.mark.parametrize("tcp", [False, True])
def test_a_job_is_hung_unless_its_progress_moves(bunqueue, connect, tcp):
    like_jobs_done(bunqueue)
    bunqueue.push(parent_of(node("A", name="other")))
    bunqueue.register_worker("q")
    bunqueue.pull()
    broker = connect(bunqueue, tcp=tcp, patience=0.02)
    verdict = verdict_with("hung", broker, "A")
    assert verdict.status == "stuck"
    assert "20 similar jobs" in verdict.detail

    def advance(progress):
        if progress.stage == "Looking again at the queues":
            bunqueue.send("Progress", id="A", progress=20)

    bunqueue.send("Progress", id="A", progress=10)
    assert causes(broker.flow("A", progress=advance).why()) == ("running", ["active"])
    assert causes(verdict_with("hung", broker, "A")) == ("stuck", ["hung"])


def test_a_backlog_that_leaves_no_trace_is_seen_to_drain(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.send("PUSHB", queue="q", jobs=[{"name": "x", "data": {}, "removeOnComplete": True}] * 50)
    driver.push(parent_of(node("A")))
    driver.register_worker("q")
    broker = connect(driver, patience=0.05)
    verdict_with("idle-worker", broker, "A")

    def work(progress):
        if progress.stage == "Looking again at the queues":
            driver.complete()

    verdict = broker.flow("A", progress=work).why()
    assert causes(verdict) == ("running", ["backlog"])
    assert "a minute" in verdict.detail


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"maxAttempts": 1}, ("stuck", ["hung"])),
        ({"maxAttempts": 2}, ("running", ["active"])),
        ({"maxAttempts": 1, "ignoreDependencyOnFailure": True}, ("running", ["active"])),
    ],
)
def test_a_job_that_will_time_out_is_hung_only_if_that_stops_the_flow(
    latest_bunqueue, connect, options, expected
):
    driver = latest_bunqueue
    like_jobs_done(driver)
    driver.push(parent_of(node("A", name="other", timeout=600_000, **options)))
    driver.push(node("plain", name="other"))
    driver.register_worker("q")
    assert [driver.pull(), driver.pull()] == ["A", "plain"]
    broker = connect(driver, patience=0.02)
    verdict_with("hung", broker, "plain")
    verdict = broker.flow("A").why()
    assert (causes(verdict), "timeout" in str(verdict)) == (expected, True)


@pytest.mark.parametrize("short_lived", ["P", "A"])
def test_a_job_whose_ttl_has_ended_will_never_run(bunqueue, connect, short_lived):
    ttl = {short_lived: {"ttl": 1}}
    bunqueue.push(node("P", node("A", **ttl.get("A", {})), queue="parents", **ttl.get("P", {})))
    bunqueue.register_worker("q", "parents")
    broker = connect(bunqueue)
    verdict = verdict_with("expired", broker, "P")
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", (short_lived,))
    assert verdict.blockers[0].remedies[0].replay
    assert causes(broker.why("P")) == causes(verdict)

    if short_lived == "P":
        bunqueue.complete()
        bunqueue.until("P", "waiting")
    assert bunqueue.send("PULL", queue="q" if short_lived == "A" else "parents")["job"] is None


@pytest.mark.parametrize("short_lived", ["G", "P", "A"])
def test_a_job_that_is_due_after_a_ttl_ends_must_be_promoted(bunqueue, connect, short_lived):
    def ttl(job_id):
        return {"ttl": 600_000} if job_id == short_lived else {}

    late, in_time = node("A", delay=900_000, **ttl("A")), node("B", delay=300_000, ttl=400_000)
    bunqueue.push(node("G", node("P", late, in_time, **ttl("P")), **ttl("G")))
    bunqueue.register_worker("q")
    broker = connect(bunqueue, tcp=True, writable=True)
    for verdict in (broker.why("G"), broker.flow("G").why()):
        assert [(b.cause, b.keys, b.needs_person) for b in verdict.blockers] == [
            ("delayed", ("A",), True),
            ("delayed", ("B",), False),
        ]
        assert "ttl" in verdict.detail
        assert verdict.blockers[0].remedies[0].action == "promote"
    broker.job("A").promote()
    assert causes(broker.why("G")) == ("running", ["backlog", "delayed"])


def test_the_broker_deletes_a_job_that_came_due_after_its_ttl(bunqueue):
    bunqueue.push(node("P", node("A", delay=100, ttl=50), node("B", delay=200)))
    assert (bunqueue.complete(), bunqueue.state("P")) == ("B", "waiting-children")
    assert bunqueue.send("PULL", queue="q")["job"] is None


@pytest.mark.parametrize("tcp", [False, True])
def test_progress_that_is_no_number_reads_as_none(latest_bunqueue, connect, tcp):
    latest_bunqueue.push(node("A"))
    latest_bunqueue.send("Progress", id=latest_bunqueue.pull(), progress={"step": 1})
    assert connect(latest_bunqueue, tcp=tcp).flow("A").root.progress == 0


def test_a_parent_that_its_child_fails_is_no_sign_of_a_worker(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(parent_of(node("A")), node("other", node("B", queue="x", failParentOnFailure=True)))
    driver.register_worker("q")
    broker = connect(driver, patience=0.05)
    verdict_with("idle-worker", broker, "A")

    def fail(progress):
        if progress.stage == "Looking again at the queues":
            driver.fail("x")
            driver.until("other", "failed")

    assert causes(broker.flow("A", progress=fail).why()) == ("stuck", ["idle-worker"])
    assert driver.state("other") == "failed"


@pytest.mark.parametrize(
    ("listed", "limit", "tcp", "expected"),
    [
        (True, None, True, ("stuck", ["idle-worker"])),
        (True, None, False, ("stuck", ["idle-worker"])),  # HTTP hides limits, but not its silence.
        (False, None, True, ("stuck", ["no-worker"])),
        (True, 1, True, ("running", ["concurrency"])),
    ],
)
def test_an_abandoned_job_holds_a_place_only_under_a_limit(
    tmp_path, connect, listed, limit, tcp, expected
):
    (tmp_path / "preload.mjs").write_text(NO_STALL_CHECK)
    with driven_bunqueue(env={"BUN_OPTIONS": f"--preload={tmp_path / 'preload.mjs'}"}) as driver:
        driver.send("SetStallConfig", queue="q", config={"stallInterval": 50, "gracePeriod": 0})
        if limit:
            driver.send("SetConcurrency", queue="q", limit=limit)
        if listed:
            driver.register_worker("q")
        driver.fill("q", 1)
        driver.pull()
        driver.push(parent_of(node("A")))
        time.sleep(0.2)  # Past the stall interval and the patience.
        assert causes(connect(driver, tcp=tcp, patience=0.05).flow("A").why()) == expected


def test_a_queue_that_moves_has_a_worker_though_none_registered(bunqueue, connect):
    bunqueue.fill("q", 30)
    bunqueue.push(parent_of(node("A")))
    for _ in range(5):
        bunqueue.complete()
    bunqueue.pull()
    verdict = connect(bunqueue).flow("A").why()
    assert causes(verdict) == ("running", ["backlog"])
    assert all(fact in verdict.detail for fact in ("24 ", "a minute"))


def test_the_queues_ahead_are_looked_at(bunqueue, connect):
    bunqueue.push(node("G", parent_of(node("A")), queue="top"))
    bunqueue.register_worker("q", "top", "parent")
    bunqueue.pull()
    broker = connect(bunqueue)
    verdict = broker.flow("A").why()
    assert verdict.status == "running"
    assert [(w.code, w.keys) for w in verdict.warnings] == [("no-worker-ahead", ("P",))]
    assert "queue parent," in verdict.warnings[0].message
    bunqueue.send("Pause", queue="parents")
    verdict = broker.flow("A").why()
    assert causes(verdict) == ("stuck", ["paused", "active"])
    assert (verdict.blockers[0].keys, "parents" in verdict.headline) == (("P",), True)


@pytest.mark.parametrize(
    ("queue", "served", "named"),
    [
        ("emails", "email", True),
        ("send_mail", "sendMail", True),
        ("tenant-1", "tenant-2", False),
        ("shard-a", "shard-b", False),
        ("emails", "sms", False),
    ],
)
def test_a_queue_name_one_slip_away_is_named(latest_bunqueue, connect, queue, served, named):
    latest_bunqueue.push(parent_of(node("A", queue=queue)))
    latest_bunqueue.register_worker(served)
    verdict = connect(latest_bunqueue).flow("A").why()
    assert causes(verdict) == ("stuck", ["no-worker"])
    assert (f"queue {served}," in verdict.detail) == named


def test_a_retried_job_goes_to_the_back_of_the_line(bunqueue, connect):
    bunqueue.push(parent_of(node("A")))
    bunqueue.fail()
    bunqueue.fill("q", 300)
    bunqueue.send("MoveToWait", id="A")
    bunqueue.register_worker("q")
    assert " 300 " in connect(bunqueue).flow("A").why().detail
    bunqueue.fill("q", 400)
    assert " 300 " in connect(bunqueue).flow("A").why().detail


def test_a_thousand_queues_are_judged_with_one_second_look(latest_bunqueue, connect):
    driver, queues = latest_bunqueue, [f"t{n}" for n in range(1000)]
    driver.push(*[node(f"P-{q}", node(f"A-{q}", queue=q), queue=q) for q in queues])
    driver.register_worker(*queues)
    driver.send("Pause", queue="t999")
    flows = connect(driver, requests_per_minute=10**5).flows(status="stuck")
    assert [(flow.root, flow.cause) for flow in flows] == [("P-t999", "paused")]
    assert flows.complete

    stages = []
    impatient = connect(driver, patience=0.01, requests_per_minute=10**5)
    flows = impatient.flows(progress=lambda progress: stages.append(progress.stage))
    assert [flow.cause for flow in flows] == ["paused", *["idle-worker"] * 999]
    assert stages.count("Looking again at the queues") == 1

    pending = list(impatient.flow("A-t0").jobs.values())[:1]
    pending = [replace(pending[0], queue=q, state="waiting") for q in queues]
    spent = impatient._backend.http.budget.spent
    assert len(impatient._backend.reader(Task()).facts(pending).queues) == 1000
    assert impatient._backend.http.budget.spent - spent <= 10


def test_a_dead_workers_job_does_not_hide_that_a_later_queue_has_no_worker(bunqueue, connect):
    bunqueue.fill("parents", 1)
    bunqueue.pull("parents")
    bunqueue.push(parent_of(node("A")))
    bunqueue.register_worker("q")
    (warning,) = connect(bunqueue).why("A").warnings
    assert (warning.code, warning.keys) == ("no-worker-ahead", ("P",))
    assert "died" in warning.message
