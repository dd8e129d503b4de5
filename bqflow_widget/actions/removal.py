"""Plans for detaching and removing jobs, such that nobody is left waiting for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from bqflow_widget.actions.gates import PRESENT, UNFINISHED, UNSTARTED
from bqflow_widget.actions.surroundings import Surroundings, awaits
from bqflow_widget.actions.writer import ActionPlan, Command
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.wording import count, named, some_jobs

_NOT_DONE = UNFINISHED | {"failed"}


def detach(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    job = plan.job
    parent = around.parent(job)
    if parent is None or parent.state == "missing":
        raise ActionRefused(f"The parent of {named(job)} is gone: there is nothing to detach from.")
    stays = "still runs" if job.state in UNFINISHED else f"stays {job.state}"
    if job.state == BLOCKED:
        unmet = around.unmet(job)
        stays = f"still waits for {some_jobs(unmet)}" if unmet else "stays blocked"
    effect = f"Detaches {named(job)} from {named(parent)}. It {stays}, as a job of its own."
    return _with_parent(replace(plan, effects=(effect,)), parent, [job], around)


def remove(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    job = plan.job
    effects = [f"Deletes {named(job)} for good, with its data and its log."]
    warnings = []
    below = []
    if around.write_rules.removes_safely:
        below = _descendants([job], around, lambda child: child.state in PRESENT)
        if active := [other for other in below if other.state == "active"]:
            raise ActionRefused(
                f"That would take {some_jobs(active)} along, which a worker is running. "
                "Wait for that attempt to end."
            )
        if below:
            effects.append(f"Deletes the {count(len(below), 'job')} below it: {some_jobs(below)}.")
    elif left := [child for child in around.children([job]) if child.state in _NOT_DONE]:
        warnings.append(f"Leaves {some_jobs(left)} on the broker, with no parent to use a result.")
    plan = replace(plan, removes=(job, *below), effects=tuple(effects), warnings=tuple(warnings))
    return _removing(plan, around.parent(job), [job], around)


def remove_unprocessed_children(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    parent = plan.job
    children = around.children([parent])
    doomed = [child for child in children if child.state in UNSTARTED]
    if not doomed:
        raise ActionRefused(
            f"{named(parent)} has no child that is yet to start. "
            "Active, completed and failed children are never removed."
        )
    below = _descendants(doomed, around, lambda child: child.state in UNSTARTED)
    effects = [f"Deletes {count(len(doomed), 'job')} for good: {some_jobs(doomed)}."]
    if below:
        effects.append(f"Deletes {count(len(below), 'unstarted job')} below: {some_jobs(below)}.")
    if kept := [child for child in children if child.state in ("active", "failed")]:
        effects.append(f"Keeps the children that are active or failed: {some_jobs(kept)}.")
    plan = replace(plan, removes=(*doomed, *below), effects=tuple(effects))
    return _removing(plan, parent, doomed, around)


def _descendants(
    tops: Sequence[Job], around: Surroundings, goes: Callable[[Job], bool]
) -> list[Job]:
    seen = {job.key for job in tops}
    found: list[Job] = []
    level = tops
    while level := [job for job in around.children(level) if job.key not in seen and goes(job)]:
        seen.update(job.key for job in level)
        found += level
    return found


def _removing(
    plan: ActionPlan, parent: Job | None, tops: Sequence[Job], around: Surroundings
) -> ActionPlan:
    """`tops` are those of `plan.removes` that are children of `parent`."""
    if not around.write_rules.removes_safely:
        plan = replace(plan, steps=_single_steps(plan.removes, parent, tops))
    _refuse_if_awaited(plan.removes, parent, tops, around)
    return _with_parent(plan, parent, tops, around) if parent else plan


def _refuse_if_awaited(
    doomed: Sequence[Job], parent: Job | None, tops: Sequence[Job], around: Surroundings
) -> None:
    keys = {job.key for job in doomed}
    let_go = {(parent.key, job.key) for job in tops} if parent else set()
    search = around.writer.waiters(keys)
    stranded = [
        waiter
        for waiter in search.jobs
        if waiter.key not in keys
        and any(key in keys and (waiter.key, key) not in let_go for key in waiter.depends_on)
    ]
    if stranded:
        raise ActionRefused(
            f"That would strand {some_jobs(stranded)}, which would wait for good. "
            "Remove the jobs that wait first, from the last one back."
        )
    if not search.exhaustive:
        raise ActionRefused(
            " ".join(
                [
                    "Nothing is removed unless every blocked job was checked for depending on it.",
                    *[note.message for note in search.notes],
                ]
            )
        )


def _single_steps(
    doomed: Sequence[Job], parent: Job | None, tops: Sequence[Job]
) -> tuple[Command, ...]:
    """Each job goes before those it waits for, so that stopping at any step strands nobody."""
    needed = set(parent.depends_on) if parent and parent.state != "completed" else set()
    linked = {job.key for job in tops} & needed
    if parent and linked and parent.state != BLOCKED:
        raise ActionRefused(
            f"{named(parent)} depends on {some_jobs([job for job in tops if job.key in linked])}, "
            f"and a child cannot be detached while its parent is {parent.state}."
        )
    steps = []
    for job in _waiters_first(doomed):
        if job.key in linked:
            steps.append(Command("remove_child_dependency", job, {}))
        steps.append(Command("remove", job, {}))
    return tuple(steps)


def _waiters_first(doomed: Sequence[Job]) -> list[Job]:
    jobs = {job.key: job for job in doomed}
    order: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(jobs, ()))
    for job in doomed:
        for key in job.depends_on:
            if key in jobs:
                order.add(key, job.key)
    try:
        return [jobs[key] for key in order.static_order()]
    except CycleError:
        return list(doomed)


def _with_parent(
    plan: ActionPlan, parent: Job, leaving: Sequence[Job], around: Surroundings
) -> ActionPlan:
    """Adds what becomes of a parent when these children leave it."""
    plan = replace(plan, parent=parent)
    if not any(awaits(parent, child) for child in leaving):
        return plan
    keys = {child.key for child in leaving}
    without = "without this result" if len(leaving) == 1 else "without these results"
    if rest := [job for job in around.unmet(parent) if job.key not in keys]:
        effect = f"{named(parent)} still waits for {some_jobs(rest)}, and will then run {without}."
        return replace(plan, effects=(*plan.effects, effect))
    effect = f"Releases {named(parent)}, which will run {without}."
    return replace(plan, effects=(*plan.effects, effect), releases=(parent,))
