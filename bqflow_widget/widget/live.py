"""The Live switch: follows the open flow as it changes."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, timedelta

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.api.watch import Update, Watch
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.wording import one_line, tally, title_of
from bqflow_widget.protocols.reading import Event
from bqflow_widget.reading.reload import has_vanished
from bqflow_widget.view.cards import aside_of
from bqflow_widget.view.styles import STATES, shown_state
from bqflow_widget.widget import messages
from bqflow_widget.widget.loader import GONE, Outdated, analysed
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

MOST_EVENTS = 12
_RATE_SECONDS = 10
_REDRAW_SECONDS = 0.2


class Live:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._watch: Watch | None = None
        self._runner = session.resources.runner()
        self._screens: set[str] = set()
        self._connection: messages.Connection = "connecting"
        self._problem = ""
        self._since = time.monotonic()
        self._events: deque[messages.LiveEvent] = deque(maxlen=MOST_EVENTS)
        self._finishes: deque[tuple[float, int]] = deque()
        screen.on(live=self._switch, shown=self._shown, gone=self._gone)
        session.observe(self._forget, ["opened", "live"])
        session.observe(self._restart, ["loads", "live"])
        session.resources.on_close(self._stop)
        self._draw()

    def _switch(self, on: bool) -> None:
        self._session.live = on

    def _shown(self, view: str) -> None:
        self._screens.add(view)
        if self._session.abandoned:
            self._session.abandoned = False
            self._restart()

    def _gone(self, view: str) -> None:
        """A cell that is run again leaves its old explorer behind, which must not keep reading."""
        self._screens.discard(view)
        if not self._screens:
            self._session.abandoned = True
            self._stop()

    def _forget(self, _: object) -> None:
        self._events.clear()
        self._finishes.clear()
        self._since = time.monotonic()

    def _restart(self, _: object = None) -> None:
        session = self._session
        with session.lock:
            self._stop()
            wanted = session.live and not session.abandoned and not session.resources.closed
            has_present = not (session.history_flow or session.is_offline)
            if wanted and session.broker and session.flow and has_present:
                watch = self._watch = session.broker.watch(session.flow)
                self._connection, self._problem = "connecting", ""
                self._runner.stream(
                    "Live", lambda _, cancel: _updates(watch, cancel), self._take, self._failed
                )
            self._draw()

    def _stop(self) -> None:
        with self._session.lock:
            self._runner.cancel()
            if self._watch:
                self._watch.close()
                self._watch = None

    def _failed(self, error: Exception) -> None:
        self._session.live = False
        self._session.error = f"Live has stopped. {explain(error)}"

    def _take(self, update: Update) -> None:
        session = self._session
        if session.loader.runner.busy:  # The load would replace this update, and restarts Live.
            return
        self._connection = "connected" if update.connected else "lost"
        self._problem = one_line(update.problem or "", 300)
        if not update.connected:
            session.mark_outdated(Outdated(self._problem))
        elif has_vanished(analysis_of(update.flow).snapshot):
            session.mark_outdated(GONE)  # The last reading stays: it is all the evidence there is.
        else:
            self._count_finishes(update)
            session.update(update.flow)
        latest = update.events[-MOST_EVENTS:]
        self._events.extend(_event(event, update) for event in latest if event.key)
        self._draw()

    def _count_finishes(self, update: Update) -> None:
        """Counts by job states, since events may be lost."""
        before = self._session.flow.jobs if self._session.flow else {}
        after, now = update.flow.jobs, time.monotonic()
        # The first update also brings all that finished while Live was off.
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
        flow, is_current = self._session.flow, self._session.outdated is None
        seconds = min(_RATE_SECONDS, max(1, time.monotonic() - self._since))
        rate = sum(number for _, number in self._finishes) / seconds
        live: messages.Live = {
            "on": self._session.live and flow is not None and not self._session.is_offline,
            "connection": self._connection,
            "problem": self._problem if is_current else "",
            "checked_at": self._session.read_at if flow else None,
            "rate": f"{rate:,.1f} jobs/s" if is_current and self._connection == "connected" else "",
            "counts": tally(flow.why().counts, " · ") if flow and self._session.live else "",
            "events": list(reversed(self._events)),
        }
        self._screen.show(live=live)


def _updates(watch: Watch, cancel: threading.Event) -> Iterator[Update]:
    for update in watch.checks():
        analysed(update.flow)
        yield update
        cancel.wait(_REDRAW_SECONDS)  # Changes meanwhile come as one update.


def _is_finished(job: Job | None) -> bool:
    return job is not None and shown_state(job) in FINISHED


def _event(event: Event, update: Update) -> messages.LiveEvent:
    job, look = update.flow.jobs.get(event.key), STATES.get(event.kind)
    return {
        "key": event.key,
        "name": one_line(title_of(job) if job else event.key, 30),
        "id": aside_of(job) if job and title_of(job) != job.id else "",
        "kind": look.word if look else one_line(event.kind, 30),
        "tone": look.tone if look else "grey",
        "time": event.at.astimezone(UTC).strftime("%H:%M:%S UTC"),
    }
