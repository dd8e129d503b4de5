"""A slice of benchmarks/alarm_trials, and its judge.

No result rests on the machine's speed: an incident waits for its alarm, and the harmless events
run with a `patience` that no gap can outlast.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.alarm_trials import scenarios
from benchmarks.alarm_trials.__main__ import HARMLESS, INCIDENTS, plans
from benchmarks.alarm_trials.judge import Fault, Page, Trial
from benchmarks.alarm_trials.rounds import Plan, run_round
from benchmarks.trials.setups import Setup

SETUPS = (Setup.BULLMQ, Setup.BUNQUEUE)
FIRST_SEED = 0


def plan(setup, kinds, patience):
    chosen = dict(enumerate((kind for kind in kinds if scenarios.can_run(kind, setup)), FIRST_SEED))
    return Plan(setup, chosen, patience, unit=1, every=0.2, longest_wait=120)


@pytest.mark.slow
@pytest.mark.parametrize("setup", SETUPS)
def test_every_incident_is_told_truly_and_no_harmless_event_is(setup):
    both = plan(setup, INCIDENTS, patience=1), plan(setup, HARMLESS, patience=600)
    with ThreadPoolExecutor() as pool:
        incidents, harmless = pool.map(run_round, both)
    wrong = [trial.story() for trial in (*incidents.trials, *harmless.trials) if trial.misses]
    assert not wrong, "\n".join(wrong)
    assert all(trial.faults for trial in incidents.trials)
    assert not harmless.strays


def test_the_full_run_has_200_of_each_and_every_scenario():
    chosen = [kind for each in plans(400, 5) for kind in each.scenarios.values()]
    assert set(chosen) == {*INCIDENTS, *HARMLESS}
    assert (len(chosen), sum(kind in INCIDENTS for kind in chosen)) == (400, 200)


def alarm(at, error="503"):
    return Page(at, "failure", f"A job failed: {error}", "")


def cleared(at, error="503"):
    return Page(at, "success", f"Cleared: A job failed: {error}", "")


@pytest.mark.parametrize(
    ("over_at", "pages", "misses"),
    [
        (20, [alarm(11), cleared(21)], []),
        (math.inf, [alarm(11), cleared(12, "timeout")], []),
        (math.inf, [], ["missed"]),
        (math.inf, [alarm(9)], ["missed"]),
        (math.inf, [alarm(41)], ["missed"]),
        (math.inf, [alarm(11, "timeout")], ["missed"]),
        (20, [cleared(21)], ["missed"]),
        (math.inf, [alarm(11), cleared(12)], ["false all-clear"]),
        (20, [alarm(11), cleared(19), alarm(19.5), cleared(21)], ["false all-clear"]),
        (20, [alarm(11)], ["never cleared"]),
    ],
)
def test_the_judge_of_an_incident(over_at, pages, misses):
    fault = Fault("503", began_at=10, over_at=over_at)
    assert Trial(0, "kind", "bullmq", 30, [fault], pages).misses == misses


def test_any_message_about_a_harmless_event_is_a_false_alarm():
    assert Trial(0, "kind", "bullmq", 30).misses == []
    assert Trial(0, "kind", "bullmq", 30, pages=[cleared(1)]).misses == ["false alarm"]
