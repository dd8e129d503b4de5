"""The trials' judge refuses verdicts that only happen to match how a flow ended."""

import pytest

import bqflow_widget as bq
from benchmarks.trials.flows import Flow
from benchmarks.trials.judge import GONE, Diary, Outcome, Reading, judge
from benchmarks.trials.results import ONCE_STOPPED, Results
from benchmarks.trials.setups import Queue, Setup

FLOW = Flow(1, Setup.BULLMQ, 1, [Queue.ABSENT])
DIARY = Diary(Setup.BULLMQ, 1000, 0, set(), {}, {}, {}, {}, {}, {}, {}, [])


def all_jobs(state):
    return dict.fromkeys(FLOW.jobs, state)


def reading(status, now, cause=None, needs_person=True):
    key = f"bull:q:{FLOW.last[0].id}"
    blocker = cause and bq.Blocker(cause=cause, keys=(key,), message="", needs_person=needs_person)
    blockers = (blocker,) if blocker else ()
    verdict = bq.Verdict(status=status, summary="", headline="", counts={}, blockers=blockers)
    return Reading(FLOW, all_jobs(now), 0, 1, verdict, all_jobs(now))


@pytest.mark.parametrize(
    ("said", "in_the_end", "expected"),
    [
        (reading("done", "completed"), "completed", Outcome.RIGHT),
        (reading("done", "active"), "completed", Outcome.WRONG),
        (reading("failed", "failed", "failed"), "failed", Outcome.RIGHT),
        (reading("failed", "active", "failed"), "failed", Outcome.WRONG),
        (reading("failed", "failed"), "failed", Outcome.WRONG),
        (reading("stuck", GONE, "missing"), GONE, Outcome.RIGHT),
        (reading("stuck", "waiting"), "waiting", Outcome.WRONG),
        (reading("stuck", "waiting", "backlog", needs_person=False), "waiting", Outcome.WRONG),
        (reading("stuck", "waiting", "missing"), "waiting", Outcome.WRONG),
        (reading("stuck", "waiting", "server"), "waiting", Outcome.WRONG),
    ],
)
def test_a_verdict_must_be_true_when_it_is_given(said, in_the_end, expected):
    assert judge(said, all_jobs(in_the_end), DIARY)[0] is expected


@pytest.mark.parametrize("excuse", sorted(set(Outcome) - {Outcome.RIGHT, Outcome.UNDECIDED}))
def test_the_headline_excuses_nothing(excuse):
    results = Results(flows=1, stopped=1)
    results.add(ONCE_STOPPED, reading("running", "active"), all_jobs("active"), excuse, "")
    _, stopped, right, unknown, wrong, *_ = results.headline()
    assert (stopped, right, unknown, wrong) == (1, 0, 0, 1)
