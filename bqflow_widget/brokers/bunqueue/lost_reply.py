"""Looks for the effect of a write whose reply was lost."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LEAST_SECONDS = 2.0


def patiently(look: Callable[[], T | None]) -> Callable[[], T | None]:
    """Repeats `look` until it finds something. Make this just before the write is sent.

    The broker may still be at work, so it is given as long again as the reply was waited for.
    """
    sent_at = time.monotonic()

    def find_out() -> T | None:
        now, pause = time.monotonic(), 0.05
        deadline = now + max(_LEAST_SECONDS, now - sent_at)
        while (found := look()) is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, 1)
        return found

    return find_out
