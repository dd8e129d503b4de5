"""One problem of an overview, with its jobs and flows."""

import threading
from dataclasses import fields
from typing import Self

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.api.in_common import InCommon
from bqflow_widget.api.job_list import JobList, jobs_reader
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.factors.values import Factor
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problem_wording import factor_remedy, problem_lines
from bqflow_widget.flow.summary import reworded, summary_of, worst_first
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.job_search import read_again
from bqflow_widget.reading.like_jobs import read_comparison

_FEWEST_TO_COMPARE = 5


class Problem(ProblemSummary):
    """Get one from `broker.overview().problems`."""

    _flows: tuple[Analysis, ...]
    _coverage: Coverage
    _door: Door
    _remedies_by_error: tuple[Remedy, ...]
    _factors: tuple[Factor, ...] | None = None

    @classmethod
    def _of(
        cls, summary: ProblemSummary, flows: tuple[Analysis, ...], coverage: Coverage, door: Door
    ) -> Self:
        problem = cls(**{each.name: getattr(summary, each.name) for each in fields(summary)})
        problem._flows, problem._coverage, problem._door = flows, coverage, door
        problem._remedies_by_error = summary.remedies
        return problem

    @property
    def repairable(self) -> bool:
        """Whether retries or promotions can cure it, so that `broker.repair` has steps to plan."""
        return self.cause in REPAIRABLE

    @property
    def coverage(self) -> Coverage:
        """What its lists of jobs and flows may lack."""
        if self.cause == "scheduler" or self.count == len(self.members):
            return self._coverage
        message = (
            f"Only {len(self.members):,} of the problem's {count(self.count, 'job')} were read. "
        )
        note = ReadGap.CAP.note(message + advise("Raise {limit} in the overview to read more."))
        return self._coverage | Coverage((note,))

    def flows(self) -> FlowList:
        """The flows that it blocks, as the overview read them. A job in no flow is not listed."""
        summaries = worst_first(reworded(list(map(summary_of, self._flows))))
        return FlowList(summaries, self.coverage, jobs_reader(self._flows, self._door))

    def jobs(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> JobList:
        """Its jobs as they are now, with their data, newest first."""
        door, task = self._door, Task(progress, cancel)
        found = door.call(
            Call("problem.jobs", {"jobs": sorted(self.keys)}),
            lambda: read_again(door.backend.reader(task), task, self.members),
        )
        return JobList(
            found.matches, self.coverage | Coverage(tuple(found.notes)), found.scanned, door
        )

    def in_common(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> InCommon:
        """What sets its jobs apart from like jobs that succeeded in the same period.

        From then on, a clear factor leads this problem's `remedies`.
        """
        door, task = self._door, Task(progress, cancel)
        # A parent that only failed with its child has another queue, and other data.
        jobs = [job for job in self.members if not failed_child(job)] or self.members
        is_cut = self.at_least or self.count > len(self.members)
        compared = door.call(
            Call("problem.in_common", {"jobs": sorted(self.keys)}),
            lambda: read_comparison(
                door.backend.reader(task), task, jobs, self.captured_at, newest_only=is_cut
            ),
        )
        common = InCommon(compared, self.coverage, door)
        lead = factor_remedy(self.cause, common.factors.clear)
        vars(self).update(remedies=(*lead, *self._remedies_by_error), _factors=tuple(common))
        return common

    def __repr__(self) -> str:
        about = [f"In common: {factor.sentence}" for factor in self._factors or ()]
        if self._factors is None and is_worth_comparing(self):
            about = ["Before you retry, see what these jobs have in common: call .in_common()."]
        return "\n".join(problem_lines(self, about))


def is_worth_comparing(problem: Problem) -> bool:
    return problem.cause == "failed" and len(problem.members) >= _FEWEST_TO_COMPARE
