"""The public faces of a repair and of its result."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from bqflow_widget.actions.operator import Operator, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.repair.planning import RepairPlan, Scope, plan_repair
from bqflow_widget.actions.repair.running import Pace, RepairRun
from bqflow_widget.actions.repair.values import RepairStep, Skipped, StepResult, Stop
from bqflow_widget.actions.repair.wording import repair_preview, result_lines, result_summary
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.flow_list import FlowGroup, FlowList
from bqflow_widget.api.job_list import JobList
from bqflow_widget.creation.checks import is_integer, is_number
from bqflow_widget.creation.problems import described
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.job import PRESENT, Job, missing_job
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.scan import flows_of

RepairTarget = Flow | FlowList | FlowGroup | FlowSummary | JobList

RATE, TIMEOUT = 50, 60
_LONGEST_REASON = 1000


@dataclass(frozen=True, repr=False)
class RepairResult:
    """What became of every step. To see that the flows then finish, use `broker.wait`."""

    steps: tuple[StepResult, ...]
    stopped: str | None = None
    """Why it ended early, or None."""
    stopped_by: Stop | None = None
    """The same as one word: `canary`, `timeout`, `failed-again`, `cancelled` or `broker`."""

    @property
    def summary(self) -> str:
        return result_summary(self.steps) + (f" Stopped: {self.stopped}" if self.stopped else "")

    def __repr__(self) -> str:
        return "\n".join([self.summary, *[f"  {line}" for line in result_lines(self.steps)]])


class Repair:
    """A plan, from `broker.repair`. Displaying it gives its preview. Only `run` writes."""

    def __init__(self, plan: RepairPlan, coverage: Coverage, operator: Operator) -> None:
        self._plan, self._coverage, self._operator = plan, coverage, operator
        self._steps = tuple(each.step for each in plan.steps)
        self._result: RepairResult | None = None

    @property
    def steps(self) -> tuple[RepairStep, ...]:
        """In the order in which they are sent."""
        return self._steps

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        return tuple(self._plan.skipped)

    @property
    def releases(self) -> tuple[str, ...]:
        """The keys of the blocked jobs that can run if every step succeeds."""
        return tuple(self._plan.releases)

    @property
    def coverage(self) -> Coverage:
        """What the list that it was made from, and the reading of its flows, may have missed."""
        return self._coverage

    @property
    def preview(self) -> Preview:
        notes = [note.message for note in self._coverage.notes]
        return repair_preview(self._plan, notes, self._operator.obstacle)

    @property
    def result(self) -> RepairResult | None:
        """That of the last run, even if it was interrupted."""
        return self._result

    def run(
        self,
        *,
        confirm: bool = False,
        rate: float | None = RATE,
        canary: int = 0,
        timeout: float = TIMEOUT,
        reason: str = "",
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> RepairResult:
        """Sends the steps, at most `rate` a second (None for no limit). A changed job is left.

        With `canary`, so many go first, and the rest only if those succeed. `timeout` is the
        seconds to wait for them, and then again for parents to become ready. `reason` goes into
        the record. A cancel or a dead broker gives a result too, which says how far it got.
        """
        pace = _pace(rate, canary, timeout)
        if not isinstance(reason, str) or len(reason) > _LONGEST_REASON:
            raise InvalidInput(f"reason must be text of at most {_LONGEST_REASON:,} characters.")
        preview = self.preview
        target = preview.key or count(len({step.flow for step in self._steps}), "flow")
        with self._operator.guard.write("repair", target) as write:
            write.arguments = f"rate={rate}, canary={canary}, timeout={timeout}, reason={reason!r}"
            if preview.refusal:
                raise ActionRefused(preview.refusal)
            require_confirm(confirm, preview)
            run = RepairRun(self._plan.steps, self._operator, pace, Task(progress, cancel))
            try:
                run.run()
            finally:
                stopped_by, stopped = run.stop or (None, None)
                self._result = result = RepairResult(tuple(run.results), stopped, stopped_by)
                outcomes = [step.outcome for step in result.steps]
                write.conclude(outcomes, result.summary)
        return result

    def __repr__(self) -> str:
        return str(self.preview)


def repair_of(target: RepairTarget, operator: Operator, task: Task) -> Repair:
    starts, scope, coverage = _understood(target)
    snapshots, notes = flows_of(starts, operator.backend, task)
    # A history's list may hold several runs of one id.
    created: defaultdict[str, set[datetime]] = defaultdict(set)
    for job in starts:
        if job.created_at:
            created[job.key].add(job.created_at)
    flows = [Analysis(each) for each in snapshots if _is_the_same(each, created)]
    if others := len(snapshots) - len(flows):
        message = f"Left out: {count(others, 'flow')} whose id belongs to another job by now."
        notes.append(Finding(code="removed", severity="info", message=message))
    plan = plan_repair(flows, scope, operator.planner(task))
    return Repair(plan, coverage | Coverage(tuple(notes)), operator)


def _understood(target: object) -> tuple[Sequence[Job], Scope, Coverage]:
    """The jobs to read the flows from, which of their blockers are meant, and what is unseen."""
    match target:
        case Flow():
            blocking = [target.jobs[blocker.keys[0]] for blocker in target.why().blockers]
            # A job that has been detached since is a flow of its own, and is not meant.
            starts = [target.root] if target.root.state in PRESENT else blocking
            return starts, Scope(orphans=True), Coverage()
        case FlowSummary():
            return [_root_of(target)], Scope(orphans=True), Coverage()
        case FlowList():
            return [_root_of(f) for f in target if f.status != "done"], Scope(), target.coverage
        case FlowGroup():
            error = target.flows[0].error_group if target.flows else None
            scope = Scope(error=error, cause=target.cause)
            return [_root_of(f) for f in target.flows if f.status != "done"], scope, target.coverage
        case JobList():
            scope = Scope(jobs={job.key: job for job in target}, orphans=True)
            return list(target), scope, target.coverage
    raise InvalidInput(
        f"repair() takes a Flow, a FlowList, one of its groups or a JobList, not "
        f"{one_line(described(target), 80)}. For a job id, pass broker.flow(id)."
    )


def _root_of(flow: FlowSummary) -> Job:
    return missing_job(flow.root, flow.root).model_copy(update={"created_at": flow.created_at})


def _is_the_same(snapshot: Snapshot, created: Mapping[str, set[datetime]]) -> bool:
    """False if every job that led here is a newer one with the same id."""
    known = [job for key, job in snapshot.jobs.items() if key in created and job.created_at]
    return not known or any(job.created_at in created[job.key] for job in known)


def _pace(rate: object, canary: object, timeout: object) -> Pace:
    if rate is not None and not is_number(rate, 0.001, math.inf):
        raise InvalidInput("rate must be the most writes a second, above 0, or None for no limit.")
    if not (is_integer(canary) and is_number(canary, 0, 10**9)):
        raise InvalidInput("canary must be the number of jobs to try first, or 0 for none.")
    if not is_number(timeout, 0, 10**6):
        raise InvalidInput("timeout must be a number of seconds from 0 to 1,000,000.")
    return Pace(rate, int(canary), float(timeout))
