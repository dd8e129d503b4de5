"""The jobs that a search of a broker found."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, overload

from bqflow_widget.api.door import Door
from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.export.table import matches_frame
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.summary import summarise
from bqflow_widget.flow.wording import clock, count, count_states, one_line, tally
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.scan import flows_of
from bqflow_widget.view.html import cell_output, html_table

if TYPE_CHECKING:
    import pandas

COLUMNS = ("Key", "Name", "State", "Created", "Match")
_ROWS_SHOWN = 20


class JobList(Covered, Sequence[Job]):
    """Jobs as they were when they were found, newest first. Get one from `broker.find`."""

    def __init__(
        self, found: Iterable[tuple[Job, Match]], coverage: Coverage, scanned: int, door: Door
    ) -> None:
        self._found = tuple(found)
        self._matches = {job.key: match for job, match in self._found}
        self._coverage = coverage
        self._scanned = scanned
        self._door = door

    @property
    def matches(self) -> Mapping[str, Match]:
        """For each job's key, the field that matched and an excerpt of it."""
        return MappingProxyType(self._matches)

    @property
    def scanned(self) -> int:
        """How many jobs were searched."""
        return self._scanned

    def flows(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> FlowList:
        """The flows of these jobs as they are now, worst first. A plain job is a flow of one."""
        door, task = self._door, Task(progress, cancel)
        snapshots, notes = door.call(
            Call("jobs.flows", {"jobs": sorted(self._matches)}),
            lambda: flows_of(list(self), door.backend, task, usual=door.usual),
        )
        return FlowList(summarise(snapshots), self._coverage | Coverage(tuple(notes)))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each job, by key, with the `field` that matched and its `excerpt`."""
        return matches_frame(self._found)

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: slice) -> "JobList": ...
    def __getitem__(self, index: int | slice) -> "Job | JobList":
        if isinstance(index, slice):
            return JobList(self._found[index], self._coverage, self._scanned, self._door)
        return self._found[index][0]

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        table = [text_table([COLUMNS, *rows(self[:_ROWS_SHOWN])])] if self else []
        return "\n".join([*self._preface(), *table])

    def _repr_html_(self) -> str:
        return cell_output(self._preface(), html_table(COLUMNS, rows(self[:_ROWS_SHOWN])))

    def _preface(self) -> list[str]:
        more = [f"The newest {_ROWS_SHOWN} are shown."] if len(self) > _ROWS_SHOWN else []
        return [totals(self), *[note.message for note in self.notes], *more]


def totals(found: JobList) -> str:
    """Such as "3 jobs among 9,000: 2 done, 1 failed". It claims no absence that was not shown."""
    if not found:
        end = "." if found.complete else ", but the search is incomplete."
        return f"No match among {count(found.scanned, 'job')}{end}"
    summary = (
        f"{count(len(found), 'job')} found among {found.scanned:,}: {tally(count_states(found))}"
    )
    return summary + ("" if found.complete else " (incomplete)")


def rows(found: JobList) -> list[tuple[str, ...]]:
    """The cells under `COLUMNS`. A key is never shortened, since it is there to be copied."""
    return [
        (
            one_line(job.key, len(job.key) + 1),
            one_line(job.name, 30),
            job.state,
            clock(job.created_at) if job.created_at else "",
            ": ".join(found.matches[job.key]),
        )
        for job in found
    ]
