"""The actions that detach and remove jobs, such that nobody is left waiting for them."""

from copy import copy
from graphlib import CycleError, TopologicalSorter

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, PRESENT, UNFINISHED, UNSTARTED, Job, State, awaits
from bqflow_widget.flow.wording import count, named, some_jobs, state_word
from bqflow_widget.protocols.action import Action, ActionPlan, AllowedStates, JobAction
from bqflow_widget.protocols.plan_context import PlanContext


class Detach(Action):
    name = "remove_child_dependency"
    label = "Detach from parent"
    verb = "Detach"
    summary = "Lets the parent run without this job."
    done = "Detached {} from its parent."
    allowed_states = AllowedStates(
        UNFINISHED, "This broker cannot detach a child that has finished."
    )
    needs_confirmation = in_inspector = True

    @staticmethod
    def why_not(job: Job) -> str | None:
        return "The job has no parent." if job.parent is None else None

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        job = plan.job
        plan.parent = parent = context.parent(job)
        if parent is None or parent.state == "missing":
            raise ActionRefused(
                f"The parent of {named(job)} is gone: there is nothing to detach from."
            )
        stays = "still runs" if job.state in UNFINISHED else f"stays {state_word(job)}"
        if job.state == BLOCKED:
            unmet = context.unmet(job)
            stays = f"still waits for {some_jobs(unmet)}" if unmet else "stays blocked"
        plan.effects.append(
            f"Detaches {named(job)} from {named(parent)}. The job {stays}, but is no longer part "
            "of the flow."
        )
        _leave_parent(plan, [job], context)

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.parent is None


class RemoveUnprocessedChildren(Action):
    name = "remove_unprocessed_children"
    label = "Remove unprocessed children"
    summary = "Deletes the children that have not started."
    done = "Removed the unprocessed children of {}."
    needs_confirmation = True
    only: tuple[str, ...] = ()
    """See `Remove.only`."""

    @staticmethod
    def why_not(job: Job) -> str | None:
        return None if job.children else "The job has no children."

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        children = context.children([plan.job])
        tops = [child for child in children if child.state in UNSTARTED]
        if not tops:
            raise ActionRefused(
                f"{named(plan.job)} has no unstarted child. This action never removes active, "
                "completed or failed children."
            )
        effects = plan.effects
        effects.append(f"Permanently deletes {count(len(tops), 'job')}: {some_jobs(tops)}.")
        if below := _descendants(tops, UNSTARTED, context):
            effects.append(
                f"Also deletes {count(len(below), 'unstarted descendant')}: {some_jobs(below)}."
            )
        if kept := [child for child in children if child.state in ("active", "failed")]:
            effects.append(f"Keeps the children that are active or failed: {some_jobs(kept)}.")
        plan.parent = plan.job
        _remove(self, plan, tops, below, context)


class Remove(Action):
    name = "remove"
    label = "Remove"
    summary = "Deletes the job. The parent stops waiting for it."
    done = "Removed {}."
    allowed_states = AllowedStates(UNSTARTED, "Only a job that has not started can be removed.")
    needs_confirmation = moves_job = in_inspector = True
    only: tuple[str, ...] = ()
    """Where one command removes a subtree: the planned keys. The command leaves any other job."""

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        job, below = plan.job, []
        ending = {"completed": ", its result", "failed": ", its errors"}.get(job.state, "")
        plan.effects.append(f"Permanently deletes {named(job)}, with its data{ending} and its log.")
        if context.write_rules.removes_subtree:
            below = _descendants([job], PRESENT, context)
        elif left := [c for c in context.children([job]) if c.state in UNFINISHED | {"failed"}]:
            plan.warnings.append(
                f"Leaves {some_jobs(left)} on the broker, with no parent to receive the result."
            )
        if active := [other for other in below if other.state == "active"]:
            raise ActionRefused(
                f"The removal would also delete {some_jobs(active)}, which a worker is running. "
                "Wait for that attempt to end."
            )
        if below:
            plan.effects.append(
                f"Also deletes {count(len(below), 'descendant')}: {some_jobs(below)}."
            )
        plan.parent = context.parent(job)
        _remove(self, plan, [job], below, context)

    def explains_absence(self, before: Job) -> bool:
        """With removeOnComplete or removeOnFail, the job may be gone because it ran."""
        return not (before.options.get("removeOnComplete") or before.options.get("removeOnFail"))


def _descendants(tops: list[Job], states: frozenset[State], context: PlanContext) -> list[Job]:
    seen = {job.key for job in tops}
    found: list[Job] = []
    level = tops
    while level := [j for j in context.children(level) if j.key not in seen and j.state in states]:
        seen.update(job.key for job in level)
        found += level
    return found


def _remove(
    action: Remove | RemoveUnprocessedChildren,
    plan: ActionPlan,
    tops: list[Job],
    below: list[Job],
    context: PlanContext,
) -> None:
    """`tops` are children of `plan.parent`, if there is one, and `below` their descendants."""
    plan.removes = [*tops, *below]
    if context.write_rules.removes_subtree:
        limited = copy(action)
        limited.only = tuple(job.key for job in plan.removes)
        plan.commands = [JobAction(limited, plan.job)]
    else:
        plan.commands = _one_by_one(plan.removes, plan.parent, tops)
    refuse_if_awaited(plan.removes, plan.parent, tops, context)
    _leave_parent(plan, tops, context)


def _leave_parent(plan: ActionPlan, children: list[Job], context: PlanContext) -> None:
    if plan.parent and any(awaits(plan.parent, child) for child in children):
        plan.leaving, plan.unmet = children, context.unmet(plan.parent)


def refuse_if_awaited(
    removed: list[Job], parent: Job | None, tops: list[Job], context: PlanContext
) -> None:
    keys = {job.key for job in removed}
    let_go = {(parent.key, job.key) for job in tops} if parent else set()
    search = context.waiters(keys)
    stranded = [
        waiter
        for waiter in search.jobs
        if waiter.key not in keys
        and any(key in keys and (waiter.key, key) not in let_go for key in waiter.depends_on)
    ]
    if stranded:
        raise ActionRefused(
            f"The removal would leave {some_jobs(stranded)} waiting forever. Remove the waiting "
            "jobs first, starting with the last one."
        )
    if not search.exhaustive:
        rule = (
            "Nothing can be removed: another job may be waiting for it, and not every blocked "
            "job could be checked."
        )
        raise ActionRefused(" ".join([rule, *[note.message for note in search.notes]]))


def _one_by_one(removed: list[Job], parent: Job | None, tops: list[Job]) -> list[JobAction]:
    """Each job goes before those it waits for, so that stopping at any point strands nobody."""
    needed = set(parent.depends_on) if parent and parent.state != "completed" else set()
    attached = {job.key for job in tops} & needed
    if parent and attached and parent.state != BLOCKED:
        raise ActionRefused(
            f"{named(parent)} depends on {some_jobs([j for j in tops if j.key in attached])}, "
            f"and a child cannot be detached while its parent is {state_word(parent)}."
        )
    commands = []
    for job in waiters_first(removed):
        if job.key in attached:
            commands.append(JobAction(Detach(), job))
        commands.append(JobAction(Remove(), job))
    return commands


def waiters_first(removed: list[Job]) -> list[Job]:
    jobs = {job.key: job for job in removed}
    order: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(jobs, ()))
    for job in removed:
        for key in job.depends_on:
            if key in jobs:
                order.add(key, job.key)
    try:
        return [jobs[key] for key in order.static_order()]
    except CycleError:
        return list(removed)
