"""The jobs that a search of a broker found, or that a list of flows holds."""

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, overload

from bqflow_widget.api.door import Door
from bqflow_widget.api.flow_list import FlowList, ReadJobs
from bqflow_widget.api.in_common import InCommon, checked_jobs
from bqflow_widget.api.job_timeline import JobTimeline
from bqflow_widget.api.known_flows import KnownFlows
from bqflow_widget.api.pasted import clean_paths
from bqflow_widget.errors import BrokerUnavailable, InvalidInput
from bqflow_widget.export.table import jobs_frame, pandas_module
from bqflow_widget.export.text_table import text_table
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.job_context import flows_holding
from bqflow_widget.flow.like_jobs import ComparedJobs, compared_within, parents_among
from bqflow_widget.flow.query import Match
from bqflow_widget.flow.summary import summarise
from bqflow_widget.flow.timing.sequence import JobSequence
from bqflow_widget.flow.wording import clock, count, count_states, one_line, tally
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.job_search import Found, newest_first, read_with_data
from bqflow_widget.reading.like_jobs import read_ancestors, read_comparison
from bqflow_widget.reading.scan import flows_of
from bqflow_widget.view.html import cell_output, html_table

if TYPE_CHECKING:
    import pandas

COLUMNS = ("Key", "Name", "State", "Created", "Match")
_ROWS_SHOWN = 20


