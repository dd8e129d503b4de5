"""Collects a broker's events about all jobs, on a thread of its own."""

import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import closing
from itertools import islice

from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import count
from bqflow_widget.histories.entries import JobEvents
from bqflow_widget.protocols.reading import Backend, Event, EventStream

_MOST_JOBS = 200_000
_ADDED = ("added", "pushed")
_LONGEST_ERROR = 2000


class EventLog:
    def __init__(self, backend: Backend) -> None:
        self.missed = 0
        """Jobs that came and went unread, since the last `turn_over`."""
        self._problem: str | None = None
        self._backend = backend
        self._lock = threading.Lock()
        self._stream: EventStream | None = None
        self._queues: set[str] = set()
        self._added: dict[str, None] = {}
        self._recent: dict[str, JobEvents] = {}
        self._older: dict[str, JobEvents] = {}

    def follow(self, queues: set[str]) -> None:
        """Subscribes, unless it has to these already. The old stream ends after the new begins."""
        if self._stream and queues <= self._queues:
            return
        self._queues |= queues
        try:
            stream = self._backend.events(self._queues)
        except BqflowError as error:
            self._problem = str(error)
            return
        self.close()
        self._stream = stream
        threading.Thread(target=self._run, args=[stream], name="bqflow-events", daemon=True).start()

    def take_added(self, most: int) -> list[str]:
        """The keys of new jobs, the newest first, as those are the likeliest to be there still."""
        with self._lock:
            keys = list(islice(reversed(self._added), most))
            for key in keys:
                del self._added[key]
        return keys

    def by_job(self) -> Mapping[str, JobEvents]:
        with self._lock:
            return self._older | self._recent

    def gaps(self, listed: Container[str]) -> Iterator[Finding]:
        """What was missed since the last pass, given the jobs that this one has listed."""
        with self._lock:
            ended = [key for key, seen in self._recent.items() if seen.ended_at]
            self.missed += sum(key in self._added and key not in listed for key in ended)
            # Jobs that were added during the pass are still to be read.
            waiting = self._added.keys() & self._recent.keys() - set(ended)
            self._added = {key: None for key in self._added if key in waiting and key not in listed}
        if self.missed:
            message = (
                f"{count(self.missed, 'job')} finished and were removed before they could be "
                "read. Their flows are not recorded."
            )
            yield Finding(code="missed", severity="warning", message=message)
        if problem := self._problem:
            message = (
                f"Some events were missed, so short-lived flows may not be recorded. {problem}"
            )
            yield Finding(code="no-events", severity="warning", message=message)

    def turn_over(self) -> None:
        """After a pass. A job's events are kept for one more, which may be the one to miss it."""
        with self._lock:
            self._older, self._recent = self._recent, {}
            self._problem, self.missed = None, 0

    def close(self) -> None:
        with self._lock:
            stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _run(self, stream: EventStream) -> None:
        try:
            with closing(stream):
                for event in stream:
                    self._note(event)
        except BqflowError as error:
            with self._lock:
                if self._stream is stream:
                    self._stream, self._problem = None, str(error)

    def _note(self, event: Event) -> None:
        key = event.key
        with self._lock:
            seen = self._recent.get(key) or self._older.get(key) or JobEvents()
            if len(self._recent) >= _MOST_JOBS and key not in self._recent:
                self._problem = f"Over {_MOST_JOBS:,} jobs had events between two passes."
            elif event.kind in _ADDED:
                self._added[key] = None
                self._recent[key] = JobEvents(added_at=event.at)
            elif event.kind == "active":
                self._recent[key] = JobEvents(seen.added_at, started_at=event.at)
            elif event.kind in ("completed", "failed"):
                said = mask_credentials(event.error or "")[:_LONGEST_ERROR]
                error = said if event.kind == "failed" else None
                self._recent[key] = seen._replace(ended_at=event.at, error=error)
            elif event.kind in ("retried", "waiting", "delayed"):
                self._recent[key] = JobEvents(seen.added_at)
