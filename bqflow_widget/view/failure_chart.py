"""Failures over time, as the bars of a small chart."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

_SHORTEST_SPAN = timedelta(minutes=1)


class Bar(NamedTuple):
    start: datetime
    failures: int
    height: float
    """As a share of the tallest bar."""


def failure_bars(times: Sequence[datetime], now: datetime, number: int) -> list[Bar]:
    """From the first failure until `now`, so that failures which have ended leave a gap.

    `times` are sorted. A worker's clock may be ahead, so a later time counts as `now`.
    """
    if not times:
        return []
    start = min(times[0], now - _SHORTEST_SPAN)
    width = (now - start) / number
    failures = Counter(min(int((time - start) / width), number - 1) for time in times)
    tallest = max(failures.values())
    return [
        Bar(start + place * width, failures[place], round(failures[place] / tallest, 3))
        for place in range(number)
    ]
