"""The flows that a scan of a broker found."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, overload

from bqflow_widget.api.pasted import Seconds, clean_queue, clean_text, seconds
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.table import flows_frame
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.headings import heading
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST, Cause, Status
from bqflow_widget.flow.wording import count, listed, one_line, span, tally
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.view.html import FullRow, Row, cell_output, html_table

if TYPE_CHECKING:
    import pandas

    from bqflow_widget.api.job_list import JobList

ReadJobs = Callable[["FlowList", Task], "JobList"]
"""Gives the jobs of a list, or of any part of it."""

_ROWS_IN_A_GROUP = 5
_GROUPS_SHOWN = 30
_COLUMNS = ("Flow", "Root", "Queue", "Age", "Jobs", "Deleted in")


@dataclass(frozen=True)
class FlowGroup:
    """Flows with the same status, held up for the same reason."""

    status: Status
    cause: Cause | None
    detail: str
    flows: tuple[FlowSummary, ...]
    coverage: Coverage
    """That of its list: a flow which the list lacks may belong in this group."""

    @property
    def heading(self) -> str:
        """Why its flows have not finished, in words."""
        return heading(self.cause, self.detail, 400)

    @property
    def title(self) -> str:
        flows = count(len(self.flows), "flow")
        return " · ".join(filter(None, [self.status, flows, self.heading]))


class FlowFilter:
    """Checked when it is made, so that a mistake is found before a long scan."""

    def __init__(
        self,
        status: Status | Collection[Status] | None = None,
        queue: str | None = None,
        name: str | None = None,
        older_than: Seconds | None = None,
        newer_than: Seconds | None = None,
    ) -> None:
        self.statuses = _statuses(status)
        self._queue = clean_queue(queue)
        self._name = "" if name in (None, "") else clean_text(name, "The name").casefold()
        self._older_than = _age(older_than, "older_than")
        self.newer_than = _age(newer_than, "newer_than")

    @property
    def arguments(self) -> dict[str, object]:
        return {
            "status": self.statuses or None,
            "queue": self._queue,
            "name": self._name or None,
            "older_than": self._older_than,
            "newer_than": self.newer_than,
        }

    def apply(self, found: "FlowList") -> "FlowList":
        """A flow that only its `unknown` status keeps out is counted as unjudged."""
        wanted = self.statuses or STATUSES_WORST_FIRST
        candidates = list(filter(self._fits_but_for_status, found))
        if self.statuses:  # Whatever state it was left in, a replaced flow needs nobody.
            candidates = [flow for flow in candidates if flow.cause != "replaced"]
        unjudged = list(filter(self._fits_but_for_status, found.coverage.unjudged))
        if "unknown" not in wanted:
            unjudged += [flow for flow in candidates if flow.status == "unknown"]
        kept = [flow for flow in candidates if flow.status in wanted]
        return part_of(found, kept, found.coverage.with_unjudged(unjudged))

    def _fits_but_for_status(self, flow: FlowSummary) -> bool:
        age = flow.age or timedelta()
        return (
            (self._queue is None or self._queue in flow.queues)
            and (self._name in flow.name.casefold() or self._name in flow.root.casefold())
            and (self._older_than or timedelta()) <= age <= (self.newer_than or timedelta.max)
        )


class FlowList(Covered, Sequence[FlowSummary]):
    """A flat sequence of flows, worst first, that is shown in groups."""

    def __init__(
        self,
        flows: Iterable[FlowSummary],
        notes: Sequence[Finding] | Coverage,
        read_jobs: ReadJobs | None = None,
    ) -> None:
        self._read_jobs = read_jobs
        self._flows = tuple(flows)
        self._coverage = notes if isinstance(notes, Coverage) else Coverage(tuple(notes))

    @property
    def groups(self) -> tuple[FlowGroup, ...]:
        groups: defaultdict[object, list[FlowSummary]] = defaultdict(list)
        for flow in self._flows:
            groups[flow.status, flow.cause, flow.detail, flow.error_group].append(flow)
        return tuple(
            FlowGroup(
                flows[0].status, flows[0].cause, flows[0].detail, tuple(flows), self._coverage
            )
            for flows in groups.values()
        )

    def jobs(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> "JobList":
        """Every job of these flows as the list found it, newest first. It reads their data."""
        if self._read_jobs is None:
            raise InvalidInput("This list has no jobs. Get a list from broker.flows().")
        return self._read_jobs(self, Task(progress, cancel))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each flow, in this order."""
        return flows_frame(self._flows)

    def filter(
        self,
        status: Status | Collection[Status] | None = None,
        queue: str | None = None,
        name: str | None = None,
        older_than: Seconds | None = None,
        newer_than: Seconds | None = None,
    ) -> "FlowList":
        """`queue` is any job's; `name` is part of the root's name or key; ages are seconds."""
        return FlowFilter(status, queue, name, older_than, newer_than).apply(self)

    @overload
    def __getitem__(self, index: int) -> FlowSummary: ...
    @overload
    def __getitem__(self, index: slice) -> "FlowList": ...
    def __getitem__(self, index: int | slice) -> "FlowSummary | FlowList":
        if isinstance(index, slice):
            return part_of(self, self._flows[index], self._coverage)
        return self._flows[index]

    def __len__(self) -> int:
        return len(self._flows)

    def __repr__(self) -> str:
        lines = self._preface()
        for title, rows, rest in self._sections():
            lines += ["", title, *["  " + "  ".join(filter(None, row)) for row in rows]]
            lines += [f"  {rest}"] if rest else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        body: list[Row] = []
        for title, rows, rest in self._sections():
            body += [FullRow(title, is_heading=True), *rows, *([FullRow(rest)] if rest else [])]
        return cell_output(self._preface(), html_table(_COLUMNS, body))

    def _preface(self) -> list[str]:
        hidden = len(self.groups) - _GROUPS_SHOWN
        more = [f"{count(hidden, 'more group')} in .groups"] if hidden > 0 else []
        return [totals(self), *[note.message for note in self.notes], *more]

    def _sections(self) -> Iterable[tuple[str, list[Sequence[str]], str]]:
        for group in self.groups[:_GROUPS_SHOWN]:
            rest = len(group.flows) - _ROWS_IN_A_GROUP
            rows = [_cells(flow) for flow in group.flows[:_ROWS_IN_A_GROUP]]
            yield group.title, rows, f"and {rest:,} more" if rest > 0 else ""


