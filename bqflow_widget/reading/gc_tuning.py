"""Keeps the garbage collector from slowing large reads."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 200_000
_tuning = threading.Lock()


@contextmanager
def gc_less_often() -> Iterator[None]:
    """For a read that waits on the network. Collected at the usual rate, each reply would be
    scanned just before it is freed, and the jobs several times over.
    """
    if not _tuning.acquire(blocking=False):  # Another read has done so, and will undo it.
        yield
        return
    usual = gc.get_threshold()
    try:
        gc.set_threshold(usual[0] and max(usual[0], _YOUNG_OBJECTS), *usual[1:])
        yield
    finally:
        gc.set_threshold(*usual)
        _tuning.release()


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
