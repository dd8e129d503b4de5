"""The id box's search: what is not a job's id is looked for, and matches show as they arrive."""

import re
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.job_list import JobList, totals
from bqflow_widget.api.job_query import job_query
from bqflow_widget.api.links import Link, is_link, parse_link
from bqflow_widget.api.pasted import clean_id, clean_text
from bqflow_widget.errors import InvalidInput, JobNotFound, NotRecorded
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.wording import count, one_line, span
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget import messages
from bqflow_widget.widget.graph_search import job_row
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.toolbar import Toolbar

PAGE = 50
_CONDITION = re.compile(r'(?<!\S)(queue|state|name|error|data\.[^\s:=]+)[:=]("[^"]+"|\S+)')
_CREDENTIALS = re.compile(r"(?<=://)\S*(?=@)")


def conditions(typed: str) -> dict[str, Any]:
    """The arguments of `find` for text such as `ana state:failed data.order.id:1042`."""
    asked: dict[str, Any] = {}
    for field, value in _CONDITION.findall(typed):
        if field.startswith("data."):
            values = asked.setdefault("data", {}).setdefault(field.removeprefix("data."), [])
            values.append(clean_text(value, "A value"))
        elif field == "state":
            asked.setdefault("state", []).extend(value.split(","))
        else:
            asked[field] = value
    if text := _CONDITION.sub("", typed).strip():
        asked["text"] = text
    return asked


