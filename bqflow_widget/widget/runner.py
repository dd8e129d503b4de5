"""Work that runs off the kernel's main thread."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import traitlets

from bqflow_widget.errors import BqflowError, Cancelled
from bqflow_widget.flow.wording import printable
from bqflow_widget.protocols.task import Progress

T = TypeVar("T")
Work = Callable[[Callable[[Progress], None], threading.Event], T]

_PROGRESS_SECONDS = 0.1
_log = logging.getLogger("bqflow_widget")


def explain(error: BaseException) -> str:
    """What to show for an error. One that is not ours is a bug, and its traceback is logged."""
    if isinstance(error, BqflowError):
        return printable(str(error))
    _log.debug("Unexpected error in the explorer", exc_info=error)
    return printable(f"Unexpected {type(error).__name__}: {error}")


class Runner(traitlets.HasTraits):
    """Runs one piece of work at a time. Newer work cancels older work and drops its outcome."""

    label = traitlets.Unicode("", help="What is running; empty when nothing is.")
    progress = traitlets.Instance(Progress, allow_none=True)
    error = traitlets.Instance(Exception, allow_none=True, help="Why the last work failed.")

    def __init__(
        self, lock: AbstractContextManager[Any], spawn: Callable[[Callable[[], None]], None]
    ) -> None:
        super().__init__()
        self._lock, self._spawn = lock, spawn
        self._current: threading.Event | None = None
        self._idle = threading.Event()
        self._idle.set()
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._current is not None

    def start(
        self,
        label: str,
        work: Work[T],
        done: Callable[[T], object],
        failed: Callable[[Exception], object] | None = None,
    ) -> None:
        """Calls `work(progress, cancel)` on a new thread, then `done` or `failed` under the lock.

        Without `failed`, an error is left in `.error`.
        """
        with self._lock:
            if self._closed:
                return
            if self._current:
                self._current.set()
            self._current = cancel = threading.Event()
            self._idle.clear()
            self.error = self.progress = None
            self.label = label
            self._spawn(lambda: self._run(cancel, work, done, failed))

    def cancel(self) -> None:
        with self._lock:
            if self._current:
                self._current.set()
                self._finish()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it became idle in time. Never call this from a callback."""
        return self._idle.wait(seconds)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.cancel()

    def _run(
        self,
        cancel: threading.Event,
        work: Work[T],
        done: Callable[[T], object],
        failed: Callable[[Exception], object] | None,
    ) -> None:
        try:
            result = work(self._reporter(cancel), cancel)
        except Cancelled:
            self._deliver(cancel, lambda _: None, None)
        except Exception as error:
            self._deliver(cancel, failed or self._keep, error)
        else:
            self._deliver(cancel, done, result)

    def _deliver(self, cancel: threading.Event, receive: Callable[[T], object], outcome: T) -> None:
        with self._lock:
            if self._current is not cancel:
                return
            self._current = None
            try:
                receive(outcome)
            except Exception as error:
                self._keep(error)
            if not self.busy:  # The receiver may have started the next piece of work.
                self._finish()

    def _reporter(self, cancel: threading.Event) -> Callable[[Progress], None]:
        shown_at = 0.0

        def report(progress: Progress) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= _PROGRESS_SECONDS:
                shown_at = time.monotonic()
                with self._lock:
                    if self._current is cancel:
                        self.progress = progress

        return report

    def _keep(self, error: Exception) -> None:
        self.error = error

    def _finish(self) -> None:
        self._current = self.progress = None
        self.label = ""
        if not self.busy:
            self._idle.set()
