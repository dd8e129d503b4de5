"""A slice of the trials in benchmarks/trials, whose judge is the broker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import bqflow_widget as bq
from benchmarks.trials.judge import Outcome
from benchmarks.trials.results import AT_RANDOM, AT_REST, ONCE_STOPPED
from benchmarks.trials.rounds import Plan, run_round
from benchmarks.trials.setups import Queue, Setup
from bqflow_widget.flow.verdict.movement import QueueMovement
from tests.support.bunqueue import RUNTIMES

pytestmark = pytest.mark.slow

FLOWS = 50
# These rest on rates, which a busy machine distorts. Their causes have tests of their own.
TIMED = (Queue.OVERTAKEN, Queue.NO_LIMITER)
QUICK = (Queue.ABSENT, Queue.PAUSED, Queue.BACKLOG, Queue.LIMITED, Queue.FEW_FAILURES_KEPT)


def mixed(setup, seeds=range(FLOWS), **settings):
    troubles = [queue for queue in setup.troubles if queue not in TIMED]
    return Plan(setup, seeds, 0.5, troubles=troubles, **settings)


PLANS = {
    "BullMQ": mixed(Setup.BULLMQ, restarts=True),
    "Bunqueue 2.9": mixed(Setup.BUNQUEUE, restarts=True),
    "Bunqueue 2.8": mixed(Setup.BUNQUEUE, range(FLOWS, 2 * FLOWS), project=RUNTIMES["2.8.59"]),
}


@pytest.fixture(scope="module")
def slices():
    """Side by side, since a round mostly waits for timers."""
    with ThreadPoolExecutor() as pool:
        return dict(zip(PLANS, pool.map(run_round, PLANS.values()), strict=True))


@pytest.mark.parametrize("broker", PLANS)
def test_the_broker_bears_out_every_verdict_and_remedy(slices, broker):
    assert_borne_out(slices[broker])


@pytest.mark.parametrize("setup", [Setup.BULLMQ_POSTGRES, Setup.BUNQUEUE_HTTP])
def test_the_slower_setups_bear_them_out_too(setup):
    assert_borne_out(run_round(mixed(setup, restarts=True)))


@pytest.mark.parametrize("setup", [Setup.BULLMQ_5_7, Setup.BULLMQ_5_45, Setup.PYTHON])
def test_other_clients_bear_them_out(setup):
    results = run_round(Plan(setup, range(20), 0.5, troubles=QUICK))
    assert_no_miss(results)
    assert results.count(ONCE_STOPPED, "stuck", Outcome.RIGHT) >= 2
    assert results.repaired >= 2


def test_flows_go_on_once_the_server_takes_writes_again():
    results = run_round(Plan(Setup.NO_REPLICAS, range(20), 0.5))
    assert_no_miss(results)
    assert results.count(ONCE_STOPPED, outcome=Outcome.RIGHT) == results.stopped
    assert results.remedies["server", True]


def assert_no_miss(results):
    assert not results.misses, "\n\n".join(f"{m.reason}\n{m.details}" for m in results.misses)


def assert_borne_out(results):
    assert_no_miss(results)
    # What is seen at a random moment depends on the machine's load; what is seen at rest does not.
    assert results.count(AT_RANDOM) == FLOWS
    assert results.count(ONCE_STOPPED) == results.stopped
    assert results.verdicts[AT_REST, "stuck", Outcome.RIGHT] >= 5
    assert {"no-worker", "idle-worker", "retry"} <= {name for name, _ in results.remedies}
    assert results.repaired >= 5


def reasons_for_misses(trouble):
    results = run_round(Plan(Setup.BULLMQ, range(30), 0.2, troubles=[trouble]))
    return "\n".join(miss.reason for miss in results.misses)


def test_a_verdict_that_overlooks_an_idle_worker_is_caught(monkeypatch):
    monkeypatch.setattr(QueueMovement, "is_idle", False)
    reasons = reasons_for_misses(Queue.UNSTARTED)
    assert "once it had stopped, running: wrong" in reasons
    assert "at rest, running: wrong" in reasons


def test_a_remedy_that_does_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(bq.JobHandle, "resume_queue", lambda job: None)
    assert "paused did not clear its blocker" in reasons_for_misses(Queue.PAUSED)


def test_a_short_verdict_that_differs_from_the_full_one_is_caught(monkeypatch):
    why = bq.Broker.why
    monkeypatch.setattr(
        bq.Broker, "why", lambda *job: why(*job).model_copy(update={"blockers": ()})
    )
    assert "why() and a full load disagree" in reasons_for_misses(Queue.ABSENT)
