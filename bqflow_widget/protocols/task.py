"""Progress and cancellation for one piece of work."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple, TypeVar

from bqflow_widget.errors import Cancelled

T = TypeVar("T")
Item = TypeVar("Item")

CANCEL_CHECK_SECONDS = 0.1


class Progress(NamedTuple):
    """How far a load or a scan has come. `total` may grow, and is None until it is known."""

    stage: str
    done: int
    total: int | None = None


OnProgress = Callable[[Progress], None]


class Task:
    def __init__(
        self, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> None:
        self._progress = progress
        self._cancel = cancel

    def check(self) -> None:
        if self._cancel and self._cancel.is_set():
            raise Cancelled("Cancelled before it finished.")

    def report(self, stage: str, done: int, total: int | None = None) -> None:
        self.check()
        if self._progress:
            self._progress(Progress(stage, done, total))

    def sleep(self, seconds: float) -> None:
        (self._cancel.wait if self._cancel else time.sleep)(max(0, seconds))
        self.check()

    def call(self, blocking: Callable[[], T], discard: Callable[[T], object] = lambda _: None) -> T:
        """Makes a blocking call cancellable, by running it on a thread.

        A cancelled call runs on until its own time-out, and `discard` gets its result.
        """
        if self._cancel is None:
            return blocking()
        self.check()
        future = in_background(blocking)
        try:
            while not wait([future], CANCEL_CHECK_SECONDS).done:
                self.check()
        except BaseException:
            future.add_done_callback(lambda done: done.exception() or discard(done.result()))
            raise
        return future.result()


def in_background(blocking: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one never delays the interpreter's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(blocking())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bqflow-call", daemon=True).start()
    return future


def side_by_side(work: Callable[[Item], T], items: Sequence[Item], width: int) -> list[T]:
    """As `map`, on up to `width` threads. After an error or an interrupt, no more is begun."""
    if min(width, len(items)) <= 1:
        return [work(item) for item in items]
    results: dict[int, T] = {}
    numbered = enumerate(items)
    stopped = threading.Event()

    def lane() -> None:
        try:
            for number, item in numbered:
                if stopped.is_set():
                    return
                results[number] = work(item)
        except BaseException:
            stopped.set()
            raise

    try:
        for each in [in_background(lane) for _ in range(min(width, len(items)))]:
            each.result()
    finally:
        stopped.set()
    return [results[number] for number in range(len(items))]
