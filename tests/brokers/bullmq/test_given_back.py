"""A handler that keeps calling rateLimit(), read while no limit is in force."""

from tests.support.bullmq import node
from tests.support.bunqueue import eventually
from tests.support.verdicts import causes

THREE_LIMITS = """
    let rounds = 0;
    const own = worker("q", async (job) => {
        if (++rounds > 3) {
            await new Promise((done) => setTimeout(done, 100));
            await job.updateProgress(1);
            return new Promise(() => {});
        }
        await own.rateLimit(50);
        throw bullmq.Worker.RateLimitError();
    });
"""


def assert_loop_is_seen(bull):
    bull.add(node("P", node("A"), queue="parents"))
    bull.js(THREE_LIMITS)
    broker, key = bull.connect(), bull.key("A")
    eventually(lambda: broker.flow(key).jobs[key].progress)
    verdict = broker.why(key)
    assert causes(verdict) == ("unknown", ["unknown"])
    assert "limiter" in verdict.hint


def test_the_loop_is_seen_between_two_limits(bull):
    assert_loop_is_seen(bull)


def test_the_loop_is_seen_where_events_do_not_say_where_a_job_came_from(old_bull):
    assert_loop_is_seen(old_bull)
