"""Handlers that add children as they go, poll, fail several times or give up."""

from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bunqueue import eventually

POLLING_PARENT = """
    await worker("q", async (job, token) => {
        const polls = job.data.polls ?? 0;
        const parent = { id: job.id, queue: job.queueQualifiedName };
        if (!polls) await queue("work").add("A", {}, { jobId: "A", parent });
        await job.updateData({ polls: polls + 1 });
        await job.moveToDelayed(Date.now() + (polls + 1 < times ? 0 : 600000), token);
        throw new bullmq.DelayedError();
    }).waitUntilReady();
"""


def start_polling(bull, times=1):
    bull.add(node("P"))
    bull.js(POLLING_PARENT, times=times)
    eventually(lambda: bull.js("return (await job('q', 'P')).data.polls") == times)
    bull.until("P", "delayed")


def test_the_failed_child_of_a_delayed_parent_is_the_blocker(bull):
    start_polling(bull, times=150)
    bull.drain("work", {"A": "disk full"})
    flow = bull.connect().flow("P", "q")
    verdict = flow.why()
    (blocker,) = verdict.blockers
    assert (verdict.status, blocker.cause, blocker.keys) == (
        "stuck",
        "failed",
        (bull.key("A", "work"),),
    )
    assert "disk full" in verdict.headline
    assert "tolerated" not in str(verdict)
    assert "150 times" in verdict.summary
    assert not flow.findings


def test_an_evicted_child_of_a_polling_parent_has_not_succeeded(bull):
    start_polling(bull)
    bull.evict(bull.key("A", "work"))
    verdict = bull.connect().flow("P", "q").why()
    assert (verdict.status, verdict.blockers[0].cause) == ("stuck", "missing")


def test_a_polling_parent_comes_after_its_running_child(bull):
    start_polling(bull)
    bull.take("work")
    verdict = bull.connect().flow("P", "q").why()
    assert verdict.status == "running"
    assert [blocker.cause for blocker in verdict.blockers] == ["active", "delayed"]
    assert verdict.headline == verdict.blockers[0].message


def test_the_unserved_child_of_an_active_parent_holds_the_flow(bull):
    bull.add(node("P"))
    bull.take()
    bull.on_queue(
        "work", "add", "A", {}, {"jobId": "A", "parent": {"id": "P", "queue": bull.qualified("q")}}
    )
    bull.on_queue("work", "pause")
    flow = bull.connect().flow("P", "q")
    assert (flow.why().status, flow.why().blockers[0].cause) == ("stuck", "paused")
    assert not flow.findings


TWO_WAVES = """
    const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
    worker("download", (job) => sleep(job.data.n * 60), { concurrency: 2 });
    if (served) worker("transform", async () => {});
    await worker("q", async (job, token) => {
        const step = job.data.step ?? 0;
        const name = ["download", "transform"][step];
        if (!name) return;
        await sleep(40);
        const parent = { id: job.id, queue: job.queueQualifiedName };
        await queue(name).pause();
        for (const n of [1, 2]) await queue(name).add(name, { n }, { jobId: name + n, parent });
        await job.updateData({ step: step + 1 });
        await job.moveToWaitingChildren(token);
        await queue(name).resume();
        throw new bullmq.WaitingChildrenError();
    }).waitUntilReady();
"""


@pytest.mark.parametrize("state", ["completed", "waiting-children"])
def test_the_critical_path_goes_through_each_wave(bull, state):
    bull.add(node("P"))
    bull.js(TWO_WAVES, served=state == "completed")
    eventually(lambda: bull.js("return (await job('q', 'P')).data.step") == 2)
    bull.until("P", state)
    flow = bull.connect().flow("P", "q")
    path = flow.critical_path()
    download, transform, parent = path
    assert (download.name, transform.name, parent.name) == ("download", "transform", "P")
    assert "children in 2 steps" in path.summary
    # The parent's own steps are not laid on its children.
    last = flow.jobs[transform.key]
    assert transform.share == (last.finished_at or flow.captured_at) - last.created_at
    assert parent.share >= timedelta(milliseconds=70) <= parent.dependencies
    assert sum((step.share for step in path), timedelta()) == path.duration
    assert (flow.root.deferrals, flow.findings) == (2, ())


def test_every_attempt_and_its_worker_are_kept(bull, tmp_path):
    bull.add(node("P", node("A", queue="work", attempts=3), node("B", queue="work", attempts=3)))
    bull.js("""
        worker("work", async (job) => {
            if (job.id === "B" && job.attemptsMade) return;
            throw [new Error("secret one"), new TypeError("two\\nlines"), new Error("three")][job.attemptsMade];
        }, { name: "eu-1" });
    """)  # noqa: E501
    bull.until("A", "failed", "work")
    bull.until("B", "completed", "work")
    flow = bq.load(bull.connect().flow("P", "q").save(tmp_path / "flow.json"))
    failed, recovered = flow.jobs[bull.key("A", "work")], flow.jobs[bull.key("B", "work")]
    assert [(each.attempt, each.error, each.worker) for each in failed.failures] == [
        (1, "secret one", None),
        (2, "TypeError: two\nlines", None),
        (3, "three", "eu-1"),
    ]
    assert (failed.worker, failed.gave_up, failed.deferrals) == ("eu-1", False, 0)
    assert [each.error for each in recovered.failures] == ["secret one"]
    bare = flow.redact(keep_errors=False)
    assert "secret" not in bare.save(tmp_path / "bare.json").read_text()
    assert len(bare.jobs[bull.key("A", "work")].failures) == 3


def test_a_parent_that_its_child_failed_did_not_give_up(bull):
    bull.add(node("P", node("A", failParentOnFailure=True), attempts=5))
    bull.drain(errors={"A": "boom"})
    jobs = bull.connect().flow("P", "q").jobs.values()
    assert [(job.state, job.gave_up, job.deferrals) for job in jobs] == [("failed", False, 0)] * 2
