"""What some jobs have in common, and the way from a factor back to its jobs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

from bqflow_widget.api.known_flows import KnownFlows
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.factor_picture import factors_html
from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage, Covered
from bqflow_widget.flow.factors.comparison import in_common
from bqflow_widget.flow.factors.values import Factor, Factors
from bqflow_widget.flow.gaps import gap_of
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.like_jobs import ComparedJobs, compared_within
from bqflow_widget.flow.verdict.values import Blocker, ErrorGroup
from bqflow_widget.reading.job_search import newest_first

if TYPE_CHECKING:
    import pandas

    from bqflow_widget.api.door import Door
    from bqflow_widget.api.job_list import JobList


class InCommon(Covered, Sequence[Factor]):
    """What sets some jobs apart from others, strongest first. If nothing does, it is empty.

    Get one from the `in_common` method of a problem, a flow or a list of jobs.
    """

    def __init__(
        self,
        compared: ComparedJobs,
        coverage: Coverage,
        door: "Door | None",
        known: KnownFlows | None = None,
    ) -> None:
        self.factors: Factors = factors_of(compared)
        self._affected = {job.key: job for job in compared.affected}
        self._coverage = coverage | Coverage(tuple(compared.notes))
        self._door, self._known = door, known

    @property
    def summary(self) -> str:
        """One line: what was compared, or why there is no factor."""
        return self.factors.headline

    @property
    def outcome(self) -> str:
        """`found`, `nothing-stands-out`, `nothing-to-compare` or `too-few`."""
        return self.factors.outcome

    def jobs(self, factor: Factor | int = 0) -> "JobList":
        """The affected jobs that a factor is true of, as they were compared. It reads nothing."""
        from bqflow_widget.api.job_list import JobList  # That module needs this one.

        jobs = [self._affected[key] for key in self._own(factor).keys]
        found, scanned = newest_first(jobs), len(self._affected)
        return JobList(found, self._coverage, scanned, self._door, self._known)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each factor, in this order."""
        pd = require("pandas", extra="pandas", needed_by="to_pandas()")
        frame: pandas.DataFrame = pd.DataFrame([factor.row() for factor in self])
        return frame

    def _own(self, factor: object) -> Factor:
        if not self:
            raise InvalidInput(f"There is no factor to list the jobs of. {self.summary}")
        if type(factor) is int and -len(self) <= factor < len(self):
            return self[factor]
        if isinstance(factor, Factor) and factor in self:
            return factor
        raise InvalidInput(
            f"jobs() takes one of these factors, or its place from 0 to {len(self) - 1}."
        )

    @overload
    def __getitem__(self, index: int) -> Factor: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Factor]: ...
    def __getitem__(self, index: int | slice) -> Factor | Sequence[Factor]:
        return self.factors.found[index]

    def __len__(self) -> int:
        return len(self.factors)

    def __repr__(self) -> str:
        return "\n".join([repr(self.factors), *[note.message for note in self.notes]])

    def _repr_html_(self) -> str:
        return factors_html(self.factors, [*self.factors.notes, *[n.message for n in self.notes]])


def factors_of(compared: ComparedJobs) -> Factors:
    ancestors = {job.key: job for job in compared.ancestors}
    return in_common(
        compared.affected, compared.others, ancestors, newest_only=compared.newest_only
    )


def in_common_within(analysis: Analysis, blocker: object) -> InCommon:
    """Compares the jobs of a blocker with the like jobs of its own flow."""
    jobs = analysis.graph.jobs
    affected = [jobs[key] for key in _keys_of(blocker, analysis)]
    # A failed job that the broker has deleted is still as it was last read.
    affected = [job for job in affected if job.state not in ABSENT or job.failed_before_removal]
    compared = compared_within(affected, jobs)
    gaps = tuple(note for note in analysis.snapshot.notes if gap_of(note))
    return InCommon(compared, Coverage(gaps), None, KnownFlows([analysis]))


def _keys_of(blocker: object, analysis: Analysis) -> Sequence[str]:
    verdict = analysis.verdict
    if blocker is None:
        in_need = [each for each in verdict.blockers if each.needs_person]
        groups: Sequence[Blocker | ErrorGroup] = in_need or verdict.tolerated or verdict.blockers
        return max((each.keys for each in groups), key=len, default=())
    if not isinstance(blocker, Blocker | ErrorGroup):
        raise InvalidInput(
            "in_common() takes one of flow.why().blockers or of flow.why().tolerated, not "
            f"{type(blocker).__name__}."
        )
    if not all(key in analysis.graph.jobs for key in blocker.keys):
        raise InvalidInput("That blocker is of another flow. Take one from this flow's why().")
    return blocker.keys


def checked_jobs(others: object) -> list[Job]:
    jobs: list[Any] = [others]
    if isinstance(others, Iterable) and not isinstance(others, str):
        jobs = list(others)
    for job in jobs:
        if not isinstance(job, Job):
            raise InvalidInput(
                f"in_common() takes the jobs to compare with, not {type(job).__name__}. "
                "Get them from broker.find(…), flows.jobs() or jobs.where(…)."
            )
    return jobs
