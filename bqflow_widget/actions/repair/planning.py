"""Turns the verdicts of many flows into one ordered list of steps. It never removes or detaches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bqflow_widget.actions.planner import Planner
from bqflow_widget.actions.repair.values import RepairStep, SkipKind, Skipped
from bqflow_widget.actions.retrying import Promote, Retry, TooEarly
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.headings import heading
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.last_resorts import is_orphan, unrecoverable
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker, Fix
from bqflow_widget.flow.wording import count, named, one_line, sentences
from bqflow_widget.protocols.action import ActionPlan, JobAction

_FAILURES = ("failed", "will-fail")
REPAIRABLE = (*_FAILURES, "delayed", "backoff")
"""The causes that a retry or a promotion cures, where they need a person."""
_FIXES: dict[Fix, str] = {
    "data": "the data or the code",
    "code": "the code",
    "credentials": "the credentials",
    "account": "the account's billing or quota",
}


class Scope(NamedTuple):
    """Which blockers of the flows are meant. By default, all."""

    jobs: Mapping[str, Job] | None = None
    """Only these jobs, and those that they wait for."""
    by_child_error: frozenset[str] = frozenset()
    """Those of `jobs` that were found by one child's error. Their other children are not meant."""
    error: str | None = None
    """Only the failures with this `ErrorGroup.id`."""
    cause: str | None = None
    orphans: bool = False
    """Jobs whose parent is gone count too."""
    sent: frozenset[str] = frozenset()
    """An earlier run of this repair has sent these."""


class PlannedStep(NamedTuple):
    step: RepairStep
    job: Job
    plan: ActionPlan | None
    """None for a step that waits, which is planned once its children are done."""


@dataclass
class RepairPlan:
    steps: list[PlannedStep] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    frees: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    obstacle: str | None = None
    """Why the connection that planned it could not write."""
    retry_erases: str = ""
    """What a retry erases on this broker, as a sentence."""
    last_jobs: dict[str, tuple[Job, ...]] = field(default_factory=dict)
    """For each flow with a step, the jobs whose success finishes it."""


def plan_repair(flows: Iterable[Analysis], scope: Scope, planner: Planner) -> RepairPlan:
    """`flows` were read a moment ago, and are not read again."""
    drafts = [_FlowRepair(flow, scope) for flow in sorted(flows, key=_urgency)]
    for draft in drafts:
        planner.context.know(draft.jobs.values())
    plans = iter(planner.plan_all([command for draft in drafts for command in draft.first]))
    whole = RepairPlan(retry_erases=planner.context.write_rules.retry_erases)
    for draft in drafts:
        draft.finish([next(plans) for _ in draft.first], whole)
    # One flow alone cannot tell which parts of an error vary.
    own_failures = error_groups(each.job for each in whole.steps if each.step.error)
    errors = {key: group.message for group in own_failures for key in group.keys}
    for number, (step, job, plan) in enumerate(whole.steps):
        worded = step.model_copy(update={"error": errors.get(job.key, "")})
        whole.steps[number] = PlannedStep(worded, job, plan)
    whole.steps = [
        *_each_kind_first([each for each in whole.steps if each.plan]),
        *[each for each in whole.steps if not each.plan],
    ]
    fixes = {key: fix for draft in drafts for key, fix in draft.fixes.items() if fix}
    whole.warnings[:0] = _likely_to_fail_again([each.job for each in whole.steps], fixes)
    return whole


def _likely_to_fail_again(jobs: Sequence[Job], fixes: Mapping[str, Fix]) -> list[str]:
    lines = [
        f"{count(number, 'job')} will probably fail again, unless you have corrected {_FIXES[fix]}."
        for fix, number in Counter(
            fixes[job.key] for job in jobs if job.key in fixes and not job.gave_up
        ).items()
    ]
    if gave_up := sum(job.gave_up for job in jobs):
        threw = f"{count(gave_up, 'job')} threw UnrecoverableError"
        lines.insert(0, f"{threw}, so a retry will probably fail again. Fix the cause first.")
    return lines


def _urgency(flow: Analysis) -> tuple[float, str]:
    expiry = flow.verdict.expires_at
    return expiry.timestamp() if expiry else float("inf"), flow.snapshot.root


