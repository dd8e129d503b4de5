"""Situations that people report, each on both major versions."""

import time
from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bunqueue import eventually


def verdict_of(bull, job_id="P", **settings):
    return bull.connect(**settings).flow(job_id).why()


def outline(verdict):
    """The status, and each blocker's cause with the ids of its jobs."""
    causes = [(b.cause, [key.rpartition(":")[2] for key in b.keys]) for b in verdict.blockers]
    return verdict.status, causes


def codes(flow, severity=None):
    return [finding.code for finding in flow.findings if severity in (None, finding.severity)]


def actions(blocker):
    return [(remedy.action, remedy.key) for remedy in blocker.remedies if remedy.action]


def parent_of_one(**options):
    return node("P", node("A", queue="work", **options))


def test_failed_child_with_no_policy(bull):
    bull.add(node("P", node("A"), node("B")))
    bull.drain(errors={"A": "boom"})
    flow = bull.connect().flow("B")
    (blocker,) = flow.why().blockers
    assert outline(flow.why()) == ("stuck", [("failed", ["A"])])
    assert ("boom" in blocker.message, "1 of 1" in blocker.explanation) == (True, True)
    assert actions(blocker)[0] == ("retry", bull.key("A"))
    assert "failure policy" in blocker.prevention[-1]
    assert flow.jobs[bull.key("A")].stack[0] == "Error: boom"
    assert not flow.findings


def test_one_failure_among_thousands_of_children(bull):
    # On PostgreSQL, the children of one parent finish one at a time.
    width = 10_000 if bull.storage == "redis" else 1000
    bull.add(node("P", *[node(f"c{n}", queue="work") for n in range(width)]))
    bull.drain("work", {"c876": "late"})
    flow = bull.connect().flow("c1", "work")
    assert outline(flow.why()) == ("stuck", [("failed", ["c876"])])
    assert f"{width - 1:,} done, 1 failed" in flow.why().summary
    assert "c876" in flow.to_svg()
    assert bull.connect(bull.user()).flow("P", "q").jobs == flow.jobs


def test_three_hundred_stuck_flows_are_found_in_three_groups(bull):
    errors = ["ECONNRESET", "Disk full", "Bad credentials"]
    bull.add(*[node(f"p{n}", node(f"c{n}", queue=f"work{n % 6}")) for n in range(300)])
    for queue in range(6):
        bull.drain(f"work{queue}", {f"c{n}": errors[n % 3] for n in range(300)})
    bull.fill("work0", 3000)
    flows = bull.connect().flows()
    assert {flow.root for flow in flows} == {bull.key(f"p{n}") for n in range(300)}
    assert sorted((group.detail, len(group.flows)) for group in flows.groups) == [
        (error, 100) for error in sorted(errors)
    ]
    assert flows.complete


@pytest.mark.parametrize("pause_first", [True, False])
def test_paused_queue(bull, pause_first):
    steps = [lambda: bull.on_queue("work", "pause"), lambda: bull.add(parent_of_one())]
    for step in steps if pause_first else reversed(steps):
        step()
    bull.idle_worker("work")
    flow = bull.connect().flow("P")
    assert outline(flow.why()) == ("stuck", [("paused", ["A"])])
    assert "work" in flow.why().blockers[0].message
    assert flow.jobs[bull.key("A", "work")].state == "waiting"


def test_no_worker_and_unknown_where_workers_cannot_be_listed(redis_bull):
    redis_bull.add(parent_of_one())
    redis_bull.idle_worker("another")
    assert outline(verdict_of(redis_bull)) == ("stuck", [("no-worker", ["A"])])
    blind = redis_bull.connect(redis_bull.user()).flow("P").why()
    assert outline(blind) == ("unknown", [("unknown", ["A"])])
    assert "CLIENT LIST" in str(blind)


def test_backlog_counts_the_jobs_ahead(bull):
    bull.fill("work", 7)
    bull.add(parent_of_one())
    bull.fill("work", 3)
    bull.idle_worker("work", name="night-shift")
    verdict = verdict_of(bull)
    assert outline(verdict) == ("running", [("backlog", ["A"])])
    assert " 7 " in verdict.detail
    assert "night-shift" in str(verdict)


def test_prioritized_job_is_behind_all_plain_and_more_urgent_jobs(bull):
    bull.add(parent_of_one(priority=5), node("urgent", queue="work", priority=1))
    bull.fill("work", 3)
    bull.idle_worker("work")
    assert " 4 " in verdict_of(bull).detail


