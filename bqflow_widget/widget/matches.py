"""The id box's search: what is not a job's id is looked for, and matches show as they arrive."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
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
from bqflow_widget.api.pasted import clean_id
from bqflow_widget.errors import InvalidInput, JobNotFound, NotRecorded
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.references import is_whole_in, reference_in
from bqflow_widget.flow.wording import count, one_line, span
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget import messages
from bqflow_widget.widget.conditions import conditions
from bqflow_widget.widget.graph_search import job_row
from bqflow_widget.widget.match_timeline import MatchTimeline
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.toolbar import Toolbar

PAGE = 50
_CREDENTIALS = re.compile(r"(?<=://)\S*(?=@)")
_NO_SEARCH = "A history opens flows by job id, and cannot search their data."


class Matches:
    """Excerpts quote job data, so the list is sent as a message and stays out of the state."""

    def __init__(self, session: Session, screen: Screen, toolbar: Toolbar) -> None:
        self._session, self._screen, self._toolbar = session, screen, toolbar
        self.searcher = session.resources.runner()
        self.found: JobList | None = None
        """What the last search of the broker has found so far."""
        self._rows: Sequence[tuple[Job, Match]] = ()
        self._typed = self._summary = ""
        self._id = ""
        """The id that the text may stand for."""
        self._notes: list[str] = []
        self._searched_at: float | None = None
        self._entry: Entry | None = None
        """That of the investigation, if the matches are from its file."""
        self._pages = 1
        self._unfolded = True
        self._can_repeat = False
        self.timeline = MatchTimeline(session, self._draw)
        screen.on(
            open=self.enter,
            open_match=self._open,
            open_as_id=self._open_as_id,
            more_matches=self._more,
            unfold_matches=self._unfold,
            chart_matches=self._chart,
            search_again=self._again,
            stop_search=self._stop,
            close_matches=self.close,
        )
        self.searcher.observe(lambda _: self._draw(), ["label", "progress", "error"])
        session.observe(self._make_way, ["opened", "selected", "tool"])

    def enter(self, text: str) -> None:
        """Takes a job id, a link, or anything to search for."""
        typed = clean_id(text)
        self.close()
        if is_link(typed):
            try:
                link = parse_link(typed)
            except InvalidInput as error:
                self._search(typed, error)
            else:
                self._toolbar.follow(link)
            return
        ids = list(dict.fromkeys([typed, reference_in(typed).text]))
        # BullMQ numbers its jobs, so an order number is often some other job's id too.
        if self._session.can_search:
            ids = [each for each in ids if not each.isdecimal()]
        self._open_first(ids, typed)

    def _open_first(self, ids: list[str], typed: str, error: Exception | None = None) -> None:
        """Opens the first of these that is a job's id. If none is, searches for the text."""

        def failed(error: Exception) -> None:
            is_lacking = isinstance(error, NotRecorded) and self._session.is_offline
            if is_lacking or isinstance(error, JobNotFound | InvalidInput):
                self._open_first(ids[1:], typed, error)
            else:
                self._session.report(error)

        if ids:
            self._toolbar.follow(Link(ids[0]), failed=failed)
        else:
            self._session.loader.runner.cancel()
            # What became of an id matters even if some job's data has that text too.
            is_explained = isinstance(error, JobNotFound) and error.reason
            self._session.error = explain(error) if error and is_explained else ""
            self._search(typed, error)

    def show_recorded(self, found: JobList, entry: Entry) -> None:
        self._typed = re.sub(r"^'([^']*)'$", r"\1", entry.arguments) or "every job"
        self.timeline.close()
        self._pages, self._unfolded = 1, True
        self._id, self._can_repeat = reference_in(self._typed).text, False
        self._finish(found, entry)
        self._draw()

    def close(self) -> None:
        self._typed, self._rows, self.found = "", (), None
        self.searcher.cancel()
        self.timeline.close()
        self._screen.tell(matches=None)

    def _search(
        self, typed: str, not_an_id: Exception | None = None, *, fresh: bool = False
    ) -> None:
        """`not_an_id` is the error from opening the text as an id, shown if nothing matches."""
        session = self._session
        if not session.can_search:
            session.error = f"{explain(not_an_id)} {_NO_SEARCH}" if not_an_id else _NO_SEARCH
            return
        try:
            asked = conditions(typed)
            job_query(**asked)
        except InvalidInput as error:
            session.report(error)
            return
        is_plain, reference = set(asked) == {"text"}, reference_in(typed)
        self._typed, self._pages, self._unfolded = typed, 1, True
        self._id = reference.text if is_plain else ""
        self._rows, self._summary, self._notes, self._searched_at = (), "", [], None
        self._entry, self._can_repeat, self.found = None, not session.is_offline, None
        self.timeline.clear()
        opened = session.opened

        def ended() -> None:
            has_chosen = session.opened != opened or session.loader.runner.busy
            if fresh or not is_plain or has_chosen:
                return
            if self._id.isdecimal():
                if not reference.labels:
                    self._open_if_only_an_id()
            elif not_an_id and not (self._rows or self._entry or self.searcher.error):
                self._report_nothing(not_an_id)

        if session.broker:
            self._search_broker(session.broker, asked, ended, fresh)
        elif session.flow:
            self._search_recording(session.flow, asked)
            ended()
        self._draw()

    def _search_broker(
        self, broker: Broker, asked: dict[str, Any], ended: Callable[[], None], fresh: bool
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
            self._finish(*reading)
            self._chart(self.timeline.is_wanted)
            ended()

        def failed(error: Exception) -> None:
            self.searcher.error = error
            ended()

        self.searcher.start("Searching", search, done, failed)

    def _search_recording(self, flow: Flow, asked: dict[str, Any]) -> None:
        query = job_query(**asked)
        self._list((job, match) for job in flow.jobs.values() if (match := query.match(job)))
        self._summary = f"Found {len(self._rows):,} of {count(len(flow.jobs), 'job')} in this flow"

    def _open_if_only_an_id(self) -> None:
        """A search can miss a job that its id finds, so the id is tried if nothing matches."""
        if self._rows and (len(self._with_the_id) != 1 or self._is_also_data):
            return

        def failed(error: Exception) -> None:
            if self.searcher.error:  # The list already says why the broker gave no answer.
                return
            if self._rows or not isinstance(error, JobNotFound | InvalidInput):
                self._session.report(error)
            else:
                self._report_nothing(error)

        key = self._rows[0][0].key if self._rows else self._id
        self._unfolded = False
        if len(self._rows) == 1:
            self.close()
            self._toolbar.follow(Link(key))
        else:
            self._toolbar.follow(Link(key), failed=failed)

    def _report_nothing(self, not_an_id: Exception) -> None:
        said = [explain(not_an_id)]
        if self.found is not None:
            said += [_in_vain(self.found), *self._notes]
        self.close()
        self._session.error = " ".join(said)

    @property
    def _with_the_id(self) -> list[Job]:
        return [job for job, _ in self._rows if job.id == self._id]

    @property
    def _is_also_data(self) -> bool:
        """Whether a job with another id holds the number whole, as it would an order number."""
        others = (match for job, match in self._rows if job.id != self._id)
        return any(is_whole_in(self._id, match.excerpt) for match in others)

    def _list(self, rows: Iterable[tuple[Job, Match]]) -> None:
        """Jobs with the id come first, and last those that hold the text only inside a word."""

        def rank(row: tuple[Job, Match]) -> tuple[bool, bool]:
            return row[0].id != self._id, not is_whole_in(self._id, row[1].excerpt)

        self._rows = sorted(rows, key=rank) if self._id else list(rows)

    def _take(self, found: JobList) -> None:
        self.found = found
        self._list((job, found.matches[job.key]) for job in found)
        self._summary = f"Found {count(len(found), 'job')} so far"

    def _finish(self, found: JobList, entry: Entry | None) -> None:
        self._take(found)
        self._notes = [one_line(for_the_widget(note.message, "find"), 700) for note in found.notes]
        self._summary, self._entry = totals(found), entry
        self._searched_at = entry.at.timestamp() if entry else time.time()

    @property
    def _can_chart(self) -> bool:
        return self.found is not None and len(self.found) > 1 and not self.searcher.busy

    def _chart(self, on: bool) -> None:
        """Shows the matches on a timeline, or as a list again."""
        self.timeline.clear()
        self.timeline.is_wanted = on and self._can_chart
        if self.timeline.is_wanted and self.found is not None:
            self._unfolded = True
            self.timeline.read(self.found, fresh=self._entry is None)
        self._draw()

    def _stop(self) -> None:
        if self.timeline.runner.busy or self.searcher.busy:
            self.timeline.close()
        if self.searcher.busy:
            self._summary = f"Stopped after finding {count(len(self._rows), 'job')} (incomplete)"
            self._searched_at = time.time()
            self.searcher.cancel()
        self._draw()

    def _again(self) -> None:
        if self._typed and self._can_repeat:
            self._search(self._typed, fresh=True)

    def _open(self, key: str) -> None:
        """The list stays until the flow has loaded, so that the last flow does not show first."""
        self._session.loader.open(key)
        if not self._session.loader.runner.busy:
            self._unfold(on=False)

    def _open_as_id(self) -> None:
        if self._id:
            self._open(self._id)

    def _choice(self) -> str:
        if not (holders := self._with_the_id):
            return ""
        number = one_line(self._id, 60)
        if self._is_also_data:
            return f"{number} is a job's id, and other jobs mention it too. Choose a job to open."
        if len(holders) > 1:
            return f"{len(holders):,} queues have a job with the id {number}. Choose a job to open."
        return ""

    def _unlisted_id(self) -> str:
        """The number, while there may be a job with that id that the list does not have."""
        is_whole = self.found is not None and self.found.complete and not self._session.history
        may_exist = self._session.broker and not is_whole and not self._with_the_id
        return one_line(self._id, 60) if may_exist and self._id.isdecimal() else ""

    def _more(self) -> None:
        self._pages += 1
        self._draw()

    def _make_way(self, _: object) -> None:
        """The user has moved on to a flow or a tab. A search that failed has nothing to keep."""
        if self._typed and self.searcher.error and not self._rows:
            self.close()
        self._unfold(on=False)

    def _unfold(self, on: bool) -> None:
        self._unfolded = on
        self._draw()

    @property
    def _is_charting(self) -> bool:
        return self.timeline.is_wanted and self._can_chart

    def _draw(self) -> None:
        if not self._typed:
            return
        shown = self._rows[: PAGE * self._pages]
        flow = self._session.flow
        now = datetime.now(UTC) if self._session.broker or not flow else flow.captured_at
        now = self._entry.at if self._entry else now
        work = (self.timeline.runner if self._is_charting else self.searcher).status
        work["label"] = work["label"].removeprefix("Searching: ")
        matches: messages.Matches = {
            "text": one_line(_CREDENTIALS.sub("…", self._typed), 60),
            "summary": self._summary,
            "searched_at": self._searched_at,
            "recorded": self._session.when(self._entry),
            "can_repeat": self._can_repeat,
            "work": work,
            "choice": self._choice(),
            "unlisted_id": self._unlisted_id(),
            "notes": self._notes,
            "unfolded": self._unfolded,
            "can_chart": self._can_chart,
            "as_timeline": self._is_charting,
            "chart": self.timeline.chart,
            "rows": [_row(job, match, now) for job, match in shown],
            "hidden": len(self._rows) - len(shown),
        }
        self._screen.tell(matches=matches)


def _in_vain(found: JobList) -> str:
    end = "." if found.complete else ", but not every job could be searched."
    return f"A search of {count(found.scanned, 'job')} for that text found nothing{end}"


def _row(job: Job, match: Match, now: datetime) -> messages.MatchRow:
    return {
        "job": job_row(job),
        "age": span(now - job.created_at) if job.created_at else "",
        "field": match.field,
        "excerpt": match.excerpt,
    }
