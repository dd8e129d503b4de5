"""Progress and cancellation for one piece of work."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from bqflow_widget.errors import Cancelled


class Progress(NamedTuple):
    """How far a load or a scan has come. `total` may grow, and is None until it is known."""

    stage: str
    done: int
    total: int | None = None


class Task:
    def __init__(
        self,
        progress: Callable[[Progress], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self._progress = progress
        self._cancel = cancel or threading.Event()

    def check(self) -> None:
        if self._cancel.is_set():
            raise Cancelled("Cancelled before it finished.")

    def report(self, stage: str, done: int, total: int | None = None) -> None:
        self.check()
        if self._progress:
            self._progress(Progress(stage, done, total))

    def sleep(self, seconds: float) -> None:
        self._cancel.wait(seconds)
        self.check()