@pytest.mark.parametrize("kind", ["global", "worker", "by hand"])
def test_rate_limit(bull, kind):
    bull.fill("work", 2)
    bull.add(parent_of_one())
    if kind == "global":
        bull.on_queue("work", "setGlobalRateLimit", 2, 600_000)
    elif kind == "by hand":
        bull.on_queue("work", "rateLimit", 600_000)
    bull.work("work", **({"limiter": {"max": 2, "duration": 600_000}} if kind != "global" else {}))
    eventually(lambda: kind == "by hand" or bull.on_queue("work", "getCompletedCount") == 2)
    verdict = verdict_of(bull)
    assert outline(verdict) == ("running", [("rate-limited", ["A"])])
    words = {"global": "2 jobs per 10 min", "worker": "2 jobs per", "by hand": "10 min"}
    assert words[kind] in verdict.summary


def test_concurrency_limit(bull):
    bull.on_queue("work", "setGlobalConcurrency", 1)
    bull.fill("work", 1)
    bull.add(parent_of_one())
    bull.take("work")
    verdict = verdict_of(bull)
    assert outline(verdict) == ("running", [("concurrency", ["A"])])
    assert "limit of 1" in verdict.summary


def test_delayed_and_between_attempts(bull):
    retried = node("B", queue="work", attempts=3, backoff=600_000)
    bull.add(node("P", node("A", queue="work", delay=7_200_000), retried))
    bull.drain("work", {"B": "flaky"})
    bull.idle_worker("work")
    flow = bull.connect().flow("P")
    assert outline(flow.why()) == ("running", [("backoff", ["B"]), ("delayed", ["A"])])
    first, second = flow.jobs[bull.key("A", "work")], flow.jobs[bull.key("B", "work")]
    assert first.due_at - first.created_at == timedelta(hours=2)
    assert (second.attempts, second.max_attempts, second.error) == (1, 3, "flaky")
    assert "10 min" in flow.why().blockers[0].message
    assert "expires" not in codes(flow)


def test_active_job_whose_worker_died(bull):
    bull.add(parent_of_one())
    bull.take("work", lockDuration=200)
    bull.stop_workers()
    eventually(lambda: not bull.is_locked(bull.key("A", "work")))
    verdict = verdict_of(bull)
    assert outline(verdict) == ("stuck", [("stalled", ["A"])])
    assert "lock" in verdict.detail
    bull.work("work", stalledInterval=600_000)
    eventually(lambda: bull.checks_stalls("work") and bull._worker_connections())
    assert outline(verdict_of(bull)) == ("running", [("stalled", ["A"])])


def test_dead_workers_lease_that_has_not_run_out_is_not_called_running(bull):
    bull.add(node("P", node("A", queue="work"), node("B", queue="work")))
    bull.take("work")
    assert outline(verdict_of(bull)) == ("running", [("backlog", ["B"]), ("active", ["A"])])
    bull.stop_workers()
    expected = {
        "redis": ("stuck", [("no-worker", ["B"]), ("unknown", ["A"])]),
        "postgres": ("unknown", [("unknown", ["A", "B"])]),  # A busy worker may not be listed.
    }
    assert outline(verdict_of(bull)) == expected[bull.storage]
    bull.unlock(bull.key("A", "work"))
    assert outline(verdict_of(bull)) == ("stuck", [("no-worker", ["B"]), ("stalled", ["A"])])


def test_continue_parent_on_failure_releases_early(bull):
    first = node("A", queue="work", continueParentOnFailure=True)
    bull.add(node("P", first, node("B", queue="idle")))
    bull.drain("work", {"A": "boom"})
    bull.idle_worker()
    flow = bull.connect().flow("P")
    assert flow.root.state == "waiting"
    assert (codes(flow, "error"), codes(flow, "warning")) == ([], ["pending-children"])
    (released,) = [finding for finding in flow.findings if finding.code == "released"]
    assert "A failed with continueParentOnFailure" in released.message


def test_parent_released_early_fails_if_it_returns_before_its_other_children(bull):
    first = node("A", queue="work", continueParentOnFailure=True)
    bull.add(node("P", first, node("B", queue="idle")))
    bull.drain("work", {"A": "boom"})
    bull.drain()
    verdict = verdict_of(bull)
    assert outline(verdict) == ("failed", [("failed", ["P"]), ("no-worker", ["B"])])
    assert not verdict.blockers[0].remedies[1].ready


@pytest.mark.parametrize("removed", [False, True])
def test_ignored_failure_is_tolerated(bull, removed):
    bull.add(node("P", node("A", ignoreDependencyOnFailure=True, removeOnFail=removed), node("B")))
    bull.drain(errors={"A": "boom"})
    flow = bull.connect().flow("P")
    assert outline(flow.why()) == ("done", [])
    assert [group.keys for group in flow.why().tolerated] == [(bull.key("A"),)]
    assert (flow.jobs[bull.key("A")].error, flow.jobs[bull.key("A")].succeeded) == ("boom", False)
    assert not codes(flow, "error")


