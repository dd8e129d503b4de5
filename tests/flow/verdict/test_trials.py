"""A slice of the trials in benchmarks/trials, whose judge is the broker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import bqflow_widget as bq
from benchmarks.trials.flows import Queue, Setup
from benchmarks.trials.judge import Outcome
from benchmarks.trials.results import AT_RANDOM, AT_REST
from benchmarks.trials.rounds import Plan, run_round
from bqflow_widget.flow.verdict.movement import QueueMovement
from tests.support.bunqueue import RUNTIMES

pytestmark = pytest.mark.slow

FLOWS = 50
PLANS = {
    "BullMQ": Plan(Setup.BULLMQ, range(FLOWS), 0.5, restarts=True),
    "Bunqueue 2.9": Plan(Setup.BUNQUEUE, range(FLOWS), 0.5, restarts=True),
    "Bunqueue 2.8": Plan(Setup.BUNQUEUE, range(FLOWS, 2 * FLOWS), 0.5, project=RUNTIMES["2.8.59"]),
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
    assert_borne_out(run_round(Plan(setup, range(FLOWS), 0.5, restarts=True)))


def assert_borne_out(results):
    assert not results.misses, "\n\n".join(f"{m.reason}\n{m.details}" for m in results.misses)
    # What is seen at a random moment depends on the machine's load; what is seen at rest does not.
    assert sum(n for (when, *_), n in results.verdicts.items() if when == AT_RANDOM) == FLOWS
    assert results.verdicts[AT_REST, "stuck", Outcome.RIGHT] >= 5
    assert {"no-worker", "idle-worker", "retry"} <= {name for name, _ in results.remedies}
    assert results.repaired >= 5


def reasons_for_misses(trouble):
    results = run_round(Plan(Setup.BULLMQ, range(30), 0.2, troubles=[trouble]))
    return "\n".join(miss.reason for miss in results.misses)


def test_a_verdict_that_overlooks_an_idle_worker_is_caught(monkeypatch):
    monkeypatch.setattr(QueueMovement, "is_idle", False)
    assert "at rest, running: wrong" in reasons_for_misses(Queue.UNSTARTED)


def test_a_remedy_that_does_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(bq.JobHandle, "resume_queue", lambda job: None)
    assert "paused did not clear its blocker" in reasons_for_misses(Queue.PAUSED)


def test_a_short_verdict_that_differs_from_the_full_one_is_caught(monkeypatch):
    why = bq.Broker.why
    monkeypatch.setattr(
        bq.Broker, "why", lambda *job: why(*job).model_copy(update={"blockers": ()})
    )
    assert "why() and a full load disagree" in reasons_for_misses(Queue.ABSENT)
