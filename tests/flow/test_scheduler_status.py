"""Whether a scheduler with no next job has ended or stopped."""

from datetime import UTC, datetime, timedelta

import pytest

from bqflow_widget.flow.overview.schedulers import ScheduledRun, Scheduler

NOW = datetime(2026, 3, 6, 12, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def scheduler(**fields):
    given = {"id": "nightly", "queue": "q", "kind": "scheduler", "due_at": NOW - HOUR}
    return Scheduler(read_at=NOW, **given | fields)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"every": DAY}, "stopped"),
        ({"every": DAY, "runs": 2, "limit": 3}, "stopped"),
        ({"every": DAY, "runs": 3, "limit": 3}, "ended"),
        ({"every": HOUR / 60, "ends_at": NOW - HOUR / 2}, "ended"),
        ({"every": DAY, "ends_at": NOW + HOUR}, "ended"),
        ({"every": DAY, "ends_at": NOW + 2 * DAY}, "stopped"),
        ({"pattern": "0 11 * * 1-5", "ends_at": NOW + 2 * DAY}, "ended"),
        ({"pattern": "0 11 * * *", "ends_at": NOW + 2 * DAY}, "stopped"),
        ({"pattern": "0 0 11 6 * *", "ends_at": NOW + 20 * DAY}, "ended"),
        ({"pattern": "*/5 * * * *", "ends_at": NOW + HOUR}, "stopped"),
        ({"every": DAY, "due_at": NOW + HOUR, "ends_at": NOW + 2 * HOUR}, "stopped"),
        ({"kind": "cron", "every": DAY}, "overdue"),
        ({"kind": "cron", "every": DAY, "due_at": NOW + HOUR}, "scheduled"),
    ],
)
def test_the_status_without_a_next_job(fields, status):
    judged = scheduler(**fields)
    assert judged.status == status
    assert bool(judged.problem) == (status in ("stopped", "overdue"))


def test_deduplication_is_named_first_where_the_jobs_have_it():
    plain, deduplicated = (scheduler(every=DAY, deduplicated=each).why() for each in (False, True))
    assert "deduplication" in deduplicated.hint
    assert "deduplication" not in str(plain)


def test_credentials_in_an_error_are_masked():
    last = ScheduledRun(key="k", state="failed", error="redis://u:hunter2@host", removed=True)
    failing = scheduler(kind="cron", every=DAY, due_at=NOW + HOUR, last_run=last)
    assert failing.problem
    assert "hunter2" not in f"{failing!r} {failing.why()} {failing.row()} {last!r}"