def test_child_that_removes_its_dependency_is_seen_from_both_ends(bull):
    bull.add(node("P", node("A", removeDependencyOnFailure=True), node("B")))
    bull.drain(errors={"A": "boom"})
    above, below = bull.connect().flow("P"), bull.connect().flow("A")
    assert (len(above.jobs), len(below.jobs)) == (3, 3)
    assert (above.why().status, below.why().status) == ("done", "done")
    assert codes(below) == codes(below, "info") == ["released"]


def test_cascade_is_traced_to_its_origin(bull):
    bull.add(node("G", node("P", node("A", failParentOnFailure=True), node("B"))))
    bull.drain(errors={"A": "boom"})
    verdict = verdict_of(bull, "G")
    assert outline(verdict) == ("stuck", [("failed", ["A"])])
    steps = [(r.action, r.key) for r in verdict.blockers[0].remedies if not r.alternative]
    assert steps == [("retry", bull.key("A")), (None, None), ("retry", bull.key("P"))]


def test_parent_whose_failed_child_is_gone_is_not_offered_a_retry(bull):
    bull.add(node("P", node("A", failParentOnFailure=True, removeOnFail=True)))
    bull.drain(errors={"A": "boom"})
    flow = bull.connect().flow("P")
    assert outline(flow.why()) == ("failed", [("failed", ["P"])])
    assert not flow.jobs[bull.key("A")].succeeded
    assert not actions(flow.why().blockers[0])


def test_child_removed_on_completion_keeps_its_result(bull):
    bull.add(node("P", node("A", removeOnComplete=True), node("B")))
    bull.drain(result={"rows": 3}, most=1)
    bull.take()
    flow = bull.connect().flow("P")
    gone = flow.jobs[bull.key("A")]
    assert (gone.state, gone.succeeded, gone.result) == ("missing", True, {"rows": 3})
    assert outline(flow.why()) == ("running", [("active", ["B"])])
    assert not codes(flow, "error")


def test_flow_opens_below_a_removed_root(bull, tmp_path):
    bull.add(node("G", node("P", node("A"))))
    bull.call("G", "remove", {"removeChildren": False})
    flow = bull.connect().flow("A")
    assert (flow.root.id, len(flow.jobs), codes(flow)) == ("P", 2, ["root-gone"])
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()


def test_evicted_child_is_missing(bull):
    bull.add(node("P", node("A"), node("B")))
    bull.evict(bull.key("A"))
    flow = bull.connect().flow("P")
    assert outline(flow.why())[0] == "stuck"
    assert outline(flow.why())[1][0] == ("missing", ["A"])
    assert (flow.jobs[bull.key("A")].state, codes(flow, "error")) == ("missing", ["missing"])


@pytest.mark.parametrize("how", ["remove", "removeOnFail"])
def test_removed_child_that_released_its_parent_is_no_blocker(bull, how):
    bull.add(parent_of_one(removeOnFail=how == "removeOnFail"))
    if how == "remove":
        bull.call("A", "remove", queue="work")
    bull.drain("work", {"A": "boom"})
    flow = bull.connect().flow("P")
    assert outline(flow.why()) == ("stuck", [("no-worker", ["P"])])
    assert (len(flow.jobs), flow.findings) == (1, ())


def test_retried_job_is_done_and_has_no_error(bull):
    bull.add(node("P", node("A", attempts=2)))
    bull.drain(errors={"A": "boom"}, most=1)
    bull.drain()
    flow = bull.connect().flow("P")
    job = flow.jobs[bull.key("A")]
    assert (flow.why().status, job.error, job.attempts, job.max_attempts) == ("done", None, 1, 2)


def test_reused_child_id_strands_the_second_parent(bull):
    bull.add(node("P1", node("A")))
    bull.add(node("P2", node("A")))
    verdict = verdict_of(bull, "P2")
    assert outline(verdict) == ("stuck", [("stranded", ["P2"])])
    assert "jobId" in verdict.detail
    with pytest.raises(bq.ActionRefused, match=r'children\[0\].opts.jobId: "A" is taken'):
        bull.connect(writable=True).add(node("P3", node("A")))
    assert bull.state("P3") == "unknown"


