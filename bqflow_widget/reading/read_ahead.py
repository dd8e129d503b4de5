"""Overlaps the broker's work on one page with ours on the page before."""

from collections.abc import Iterator
from concurrent.futures import wait
from typing import TypeVar

from bqflow_widget.protocols.task import in_background

T = TypeVar("T")

_TIME_TO_SEND = 0.002


def read_ahead(pages: Iterator[list[T]]) -> Iterator[list[T]]:
    """Lets the broker work on the next page while the caller works on this one."""
    coming = in_background(lambda: next(pages, None))
    while (page := coming.result()) is not None:
        coming = in_background(lambda: next(pages, None))
        # Beside a busy thread, each step of sending would wait 5 ms for the interpreter's lock.
        wait([coming], _TIME_TO_SEND)
        yield page
