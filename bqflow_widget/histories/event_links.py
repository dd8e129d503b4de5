"""Finds, from events alone, the job that waited for a job.

Only Bunqueue in memory or on SQLite announces links. Elsewhere they are inferred: a flow's jobs are
added in one transaction, and a parent is released in the step that ends its last child.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Mapping
from datetime import timedelta
from typing import NamedTuple

from bqflow_widget.histories.entries import JobEvents

_ONE_TRANSACTION = timedelta(milliseconds=10)
_ONE_STEP = timedelta(milliseconds=1)


class Waiters(NamedTuple):
    """With no keys, nothing waited for the job."""

    keys: tuple[str, ...] = ()
    is_doubtful: bool = False
    """Any one of them may have waited for it."""
    is_inferred: bool = False


class EventLinks:
    def __init__(self, seen: Mapping[str, JobEvents], read_whole: Container[str]) -> None:
        """`read_whole` has the jobs that were read from the broker, with their links."""
        self._seen, self._read_whole = seen, read_whole
        self._announced: defaultdict[str, list[str]] = defaultdict(list)
        for key, own in seen.items():
            for needed in own.waits_for:
                self._announced[needed].append(key)
        parents = sorted(
            (own.added_at, key)
            for key, own in seen.items()
            if own.added_at and own.was_added_blocked and not own.waits_for
        )
        self._times, self._parents = [at for at, _ in parents], [key for _, key in parents]

    def waiters(self, key: str) -> Waiters:
        if key in self._announced:
            return Waiters(tuple(self._announced[key]))
        own, possible = self._seen[key], self._possible_parents(key)
        released = [each for each in possible if _was_released_by(self._seen[each], own)]
        if len(released) == 1:
            return Waiters(tuple(released), is_inferred=True)
        # A parent that was added just after another is as likely the next flow's root.
        nearest = self._nearest(possible, own)
        is_doubtful = len(nearest) > 1 or (bool(nearest) and own.was_added_blocked)
        return Waiters(tuple(nearest), is_doubtful, is_inferred=True)

    def _possible_parents(self, key: str) -> list[str]:
        own = self._seen[key]
        # BullMQ numbers only the jobs that are added alone.
        if (
            not (own.added_at and own.ended_at)
            or own.id.isdecimal()
            or own.id.startswith("repeat:")
        ):
            return []
        first = bisect_left(self._times, own.added_at - _ONE_TRANSACTION)
        return [
            parent
            for parent in self._parents[first : bisect_right(self._times, own.added_at)]
            if parent != key
            and _may_have_waited(self._seen[parent], own)
            # A parent lists its children, except those that failed and were deleted.
            and (own.error is not None or parent not in self._read_whole)
        ]

    def _nearest(self, parents: list[str], own: JobEvents) -> list[str]:
        """The last to be added before the job. Within a millisecond, the order is not known."""
        times = {key: at for key in parents if (at := self._seen[key].added_at)}
        if not times or own.added_at is None:
            return []
        last = max(times.values())
        if own.was_added_blocked and own.added_at - last > 2 * _ONE_STEP:
            return []
        since = last - _ONE_STEP if last == own.added_at else last
        return [key for key, at in times.items() if at >= since]


def _may_have_waited(parent: JobEvents, job: JobEvents) -> bool:
    # BullMQ adds a parent before its children. Bunqueue gives all of them one time.
    if not parent.name and parent.added_at != job.added_at:
        return False
    if parent.name and parent.queue == job.queue and parent.number > job.number:
        return False
    released_at = parent.released_at or parent.ended_at
    if released_at is None or job.ended_at is None:
        return released_at is None
    # Redis announces the release just before the end of the child that caused it.
    early = timedelta() if job.was_added_blocked else _ONE_TRANSACTION
    return released_at >= job.ended_at - early


def _was_released_by(parent: JobEvents, job: JobEvents) -> bool:
    released_at, ended_at = parent.released_at, job.ended_at
    return bool(released_at and ended_at and abs(released_at - ended_at) <= _ONE_STEP)
