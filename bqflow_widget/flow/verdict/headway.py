"""Whether the line ahead of a ready job shrinks, and whether its queue's backlog grows."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Activity, Arrivals, PriorityOrder, QueueFacts

STARVED_AFTER_PATIENCES = 10
LONG_BACKLOG = 20

_MINUTE = timedelta(minutes=1)
_FEWEST_FOR_RATE = 3
_UNEVEN = 3
"""Arrivals are a burst if one half of the time had this many times as many as the other."""
# As shares of the workers' pace. The gaps between them allow for the error of a small sample.
_SHRINKS_BELOW, _STARVES_FROM, _GROWS_FROM = 0.8, 0.9, 1.2
_LONGEST_BULK_ADD = timedelta(seconds=10)
_ADDED_TOGETHER = timedelta(seconds=1)

Outlook = Literal["shrinks", "overtaken", "starved", "unmeasured"]


class Place(NamedTuple):
    """What decides a ready job's turn."""

    priority: int
    lifo: bool
    grouped: bool
    ready_since: datetime

    @classmethod
    def of(cls, job: Job, ready_since: datetime) -> "Place":
        options = job.options
        return cls(job.priority, bool(options.get("lifo")), "groupId" in options, ready_since)


class Headway(NamedTuple):
    """What becomes of the line ahead of a job. `unmeasured` means that it may be starved."""

    outlook: Outlook = "shrinks"
    overtakers: Sequence[Arrivals] = ()
    per_minute: float = 0
    """How many of them keep arriving."""


def headway_of(
    place: Place, facts: QueueFacts, order: PriorityOrder | None, patience: timedelta
) -> Headway:
    activity = facts.activity
    first = [a for a in activity.arrivals if _goes_first(a, place, order)] if activity else []
    if not (activity and first):
        return Headway()
    now, pace = activity.read_at, activity.per_minute
    has_outwaited = now - place.ready_since > patience * STARVED_AFTER_PATIENCES
    latest = max(each.latest for each in first)
    if activity.tally is None:
        rate = steady_rate(first, activity)
        # A slow stream may pause for longer than the patience.
        goes_on = now - latest <= max(
            patience, _FEWEST_FOR_RATE * _MINUTE / rate if rate else patience
        )
    elif activity.added_per_minute is not None:
        behind = [each for each in activity.arrivals if each not in first]
        rate, goes_on = max(0, activity.added_per_minute - steady_rate(behind, activity)), True
    elif latest > place.ready_since:
        return Headway("unmeasured" if has_outwaited else "overtaken", first)
    else:
        return Headway()
    is_starting = goes_on and latest - place.ready_since > _ADDED_TOGETHER and _has_surged(first)
    if not is_starting and (not rate or (pace and rate < pace * _SHRINKS_BELOW)):
        return Headway("shrinks", first, rate)
    if not (has_outwaited and goes_on and pace and rate >= pace * _STARVES_FROM):
        return Headway("overtaken", first, rate)
    # A flood that had lasted long would have left a longer line.
    is_brief = rate > 2 * pace and not _has_grown_for(
        patience * STARVED_AFTER_PATIENCES / 2, facts, rate - pace
    )
    return Headway("overtaken" if is_brief else "starved", first, rate)


def is_backlog_growing(facts: QueueFacts, patience: timedelta) -> bool:
    activity = facts.activity
    if not (activity and activity.per_minute and activity.added_per_minute):
        return False
    added, pace = activity.added_per_minute, activity.per_minute
    return (
        (facts.ready or 0) >= LONG_BACKLOG
        and added > pace * _GROWS_FROM
        and _has_grown_for(min(patience, _LONGEST_BULK_ADD), facts, added - pace)
    )


def steady_rate(arrivals: Sequence[Arrivals], activity: Activity) -> float:
    """Jobs a minute. Of a burst, only what also came in the quieter half of the time counts."""
    earlier, later = _halves(arrivals)
    length = activity.read_at - (activity.arrivals_from or activity.read_at)
    if length <= timedelta() or earlier + later < _FEWEST_FOR_RATE:
        return 0
    fewer, more = sorted((earlier, later))
    return (2 * fewer if more > fewer * _UNEVEN else fewer + more) * (_MINUTE / length)


def _goes_first(newer: Arrivals, place: Place, order: PriorityOrder | None) -> bool:
    if newer.grouped and place.grouped:
        return False  # Groups take turns.
    if newer.priority is None or order is None or newer.grouped or place.grouped:
        return newer.latest_taken is not None and newer.latest_taken > place.ready_since
    if newer.priority == place.priority:
        return newer.lifo
    return (newer.priority < place.priority) == (order == "lowest-first")


def _halves(arrivals: Sequence[Arrivals]) -> tuple[int, int]:
    return sum(each.earlier for each in arrivals), sum(each.later for each in arrivals)


def _has_surged(arrivals: Sequence[Arrivals]) -> bool:
    earlier, later = _halves(arrivals)
    return later >= _FEWEST_FOR_RATE and later > earlier * _UNEVEN


def _has_grown_for(length: timedelta, facts: QueueFacts, gain_per_minute: float) -> bool:
    return (facts.ready or 0) >= gain_per_minute * (length / _MINUTE)