class JobList(Covered, Sequence[Job]):
    """Jobs as they were when they were found, newest first. Get one from `broker.find`."""

    def __init__(
        self,
        found: Iterable[tuple[Job, Match]],
        coverage: Coverage,
        scanned: int,
        door: Door | None,
        known: KnownFlows | None = None,
    ) -> None:
        """With no `door` there is no broker, and all that it says comes from `known`."""
        self._found = tuple(found)
        self._matches = {job.key: match for job, match in self._found}
        self._coverage = coverage
        self._scanned = scanned
        self._door = door
        self._known = known
        self._read_flows: Sequence[Analysis] | None = None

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
        if self._door is None:
            known = self._known or KnownFlows(())
            flows = list(dict.fromkeys(filter(None, flows_holding(self, known.analyses))))
            if known.as_listed:
                return known.as_listed(flows)
            coverage = self._coverage
        else:
            flows, coverage = self._flows_now(self._door, Task(progress, cancel))
        summaries = summarise([flow.snapshot for flow in flows], flows)
        return FlowList(summaries, coverage, jobs_reader(flows, self._door))

    def timeline(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> JobTimeline:
        """These jobs in the order in which they ran, with the gaps and the verdict of the last.

        It reads their flows, as `flows` does.
        """
        if self._door is None:
            flows, coverage = self._analyses(), self._coverage
        else:
            flows, coverage = self._flows_now(self._door, Task(progress, cancel))
        return JobTimeline(JobSequence(list(self), flows_holding(self, flows)), coverage)

    def where(self, test: Callable[[Job], object]) -> "JobList":
        """Those that pass the test, as in `jobs.where(lambda job: job.has_failed)`."""
        if not callable(test):
            raise InvalidInput("where() takes a function, such as lambda job: job.has_failed.")
        found = [pair for pair in self._found if test(pair[0])]
        return JobList(found, self._coverage, self._scanned, self._door, self._known)

    def in_common(
        self,
        others: Iterable[Job] | None = None,
        *,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> InCommon:
        """What sets these jobs apart from `others`. A job in both lists counts as one of these.

        With no `others`, it reads like jobs that succeeded in the same period.
        """
        task, door, known = Task(progress, cancel), self._door, self._known
        jobs, coverage, is_cut = list(self), self._coverage, not self.complete
        if others is not None:
            rest = checked_jobs(others)
            nearby = self._flow_jobs()
            if isinstance(others, JobList):
                coverage, nearby = coverage | others.coverage, {**others._flow_jobs(), **nearby}
            ancestors = self._ancestors([*jobs, *rest], nearby, task)
            compared = ComparedJobs(jobs, rest, ancestors, [], is_cut)
        elif door:
            compared = door.call(
                Call("jobs.in_common", {"jobs": sorted(self._matches)}),
                lambda: read_comparison(
                    door.backend.reader(task), task, jobs, None, newest_only=is_cut
                ),
            )
        else:
            compared = compared_within(jobs, self._flow_jobs())
        return InCommon(compared, coverage, door, known)

    def _ancestors(self, jobs: Sequence[Job], nearby: Mapping[str, Job], task: Task) -> list[Job]:
        """From the flows that came with the lists, or else from the broker."""
        door, found = self._door, parents_among(nearby)
        strangers = [job for job in jobs if job.parent and job.key not in nearby]
        if door and strangers:
            found += door.call(
                Call("jobs.ancestors", {"jobs": sorted(job.key for job in strangers)}),
                lambda: read_ancestors(door.backend.reader(task), task, strangers),
            )
        return found

    def to_pandas(self, data: str | Iterable[str] = ()) -> "pandas.DataFrame":
        """A row for each job, with the columns of `Flow.to_pandas`.

        A search reads the jobs' flows for them, once, and adds the `field` that matched and its
        `excerpt`.
        """
        paths, jobs = clean_paths(data), [job for job, _ in self._found]
        pandas_module()  # If it is missing, that is said before the broker is read.
        matches = None if self._known else [match for _, match in self._found]
        with gc_less_often():
            return jobs_frame(jobs, flows_holding(jobs, self._analyses()), paths, matches)

    def _analyses(self) -> Sequence[Analysis]:
        if self._known:
            return self._known.analyses
        if self._read_flows is None and self._door and self:
            try:
                self._read_flows, _ = self._flows_now(self._door, Task())
            except BrokerUnavailable as error:  # What was found is still worth a table.
                message = "The jobs' flows could not be read, so the columns that need them are "
                warnings.warn(f"{message}empty. {error}", stacklevel=3)
        return self._read_flows or ()

    def _flows_now(self, door: Door, task: Task) -> tuple[list[Analysis], Coverage]:
        snapshots, notes = door.call(
            Call("jobs.flows", {"jobs": sorted(self._matches)}),
            lambda: flows_of(list(self), door.backend, task, usual=door.usual),
        )
        return list(map(Analysis, snapshots)), self._coverage | Coverage(tuple(notes))

    def _flow_jobs(self) -> Mapping[str, Job]:
        return self._known.jobs() if self._known else {}

    @overload
    def __getitem__(self, index: int) -> Job: ...
    @overload
    def __getitem__(self, index: slice) -> "JobList": ...
    def __getitem__(self, index: int | slice) -> "Job | JobList":
        if isinstance(index, slice):
            found = self._found[index]
            return JobList(found, self._coverage, self._scanned, self._door, self._known)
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


def jobs_reader(analyses: Sequence[Analysis], door: Door | None) -> ReadJobs:
    """For a list of these flows. With a `door`, it reads the data that a list leaves out."""

    @gc_less_often()
    def read_jobs(flows: FlowList, task: Task) -> JobList:
        by_root = {
            (a.snapshot.root, a.snapshot.jobs[a.snapshot.root].created_at): a for a in analyses
        }
        own = [by_root[flow.root, flow.created_at] for flow in flows]
        jobs = [job for flow in own for job in flow.snapshot.jobs.values()]
        if door and jobs:
            call = Call("flows.jobs", {"flows": sorted(flow.root for flow in flows)})
            found = door.call(call, lambda: read_with_data(door.backend.reader(task), jobs))
        else:
            found = Found(newest_first(jobs), len(jobs), [])
        known = KnownFlows(own, [job for job, _ in found.matches])
        coverage = flows.coverage | Coverage(tuple(found.notes))
        return JobList(found.matches, coverage, found.scanned, door, known)

    return read_jobs


def totals(found: JobList) -> str:
    """Such as "3 jobs among 9,000: 2 done, 1 failed". It claims no absence that was not shown."""
    if not found:
        end = "." if found.complete else ", but the search is incomplete."
        return f"No match among {count(found.scanned, 'job')}{end}"
    among = "" if found._known else f" found among {found.scanned:,}"
    summary = f"{count(len(found), 'job')}{among}: {tally(count_states(found))}"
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
