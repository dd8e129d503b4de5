"""The public faces of a repair and of its result."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from bqflow_widget.actions.operator import Operator, require_confirm
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.repair.planning import RepairPlan, Scope, plan_repair
from bqflow_widget.actions.repair.running import RepairRun
from bqflow_widget.actions.repair.values import (
    FinishedRun,
    RepairSettings,
    RepairStep,
    Skipped,
    StepResult,
    Stop,
)
from bqflow_widget.actions.repair.wording import (
    STOP_WORDS,
    repair_preview,
    result_headline,
    result_lines,
)
from bqflow_widget.api.door import Door
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.flow_list import FlowGroup, FlowList
from bqflow_widget.api.job_list import JobList
from bqflow_widget.api.pasted import Seconds, seconds
from bqflow_widget.api.problem import Problem
from bqflow_widget.api.repair_outcome import OutcomePoller, RepairOutcome
from bqflow_widget.creation.checks import is_integer, is_number
from bqflow_widget.creation.problems import described
from bqflow_widget.errors import ActionRefused, InvalidInput
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.coverage import Coverage
from bqflow_widget.flow.job import PRESENT, Job, missing_job
from bqflow_widget.flow.query import CHILD_ERROR
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.flow.wording import count, one_line, printable
from bqflow_widget.protocols.calls import Call, leave_result
from bqflow_widget.protocols.task import OnProgress, Task
from bqflow_widget.reading.scan import flows_of

RepairTarget = Flow | FlowList | FlowGroup | FlowSummary | JobList | Problem

RATE, TIMEOUT = 50, 60
_LONGEST_REASON = 1000
_DEFAULTS = RepairSettings(rate=RATE, canary=0, timeout=TIMEOUT, reason="")


class RepairResult:
    """What one run of a repair has sent. To see whether that worked, call `wait`."""

    def __init__(self, finished: FinishedRun, door: Door, operator: Operator) -> None:
        self._finished, self._door, self._operator = finished, door, operator

    @property
    def steps(self) -> tuple[StepResult, ...]:
        return self._finished.steps

    @property
    def settings(self) -> RepairSettings:
        return self._finished.settings

    @property
    def stopped(self) -> str | None:
        """Why it ended early, or None."""
        return self._finished.stopped

    @property
    def stopped_by(self) -> Stop | None:
        """The same as one word: `canary`, `timeout`, `failed-again`, `cancelled` or `broker`."""
        return self._finished.stopped_by

    @property
    def unsent(self) -> tuple[str, ...]:
        """The keys of the jobs that it did not get to."""
        return tuple(step.key for step in self.steps if step.outcome == "pending")

    @property
    def headline(self) -> str:
        return result_headline(self.steps)

    @property
    def summary(self) -> str:
        why = None if self.stopped_by == "cancelled" else self.stopped
        return f"{self.headline} {why}" if why else self.headline

    @property
    def lines(self) -> tuple[str, ...]:
        """The details under `summary`."""
        return tuple(result_lines(self.steps))

    def wait(
        self,
        timeout: Seconds = TIMEOUT,
        *,
        so_far: Callable[[RepairOutcome], object] | None = None,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> RepairOutcome:
        """Follows the jobs that were sent until they and their flows have ended. It only reads.

        After `timeout` seconds it gives what is known by then, so 0 looks once. `so_far` gets the
        outcome after the first look, and whenever it changes.
        """
        limit = seconds(timeout, "timeout", allow_zero=True)
        poller = OutcomePoller(self._finished, self._door.backend, Task(progress, cancel))
        return self._door.call(
            Call("repair.wait", {"jobs": [s.key for s in self.steps if s.was_sent]}, "refresh"),
            lambda: poller.poll(limit, so_far or (lambda _: None)),
        )

    def remaining(
        self, *, progress: OnProgress | None = None, cancel: threading.Event | None = None
    ) -> "RemainingRepair":
        """Plans the unsent steps anew. A job that this run has sent is not sent again."""
        finished, operator = self._finished, self._operator
        jobs = {key: finished.jobs[key] for key in self.unsent}
        sent = frozenset(step.key for step in self.steps if step.was_sent)
        scope = Scope(jobs=jobs, orphans=True, sent=sent)
        plan, coverage = self._door.call(
            Call("repair.remaining", {"jobs": sorted(jobs)}),
            lambda: _planned(list(jobs.values()), scope, operator, Task(progress, cancel)),
        )
        passed = {"canary": 0} if finished.canaries_passed else {}
        settings = finished.settings.model_copy(update=passed)
        return RemainingRepair(plan, coverage, self._door, operator, settings)

    def __repr__(self) -> str:
        sent = any(step.was_sent for step in self.steps)
        hint = ["To see whether the jobs succeed, call .wait()."] if sent else []
        hint += ["To plan the rest, call .remaining()."] if self.unsent else []
        return "\n".join([self.summary, *[f"  {line}" for line in (*self.lines, *hint)]])


class Repair:
    """A plan, from `broker.repair`. Displaying it gives its preview. Only `run` writes."""

    def __init__(
        self,
        plan: RepairPlan,
        coverage: Coverage,
        door: Door,
        operator: Operator,
        settings: RepairSettings = _DEFAULTS,
    ) -> None:
        self._plan, self._coverage, self._settings = plan, coverage, settings
        self._door, self._operator = door, operator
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
        # A plan from a file reads as it did, though this connection may have no broker.
        return repair_preview(self._plan, notes, self._operator.obstacle and self._plan.obstacle)

    @property
    def settings(self) -> RepairSettings:
        """What `run` uses for the arguments that are left out."""
        return self._settings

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
        timeout: Seconds = TIMEOUT,
        reason: str = "",
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> RepairResult:
        """Sends the steps, at most `rate` a second (None for no limit). A changed job is left.

        With `canary`, so many go first, and the rest only if those succeed. `timeout` is the
        seconds to wait for them, and then again for parents to become ready. `reason` goes into
        the record. A cancel or a dead broker gives a result too, which says how far it got.
        """
        settings = _settings(rate, canary, timeout, reason)
        arguments = {"jobs": [step.key for step in self._steps], **dict(settings)}
        finished = self._door.call(
            Call("repair.run", {**arguments, "confirm": confirm}, "write"),
            lambda: self._send(settings, confirm, Task(progress, cancel)),
        )
        self._result = RepairResult(finished, self._door, self._operator)
        return self._result

    def _send(self, settings: RepairSettings, confirm: bool, task: Task) -> FinishedRun:
        preview = self.preview
        target = preview.key or count(len({step.flow for step in self._steps}), "flow")
        with self._operator.guard.write("repair", target) as write:
            write.arguments = _as_typed(settings)
            if refusal := self._operator.obstacle or preview.refusal:
                raise ActionRefused(refusal)
            require_confirm(confirm, preview)
            run = RepairRun(self._plan, settings, self._operator, task)
            try:
                run.run()
            except KeyboardInterrupt as interrupt:
                leave_result(interrupt, run.finished)
                raise
            finally:
                self._result = result = RepairResult(run.finished, self._door, self._operator)
                outcomes = [step.outcome for step in result.steps]
                # `stopped` may quote a job's error, which stays out of the record.
                why = f" {STOP_WORDS[result.stopped_by]}" if result.stopped_by else ""
                write.conclude(outcomes, result.headline + why)
        return result._finished

    def __repr__(self) -> str:
        return str(self.preview)


class RemainingRepair(Repair):
    """The rest of a repair that was stopped, from `RepairResult.remaining`."""

    def run(self, **arguments: Any) -> RepairResult:
        """As `Repair.run`. An argument that is left out stays as it was in the stopped run."""
        return super().run(**(dict(self.settings) | arguments))


def repair_of(target: RepairTarget, door: Door, operator: Operator, task: Task) -> Repair:
    starts, scope, coverage = _understood(target)
    # A flow's root stands for the whole flow, and a job of a search for itself.
    subject = {"flows" if scope.jobs is None else "jobs": sorted(job.key for job in starts)}
    plan, unseen = door.call(
        Call("repair", {**subject, "cause": scope.cause, "error": scope.error}),
        lambda: _planned(starts, scope, operator, task),
    )
    # A list's other notes, such as on the replayed flows that it leaves out, are not about a plan.
    gaps = tuple(note for note in coverage.search_notes if note.severity != "info")
    return Repair(plan, Coverage(gaps, coverage.unjudged) | unseen, door, operator)


def _planned(
    starts: Sequence[Job], scope: Scope, operator: Operator, task: Task
) -> tuple[RepairPlan, Coverage]:
    snapshots, notes = flows_of(starts, operator.backend, task, usual=None)
    # A history's list may hold several runs of one id.
    created: defaultdict[str, set[datetime]] = defaultdict(set)
    for job in starts:
        if job.created_at:
            created[job.key].add(job.created_at)
    flows = [Analysis(each) for each in snapshots if _is_the_same(each, created)]
    if others := len(snapshots) - len(flows):
        message = f"Skips {count(others, 'flow')}, because a newer job has taken the id."
        notes.append(Finding(code="removed", severity="info", message=message))
    plan = plan_repair(flows, scope, operator.planner(task))
    plan.obstacle = operator.obstacle
    return plan, Coverage(tuple(notes))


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
            quoting = frozenset(k for k, at in target.matches.items() if at.field == CHILD_ERROR)
            scope = Scope({job.key: job for job in target}, quoting, orphans=True)
            return list(target), scope, target.coverage
        case Problem():
            return _of_problem(target)
    raise InvalidInput(
        f"repair() takes a Problem, a Flow, a FlowList, one of its groups or a JobList, not "
        f"{one_line(described(target), 80)}. For a job id, pass broker.flow(id)."
    )


def _of_problem(problem: Problem) -> tuple[Sequence[Job], Scope, Coverage]:
    jobs = {job.key: job for job in problem.members}
    parents = frozenset(key for key, job in jobs.items() if failed_child(job))
    scope = Scope(jobs, parents, problem.error.id if problem.error else None, problem.cause)
    # A job that is gone may not lead to its flow.
    roots = [missing_job(root, root) for root in problem.roots]
    return roots if problem.cause == "missing" else problem.members, scope, problem.coverage


def _root_of(flow: FlowSummary) -> Job:
    return replace(missing_job(flow.root, flow.root), created_at=flow.created_at)


def _is_the_same(snapshot: Snapshot, created: Mapping[str, set[datetime]]) -> bool:
    """False if every job that led here is a newer one with the same id."""
    known = [job for key, job in snapshot.jobs.items() if key in created and job.created_at]
    return not known or any(job.created_at in created[job.key] for job in known)


def _settings(rate: object, canary: object, timeout: object, reason: object) -> RepairSettings:
    if rate is not None and not is_number(rate, 0.001, math.inf):
        raise InvalidInput("rate must be the most writes a second, above 0, or None for no limit.")
    if not (is_integer(canary) and is_number(canary, 0, 10**9)):
        raise InvalidInput("canary must be the number of jobs to try first, or 0 for none.")
    if not isinstance(reason, str) or len(reason) > _LONGEST_REASON:
        raise InvalidInput(f"reason must be text of at most {_LONGEST_REASON:,} characters.")
    limit = seconds(timeout, "timeout", allow_zero=True)
    per_second = None if rate is None else float(min(rate, 10**9))
    return RepairSettings(
        rate=per_second, canary=int(canary), timeout=limit, reason=printable(reason)
    )


def _as_typed(settings: RepairSettings) -> str:
    return ", ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in settings
    )
