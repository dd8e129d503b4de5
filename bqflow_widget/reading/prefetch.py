"""Speeds up large reads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from bqflow_widget.protocols.task import in_background

T = TypeVar("T")


@contextmanager
def gc_paused() -> Iterator[None]:
    """For building many jobs, which hold no cycles: collecting meanwhile would cost a third more.

    It affects the whole process, so the block must never wait on the network.
    """
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_ahead(pages: Iterator[list[T]]) -> Iterator[list[T]]:
    """Lets the broker work on the next page while the caller works on this one."""
    coming = in_background(lambda: next(pages, None))
    while (page := coming.result()) is not None:
        coming = in_background(lambda: next(pages, None))
        yield page
