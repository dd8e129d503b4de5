"""Bounds the values of a label, since each new value is a series that Prometheus must keep."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from bqflow_widget.flow.wording import one_line

OTHER = "(other)"
"""The label of everything past a limit."""

_RESERVED_SECONDS = 3600
_LONGEST_QUEUE = 100

_Value = TypeVar("_Value", bound=Hashable)


class LabelLimit(Generic[_Value]):
    """Admits so many values. Each keeps its place until it has been absent for an hour.

    So an alert does not move to another series, and values that never repeat cannot pile up.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen_at: dict[_Value, float] = {}

    def admit(self, values: Iterable[_Value], now: float) -> set[_Value]:
        """Free places go to the first of `values`."""
        seen = {value: at for value, at in self._seen_at.items() if now - at < _RESERVED_SECONDS}
        for value in values:
            if value in seen or len(seen) < self._most:
                seen[value] = now
        self._seen_at = seen
        return set(seen)


def queue_label(name: str | None) -> str:
    return one_line(name or "", _LONGEST_QUEUE)
