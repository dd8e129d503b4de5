"""Situations that people report, each on a real broker of both versions."""

import time
from datetime import timedelta

import httpx

from tests.support.bunqueue import chain, eventually, node
from tests.support.outcomes import actions, errors, finding, outcome


def minutes_ago(minutes):
    return float(int((time.time() - 60 * minutes) * 1000))


def test_a_child_that_failed_its_last_attempt(bunqueue, read):
    bunqueue.push(node("P", node("A"), node("B")))
    bunqueue.fail(error="ECONNRESET"), bunqueue.complete()
    bunqueue.send("AddLog", id="A", message="dialling")
    flow = read("B")
    assert outcome(flow) == ("stuck", ("failed", "A"))
    (blocker,) = flow.why().blockers
    assert "ECONNRESET" in flow.why().headline
    assert actions(blocker) == [("retry", "A", True)]
    assert "failParentOnFailure" in blocker.prevention[-1]
    assert [line.message for line in flow.logs["A"]] == ["dialling"]
    assert flow.jobs["A"].stack[0] == "Error: ECONNRESET"
    assert not errors(flow)


def test_one_failure_late_among_as_many_children_as_a_flow_can_have(bunqueue, connect):
    bunqueue.push(node("P", *[node(f"c{n}") for n in range(9999)], queue="parents"))
    bunqueue.drain(errors={"c9876": "boom"})
    flow = connect(bunqueue).flow("c1")
    assert outcome(flow) == ("stuck", ("failed", "c9876"))
    assert "9,998 done, 1 failed" in flow.why().summary


