"""Live updates of a flow while it runs."""

import heapq
import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from bqflow_widget.api.door import Door
from bqflow_widget.api.flow import Flow, analysis_of
from bqflow_widget.api.pasted import Seconds, seconds
from bqflow_widget.errors import BqflowError, Cancelled, JobNotFound
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.reading import Event
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.dropped_adds import with_earlier_drops, with_new_drops
from bqflow_widget.reading.incremental import update_flow
from bqflow_widget.reading.listener import (
    FIRST_RETRY_SECONDS,
    LONGEST_RETRY_SECONDS,
    Hints,
    Listener,
)
from bqflow_widget.reading.reload import has_vanished, reload_flow, vanished
from bqflow_widget.reading.seen_failures import with_seen_failures, without_seen_failures

POLL_SECONDS = 5.0
_DEBOUNCE_SECONDS = 0.05
# Watching leaves half of the request budget to the user's own calls, after a first burst.
_BUDGET_SECONDS_PER_SECOND = 0.5
_BURST_BUDGET_SECONDS = 5.0
_MOST_JOBS_POLLED = 5
_COMPLETED_JOBS_POLLED = 3
_TRUSTED_AGE = timedelta(seconds=30)


class Update(NamedTuple):
    flow: Flow
    """The latest good reading."""
    changed: tuple[str, ...] = ()
    """The keys of the jobs that changed, came or went."""
    events: tuple[Event, ...] = ()
    """The broker's events about this flow since the last update, the latest 1,000 at most."""
    connected: bool = True
    """False while the broker cannot be read."""
    problem: str | None = None
    """What is wrong, if the broker or its events are out of reach, or the flow has gone."""