class Matches:
    """Excerpts quote job data, so the list is sent as a message and stays out of the state."""

    def __init__(self, session: Session, screen: Screen, toolbar: Toolbar) -> None:
        self._session, self._screen, self._toolbar = session, screen, toolbar
        self.searcher = session.resources.runner()
        self.found: JobList | None = None
        """What the last search of the broker has found so far."""
        self._rows: Sequence[tuple[Job, Match]] = ()
        self._typed = self._summary = ""
        self._notes: list[str] = []
        self._searched_at: float | None = None
        self._entry: Entry | None = None
        """That of the investigation, if the matches are from its file."""
        self._pages = 1
        self._unfolded = True
        self._can_repeat = False
        screen.on(
            open=self.enter,
            open_match=self._open,
            more_matches=self._more,
            unfold_matches=self._unfold,
            search_again=self._again,
            stop_search=self._stop,
            close_matches=self.close,
        )
        self.searcher.observe(lambda _: self._draw(), ["label", "progress", "error"])
        session.observe(lambda _: self._unfold(on=False), "opened")

    def enter(self, text: str) -> None:
        """Takes a job id, a link, or anything to search for."""
        typed, session = clean_id(text), self._session
        self.close()

        def not_an_id(error: Exception) -> None:
            is_lacking = isinstance(error, NotRecorded) and session.is_offline
            if is_lacking or isinstance(error, JobNotFound | InvalidInput):
                self._search(typed, if_nothing=error)
            else:
                self.close()
                session.report(error)

        if is_link(typed):
            try:
                link = parse_link(typed)
            except InvalidInput as error:
                not_an_id(error)
            else:
                self._toolbar.follow(link)
            return
        self._toolbar.follow(Link(typed), failed=not_an_id)
        # BullMQ numbers its jobs, so an order number is often some other job's id too.
        if typed.isdecimal() and session.broker:
            self._search(typed)

    def show_recorded(self, found: JobList, entry: Entry) -> None:
        self._typed = re.sub(r"^'([^']*)'$", r"\1", entry.arguments) or "every job"
        self._pages, self._unfolded = 1, True
        self._can_repeat = False
        self._finish(found, entry)
        self._draw()

    def close(self) -> None:
        self._typed, self._rows, self.found = "", (), None
        self.searcher.cancel()
        self._screen.tell(matches=None)

    def _search(
        self, typed: str, if_nothing: Exception | None = None, *, fresh: bool = False
    ) -> None:
        """`if_nothing` is the error from opening the text as an id, shown if nothing matches."""
        session, asked = self._session, conditions(typed)
        if set(asked) != {"text"}:
            if_nothing = None
        try:
            job_query(**asked)
        except InvalidInput as error:
            session.report(error)
            return
        self._typed, self._pages, self._unfolded = typed, 1, True
        self._rows, self._summary, self._notes, self._searched_at = (), "", [], None
        self._entry, self._can_repeat = None, not session.is_offline
        if session.broker:
            self._search_broker(session.broker, asked, if_nothing, fresh)
        elif session.flow:
            self._search_recording(session.flow, asked, if_nothing)
        else:
            self.close()
            session.report(if_nothing or InvalidInput("A history is searched by job id only."))

    def _search_broker(
        self, broker: Broker, asked: dict[str, Any], if_nothing: Exception | None, fresh: bool
    ) -> None:
        def search(progress: OnProgress, cancel: threading.Event) -> Reading[JobList]:
            def so_far(found: JobList) -> None:
                with self._session.lock:
                    if not cancel.is_set():
                        self._take(found)
                        self._draw()

            find = partial(broker.find, **asked, so_far=so_far, progress=progress, cancel=cancel)
            return self._session.read(find, fresh=fresh)

        def done(reading: Reading[JobList]) -> None:
            found, entry = reading
            self._finish(found, entry)
            if if_nothing and not found and not entry:
                self.close()
                said = [explain(if_nothing), _in_vain(found), *self._notes]
                self._session.error = " ".join(said)

        self.found = None
        self.searcher.start("Searching", search, done)
        self._draw()

    def _search_recording(
        self, flow: Flow, asked: dict[str, Any], if_nothing: Exception | None
    ) -> None:
        query = job_query(**asked)
        self._rows = [(job, match) for job in flow.jobs.values() if (match := query.match(job))]
        self._summary = f"{count(len(self._rows), 'job')} among this recording's {len(flow.jobs):,}"
        if if_nothing and not self._rows:
            self._session.report(if_nothing)
            self.close()
        self._draw()

    def _take(self, found: JobList) -> None:
        self.found, self._rows = found, [(job, found.matches[job.key]) for job in found]
        self._summary = f"{count(len(found), 'job')} so far"

    def _finish(self, found: JobList, entry: Entry | None) -> None:
        self._take(found)
        self._notes = [one_line(for_the_widget(note.message, "find"), 700) for note in found.notes]
        self._summary, self._entry = totals(found), entry
        self._searched_at = entry.at.timestamp() if entry else time.time()

    def _stop(self) -> None:
        if self.searcher.busy:
            self._summary = f"Stopped with {count(len(self._rows), 'job')} found (incomplete)"
            self._searched_at = time.time()
            self.searcher.cancel()

    def _again(self) -> None:
        if self._typed and self._can_repeat:
            self._search(self._typed, fresh=True)

    def _open(self, key: str) -> None:
        self._session.loader.open(key)
        self._unfold(on=False)

    def _more(self) -> None:
        self._pages += 1
        self._draw()

    def _unfold(self, on: bool) -> None:
        self._unfolded = on
        self._draw()

    def _draw(self) -> None:
        if not self._typed:
            return
        shown = self._rows[: PAGE * self._pages]
        flow = self._session.flow
        now = datetime.now(UTC) if self._session.broker or not flow else flow.captured_at
        now = self._entry.at if self._entry else now
        work = self.searcher.status
        if progress := self.searcher.progress:
            work["label"] = f"{progress.stage}, {progress.done:,}"
            work["label"] += f" of {progress.total:,}" if progress.total else ""
        matches: messages.Matches = {
            "text": one_line(_CREDENTIALS.sub("…", self._typed), 60),
            "summary": self._summary,
            "searched_at": self._searched_at,
            "recorded": self._session.when(self._entry),
            "can_repeat": self._can_repeat,
            "work": work,
            "notes": self._notes,
            "unfolded": self._unfolded,
            "rows": [_row(job, match, now) for job, match in shown],
            "hidden": len(self._rows) - len(shown),
        }
        self._screen.tell(matches=matches)


def _in_vain(found: JobList) -> str:
    end = "." if found.complete else ", but it was incomplete."
    return f"A search of {count(found.scanned, 'job')} for that text found nothing{end}"


def _row(job: Job, match: Match, now: datetime) -> messages.MatchRow:
    return {
        "job": job_row(job),
        "age": span(now - job.created_at) if job.created_at else "",
        "field": match.field,
        "excerpt": match.excerpt,
    }
