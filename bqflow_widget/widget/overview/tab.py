"""Reads the overview, shows it as it arrives, and keeps what the user has chosen in it."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import traitlets

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.api.overview import Overview
from bqflow_widget.api.problem import Problem
from bqflow_widget.flow.headings import cause_label
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.wording import one_line
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.view.styles import STATUSES
from bqflow_widget.widget import messages
from bqflow_widget.widget.messages import OverviewPart
from bqflow_widget.widget.overview import tables
from bqflow_widget.widget.overview.problem_panels import open_problem, open_scheduler, problem_row
from bqflow_widget.widget.scanning import ScanningTab
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.whole_flow.flow_writes import RepairWrite

PAGE = 50
FIRST_MEMBERS = 3
_OF_QUEUE = "queue:"
_WORST_FIRST = tables.Order("Status", descending=False)


class OpenedProblem(NamedTuple):
    problem: Problem
    entry: Entry | None
    """That of the investigation, if the overview is from its file."""
    requests: int
    """Counts the scans that a click or a write caused, as opposed to the clock."""


class OverviewTab(ScanningTab[Overview]):
    opened_problem = traitlets.Instance(
        OpenedProblem, allow_none=True, help="The problem in the panel, once the scan has finished."
    )

    def __init__(self, session: Session, screen: Screen, broker: Broker) -> None:
        super().__init__(session, "overview", lambda work: screen.show(overview_work=work))
        self._screen, self._broker = screen, broker
        self._so_far: Overview | None = None
        self._chosen_part: OverviewPart | None = None
        self._chosen_problem: str | None = None
        self._chosen_scheduler: Scheduler | None = None
        self._flows_of: tuple[Problem, FlowList] | None = None
        """Those of the open problem, which may be too many to list again at each click."""
        self._requests = 0
        self._filter, self._order = "", _WORST_FIRST
        self._most_rows, self._most_members = PAGE, FIRST_MEMBERS
        screen.on(
            read_overview=self.scan,
            reread_overview=self._scan_if_due,
            cancel_overview=self._cancel,
            overview_part=self._choose_part,
            filter_overview=self._set_filter,
            sort_overview=self._sort,
            more_overview=self._more_rows,
            problems_of=self._show_problems_of,
            open_problem=self._open_problem,
            open_scheduler=self._open_scheduler,
            more_members=self._more_members,
            open_job=self._open_job,
            repair_problem=self._repair,
        )
        self.scanner.observe(lambda _: self._draw(), "error")
        session.observe(
            lambda change: self.show_scheduler(change.new) if change.new else None,
            "requested_scheduler",
        )

    def show_scheduler(self, scheduler: Scheduler) -> None:
        """Opens it at once, even if the overview is yet to be read."""
        with self._session.lock:
            self._chosen_scheduler, self._filter = scheduler, ""
            self._choose_part("schedulers")
            self._session.tool = "overview"

    def scan(self) -> None:
        self._requests += 1
        super().scan()

    def _read(
        self, fresh: bool, progress: OnProgress, cancel: threading.Event
    ) -> Reading[Overview]:
        def so_far(overview: Overview) -> None:
            with self._session.lock:
                if not cancel.is_set():
                    self._so_far = overview
                    self._draw()

        # A whole overview stays on screen until the next is whole too.
        show = so_far if self.found is None else None
        ask = partial(self._broker.overview, so_far=show, progress=progress, cancel=cancel)
        return self._session.read(ask, fresh=fresh)

    def _scanned(self, reading: Reading[Overview], seconds: float) -> None:
        self._so_far = None
        super()._scanned(reading, seconds)

    @property
    def _overview(self) -> Overview | None:
        return self._so_far if self.found is None else self.found

    @property
    def _problems(self) -> Sequence[Problem]:
        return self._overview.problems if self._overview else ()

    @property
    def _schedulers(self) -> Sequence[Scheduler]:
        """The latest reading of each, with one that was opened by its id."""
        read = self._overview.schedulers if self._overview else ()
        by_key = {tables.scheduler_key(each): each for each in read}
        chosen = self._chosen_scheduler
        if chosen and (self.found is None or chosen.read_at > self.found.captured_at):
            by_key[tables.scheduler_key(chosen)] = chosen
        return list(by_key.values())

    @property
    def _part(self) -> OverviewPart:
        """A broker with no problem opens on its queues."""
        is_healthy = self.found is not None and not self.found.problems and self.found.queues
        return self._chosen_part or ("queues" if is_healthy else "problems")

    def _choose_part(self, part: OverviewPart) -> None:
        self._chosen_part, self._order, self._most_rows = part, _WORST_FIRST, PAGE
        self._draw()

    def _set_filter(self, text: str) -> None:
        self._filter, self._most_rows = text, PAGE
        self._draw()

    def _show_problems_of(self, queue: str) -> None:
        self._filter = _OF_QUEUE + queue
        self._choose_part("problems")

    def _sort(self, title: str) -> None:
        """Numbers start with the largest, and a second click turns the order round."""
        for column in self._columns():
            if column.title == title:
                is_again = title == self._order.title
                descending = not self._order.descending if is_again else column.is_number
                self._order = tables.Order(title, descending)
        self._draw()

    def _more_rows(self) -> None:
        self._most_rows += PAGE
        self._draw()

    def _open_problem(self, problem: str) -> None:
        self._chosen_problem, self._most_members = problem, FIRST_MEMBERS
        self._draw()

    def _open_scheduler(self, key: str) -> None:
        self._chosen_scheduler, self._chosen_part = self._scheduler(key), "schedulers"
        self._draw()

    def _scheduler(self, key: str) -> Scheduler | None:
        return next((each for each in self._schedulers if tables.scheduler_key(each) == key), None)

    def _more_members(self) -> None:
        self._most_members += PAGE
        self._draw()

    def _open_job(self, key: str, select: bool) -> None:
        """Without `select`, its flow opens on the blocker."""
        self._session.loader.open(key, select=key if select else None)

    def _repair(self, problem: str) -> None:
        for chosen in self._problems if self._can_repair else ():
            if chosen.id == problem:
                self._chosen_problem = problem
                self._session.requested_write = RepairWrite(chosen)

    @property
    def _can_repair(self) -> bool:
        """A partial overview has only a problem's first jobs."""
        return self.found is not None and not self._session.is_offline

    def _columns(self) -> Sequence[tables.Column[Any]]:
        if self._part == "schedulers":
            return tables.scheduler_columns()
        return tables.queue_columns(self._problems)

    def _matches(self, queue: str | None, *texts: str) -> bool:
        """`queue:NAME` is exact. Otherwise, each word must be in the queue or in a text."""
        wanted = self._filter.strip()
        if wanted.startswith(_OF_QUEUE):
            return queue == wanted.removeprefix(_OF_QUEUE).strip()
        words = " ".join([queue or "", *texts]).casefold()
        return all(word in words for word in wanted.casefold().split())

    def _draw(self) -> None:
        overview, part = self._overview, self._part
        problems, schedulers = self._problems, self._schedulers
        if overview is None and not schedulers:
            return
        queues = overview.queues if overview else ()
        sizes: dict[OverviewPart, int] = {
            "problems": len(problems),
            "queues": len(queues),
            "schedulers": len(schedulers),
        }
        matching: dict[OverviewPart, list[Any]] = {
            "problems": [p for p in problems if self._matches(p.queue, *_searched_text(p))],
            "queues": [queue for queue in queues if self._matches(queue.name)],
            "schedulers": [s for s in schedulers if self._matches(s.queue, s.id, s.job_name)],
        }
        rows, most = matching[part], self._most_rows
        problem = self._problem_among(matching["problems"]) if part == "problems" else None
        is_table = part != "problems" and rows
        status = overview.status if overview and (problems or self.found) else None
        shown: messages.Overview = {
            "status": "ok" if status == "done" else status or "",
            "tone": STATUSES[status] if status else "grey",
            "headline": self._headline(),
            "read_at": self._scanned_at,
            "recorded": self._session.when(self.entry),
            "notes": [
                one_line(for_the_widget(note.message, "overview"), 700)
                for note in (overview.notes if overview else ())
            ],
            "parts": [
                (name, name.title(), self._size(len(matching[name]), size))
                for name, size in sizes.items()
            ],
            "part": part,
            "filter": self._filter,
            "problems": [problem_row(row) for row in rows[:most]] if part == "problems" else [],
            "opened": self._opened(problem),
            "table": tables.table(self._columns(), rows, self._order, most) if is_table else None,
            "hidden": max(0, len(rows) - most),
            "empty": "" if rows else self._why_empty(sizes[part]),
        }
        self._screen.show(overview=shown)
        is_whole = self.found is not None
        self.opened_problem = (
            OpenedProblem(problem, self.entry, self._requests) if problem and is_whole else None
        )

    def _headline(self) -> str:
        if self._overview and (self.found or self._problems):
            return self._overview.headline
        return "The scan did not finish" if self.scanner.error else "Looking for problems…"

    def _size(self, matching: int, size: int) -> str:
        if self.found is None and not size:
            return ""
        return f"{size:,}" if matching == size else f"{matching:,} of {size:,}"

    def _why_empty(self, size: int) -> str:
        if size:
            return f"No {self._part} match the filter."
        return f"No {self._part} were found" + (" so far." if self.found is None else ".")

    def _problem_among(self, rows: Sequence[Problem]) -> Problem | None:
        chosen = (row for row in rows if row.id == self._chosen_problem)
        return next(chosen, rows[0]) if rows else None

    def _opened(self, problem: Problem | None) -> messages.OpenProblem | None:
        if self._part == "schedulers" and self._chosen_scheduler:
            latest = self._scheduler(tables.scheduler_key(self._chosen_scheduler))
            return open_scheduler(latest) if latest else None
        if problem is None:
            return None
        if not (self._flows_of and self._flows_of[0] is problem):
            self._flows_of = problem, problem.flows()
        flows = self._flows_of[1]
        return open_problem(problem, flows, self._most_members, can_repair=self._can_repair)


def _searched_text(problem: Problem) -> list[str]:
    error = problem.error.message if problem.error else ""
    return [problem.headline, cause_label(problem.cause), error]
