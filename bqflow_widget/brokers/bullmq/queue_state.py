"""What a queue's settings, events and latest jobs tell of it, on any storage."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple

from bqflow_widget.brokers.queue_clues import pace
from bqflow_widget.flow.snapshot import (
    LONGEST_DURATION,
    ActiveJob,
    Activity,
    RateLimit,
    UsualDuration,
)
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES

EVENTS = 100
RUNS = 200
LIKE_JOBS = 100
"""How many of a queue's latest events, active jobs and completed jobs are read."""

_MOVES = ("active", "completed", "failed")
# An idle worker takes well under this to notice a job.
_WAKE_UP = timedelta(seconds=1)
_LAST_MILLISECOND = 200_000_000_000_000
_LIMITED_BY_HAND = 2**53 - 1


class PastEvent(NamedTuple):
    at: datetime
    kind: str
    job_id: str
    prev: str = ""
    """The state that the job left."""


class Latest(NamedTuple):
    """Each sequence has the newest first."""

    events: Sequence[PastEvent]
    all_events: bool
    """The queue has had no others."""
    completed_at: Sequence[datetime]
    failed_at: Sequence[datetime]


def activity_from(
    latest: Latest,
    runs: Mapping[str, ActiveJob],
    usual: Mapping[str, UsualDuration],
    patience: timedelta,
    now: datetime,
) -> Activity:
    events = latest.events
    traces = [event.at for event in events if event.kind in _MOVES]
    traces += [run.started_at for run in runs.values()]
    traces += [*latest.completed_at[:1], *latest.failed_at[:1]]
    covered = bool(events) and (latest.all_events or now - events[-1].at > patience)
    give_backs, retaken_after = _give_backs(events)
    return Activity(
        read_at=now,
        moved_at=max(traces, default=None),
        traced_from=events[-1].at if events else None,
        conclusive=covered and now - events[0].at > _WAKE_UP,
        per_minute=pace((event.at for event in events if event.kind == "active"), now)
        or pace(latest.completed_at, now),
        give_backs=give_backs,
        retaken_after=retaken_after,
        runs=dict(runs),
        usual=dict(usual),
    )


def _with_prev(events: Sequence[PastEvent]) -> list[PastEvent]:
    """Older clients do not say where a job came from, but its event before does. Newest first."""
    last: dict[str, str] = {}
    filled = []
    for event in reversed(events):
        filled.append(event._replace(prev=event.prev or last.get(event.job_id, "")))
        if event.kind != "progress":
            last[event.job_id] = event.kind
    return filled[::-1]


def _give_backs(events: Sequence[PastEvent]) -> tuple[int, timedelta | None]:
    """Since a job last finished: how often one was taken after a give-back, and how soon."""
    pauses, taken_at = [], None
    recent = list(takewhile(lambda event: event.kind not in ("completed", "failed"), events))
    for event in _with_prev(recent):
        if event.kind == "active":
            taken_at = event.at
        elif taken_at and (event.kind, event.prev) == ("waiting", "active"):
            pauses.append(max(timedelta(), min(taken_at - event.at, LONGEST_DURATION)))
            taken_at = None
    return len(pauses), next(iter(pauses), None)


def needs_usual_durations(
    runs: Mapping[str, ActiveJob], patience: timedelta, now: datetime
) -> bool:
    """Whether a job has run long enough to be hung, which only the usual durations can tell."""
    return any(now - run.started_at > patience * HUNG_AFTER_PATIENCES for run in runs.values())


def progress_reports(events: Sequence[PastEvent]) -> dict[str, datetime]:
    """By id, when each job last reported its progress."""
    return {event.job_id: event.at for event in reversed(events) if event.kind == "progress"}


def rate_limit(
    most: int | None, duration: int | None, started: int | None, window_left: int
) -> tuple[RateLimit | None, bool]:
    """The limit, and whether the jobs `started` in its window reach it. Times are in ms."""
    started = (started or 0) if window_left > 0 else 0
    if started >= _LIMITED_BY_HAND:
        left = timedelta(milliseconds=min(window_left, 10**15))
        return RateLimit(limiter="manual", period=left), True
    if most and duration:
        period = timedelta(milliseconds=duration)
        return RateLimit(limiter="fixed-window", jobs=most, period=period), started >= most
    # A worker's own limit is not stored, but only a limit makes workers count their jobs.
    if started:
        return RateLimit(limiter="worker", jobs=started), True
    return None, False


def stored_number(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 17 else None


def stored_time(milliseconds: str | int | None) -> datetime | None:
    text = str(milliseconds)
    if not (text.isdecimal() and len(text) < 16):
        return None
    return datetime.fromtimestamp(min(int(text), _LAST_MILLISECOND) / 1000, UTC)