def _each_kind_first(steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Interleaves the queues and errors, so that a few canaries try every kind."""
    seen: Counter[tuple[str, str]] = Counter()

    def round_number(each: PlannedStep) -> int:
        seen[kind := (each.step.queue, each.step.error)] += 1
        return seen[kind]

    return sorted(steps, key=round_number)


class _FlowRepair:
    def __init__(self, flow: Analysis, scope: Scope) -> None:
        self._graph, self._scope, self.jobs = flow.graph, scope, flow.graph.jobs
        self._trace = DependencyTrace(flow.graph)
        self._root = flow.snapshot.root
        self._skipped: dict[str, Skipped] = {}
        self._errors: dict[str, str] = {}
        self.first: list[JobAction] = []
        """The retries and promotions that may be sent at once."""
        self.fixes: dict[str, Fix | None] = {}
        """What the errors of these jobs say must be corrected before a retry."""
        self._will_fail: list[Job] = []
        if scope.jobs is not None:
            named_here = [key for key in self.jobs if key in scope.jobs]
            only_child = {
                key: {child.key} & self.jobs.keys()
                for key in scope.by_child_error.intersection(named_here)
                if (child := failed_child(scope.jobs[key]))
            }
            self._needed = self._reach(
                named_here, lambda key: only_child.get(key, flow.graph.before(key))
            )
            self._above = self._reach(named_here, flow.graph.after)
        for blocker in flow.verdict.blockers:
            for key in blocker.keys:
                self._consider(self.jobs[key], blocker)
        for group in flow.verdict.tolerated:
            for key in group.keys:
                if self._is_chosen(self.jobs[key], "failed", group.id):
                    why = "Its parent tolerates the failure, so it blocks nothing."
                    self._skip(self.jobs[key], "tolerated", why, group.id)

    def _consider(self, job: Job, blocker: Blocker) -> None:
        cause = blocker.cause
        if cause == "replaced":
            self._skip(job, "replaced", f"{blocker.message}.", blocker.message)
        if not blocker.needs_person and cause != "unknown":
            return
        if cause == "will-fail":
            if self._scope.jobs is None or job.key in self._above or job.key in self._needed:
                self._will_fail.append(job)
        elif cause not in REPAIRABLE:
            advice = [remedy.text for remedy in blocker.remedies[:1]]
            message = f"{blocker.message.rstrip('.')}."
            self._skip(job, "needs-person", sentences(message, blocker.explanation, *advice), cause)
        elif job.key in self._scope.sent:
            why = "This repair has already retried it, and it failed again."
            self._skip(job, "failed-again", why)
        elif not self._is_chosen(job, cause, blocker.error.id if blocker.error else None):
            why = "It was not chosen for this repair, and no chosen job waits for it."
            if self._scope.jobs is None or self._scope.cause:
                why = (
                    "It has a different problem, which this repair does not cover. "
                    f"{heading(cause, blocker.detail)}"
                )
            self._skip(job, "not-chosen", why, blocker.error.id if blocker.error else cause)
        elif not self._scope.orphans and is_orphan(self._trace, job):
            why = (
                "Its parent is gone, so nothing would use its result. To retry it anyway, "
                "repair its flow alone."
            )
            self._skip(job, "orphan", why)
        elif cause == "failed" and (remedy := unrecoverable(self._trace, job)):
            self._skip(job, "refused", remedy.text)
        else:
            self.first.append(JobAction(Retry() if job.state == "failed" else Promote(), job))
            if cause == "failed" and not failed_child(job):
                self._errors[job.key] = blocker.detail
                fixes = (remedy.fix_first for remedy in blocker.remedies)
                self.fixes[job.key] = next(filter(None, fixes), None)

    def _is_chosen(self, job: Job, cause: str, error: str | None) -> bool:
        scope = self._scope
        if scope.jobs is not None:
            if failed_child(job):
                return job.key in self._needed or job.key in self._above
            return job.key in self._needed and scope.error in (None, error)
        if scope.cause in _FAILURES:
            return error == scope.error or bool(failed_child(job))
        return scope.cause in (None, cause)

    def finish(self, plans: Sequence[ActionPlan | ActionRefused], whole: RepairPlan) -> None:
        ready, waiting = [], {job.key for job in self._will_fail}
        for (_, job), plan in zip(self.first, plans, strict=True):
            if isinstance(plan, ActionPlan):
                ready.append(plan)
            elif isinstance(plan, TooEarly):
                waiting.add(job.key)
            else:
                self._skip(job, "refused", plan.plain)
        starts = [plan.job.key for plan in ready]
        later = self._cascade([*starts, *waiting], waiting)
        keys = {*starts, *later}
        below = self._nearest_below(keys)
        for plan in ready:
            whole.steps.append(PlannedStep(self._step(plan.job, plan.action.name), plan.job, plan))
            whole.warnings += [] if plan.parent and plan.parent.key in later else plan.warnings
        for key in later:
            step = self._step(self.jobs[key], Retry.name, waits=True, after=tuple(below[key]))
            whole.steps.append(PlannedStep(step, self.jobs[key], None))
        whole.skipped += self._skipped.values()
        held = self._held()
        helped = self._reach(keys, self._waiters).keys() - held.keys() - keys
        whole.releases += sorted(key for key in helped if self.jobs[key].state == BLOCKED)
        whole.last_jobs |= {self._root: self._graph.last_jobs} if keys else {}
        whole.frees += [self._root] if keys and not held else []

    def _cascade(self, starts: Sequence[str], waiting: set[str]) -> dict[str, None]:
        """The jobs above that have failed or will, and can be retried. The lowest come first."""
        above = self._reach(starts, self._waiters)
        doomed = {job.key for failing in self._will_fail for job in self._doomed_by(failing)}
        reached = [self.jobs[key] for key in reversed(self._trace.waiter) if key in above]
        failed = [
            job
            for job in reached
            if job.key in waiting
            or job.key in doomed
            or (job.state == "failed" and self._trace.failed_below(job))
        ]
        for job in failed:
            if remedy := unrecoverable(self._trace, job):
                self._skip(job, "refused", remedy.text)
        held = self._held()
        for job in failed:
            if job.key in held and job.key not in self._skipped:
                why = f"It waits for {named(self.jobs[held[job.key]])}, which this repair skips."
                self._skip(job, "held-up", why)
        return dict.fromkeys(job.key for job in failed if job.key not in held)

    def _doomed_by(self, job: Job) -> Iterator[Job]:
        while "failParentOnFailure" in job.policies and (above := self._trace.waiter.get(job.key)):
            yield (job := above)

    def _nearest_below(self, keys: set[str]) -> Mapping[str, list[str]]:
        below: defaultdict[str, list[str]] = defaultdict(list)
        for key in sorted(keys):
            waiter = self._trace.waiter.get(key)
            while waiter and waiter.key not in keys:
                waiter = self._trace.waiter[waiter.key]
            if waiter:
                below[waiter.key].append(key)
        return below

    def _held(self) -> dict[str, str]:
        """For each job that stays held up, a skipped job that holds it."""
        keys = [key for key, skipped in self._skipped.items() if skipped.kind != "tolerated"]
        return self._reach(keys, self._waiters)

    def _waiters(self, key: str) -> list[str]:
        return [other for other in self._graph.after(key) if other in self._trace.waiter]

    def _reach(
        self, starts: Iterable[str], links: Callable[[str], Iterable[str]]
    ) -> dict[str, str]:
        """The starts and all that they lead to, each with the start that led to it."""
        reached = {key: key for key in starts if key in self.jobs}
        pending = list(reached)
        for key in pending:
            new = [other for other in links(key) if other not in reached]
            reached.update(dict.fromkeys(new, reached[key]))
            pending += new
        return reached

    def _step(
        self, job: Job, action: str, *, waits: bool = False, after: tuple[str, ...] = ()
    ) -> RepairStep:
        return RepairStep(
            key=job.key,
            action=action,
            name=job.name,
            queue=job.queue,
            flow=self._root,
            error=self._errors.get(job.key, ""),
            waits=waits,
            after=after,
        )

    def _skip(self, job: Job, kind: SkipKind, reason: str, detail: str = "") -> None:
        self._skipped[job.key] = Skipped(
            key=job.key, kind=kind, reason=one_line(reason, 600), detail=detail
        )
