"""Speeds up large reads."""

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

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
    worker = ThreadPoolExecutor(1, "bqflow-read-ahead")
    try:
        coming = worker.submit(next, pages, None)
        while (page := coming.result()) is not None:
            coming = worker.submit(next, pages, None)
            yield page
        worker.shutdown()
    finally:
        # An interrupt must not wait for a reply.
        worker.shutdown(wait=False)
