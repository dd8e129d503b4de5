"""Keeps our requests to a share of what the broker allows everyone."""

import threading
import time
from collections import deque

from bqflow_widget.protocols.task import Task

_WINDOW_SECONDS = 60.0


class Budget:
    """A sliding window, like the broker's own, so that a load may spend its minute at once."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self.spent = 0
        self._recent: deque[float] = deque()
        self._lock = threading.Lock()

    @property
    def seconds_spent(self) -> float:
        return self.spent * _WINDOW_SECONDS / self.per_minute

    def spend(self, task: Task) -> None:
        """Returns once one more request may be sent."""
        while wait := self._take():
            task.report("Waiting for the request budget", 0)
            task.sleep(min(wait, 1))

    def make_room(self, task: Task, requests: int) -> None:
        """Returns once so many could be spent without a wait."""
        task.check()
        while self._room() < requests:
            task.sleep(0.05)

    def _room(self) -> int:
        with self._lock:
            self._forget_old(time.monotonic())
            return self.per_minute - len(self._recent)

    def _forget_old(self, now: float) -> None:
        while self._recent and self._recent[0] <= now - _WINDOW_SECONDS:
            self._recent.popleft()

    def _take(self) -> float:
        with self._lock:
            self._forget_old(now := time.monotonic())
            if len(self._recent) >= self.per_minute:
                return self._recent[0] + _WINDOW_SECONDS - now
            self._recent.append(now)
            self.spent += 1
            return 0
