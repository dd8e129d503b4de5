"""The time axis of a Gantt chart. Times are seconds from the flow's start; places run 0 to 1."""

import math
from datetime import timedelta
from typing import NamedTuple

from bqflow_widget.flow.wording import span

_MOST_TICKS = 6
_SHORTEST = 0.005
_IDLE_WIDTH = 0.14
_STEPS = [
    *[size * 10.0**power for power in range(-3, 1) for size in (1, 2, 5)],
    *[size * unit for unit in (1, 60) for size in (1, 2, 5, 10, 15, 30)],
    *[size * 3600 for size in (1, 2, 6, 12)],
    *[size * 10**power * 86400 for power in range(7) for size in (1, 2, 5)],
]


class Tick(NamedTuple):
    place: float
    label: str


class Axis(NamedTuple):
    """Even from `start` to `idle_from`. Any time after that, in which nothing ran, is squeezed."""

    start: float
    idle_from: float
    end: float

    @classmethod
    def between(cls, start: float, end: float) -> "Axis":
        end = max(end, start + _SHORTEST)
        return cls(start, end, end)

    @classmethod
    def whole(cls, last_event: float, end: float) -> "Axis":
        """Seconds of work and then an hour stuck would otherwise draw as one line."""
        idle_from = max(last_event * 1.04, _SHORTEST)
        return cls(0, idle_from, end) if last_event and end > 2 * idle_from else cls.between(0, end)

    @property
    def even_width(self) -> float:
        return 1 - _IDLE_WIDTH if self.end > self.idle_from else 1

    @property
    def squeezed(self) -> Tick | None:
        """Where the squeezed stretch begins, and how long it is."""
        if self.end <= self.idle_from:
            return None
        return Tick(self.even_width, f"+{span(timedelta(seconds=self.end - self.idle_from))}")

    def place(self, time: float) -> float:
        if time <= self.idle_from:
            return max(time - self.start, 0) / (self.idle_from - self.start) * self.even_width
        if time >= self.end:
            return 1
        return 1 - (self.end - time) / (self.end - self.idle_from) * _IDLE_WIDTH

    def time(self, place: float) -> float:
        if place <= self.even_width:
            return self.start + place / self.even_width * (self.idle_from - self.start)
        return self.end - (1 - place) / _IDLE_WIDTH * (self.end - self.idle_from)

    def ticks(self) -> list[Tick]:
        step = next(step for step in _STEPS if (self.idle_from - self.start) / step <= _MOST_TICKS)
        numbers = range(math.ceil(self.start / step), math.floor(self.idle_from / step) + 1)
        ticks = [Tick(round(self.place(n * step), 5), _label(n * step)) for n in numbers]
        # A label needs room to its right.
        return [tick for tick in ticks if tick.place <= self.even_width - 0.07]


def _label(seconds: float) -> str:
    """Exact, unlike `span`: neighbouring ticks may differ by a millisecond after an hour."""
    rest = round(seconds * 1000)
    if rest < 1000:
        return f"{rest} ms" if rest else "0"
    parts = []
    for size, unit in ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min")):
        number, rest = divmod(rest, size)
        parts += [f"{number} {unit}"] if number else []
    return " ".join(parts + ([f"{rest / 1000:g} s"] if rest else []))
