"""Which jobs it is fair to compare with those that went wrong."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding

_SHORTEST_LEAD = timedelta(minutes=1)


class ComparedJobs(NamedTuple):
    """What was read to tell what some jobs have in common. The factors come from this alone."""

    affected: list[Job]
    others: list[Job]
    ancestors: list[Job]
    """Of both lists."""
    notes: list[Finding]
    newest_only: bool = False
    """Older affected jobs were left out, so the oldest one does not show when it all began."""


class Period(NamedTuple):
    start: datetime
    end: datetime


def period_around(jobs: Sequence[Job], now: datetime) -> Period:
    """Three times as long as the trouble lasted, so that its start and its end can show."""
    last = max((job.ended_at or now for job in jobs), default=now)
    first = min((job.created_at or job.ended_at or last for job in jobs), default=last)
    lead = max(last - first, _SHORTEST_LEAD)
    return Period(first - lead, min(last + lead, max(now, last)))


def compared_within(affected: Sequence[Job], jobs: Mapping[str, Job]) -> ComparedJobs:
    """With the like jobs of flows that have been read already."""
    others = like_successes(affected, jobs.values())
    return ComparedJobs(list(affected), others, parents_among(jobs), [])


def parents_among(jobs: Mapping[str, Job]) -> list[Job]:
    parents = {job.parent for job in jobs.values()}
    return [job for key, job in jobs.items() if key in parents]


def like_successes(affected: Sequence[Job], candidates: Iterable[Job]) -> list[Job]:
    """Those that completed in the same queues, and do the same kind of work."""
    keys = {job.key for job in affected}
    completed = grouped(
        (job for job in candidates if job.state == "completed" and job.key not in keys),
        lambda job: job.queue,
    )
    return [
        job
        for queue, own in grouped(affected, lambda job: job.queue).items()
        for job in _of_the_same_kind(own, completed.get(queue, []))
    ]


def _of_the_same_kind(affected: Sequence[Job], completed: Sequence[Job]) -> list[Job]:
    """By name, unless the names are per run or per customer, as in `sync:${site}`."""
    names = {job.name for job in affected}
    if names <= {job.name for job in completed}:
        return [job for job in completed if job.name in names]
    fields = Counter(field for job in affected for field in _fields(job))
    usual = {field for field, number in fields.items() if 2 * number > len(affected)}
    return [job for job in completed if job.name in names or _overlap(usual, _fields(job))]


def _fields(job: Job) -> set[str]:
    return set(job.data) if isinstance(job.data, dict) else set()


def _overlap(some: set[str], others: set[str]) -> bool:
    return 2 * len(some & others) >= len(some | others)