def part_of(whole: FlowList, flows: Iterable[FlowSummary], coverage: Coverage) -> FlowList:
    return FlowList(flows, coverage, whole._read_jobs)


def without_replaced(
    flows: Sequence[FlowSummary], notes: Sequence[Finding], read_jobs: ReadJobs | None = None
) -> FlowList:
    """A flow that a replay has taken the place of needs nobody, so only a note names it."""
    if roots := tuple(flow.root for flow in flows if flow.cause == "replaced"):
        names = listed([one_line(root, 60) for root in roots])
        message = f"Not listed: {count(len(roots), 'flow')} that a replay has replaced ({names})."
        notes = [*notes, Finding(code="replaced", severity="info", message=message, keys=roots)]
    return FlowList([flow for flow in flows if flow.cause != "replaced"], notes, read_jobs)


def totals(found: FlowList) -> str:
    """Such as "4 flows: 3 stuck, 1 done". It claims no absence that was not shown."""
    if not found:
        return "No flows found" + ("." if found.complete else ", but the list is incomplete.")
    statuses = Counter(flow.status for flow in found)
    numbers = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    return f"{count(len(found), 'flow')}: {numbers}" + ("" if found.complete else " (incomplete)")


def job_counts(flow: FlowSummary) -> str:
    """Such as "1 failed, 1 blocked", or "3 done in 2.4 s"."""
    took = flow.duration if flow.status == "done" else None
    return tally(flow.counts) + ("" if took is None else f" in {span(took)}")


def _cells(flow: FlowSummary) -> Sequence[str]:
    left = flow.time_left
    return (
        one_line(flow.name, 40),
        one_line(flow.root, 80),
        one_line(flow.queue, 40),
        "" if flow.age is None else span(flow.age),
        job_counts(flow),
        "" if left is None else f"{span(left)}",
    )


def _statuses(status: object) -> tuple[Status, ...]:
    given = status if isinstance(status, list | tuple | set | frozenset) else [status]
    names = [clean_text(each, "A status").lower() for each in given if each is not None]
    if unknown := [name for name in names if name not in STATUSES_WORST_FIRST]:
        choices = ", ".join(STATUSES_WORST_FIRST)
        raise InvalidInput(f"{one_line(unknown[0], 40)!r} is not a status. Choose from {choices}.")
    return tuple(name for name in STATUSES_WORST_FIRST if name in names)


def _age(value: object, name: str) -> timedelta | None:
    if value is None:
        return None
    return timedelta(seconds=seconds(value, name, allow_zero=True, most=10**10))
