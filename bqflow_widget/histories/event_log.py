"""Collects a broker's events about all jobs, on a thread of its own."""

import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from itertools import count, islice

from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.histories.entries import JobEvents
from bqflow_widget.protocols.reading import Backend, EventStream, StreamEvent

_MOST_JOBS = 200_000
_ADDED = ("added", "pushed")
_QUEUED = ("retried", "waiting", "delayed", "dependencies-resolved")
_LONGEST_ERROR = 2000
# By then, the events of the job's parent have arrived too, even where they are polled.
_SETTLED_SECONDS = 1.0
_KEPT_SECONDS = 5.0

_Position = tuple[datetime, set[tuple[str, str]]]
"""The time of a queue's latest events, and their keys and kinds."""


class EventLog:
    def __init__(self, backend: Backend) -> None:
        self.missed = 0
        """Jobs of flows that came and went unrecorded, since the last `turn_over`."""
        self._problem: str | None = None
        self._reported: str | None = None
        self._backend = backend
        self._lock = threading.Lock()
        self._stream: EventStream | None = None
        self._queues: set[str] = set()
        self._followed_at: datetime | None = None
        self._positions: dict[str, _Position] = {}
        self._numbers = count()
        self._added: dict[str, None] = {}
        self._ended: dict[str, float] = {}
        self._recent: dict[str, JobEvents] = {}
        self._older: dict[str, JobEvents] = {}
        self._turned_at = time.monotonic()

    def follow(self, queues: set[str], now: datetime) -> None:
        """Subscribes, unless it has to these already.

        A new stream goes back to the pass before, since a queue is in use before a pass finds it.
        """
        stream = self._stream
        if stream is None or not (stream.has_every_queue or queues <= self._queues):
            self._queues |= queues
            try:
                stream = self._backend.events(self._queues, self._followed_at or now)
            except BqflowError as error:
                self._problem = str(error)
                return
            self.close()
            self._stream = stream
            thread = threading.Thread(target=self._run, args=[stream], name="bqflow-events")
            thread.daemon = True
            thread.start()
        self._followed_at = now

    def take_added(self, most: int) -> list[str]:
        """The keys of new jobs, the newest first, as those are the likeliest to be there still."""
        with self._lock:
            keys = list(islice(reversed(self._added), most))
            for key in keys:
                del self._added[key]
        return keys

    def settled(self) -> set[str]:
        """The jobs that were seen to be added, and then to end, until `account_for` names them."""
        before = time.monotonic() - _SETTLED_SECONDS
        with self._lock:
            keys = {key for key, at in self._ended.items() if at <= before}
            seen = self._older | self._recent
            ends = {key: at for key in self._ended if (at := seen[key].ended_at)}
        # A child's end may arrive just after its parent's, from another queue.
        last = max((ends[key] for key in keys & ends.keys()), default=None)
        return keys | {key for key, at in ends.items() if last and at <= last}

    def account_for(self, keys: Iterable[str], missed: int) -> None:
        with self._lock:
            self.missed += missed
            for key in keys:
                self._ended.pop(key, None)

    def by_job(self) -> Mapping[str, JobEvents]:
        with self._lock:
            return self._older | self._recent

    def gaps(self, listed: Container[str]) -> Iterator[Finding]:
        """What was missed since the last pass, given the jobs that this one has listed."""
        with self._lock:
            # Jobs that were added during the pass are still to be read.
            self._added = {
                key: None
                for key in self._added
                if key in self._recent and key not in self._ended and key not in listed
            }
        self._reported = problem = self._problem
        if problem:
            message = (
                f"Some events were missed, so short-lived flows may not be recorded. {problem}"
            )
            yield Finding(code="no-events", severity="warning", message=message)

    def turn_over(self) -> None:
        """After a pass. A job's events are kept for one more, which may be the one to miss it."""
        with self._lock:
            self.missed = 0
            if self._problem is self._reported:  # A later loss is for the next pass to report.
                self._problem = None
            if time.monotonic() - self._turned_at >= _KEPT_SECONDS:
                self._older, self._recent, self._turned_at = self._recent, {}, time.monotonic()
                self._ended = {key: at for key, at in self._ended.items() if key in self._older}

    def close(self) -> None:
        with self._lock:
            stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _run(self, stream: EventStream) -> None:
        with self._lock:
            noted = {queue: (at, set(own)) for queue, (at, own) in self._positions.items()}
        try:
            with closing(stream):
                for event in stream:
                    with self._lock:
                        if self._stream is not stream:
                            return
                        if event.key and not _is_before(event, noted.get(event.queue)):
                            self._advance(event)
                            self._note(event)
        except BqflowError as error:
            with self._lock:
                if self._stream is stream:
                    self._stream, self._problem = None, str(error)

    def _advance(self, event: StreamEvent) -> None:
        if event.queue not in self._positions or event.at > self._positions[event.queue][0]:
            self._positions[event.queue] = event.at, set()
        self._positions[event.queue][1].add((event.key, event.kind))

    def _note(self, event: StreamEvent) -> None:
        key = event.key
        if len(self._recent) >= _MOST_JOBS and key not in self._recent:
            self._problem = f"Over {_MOST_JOBS:,} jobs had events between two passes."
            return
        seen = self._recent.get(key) or self._older.get(key)
        if event.kind in _ADDED:
            self._added[key] = None
            # Bunqueue 2.8 says what a job waits for before it says that the job was added.
            begun = seen if seen and seen.waits_for and not seen.added_at else JobEvents()
            number = next(self._numbers)
            after = begun._replace(added_at=event.at, name=event.name, number=number)
        elif (moved := _after(seen or JobEvents(), event)) is None:
            return
        else:
            after = moved
        self._recent[key] = after._replace(queue=event.queue, id=event.id)
        if after.added_at and (after.ended_at or after.removed):
            self._ended.setdefault(key, time.monotonic())
        else:
            self._ended.pop(key, None)


def _is_before(event: StreamEvent, position: _Position | None) -> bool:
    """Whether an earlier stream gave this event."""
    if position is None or event.at > position[0]:
        return False
    return event.at < position[0] or (event.key, event.kind) in position[1]


def _after(seen: JobEvents, event: StreamEvent) -> JobEvents | None:
    """None if the event is no news."""
    kind, has_run = event.kind, bool(seen.started_at or seen.ended_at or seen.was_queued)
    if kind == "active":
        return seen._replace(started_at=event.at, ended_at=None, error=None, was_queued=True)
    if kind in ("completed", "failed"):
        said = mask_credentials(event.error or "")[:_LONGEST_ERROR]
        return seen._replace(ended_at=event.at, error=said if kind == "failed" else None)
    if kind == "removed":
        return seen._replace(removed=True)
    if kind == "waiting-children":
        at_once = seen.was_added_blocked or not has_run
        return seen._replace(was_blocked=True, was_added_blocked=at_once, waits_for=event.waits_for)
    if kind not in _QUEUED:
        return None
    # On PostgreSQL, Bunqueue announces a parent only by "retrying" it when its children are done.
    if kind == "retried" and seen.added_at and not has_run:
        seen = seen._replace(was_blocked=True, was_added_blocked=True)
    if seen.was_added_blocked and not seen.released_at:
        seen = seen._replace(released_at=event.at)
    return seen._replace(started_at=None, ended_at=None, error=None, was_queued=True)