class Watch:
    """Iterating gives an `Update` whenever the flow, its verdict or the connection changes.

    It never ends by itself, and it reconnects by itself. Get one from `broker.watch(flow)`.
    """

    def __init__(
        self, door: Door, flow: Flow, poll: float, stop: threading.Event | None = None
    ) -> None:
        self._door, self._backend = door, door.backend
        self._flow = flow
        self._poll = poll
        self._closed = stop or threading.Event()
        self._task = Task(cancel=self._closed)
        self._listener: Listener | None = None
        self._unread: set[str] = set()
        self._trusted = False
        self._turn = self._completed_turn = 0
        self._credit = _BURST_BUDGET_SECONDS
        self._credited_at = time.monotonic()

    @property
    def flow(self) -> Flow:
        """The latest good reading."""
        return self._flow

    def __iter__(self) -> Iterator[Update]:
        return self._through_door("watch", self._changes())

    def checks(self, timeout: Seconds | None = None) -> Generator[Update, None, None]:
        """An update after every check of the broker, changed or not, until closed or timed out."""
        limit = math.inf if timeout is None else seconds(timeout, "timeout")
        return self._through_door("watch.checks", self._checks(limit))

    def close(self) -> None:
        """Ends the iteration, from any thread."""
        self._closed.set()
        if self._listener:
            self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _snapshot(self) -> Snapshot:
        return analysis_of(self._flow).snapshot

    def _through_door(
        self, name: str, updates: Generator[Update, None, None]
    ) -> Generator[Update, None, None]:
        call = Call(name, {"flow": self._flow.root.key}, "refresh")
        with closing(updates):
            while update := self._door.call(call, lambda: next(updates, None)):
                self._flow = update.flow
                yield update

    def _changes(self) -> Generator[Update, None, None]:
        last = Update(self._flow)
        with closing(self._checks(math.inf)) as updates:
            for update in updates:
                if update.changed or _summary(update) != _summary(last):
                    yield update
                last = update

    def _checks(self, timeout: float) -> Generator[Update, None, None]:
        end = time.monotonic() + timeout
        if self._closed.is_set():
            return
        self._trusted = datetime.now(UTC) - self._snapshot.captured_at < _TRUSTED_AGE
        listener = self._listener = Listener(self._backend, self._snapshot.jobs)
        with closing(listener), suppress(Cancelled):
            yield from self._check_until(end, listener)

    def _check_until(self, end: float, listener: Listener) -> Iterator[Update]:
        next_poll, retry = time.monotonic() + self._poll, FIRST_RETRY_SECONDS
        while time.monotonic() < end:
            listener.wait(min(next_poll, end), self._task)
            pause = max(_DEBOUNCE_SECONDS, -self._credit / _BUDGET_SECONDS_PER_SECOND)
            self._task.sleep(min(pause, end - time.monotonic()))
            polling = time.monotonic() >= next_poll
            update = self._check(listener, polling)
            if polling:
                next_poll = time.monotonic() + self._poll
            yield update
            if update.connected:
                retry = FIRST_RETRY_SECONDS
            else:
                self._task.sleep(min(retry, end - time.monotonic()))
                next_poll, retry = 0, min(2 * retry, LONGEST_RETRY_SECONDS)

    def _check(self, listener: Listener, polling: bool) -> Update:
        earlier, spent = self._snapshot, self._backend.budget_spent
        hints = listener.take()
        events = tuple(hints.events)
        if hints.interrupted or has_vanished(earlier):
            self._trusted = False
        try:
            updated = self._updated(listener, hints, polling) if self._trusted else None
            snapshot = with_seen_failures(
                earlier,
                updated or self._reloaded(listener),
                self._backend.reader(self._task),
                listener.ending,
            )
            snapshot = with_earlier_drops(snapshot, earlier)
            snapshot = with_new_drops(snapshot, events, self._backend, self._task)
        except Cancelled:
            raise
        except BqflowError as error:
            self._trusted = False
            return Update(self._flow, (), events, False, str(error))
        finally:
            self._pay(self._backend.budget_spent - spent)
        self._unread.clear()
        snapshot = snapshot.model_copy(update={"earlier_runs": earlier.earlier_runs})
        self._flow, self._trusted = Flow(snapshot), True
        listener.track(snapshot.jobs)
        changed = [
            key
            for key, job in snapshot.jobs.items()
            if (old := earlier.jobs.get(key)) is not job and old != job
        ]
        gone = [key for key in earlier.jobs if key not in snapshot.jobs]
        problem = snapshot.notes[0].message if has_vanished(snapshot) else hints.problem
        return Update(self._flow, (*changed, *gone), events, problem=problem)

    def _updated(self, listener: Listener, hints: Hints, polling: bool) -> Snapshot | None:
        earlier = self._snapshot
        self._unread |= hints.keys
        # Events were missed while the stream was down.
        if hints.resumed or (polling and hints.problem):
            self._unread.update(key for key, job in earlier.jobs.items() if not job.succeeded)
        if polling or not self._unread:
            self._unread.update(self._worth_polling())
        if polling or hints.resumed:
            self._unread.update(self._successes_to_check())
        return update_flow(
            self._backend,
            self._task,
            without_seen_failures(earlier),
            self._unread,
            all_facts=polling or hints.queues_changed or hints.resumed,
            completed=listener.completed,
            usual=self._door.usual,
        )

    def _reloaded(self, listener: Listener) -> Snapshot:
        earlier = self._snapshot
        listener.completed.clear()
        try:
            return reload_flow(self._backend, self._task, earlier, usual=self._door.usual)
        except JobNotFound:
            if earlier.jobs[earlier.root].completed_before_removal:
                return earlier  # It was seen to finish and be removed, and so it still is.
            return vanished(earlier, self._backend.reader(self._task).now())

    def _successes_to_check(self) -> list[str]:
        """The latest, which any roll-back undoes first, and in turn all the others."""
        done = [job for job in self._snapshot.jobs.values() if job.succeeded]
        ends = ((job.finished_at, job.key) for job in done if job.finished_at)
        latest = [key for _, key in heapq.nlargest(1, ends)]
        turn = self._completed_turn = self._completed_turn + _COMPLETED_JOBS_POLLED
        places = range(turn, turn + _COMPLETED_JOBS_POLLED) if done else ()
        return [*latest, *[done[place % len(done)].key for place in places]]

    def _worth_polling(self) -> list[str]:
        """The root, the first blockers, and in turn every other unfinished job."""
        snapshot = self._snapshot
        blockers = [key for blocker in self._flow.why().blockers for key in blocker.keys[:1]]
        others = [key for key, job in snapshot.jobs.items() if not job.succeeded]
        overdue = [
            key
            for key in others
            if (job := snapshot.jobs[key]).state == "delayed"
            and job.due_at
            and job.due_at <= snapshot.captured_at
        ]
        self._turn = (self._turn + 2 * _MOST_JOBS_POLLED) % max(1, len(others))
        in_turn = (others[self._turn :] + others)[: 2 * _MOST_JOBS_POLLED]
        return [snapshot.root, *blockers[:_MOST_JOBS_POLLED], *overdue, *in_turn]

    def _pay(self, cost: float) -> None:
        now = time.monotonic()
        earned = (now - self._credited_at) * _BUDGET_SECONDS_PER_SECOND
        self._credit = min(_BURST_BUDGET_SECONDS, self._credit + earned) - cost
        self._credited_at = now


def _summary(update: Update) -> tuple[object, ...]:
    verdict = update.flow.why()
    causes = [(blocker.cause, blocker.keys) for blocker in verdict.blockers]
    return verdict.status, causes, update.connected, update.problem is None