def test_parent_that_reads_waiting_will_fail(bull):
    bull.add(parent_of_one(failParentOnFailure=True))
    bull.drain("work", {"A": "boom"})
    flow = bull.connect().flow("P")
    assert flow.root.state == "waiting"
    assert flow.why().status == "stuck"
    (doomed,) = [blocker for blocker in flow.why().blockers if blocker.cause == "will-fail"]
    assert doomed.keys == (bull.key("P"),)
    assert "because A failed: boom" in doomed.message


@pytest.mark.parametrize("option", ["ignoreDependencyOnFailure", "removeOnFail"])
def test_doomed_job_whose_failure_will_be_tolerated(bull, option):
    doomed = node("P", node("A", queue="work", failParentOnFailure=True), failParentOnFailure=True)
    bull.add(node("root", node("G", doomed, **{option: True})))
    bull.drain("work", {"A": "boom"})
    bull.idle_worker()
    assert outline(verdict_of(bull)) == ("running", [("backlog", ["P"])])
    bull.drain()
    assert bull.connect().flow("root").why().status == "done"


@pytest.mark.parametrize("backlog", [0, 2500])
def test_job_in_no_list_is_lost(redis_bull, backlog):
    redis_bull.add(node("P", node("A", queue="work"), node("B", queue="work")))
    redis_bull.fill("work", backlog)
    redis_bull.idle_worker("work")
    redis_bull.redis.lrem("bull:work:wait", 1, "A")
    expected = ("stuck", [("lost", ["A"]), ("backlog", ["B"])])
    assert outline(verdict_of(redis_bull)) == expected
    assert outline(redis_bull.connect(redis_bull.user()).flow("P", "q").why())[1][0] == (
        "lost",
        ["A"],
    )


@pytest.mark.parametrize("queue", [None, "q"])
def test_wrong_prefix_names_the_right_one(redis_bull, queue):
    redis_bull.prefix = "shop:eu"
    redis_bull.add(node("P", node("A")))
    with pytest.raises(bq.JobNotFound, match='connect with prefix="shop:eu"'):
        redis_bull.connect(prefix="bull").flow("P", queue)
    assert 'prefix="shop:eu"' in redis_bull.connect(prefix="bull").flows().notes[0].message


def test_live_graph_grows_when_a_job_adds_children(bull):
    bull.add(node("G", node("P", queue="planner")))
    planner = """
        worker("planner", async (job, token) => {
            if (job.data.planned) return "summed";
            const parent = { id: job.id, queue: job.queueQualifiedName };
            for (const jobId of ["A", "B"]) await queue("late").add("part", {}, { jobId, parent });
            await job.updateData({ planned: true });
            await job.moveToWaitingChildren(token);
            throw new bullmq.WaitingChildrenError();
        });
    """
    broker = bull.connect()
    with broker.watch("G", poll=3600) as watch:
        updates = watch.checks(timeout=60)
        next(updates)
        bull.js(planner)
        grown = next(update.flow for update in updates if len(update.flow.jobs) == 4)
        assert grown.jobs[bull.key("P", "planner")].children == (
            bull.key("A", "late"),
            bull.key("B", "late"),
        )
        bull.work("late", "q")
        assert next(update for update in updates if update.flow.why().status == "done")


def test_same_id_in_two_queues(bull):
    bull.add(node("P", node("A", queue="left"), node("A", queue="right")))
    broker = bull.connect()
    assert set(broker.flow("A", "left").jobs) == {
        bull.key("P"),
        bull.key("A", "left"),
        bull.key("A", "right"),
    }
    with pytest.raises(
        bq.InvalidInput, match=f"{bull.key('A', 'left')} and {bull.key('A', 'right')}"
    ):
        broker.flow("A")


def test_pasted_ids_and_urls_give_the_same_flow(redis_bull):
    redis_bull.add(node("P", node("A")))
    clean = redis_bull.connect().flow("A").jobs
    for pasted in [" A\n", '"A"', "'bull:q:A',", "q:A", "\ufeffbull:q:P\r\n"]:
        assert redis_bull.connect().flow(pasted).jobs == clean
    bare = redis_bull.url.removeprefix("redis://")
    for url in [
        f"{redis_bull.url}/",
        f" {redis_bull.url}/0/\n",
        f'"{redis_bull.url}"',
        f"REDIS://{bare}",
        bare,
    ]:
        assert redis_bull.connect(url).flow("A").jobs == clean


def test_critical_path_comes_from_the_jobs_own_times(bull):
    bull.add(node("P", node("A"), node("B", delay=150)))
    bull.drain()
    time.sleep(0.2)
    bull.drain()
    steps = bull.connect().flow("P").critical_path()
    assert [step.key for step in steps] == [bull.key("B"), bull.key("P")]
