"""The one way that the widget runs long work: off the main thread, with progress and cancel."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import traitlets

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.errors import BqflowError, WithPythonAdvice
from bqflow_widget.flow.wording import printable
from bqflow_widget.protocols.task import OnProgress, Progress
from bqflow_widget.widget import messages
from bqflow_widget.widget.lock import StateLock

T = TypeVar("T")
Work = Callable[[OnProgress, threading.Event], T]

_PROGRESS_SECONDS = 0.1
_log = logging.getLogger("bqflow_widget")


def explain(error: BaseException) -> str:
    """What to show for an error. One that is not ours is a bug, and its traceback is logged."""
    if isinstance(error, WithPythonAdvice):
        return printable(for_the_widget(error.plain))
    if isinstance(error, BqflowError):
        return printable(for_the_widget(error.message))
    _log.debug("Unexpected error in the explorer", exc_info=error)
    return printable(f"Unexpected {type(error).__name__}: {error}")


class Observable(traitlets.HasTraits):
    def watch(self, names: list[str], draw: Callable[[], object]) -> None:
        """Calls `draw` now, and whenever one of these traits changes."""
        self.observe(lambda _: draw(), names)
        draw()


class Runner(Observable):
    """Runs one piece of work at a time. Newer work cancels older work and drops its outcome."""

    label = traitlets.Unicode("", help="What is running; empty when nothing is.")
    progress = traitlets.Instance(Progress, allow_none=True)
    error = traitlets.Instance(Exception, allow_none=True, help="Why the last work failed.")

    def __init__(self, lock: StateLock, spawn: Callable[[Callable[[], None]], None]) -> None:
        super().__init__()
        self._lock, self._spawn = lock, spawn
        self._current: threading.Event | None = None
        self._idle = threading.Event()
        self._idle.set()
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._current is not None

    @property
    def status(self) -> messages.Work:
        words, fraction = self.label and f"{self.label}…", None
        if self.progress:
            stage, done, total = self.progress
            words = f"{self.label}: {stage}, {done:,}" + (f" of {total:,}" if total else "")
            fraction = min(1, done / total) if total else None
        error = explain(self.error) if self.error else ""
        return {"label": words, "fraction": fraction, "error": error}

    def watch_status(self, draw: Callable[[messages.Work], object]) -> None:
        self.watch(["label", "progress", "error"], lambda: draw(self.status))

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
        cancel = threading.Event()

        def run() -> None:
            try:
                result = work(self._reporter(cancel), cancel)
            except Exception as error:
                self._deliver(cancel, failed or self._store_error, error)
            else:
                self._deliver(cancel, done, result)

        with self._lock:
            if self._closed:
                return
            if self._current:
                self._current.set()
            self._current = cancel
            self._idle.clear()
            self.error = self.progress = None
            self.label = label
            self._spawn(run)

    def stream(
        self,
        label: str,
        work: Work[Iterable[T]],
        each: Callable[[T], object],
        failed: Callable[[Exception], object] | None = None,
    ) -> None:
        """As `start`, for work that yields: `each` gets every item under the lock, as it comes."""

        def relay(progress: OnProgress, cancel: threading.Event) -> None:
            for item in work(progress, cancel):
                with self._lock:
                    if self._current is not cancel:
                        return
                    each(item)

        self.start(label, relay, lambda _: None, failed)

    def cancel(self) -> None:
        """Asks the work to end, and drops its outcome."""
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

    def _deliver(self, cancel: threading.Event, receive: Callable[[T], object], outcome: T) -> None:
        with self._lock:
            if self._current is not cancel:
                return
            self._current = None
            try:
                receive(outcome)
            except Exception as error:
                self._store_error(error)
            if not self.busy:  # The receiver may have started the next piece of work.
                self._finish()

    def _reporter(self, cancel: threading.Event) -> OnProgress:
        shown_at = 0.0

        def report(progress: Progress) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= _PROGRESS_SECONDS:
                shown_at = time.monotonic()
                with self._lock:
                    if self._current is cancel:
                        self.progress = progress

        return report

    def _store_error(self, error: Exception) -> None:
        self.error = error

    def _finish(self) -> None:
        self._current = self.progress = None
        self.label = ""
        self._lock.defer(self._wake_waiters)  # After the observers of the outcome have run.

    def _wake_waiters(self) -> None:
        with self._lock:
            if not self.busy:
                self._idle.set()
