"""Which traffic starves a job, which leaves it an estimate, and which only withholds one."""

from datetime import UTC, datetime, timedelta

import pytest

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import (
    Activity,
    Arrivals,
    Facts,
    JobFacts,
    QueueFacts,
    RateLimit,
    Rules,
    Snapshot,
    Source,
    Tally,
    Worker,
)
from bqflow_widget.reading.tallies import with_counted_rates
from tests.support.verdicts import causes

NOW = datetime(2026, 1, 1, tzinfo=UTC)
STARVED, WAITS = ("stuck", ["starved"]), ("running", ["backlog"])


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


def verdict_of(
    *arrivals, waited=20, priority=1, ready=101, order="lowest-first", limit=None, delay=0, **seen
):
    """The workers take 10 jobs a minute, and `arrivals` are those of the last 10 minutes."""
    activity = Activity(
        read_at=NOW, moved_at=NOW, per_minute=10, arrivals=arrivals, arrivals_from=ago(10), **seen
    )
    queue = QueueFacts(
        paused=False,
        workers=(Worker(id="w"),),
        ready=ready,
        active=1,
        activity=activity,
        rate_limit=limit,
        rate_limited=bool(limit),
    )
    job = Job(
        key="A",
        id="A",
        state="waiting",
        queue="q",
        priority=priority,
        created_at=ago(waited),
        options={"delay": delay},
    )
    snapshot = Snapshot(
        source=Source(kind="Test", address="", rules=Rules(priority_order=order)),
        captured_at=NOW,
        root="A",
        start="A",
        jobs={"A": job},
        facts=Facts(queues={"q": queue}, jobs={"A": JobFacts(ahead=99)}),
    )
    return Analysis(snapshot).verdict


def came(earlier, later, priority=0, latest=NOW, **more):
    return Arrivals(priority=priority, earlier=earlier, later=later, latest=latest, **more)


@pytest.mark.parametrize(
    ("arrivals", "situation", "expected", "estimate"),
    [
        pytest.param([], {}, WAITS, "10 min", id="nothing arrives"),
        pytest.param([came(50, 50)], {}, STARVED, None, id="as fast as they finish"),
        pytest.param([came(25, 25), came(25, 25, 1, lifo=True)], {}, STARVED, None, id="two kinds"),
        pytest.param([came(50, 50)], {"waited": 9}, WAITS, None, id="not for long yet"),
        pytest.param([came(50, 50)], {"delay": 15 * 60_000}, WAITS, None, id="was delayed"),
        pytest.param([came(25, 25)], {}, WAITS, "20 min", id="half as fast"),
        pytest.param([came(50, 50, 1)], {}, WAITS, "10 min", id="same priority"),
        pytest.param([came(50, 50, 2)], {}, WAITS, "10 min", id="later priority"),
        pytest.param([came(50, 50, 2)], {"order": "highest-first"}, STARVED, None, id="Bunqueue"),
        pytest.param([came(0, 500, latest=ago(3))], {}, WAITS, "10 min", id="past burst"),
        pytest.param([came(0, 30)], {}, WAITS, None, id="has just begun"),
        pytest.param([came(60, 40, latest=ago(2))], {}, WAITS, None, id="has just stopped"),
        pytest.param([came(500, 500)], {}, WAITS, None, id="flood with a short line"),
        pytest.param([came(500, 500)], {"ready": 900}, STARVED, None, id="lasting flood"),
        pytest.param([came(50, 50, None, latest_taken=NOW)], {}, STARVED, None, id="removed"),
        pytest.param([came(50, 50, None)], {}, WAITS, "10 min", id="removed by hand"),
    ],
)
def test_an_estimate_needs_a_line_that_shrinks(arrivals, situation, expected, estimate):
    verdict = verdict_of(*arrivals, **situation)
    assert causes(verdict) == expected
    assert (estimate in verdict.headline) if estimate else ("left" not in verdict.headline)


def test_a_rate_limit_does_not_hide_starvation():
    verdict = verdict_of(came(50, 50), limit=RateLimit(limiter="worker", jobs=10))
    assert causes(verdict) == STARVED
    assert "add workers" not in str(verdict)


@pytest.mark.parametrize(
    ("added", "expected"), [(None, ("unknown", ["unknown"])), (10, STARVED), (1, WAITS)]
)
def test_jobs_that_leave_no_trace_are_judged_by_counts(added, expected):
    tally = Tally(at=NOW, completed=0, others=0)
    assert causes(verdict_of(came(0, 2), tally=tally, added_per_minute=added)) == expected


def test_counts_give_rates_once_enough_jobs_have_completed():
    seen = None
    for minute, expected in enumerate([(None, None), (None, None), (6, 8), (6, 8)]):
        tally = Tally(at=ago(-minute), completed=6 * minute, others=2 * minute)
        seen = with_counted_rates(seen, Activity(read_at=tally.at, tally=tally))
        assert (seen.per_minute, seen.added_per_minute) == expected


@pytest.mark.parametrize(
    ("added", "ready", "warns"),
    [(20, 101, True), (11, 101, False), (20, 5, False), (9000, 101, False)],
)
def test_a_backlog_grows_if_it_is_long_and_has_been_gaining(added, ready, warns):
    verdict = verdict_of(added_per_minute=added, ready=ready)
    assert verdict.status == "running"
    assert [warning.code for warning in verdict.warnings] == ["backlog-growing"] * warns


@pytest.mark.parametrize(
    ("rounds", "seconds", "expected"),
    [
        (1, 30, ("running", ["rate-limited"])),
        (1, 0.01, ("unknown", ["unknown"])),
        (3, 30, ("unknown", ["unknown"])),
        (3, 0.01, ("stuck", ["rate-limited"])),
    ],
)
def test_a_job_that_is_given_back_in_a_loop_is_not_waited_for(rounds, seconds, expected):
    limit = RateLimit(limiter="manual", period=timedelta(seconds=20))
    verdict = verdict_of(limit=limit, give_backs=rounds, retaken_after=timedelta(seconds=seconds))
    assert causes(verdict) == expected
    assert "limiter" in verdict.hint