def test_errors_that_differ_in_an_id_are_one_line(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(node("P", *[node(f"c{n}", name="fetch") for n in range(402)], queue="parents"))
    failures = {f"c{n}": f"timed out after {3000 + n} ms on shop {n:08x}" for n in range(400)}
    driver.drain(errors={**failures, "c400": "HTTP 500", "c401": "HTTP 404"})
    blockers = connect(driver).flow("P").why().blockers
    assert [(len(b.keys), b.detail) for b in blockers] == [
        (400, "timed out after … ms on shop …"),
        (1, "HTTP 500"),
        (1, "HTTP 404"),
    ]
    assert blockers[0].message.startswith("400 fetch jobs failed: ")


def test_a_paused_queue(bunqueue, read):
    bunqueue.push(node("P", node("A", queue="mail"), node("B", queue="mail", priority=2)))
    bunqueue.register_worker("mail")
    bunqueue.send("Pause", queue="mail")
    flow = read("P")
    assert outcome(flow) == ("stuck", ("paused", "A", "B"))
    assert "mail" in flow.why().headline
    assert actions(flow.why().blockers[0]) == [("resume_queue", "A", True)]
    assert (flow.jobs["A"].state, flow.jobs["B"].state) == ("waiting", "prioritized")


def test_no_worker(bunqueue, read):
    bunqueue.push(node("P", node("A", queue="gpu")))
    bunqueue.register_worker("another-queue")
    assert outcome(read("P")) == ("stuck", ("no-worker", "A"))


def test_an_unregistered_client_may_be_serving_the_queue(bunqueue, connect):
    bunqueue.fill("gpu", 1)
    bunqueue.pull("gpu")
    bunqueue.push(node("P", node("A", queue="gpu")))
    assert outcome(connect(bunqueue).flow("P")) == ("running", ("backlog", "A"))
    flow = connect(bunqueue, patience=0.0001).flow("P")
    assert outcome(flow) == ("unknown", ("unknown", "A"))
    assert "1 active" in " ".join(flow.why().blockers[0].evidence)


def test_a_backlog_gives_the_number_ahead(bunqueue, read):
    bunqueue.fill("q", 700)
    bunqueue.send("PUSH", queue="q", name="urgent", data={}, priority=5)
    time.sleep(0.002)
    bunqueue.push(node("P", node("A")))
    time.sleep(0.002)
    bunqueue.fill("q", 300)
    bunqueue.register_worker("q")
    flow = read("P")
    assert outcome(flow) == ("running", ("backlog", "A"))
    assert "701" in flow.why().detail


def test_limits_are_named_over_tcp_and_said_to_be_unseen_over_http(bunqueue, connect):
    bunqueue.register_worker("rated", "narrow")
    bunqueue.send("RateLimit", queue="rated", limit=1, duration=600_000)
    bunqueue.send("SetConcurrency", queue="narrow", limit=1)
    for queue in ("rated", "narrow"):
        bunqueue.fill(queue, 1)
        bunqueue.pull(queue)
    bunqueue.push(node("P", node("A", queue="rated"), node("B", queue="narrow")))
    flow = connect(bunqueue, tcp=True).flow("P")
    assert outcome(flow) == ("running", ("rate-limited", "A"), ("concurrency", "B"))
    rate, concurrency = flow.why().blockers
    assert "1 job in 10 min" in rate.explanation
    assert "limit of 1" in concurrency.message
    blind = connect(bunqueue).flow("P")
    assert outcome(blind) == ("running", ("backlog", "A"), ("backlog", "B"))
    assert "tcp=" in blind.why().blockers[0].evidence[-1]


def test_a_rate_limit_with_room_left_is_only_a_backlog(bunqueue, connect):
    bunqueue.register_worker("q")
    bunqueue.send("RateLimit", queue="q", limit=50, duration=600_000)
    bunqueue.fill("q", 1)
    bunqueue.complete()
    bunqueue.push(node("P", node("A")))
    assert outcome(connect(bunqueue, tcp=True).flow("P")) == ("running", ("backlog", "A"))


def test_delayed_and_between_attempts(bunqueue, read):
    retried = node("B", maxAttempts=3, backoff=300_000)
    bunqueue.push(node("P", node("A", delay=600_000), retried))
    bunqueue.fail(error="busy")
    flow = read("P")
    assert outcome(flow) == ("running", ("backoff", "B"), ("delayed", "A"))
    backoff, delayed = flow.why().blockers
    assert all(fact in backoff.explanation for fact in ("1 of 3", "busy"))
    assert "10 min" in delayed.message
    assert f"{flow.jobs['A'].due_at:%H:%M:%S}" in str(flow.why())


def test_an_active_job_whose_worker_died(bunqueue, connect):
    # The long grace period keeps the broker from taking the job back during the test.
    config = {"stallInterval": 300, "gracePeriod": 600_000}
    bunqueue.send("SetStallConfig", queue="q", config=config)
    bunqueue.push(node("P", node("A", maxAttempts=2)), node("last-try"))
    bunqueue.register_worker("q", name="dead")
    bunqueue.pull()
    bunqueue.pull()
    broker = connect(bunqueue)
    eventually(lambda: outcome(broker.flow("P")) == ("stuck", ("stalled", "A")))
    assert "heartbeat" in broker.flow("P").why().detail
    bunqueue.register_worker("q", name="spare")
    assert outcome(broker.flow("P")) == ("running", ("stalled", "A"))
    eventually(lambda: "attempt is the last" in broker.flow("last-try").why().detail)
    assert broker.flow("last-try").why().status == "stuck"


def test_a_worker_that_disconnects_gives_its_job_back(bunqueue, read):
    bunqueue.push(node("P", node("A")))
    bunqueue.official("""
        await new Promise((taken) => {
            new client.Worker("q", () => new Promise(() => taken()), { connection });
        });
    """)
    bunqueue.until("A", "waiting")
    eventually(lambda: not httpx.get(f"{bunqueue.url}/workers").json()["data"]["workers"])
    assert outcome(read("P")) == ("stuck", ("no-worker", "A"))


def test_a_parent_released_early(bunqueue, read):
    bunqueue.push(node("P", node("A", continueParentOnFailure=True), node("B", queue="slow")))
    bunqueue.register_worker("q")
    bunqueue.fail()
    bunqueue.until("P", "waiting")
    flow = read("B")
    released = [f.message for f in flow.findings if f.code == "released"]
    assert any("A failed with continueParentOnFailure" in message for message in released)
    assert not errors(flow)
    assert outcome(flow) == ("running", ("backlog", "P"))


def test_a_tolerated_failure(bunqueue, read):
    bunqueue.push(node("P", node("A", ignoreDependencyOnFailure=True), node("B")))
    bunqueue.fail(), bunqueue.complete(), bunqueue.complete()
    flow = read("A")
    assert outcome(flow) == ("done",)
    assert [group.keys for group in flow.why().tolerated] == [("A",)]
    assert not errors(flow)


def test_a_detach_is_no_fault(bunqueue, read):
    bunqueue.push(node("P", node("A"), node("B", queue="x"), node("C", queue="y")))
    bunqueue.complete()
    bunqueue.send("RemoveChildDependency", id="B")
    flow = read("A")
    assert (set(flow.jobs), errors(flow)) == ({"P", "A", "C"}, set())
    assert outcome(flow) == ("stuck", ("no-worker", "C"))


def test_a_cascade_is_traced_to_its_origin_and_repaired_from_there(bunqueue, read):
    bunqueue.push(node("G", node("P", node("A", failParentOnFailure=True))))
    bunqueue.fail(error="disk full")
    bunqueue.until("P", "failed")
    flow = read("G")
    assert outcome(flow) == ("stuck", ("failed", "A"))
    (blocker,) = flow.why().blockers
    assert [remedy.action for remedy in blocker.remedies] == ["retry", None, "retry", None]
    assert blocker.remedies[-1].replay
    assert actions(blocker) == [("retry", "A", True), ("retry", "P", False)]
    assert flow.jobs["P"].error == "Child job A failed: disk full"
    bunqueue.send("MoveToWait", id="A")
    assert actions(read("G").why().blockers[0]) == [("retry", "P", False)]
    bunqueue.complete()
    assert actions(read("G").why().blockers[0]) == [("retry", "P", True)]


def test_a_root_that_its_child_failed(bunqueue, read):
    bunqueue.push(node("P", node("A", failParentOnFailure=True)))
    bunqueue.fail()
    bunqueue.until("P", "failed")
    assert outcome(read("P")) == ("failed", ("failed", "A"))


def test_a_child_removed_on_completion_is_no_blocker(bunqueue, read):
    bunqueue.push(node("P", node("A", removeOnComplete=True), node("B")))
    bunqueue.complete(result={"rows": 3}), bunqueue.pull()
    flow = read("P")
    gone = flow.jobs["A"]
    assert (gone.state, gone.succeeded, gone.result) == ("missing", True, {"rows": 3})
    assert (errors(flow), flow.complete) == (set(), True)
    assert outcome(flow) == ("running", ("active", "B"))
    bunqueue.send("ACK", id="B")
    bunqueue.complete()
    assert (outcome(read("P")), errors(read("P"))) == (("done",), set())


def test_a_removed_child_that_returned_nothing_is_not_blamed(bunqueue, read):
    bunqueue.push(node("P", node("A", removeOnComplete=True), node("B")))
    bunqueue.send("ACK", id=bunqueue.pull())
    bunqueue.pull()
    flow = read("P")
    assert outcome(flow) == ("unknown", ("unknown", "A"), ("active", "B"))
    assert not errors(flow)


def test_a_child_that_is_gone_but_awaited(bunqueue, read):
    bunqueue.push(node("P", node("A"), node("B", removeOnFail=True), node("C")))
    bunqueue.send("Cancel", id="A")
    bunqueue.fail(), bunqueue.complete()
    flow = read("C")
    assert outcome(flow) == ("stuck", ("missing", "A", "B"))
    assert (errors(flow), flow.jobs["A"].state) == ({"missing"}, "missing")
    (blocker,) = flow.why().blockers
    assert not actions(blocker)
    assert blocker.remedies[0].replay


def test_a_parent_that_the_broker_stranded(bunqueue, read):
    early, late = node("A", removeOnComplete=True), node("B", ignoreDependencyOnFailure=True)
    bunqueue.push(node("P", early, late))
    bunqueue.complete()
    time.sleep(0.3)  # The broker must look at P once before B fails.
    bunqueue.fail()
    assert outcome(read("P")) == ("stuck", ("stranded", "P"))


def test_jobs_that_wait_for_each_other(bunqueue, read):
    bunqueue.push(node("P", node("A")))
    bunqueue.send("Cancel", id="A")
    bunqueue.send("PUSH", queue="q", name="A", data={}, jobId="A", dependsOn=["P"])
    flow = read("P")
    assert outcome(flow) == ("stuck", ("cycle", "A", "P"))
    assert errors(flow) == {"cycle", "backlink"}


def test_a_parent_that_will_soon_be_deleted(bunqueue, read, connect):
    bunqueue.push(node("P", node("A"), timestamp=minutes_ago(50)))
    flow = read("A")
    assert "in 10 min" in finding(flow, "expires").message
    assert "PostgreSQL" not in finding(flow, "expires").message
    assert "P in 10 min" in flow.why().summary
    assert flow.why().expires_at == flow.root.created_at + timedelta(hours=1)
    assert connect(bunqueue, storage="postgres").flow("A").why().expires_at is None


def test_null_unfinished_and_no_longer_stored_read_differently(bunqueue, read):
    steps = node("gone", removeOnComplete=True), node("null"), node("void"), node("todo")
    bunqueue.push(chain(*steps))
    bunqueue.complete(), bunqueue.complete(result=None)
    bunqueue.send("ACK", id=bunqueue.pull())
    bunqueue.until("todo", "waiting")
    flow = read("todo")
    assert {key: job.result_status for key, job in flow.jobs.items()} == {
        "gone": "not-stored",
        "null": "returned",
        "void": "no-result",
        "todo": "not-finished",
    }
    assert not errors(flow)
    assert outcome(flow) == ("stuck", ("no-worker", "todo"))


def test_an_old_failure_is_history(bunqueue, read):
    bunqueue.push(node("P", node("A")))
    bunqueue.fail(error="boom")
    bunqueue.send("MoveToWait", id="A")
    assert read("A").jobs["A"].error is None
    bunqueue.complete(), bunqueue.complete()
    flow = read("A")
    assert (outcome(flow), flow.jobs["A"].error) == (("done",), None)
    assert "boom" in [step.error for step in flow.jobs["A"].timeline]
    assert "tolerated" not in flow.why().summary


def test_the_last_error_is_known_past_the_end_of_the_timeline(bunqueue, read):
    bunqueue.push(node("P", node("A", maxAttempts=12, backoff=0)))
    for attempt in range(1, 13):
        bunqueue.fail(error=f"try {attempt}")
    job = read("P").jobs["A"]
    assert (job.error, job.timeline_complete) == ("try 12", False)


def test_a_job_that_is_due_after_its_parent_expires(bunqueue, read, connect):
    bunqueue.push(node("G", node("P", node("A", delay=7_200_000))))
    flow = read("G")
    assert outcome(flow) == ("stuck", ("delayed", "A"))
    (blocker,) = flow.why().blockers
    assert all(fact in blocker.explanation for fact in ("2 h", "G", "1 h"))
    assert actions(blocker) == [("promote", "A", True)]
    assert connect(bunqueue, storage="postgres").flow("G").why().status == "running"


def test_a_failed_job_that_the_broker_will_retry(bunqueue, read):
    config = {"autoRetry": True, "autoRetryInterval": 600_000, "maxAutoRetries": 2}
    bunqueue.send("SetDlqConfig", queue="q", config=config)
    bunqueue.push(node("P", node("A")), node("alone", node("done", queue="x")))
    bunqueue.complete("x")
    bunqueue.fail(), bunqueue.fail()
    flow = read("P")
    assert outcome(flow) == ("running", ("backoff", "A"))
    assert "10 min" in flow.why().headline
    assert "dead-letter queue" in str(flow.why())
    assert actions(flow.why().blockers[0]) == [("retry", "A", True)]
    assert outcome(read("alone")) == ("running", ("backoff", "alone"))


def test_a_paused_group(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(node("P", node("A", groupId="eu"), node("B", groupId="us")))
    driver.register_worker("q")
    driver.send("PauseGroup", queue="q", groupId="eu")
    flow = connect(driver, tcp=True).flow("P")
    assert outcome(flow) == ("stuck", ("paused", "A"), ("backlog", "B"))
    assert not actions(flow.why().blockers[0])
    assert "group is paused" in connect(driver).flow("P").why().blockers[0].evidence[-1]


def test_a_tolerated_failure_below_a_root_that_was_dropped(bunqueue, read):
    bunqueue.push(node("P", node("A", ignoreDependencyOnFailure=True), removeOnComplete=True))
    bunqueue.fail(), bunqueue.complete()
    flow = read("A")
    assert outcome(flow) == ("unknown", ("unknown", "A"))
    assert not actions(flow.why().blockers[0])


def test_a_discarded_job_has_no_made_up_reason(bunqueue, read):
    bunqueue.push(node("P", node("A")))
    bunqueue.send("Discard", id="A")
    assert read("P").why().blockers[0].error.message == ""


def test_a_chain_whose_later_steps_may_have_been_deleted(bunqueue, read, connect):
    bunqueue.push(chain(node("s1", timestamp=minutes_ago(70))))
    bunqueue.complete()
    assert read("s1").why().status == "unknown"
    assert [flow.status for flow in connect(bunqueue).flows()] == ["unknown"]
    assert connect(bunqueue, storage="postgres").flow("s1").why().status == "done"
