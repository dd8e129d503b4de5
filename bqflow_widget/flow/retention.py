"""What the option `removeOnFail` makes a broker do to failed jobs and to their waiters."""

from collections.abc import Iterable
from datetime import timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import LONGEST_DURATION, Retention, Rules

_LARGEST_COUNT = 2**53


def retention_of(option: object) -> Retention | None:
    """The limits in a `removeOnFail` or `removeOnComplete`. None if it keeps every job."""
    if isinstance(option, bool):
        return Retention(count=0) if option else None
    limits = option if isinstance(option, dict) else {"count": option}
    count = _limit(limits.get("count"), _LARGEST_COUNT)
    age = _limit(limits.get("age"), LONGEST_DURATION.total_seconds())
    if count is None and age is None:
        return None
    return Retention(
        count=None if count is None else int(count),
        age=None if age is None else timedelta(seconds=age),
    )


def keeps_none(option: object) -> bool:
    """Whether a job with this option is deleted as soon as it ends."""
    retention = retention_of(option)
    return retention is not None and (retention.count == 0 or retention.age == timedelta())


def strictest(retentions: Iterable[Retention | None]) -> Retention | None:
    """Of the limits that trim a queue's failed jobs. A count of 0 deletes only its own job."""
    limits = [each for each in retentions if each and each.count != 0]
    if not limits:
        return None
    return Retention(
        count=min((each.count for each in limits if each.count is not None), default=None),
        age=min((each.age for each in limits if each.age is not None), default=None),
    )


def spares_awaited_jobs(rules: Rules) -> bool:
    """Bunqueue on PostgreSQL, which has no sweep, ignores `removeOnFail` on an awaited job."""
    return rules.loses_jobs_by == "removal" and rules.blocked_lifetime is None


def deletion_releases_parent(job: Job, rules: Rules) -> bool:
    """Whether the parent stops waiting when `removeOnFail` deletes this child."""
    if job.policies or not rules.retry_needs_children:
        return False
    if not rules.keeps_links_to_missing:
        return True
    # On PostgreSQL, a count or an age deletes the job's row and leaves the parent's link.
    return job.state != "failed" and job.options.get("removeOnFail") is True


def _limit(value: object, largest: float) -> float | None:
    """A negative number means no limit."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value <= largest else None
