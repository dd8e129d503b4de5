"""Collects a broker's events about one flow, on a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field

from bqflow_widget.errors import BqflowError, BrokerUnavailable
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.reading import Backend, Ending, Event, EventStream
from bqflow_widget.protocols.task import CANCEL_CHECK_SECONDS, Task

_MOST_EVENTS = 1000
_AFTER_A_FAILURE = ("retried", "waiting", "delayed", "active", "completed", "added", "pushed")
FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 15.0


@dataclass
class Hints:
    """What has happened since the last `take`."""

    keys: set[str] = field(default_factory=set)
    events: deque[Event] = field(default_factory=lambda: deque(maxlen=_MOST_EVENTS))
    queues_changed: bool = False
    resumed: bool = False
    """The stream was opened, for the first time or again, so events before it were missed."""
    interrupted: bool = False
    """The connection was lost or has just come back, so the broker may have restarted."""
    problem: str | None = None


class Listener:
    def __init__(self, backend: Backend, jobs: Mapping[str, Job]) -> None:
        self.completed: set[str] = set()
        """The jobs whose latest event was their completion."""
        self._errors: dict[str, str] = {}
        """Of the jobs whose latest move was a failure."""
        self._backend = backend
        self._jobs = jobs
        self._queues = _queues_of(jobs)
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._closed = threading.Event()
        self._stream: EventStream | None = None
        self._was_cut = False
        self._hints = Hints()
        self._thread = threading.Thread(target=self._run, name="bqflow-events", daemon=True)
        self._thread.start()

    def track(self, jobs: Mapping[str, Job]) -> None:
        """Replaces the jobs whose events are collected."""
        with self._lock:
            # Their events were ignored until now, so they must be read again.
            if added := jobs.keys() - self._jobs.keys():
                self._hints.keys |= added
                self._news.set()
            self._jobs = jobs
            if added and not (queues := _queues_of(jobs)) <= self._queues:
                self._queues = queues
                if self._stream:
                    self._stream.close()

    def wait(self, until: float, task: Task) -> None:
        """Returns at that monotonic time, or as soon as there is something to take."""
        while (left := until - time.monotonic()) > 0:
            task.check()
            if self._news.wait(min(left, CANCEL_CHECK_SECONDS)):
                return

    def ending(self, key: str) -> Ending | None:
        """How the job ended, if its latest event says so."""
        with self._lock:
            if key in self._errors:
                return Ending(False, self._errors[key])
            return Ending(True) if key in self.completed else None

    def take(self) -> Hints:
        with self._lock:
            hints, self._hints = self._hints, Hints(problem=self._hints.problem)
            self._news.clear()
        return hints

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            stream = self._stream
        if stream:
            stream.close()
        # While it is connecting, the thread ends by itself within the connection's time-out.
        self._thread.join(1)

    def _run(self) -> None:
        retry = FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            try:
                with closing(self._backend.events(self._queues)) as stream:
                    retry = FIRST_RETRY_SECONDS
                    self._listen(stream)
            except BqflowError as error:
                with self._lock:
                    if isinstance(error, BrokerUnavailable) and not self._was_cut:
                        self._was_cut = self._hints.interrupted = True
                    if self._hints.problem is None:
                        self._news.set()
                    self._hints.problem = (
                        "The broker's events cannot be read, so the flow is polled. "
                        + error.message
                    )
                self._closed.wait(retry)
                retry = min(2 * retry, LONGEST_RETRY_SECONDS)

    def _listen(self, stream: EventStream) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._stream, self._hints.problem, self._hints.resumed = stream, None, True
            self._hints.interrupted |= self._was_cut
            self._was_cut = False
            self._errors.clear()  # A retry may have been missed.
            self._news.set()
        for event in stream:
            self._note(event.event)

    def _note(self, event: Event) -> None:
        with self._lock:
            if not event.key:
                self._hints.queues_changed = True
            elif event.key in self._jobs:
                self._hints.keys.add(event.key)
                self._hints.events.append(event)
                if event.kind == "completed":
                    self.completed.add(event.key)
                elif event.kind in ("active", "failed"):
                    self.completed.discard(event.key)
                if event.kind == "failed":
                    self._errors[event.key] = event.error or ""
                elif event.kind in _AFTER_A_FAILURE:
                    self._errors.pop(event.key, None)
            else:
                return
            self._news.set()


def _queues_of(jobs: Mapping[str, Job]) -> set[str]:
    return {job.queue for job in jobs.values() if job.queue}
