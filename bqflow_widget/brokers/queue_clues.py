"""What every broker's facts work out alike: a queue's pace, a restart, and near names."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from bqflow_widget.flow.job import Job

_PACE_WINDOW = timedelta(minutes=10)
_FEWEST_FOR_PACE = 3
_TIME_TO_RECONNECT = timedelta(seconds=60)
"""Twice the longest that the official clients wait between tries."""
_SHORTEST_NAME = 4
_LONGEST_NAME = 100
_MOST_NEAR_NAMES = 3


def pace(starts: Iterable[datetime], now: datetime) -> float | None:
    """Jobs a minute, from when the latest were taken."""
    recent = [start for start in starts if timedelta() < now - start <= _PACE_WINDOW]
    if len(recent) < _FEWEST_FOR_PACE:
        return None
    return len(recent) * (timedelta(minutes=1) / (now - min(recent)))


def recent_restart(
    started_at: datetime | None, now: datetime, jobs: Iterable[Job]
) -> datetime | None:
    """When the broker started, if it has only just, and one of these jobs is from before that."""
    if started_at is None or now - started_at >= _TIME_TO_RECONNECT:
        return None
    outlived = any(job.created_at and job.created_at < started_at for job in jobs)
    return started_at if outlived else None


def progress_mark(progress: str) -> int:
    return zlib.crc32(progress.encode(errors="replace"))


class NearNames:
    """Finds the names that are one slip of the keyboard from another, without comparing all."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_variant: defaultdict[str, set[str]] = defaultdict(set)
        for name in names:
            for variant in _variants(name):
                self._by_variant[variant].add(name)

    def of(self, name: str) -> list[str]:
        near = set().union(*(self._by_variant.get(variant, ()) for variant in _variants(name)))
        return sorted(other for other in near if _is_slip(name, other))[:_MOST_NEAR_NAMES]


def _folded(name: str) -> str:
    return re.sub(r"[\s_.:{}-]", "", name.casefold())


def _variants(name: str) -> set[str]:
    """Two names share one if a letter was added, dropped, changed or swapped."""
    folded = _folded(name)
    if not _SHORTEST_NAME <= len(folded) <= _LONGEST_NAME:
        return {folded}
    return {folded, *(folded[:n] + folded[n + 1 :] for n, c in enumerate(folded) if c.isalpha())}


def _is_slip(name: str, other: str) -> bool:
    """Queues such as shard-a and shard-b differ on purpose."""
    words, others = (re.split(r"[\s_.:-]", each.casefold()) for each in (name, other))
    differing = [(a, b) for a, b in zip(words, others, strict=False) if a != b]
    by_label = len(words) == len(others) and any(max(map(len, pair)) <= 2 for pair in differing)
    return other != name and not by_label
