"""One problem of an overview, with its jobs and flows."""

import threading
from dataclasses import fields
from typing import Self

from bqflow_widget.actions.repair.planning import REPAIRABLE
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow_list import FlowList
from bqflow_widget.api.job_list import JobList, jobs_reader
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.overview.problem import ProblemSummary
from bqflow_widget.flow.overview.problem_wording import problem_lines
from bqflow_widget.flow.summary import reworded, summary_of, worst_first
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.calls import Call
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.job_search import read_again


class Problem(ProblemSummary):
    """Get one from `broker.overview().problems`."""

    _flows: tuple[Analysis, ...]
    _coverage: Coverage
    _door: Door

    @classmethod
    def _of(
        cls, summary: ProblemSummary, flows: tuple[Analysis, ...], coverage: Coverage, door: Door
    ) -> Self:
        problem = cls(**{each.name: getattr(summary, each.name) for each in fields(summary)})
        problem._flows, problem._coverage, problem._door = flows, coverage, door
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

    def __repr__(self) -> str:
        return "\n".join(problem_lines(self))
