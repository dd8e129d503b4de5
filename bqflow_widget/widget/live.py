"""The Live switch: follows the open flow on a thread of its own."""

import threading
import time
from collections import deque
from datetime import UTC, timedelta

from bqflow_widget.api.watch import Update, Watch
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.wording import one_line, tally
from bqflow_widget.protocols.reading import Event
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import Json, View

MOST_EVENTS = 12
_RATE_SECONDS = 10
_REDRAW_SECONDS = 0.2


class Live:
    def __init__(self, session: Session, view: View) -> None:
        self._session, self._view = session, view
        self._watch: Watch | None = None
        self._stopped = threading.Event()
        self._views: set[str] = set()
        self._abandoned = False
        self._connection, self._problem = "connecting", ""
        self._checked_at = 0.0
        self._since = time.monotonic()
        self._events: deque[Json] = deque(maxlen=MOST_EVENTS)
        self._finishes: deque[tuple[float, int]] = deque()
        view.commands(live=self._switch, shown=self._shown, gone=self._gone)
        session.observe(self._forget, ["opened", "live"])
        session.observe(self._restart, ["loads", "live"])
        session.on_close(self._stop)
        self._draw()

    def _switch(self, on: bool) -> None:
        self._session.live = on

    def _shown(self, view: str) -> None:
        self._views.add(view)
        if self._abandoned:
            self._abandoned = False
            self._restart()

    def _gone(self, view: str) -> None:
        """A cell that is run again leaves its old explorer behind, which must not keep reading."""
        self._views.discard(view)
        if not self._views:
            self._abandoned = True
            self._stop()

    def _forget(self, _: object) -> None:
        self._events.clear()
        self._finishes.clear()
        self._since = time.monotonic()

    def _restart(self, _: object = None) -> None:
        session = self._session
        with session.lock:
            self._stop()
            wanted = self._session.live and not self._abandoned and not session.closed
            if wanted and session.broker and session.flow:
                watch = self._watch = session.broker.watch(session.flow)
                stopped = self._stopped = threading.Event()
                self._connection, self._problem = "connecting", ""
                session.spawn(lambda: self._follow(watch, stopped))
            self._draw()

    def _stop(self) -> None:
        with self._session.lock:
            self._stopped.set()
            if self._watch:
                self._watch.close()
                self._watch = None

    def _follow(self, watch: Watch, stopped: threading.Event) -> None:
        try:
            for update in watch.checks():
                update.flow.why(), update.flow.findings  # Computed before the lock is taken.
                with self._session.lock:
                    # A load under way began earlier. It would land on top, and restarts Live.
                    if not stopped.is_set() and not self._session.loader.busy:
                        self._take(update)
                stopped.wait(_REDRAW_SECONDS)  # Changes meanwhile come as one update.
        except Exception as error:
            with self._session.lock:
                if not stopped.is_set():
                    self._session.live = False
                    self._session.error = f"Live has stopped. {explain(error)}"

    def _take(self, update: Update) -> None:
        session = self._session
        self._connection = "connected" if update.connected else "lost"
        self._problem = one_line(update.problem or "", 300)
        if update.connected:
            self._checked_at = time.time()
            self._count_finishes(update)
            session.update(update.flow)
        latest = update.events[-MOST_EVENTS:]
        self._events.extend(_event(event, update) for event in latest if event.key)
        self._draw()

    def _count_finishes(self, update: Update) -> None:
        """From states, not from events, which may be lost."""
        before = self._session.flow.jobs if self._session.flow else {}
        after, now = update.flow.jobs, time.monotonic()
        # The first look also brings all that finished while Live was off.
        since = update.flow.captured_at - timedelta(seconds=min(_RATE_SECONDS, now - self._since))
        finished = sum(
            _is_finished(job := after.get(key))
            and not _is_finished(before.get(key))
            and not (job and job.ended_at and job.ended_at < since)
            for key in update.changed
        )
        self._finishes.append((now, finished))
        while self._finishes[0][0] < now - _RATE_SECONDS:
            self._finishes.popleft()

    def _draw(self) -> None:
        flow = self._session.flow
        seconds = min(_RATE_SECONDS, max(1, time.monotonic() - self._since))
        rate = sum(number for _, number in self._finishes) / seconds
        self._view.live = {
            "on": self._session.live and flow is not None,
            "connection": self._connection,
            "problem": self._problem,
            "checked_at": max(self._checked_at, self._session.read_at) if flow else None,
            "rate": f"{rate:,.1f} jobs/s" if self._connection == "connected" else "",
            "counts": tally(flow.why().counts, " · ") if flow and self._session.live else "",
            "events": list(reversed(self._events)),
        }


def _is_finished(job: Job | None) -> bool:
    return job is not None and shown_state(job) in FINISHED


def _event(event: Event, update: Update) -> Json:
    job = update.flow.jobs.get(event.key)
    return {
        "key": event.key,
        "name": one_line(job.label if job else event.key, 30),
        "kind": one_line(event.kind, 30),
        "tone": STATES[event.kind].tone if event.kind in STATES else "grey",
        "time": event.at.astimezone(UTC).strftime("%H:%M:%S"),
    }
