"""Jobs that newer ones overtake, backlogs that grow, and handlers that call rateLimit()."""

import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bunqueue import eventually
from tests.support.verdicts import causes, verdict_with

# Each job adds `number` more, so the arrivals keep in step with the worker on any machine.
FEED = """
    await queue("q").addBulk(Array(3).fill({ name: "other", opts }));
    worker("q", async (job) => {
        if (job.name !== "other") return;
        await new Promise((done) => setTimeout(done, 15));
        await queue("q").addBulk(Array(number).fill({ name: "other", opts }));
    });
"""
LIMIT = """
    const handler = async () => {
        await queue("q").rateLimit(limit);
        throw bullmq.Worker.RateLimitError();
    };
    await worker("q", handler, options).waitUntilReady();
"""


def add_flow(bull, **options):
    bull.add(node("P", node("A", **options), queue="parents"))
    return bull.key("A")


def estimates(verdict):
    return verdict.headline.startswith("About")


@pytest.mark.parametrize("removed", [False, True])
def test_a_job_with_a_priority_starves_until_it_has_none(bull, removed, tmp_path):
    key = add_flow(bull, priority=1)
    bull.js(FEED, number=1, opts={"removeOnComplete": removed})
    broker = bull.connect(patience=0.1, writable=True)
    verdict = verdict_with("starved", broker, key)
    assert (verdict.status, estimates(verdict)) == ("stuck", False)
    eventually(lambda: [flow.cause for flow in broker.flows(status="stuck")] == ["starved"])
    flow = eventually(lambda: (read := broker.flow(key)).why().status == "stuck" and read)
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()

    remedy = verdict.blockers[0].remedies[0]
    assert (remedy.action, remedy.arguments) == ("change_priority", {"priority": 0})
    broker.job(remedy.key).change_priority(**remedy.arguments)
    bull.until("A", "completed")


def test_an_overtaken_job_has_no_estimate_before_it_counts_as_starved(latest_bull):
    key = add_flow(latest_bull, priority=7)
    latest_bull.js(FEED, number=1, opts={"priority": 2})
    broker = latest_bull.connect()
    verdict = eventually(lambda: "newer" in (read := broker.flow(key).why()).headline and read)
    assert (causes(verdict), estimates(verdict)) == (("running", ["backlog"]), False)
    assert verdict.blockers[0].remedies[0].action == "change_priority"


def test_no_priority_helps_against_lifo(latest_bull):
    key = add_flow(latest_bull)
    latest_bull.js(FEED, number=1, opts={"lifo": True})
    verdict = verdict_with("starved", latest_bull.connect(patience=0.1), key)
    assert "lifo" in verdict.hint
    assert not any(remedy.action for remedy in verdict.blockers[0].remedies)


def test_a_burst_that_went_first_drains_and_has_an_estimate(latest_bull):
    key = add_flow(latest_bull, priority=1, timestamp=1_000_000)
    latest_bull.fill("q", 200)
    latest_bull.drain(most=40)
    latest_bull.take()
    broker = latest_bull.connect()
    verdict = eventually(lambda: estimates(read := broker.flow(key).why()) and read)
    assert causes(verdict) == ("running", ["backlog"])
    assert "backlog-growing" not in [warning.code for warning in verdict.warnings]


def test_a_job_keeps_its_place_in_a_backlog_that_grows(latest_bull):
    latest_bull.fill("q", 3000)
    key = add_flow(latest_bull, timestamp=1_000_000)
    latest_bull.idle_worker("parents")
    latest_bull.js(FEED, number=3, opts={})
    broker = latest_bull.connect(patience=1)
    verdict = eventually(lambda: (read := broker.flow(key).why()).warnings and read)
    assert (causes(verdict), estimates(verdict)) == (("running", ["backlog"]), True)
    assert [(each.code, each.keys) for each in verdict.warnings] == [("backlog-growing", (key,))]


def test_a_worker_that_takes_a_job_during_a_limit_has_no_limiter(bull):
    key = add_flow(bull)
    bull.js(LIMIT, limit=600_000, options={"concurrency": 5})
    broker = bull.connect()
    verdict = eventually(lambda: "no limiter" in (read := broker.flow(key).why()).headline and read)
    assert verdict.status in ("stuck", "unknown")
    assert "limiter" in verdict.hint


def test_a_handler_that_is_limited_every_time_is_not_waited_for(bull):
    key = add_flow(bull)
    bull.js(LIMIT, limit=400, options={})
    verdict = verdict_with("unknown", bull.connect(), key)
    assert "limiter" in verdict.hint


def test_one_limit_that_the_workers_obey_is_waited_for(latest_bull):
    key = add_flow(latest_bull)
    options = {"concurrency": 5, "limiter": {"max": 100, "duration": 1000}}
    latest_bull.js(LIMIT, limit=600_000, options=options)
    assert verdict_with("rate-limited", latest_bull.connect(), key).status == "running"
