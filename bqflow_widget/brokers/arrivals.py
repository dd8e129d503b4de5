"""Sums up the jobs that lately became ready in a queue, on any broker."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.snapshot import Activity, Arrivals
from bqflow_widget.flow.verdict.headway import STARVED_AFTER_PATIENCES, steady_rate

_SHORTEST_WINDOW = timedelta(seconds=5)


class Rank(NamedTuple):
    """What a queue's order goes by, beside the time."""

    priority: int | None = None
    lifo: bool = False
    grouped: bool = False


class Arrival(NamedTuple):
    at: datetime
    rank: Rank
    taken: bool


def window_start(patience: timedelta, now: datetime) -> datetime:
    """How far back arrivals count."""
    return now - max(patience * STARVED_AFTER_PATIENCES, _SHORTEST_WINDOW)


def with_arrivals(activity: Activity, jobs: Iterable[Arrival], since: datetime) -> Activity:
    """`jobs` has every arrival from `since` on. An older one shows only its rank."""
    now = activity.read_at
    middle = since + (now - since) / 2
    arrivals = tuple(
        Arrivals(
            **rank._asdict(),
            earlier=sum(since <= job.at < middle for job in alike),
            later=sum(middle <= job.at <= now for job in alike),
            latest=max(job.at for job in alike),
            latest_taken=max((job.at for job in alike if job.taken), default=None),
        )
        for rank, alike in grouped(jobs, lambda job: job.rank).items()
    )
    activity = activity.model_copy(update={"arrivals": arrivals, "arrivals_from": since})
    added = None if activity.tally else steady_rate(arrivals, activity)
    return activity.model_copy(update={"added_per_minute": added})
