"""What each action will send and what will follow, or why it is unsafe."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from bqflow_widget.actions import removal
from bqflow_widget.actions.gates import UNFINISHED
from bqflow_widget.actions.surroundings import Surroundings, awaits
from bqflow_widget.actions.writer import ActionPlan, Command
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import clock, count, named, one_line, some_jobs, span


def plan_for(
    action: str, job: Job, arguments: Mapping[str, Any], around: Surroundings
) -> ActionPlan:
    """`job` is fresh and has passed the gate. Raises `ActionRefused`."""
    single = ActionPlan(action, job, arguments, (Command(action, job, arguments),), effects=())
    return around.writer.refine(_PLANNERS[action](single, around))


def _retry(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    job = plan.job
    # A failure that comes after the parent's own is never taken off the parent's list.
    unmet = [needed for needed in around.unmet(job) if not _is_tolerated(needed, job)]
    children = around.children([job])
    not_done = {
        other.key: other
        for other in [
            *[needed for needed in unmet if needed.state != "missing"],
            *[child for child in children if child.state in UNFINISHED or _fails_parent(child)],
        ]
    }
    if not_done:
        raise ActionRefused(_too_early(job, list(not_done.values())))

    effects = [f"Puts {named(job)} back in the queue {one_line(job.queue)}, to run from its start."]
    warnings = []
    if unmet:
        warnings.append(
            f"The broker no longer has {some_jobs(unmet)}, which it waited for, and has no sign "
            "of success. It will run regardless."
        )
    parent = around.parent(job)
    if parent and awaits(parent, job):
        others = len(around.unmet(parent)) - 1
        rest = f" waits only for {count(others, 'other job')}" if others > 0 else " can run"
        effects.append(f"If it succeeds, {named(parent)}{rest}.")
    elif parent:
        warnings.append(_parent_has_moved_on(parent))
    return replace(plan, parent=parent, effects=tuple(effects), warnings=tuple(warnings))


def _is_tolerated(child: Job, parent: Job) -> bool:
    failed_child = child.state == "failed" and child.parent == parent.key
    return failed_child and bool(child.policies) and not _fails_parent(child)


def _fails_parent(child: Job) -> bool:
    return child.state == "failed" and "failParentOnFailure" in child.policies


def _too_early(job: Job, not_done: list[Job]) -> str:
    failed = [other for other in not_done if other.state == "failed"]
    first = f"Retry {some_jobs(failed)} first, and wait" if failed else "Wait"
    return (
        f"{named(job)} would run at once, before {some_jobs(not_done)} "
        f"{'is' if len(not_done) == 1 else 'are'} done. {first} until then."
    )


def _parent_has_moved_on(parent: Job) -> str:
    if parent.state == "failed" or parent.pending_failure:
        return f"That does not revive {named(parent)}: retry it once its children are done."
    if parent.state == "missing":
        return f"Its parent {named(parent)} is gone, and will not use the result."
    return f"Its parent {named(parent)} is {parent.state}, and no longer waits for the result."


def _promote(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    due = f", instead of at {clock(plan.job.due_at)}" if plan.job.due_at else ""
    return replace(plan, effects=(f"Makes {named(plan.job)} ready to run now{due}.",))


def _change_delay(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    job = plan.job
    delay = timedelta(milliseconds=plan.arguments["delay"])
    if not delay:
        return replace(plan, effects=(f"Makes {named(job)} ready to run now.",))
    due = around.reader.now() + delay
    plan = replace(plan, effects=(f"Holds {named(job)} for {span(delay)}, until {clock(due)}.",))
    lifetime = around.rules.blocked_lifetime
    if lifetime is None:
        return plan
    search = around.writer.waiters([job.key])
    for waiter in [around.parent(job), *search.jobs]:
        if waiter and awaits(waiter, job) and waiter.created_at:
            expires = waiter.created_at + lifetime
            if expires <= due:
                raise ActionRefused(
                    f"{named(waiter)} waits for this job, and would be lost: the broker deletes "
                    f"it at {clock(expires)} if it is still blocked. Choose a shorter delay. "
                    f"{around.rules.lifetime_note}".strip()
                )
    if search.exhaustive:
        return plan
    unseen = (
        "Not every blocked job could be looked at. One that waits for this job is deleted "
        f"{span(lifetime)} after its creation."
    )
    return replace(plan, warnings=(unseen,))


def _change_priority(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    change = f"from {plan.job.priority:,} to {plan.arguments['priority']:,}"
    effects = [
        f"Changes the priority of {named(plan.job)} {change}.",
        around.write_rules.priority_note,
    ]
    return replace(plan, effects=tuple(filter(None, effects)))


def _update_data(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    effects = (
        f"Replaces all the data of {named(plan.job)}. The broker keeps no copy of the old data.",
    )
    running = "It is running with the old data: only a later attempt will see the new."
    return replace(plan, effects=effects, warnings=(running,) * (plan.job.state == "active"))


def _clear_logs(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    keep = plan.arguments["keep"]
    spared = f", except the newest {count(keep, 'line')}" if keep else ""
    return replace(plan, effects=(f"Deletes the log of {named(plan.job)}{spared}.",))


def _resume_queue(plan: ActionPlan, around: Surroundings) -> ActionPlan:
    queue = one_line(plan.job.queue)
    facts = around.reader.facts([plan.job]).queues.get(plan.job.queue)
    if facts and facts.paused is False:
        raise ActionRefused(f"The queue {queue} is not paused.")
    ready = f"its {count(facts.ready, 'ready job')}" if facts and facts.ready else "its jobs"
    return replace(
        plan,
        effects=(
            f"Resumes the whole queue {queue}: workers may take {ready}, of any flow.",
            "Check first that the reason for the pause no longer holds.",
        ),
    )


def _saying(effect: str) -> Callable[[ActionPlan, Surroundings], ActionPlan]:
    return lambda plan, around: replace(plan, effects=(effect.format(named(plan.job)),))


_PLANNERS: Mapping[str, Callable[[ActionPlan, Surroundings], ActionPlan]] = {
    "retry": _retry,
    "promote": _promote,
    "remove_child_dependency": removal.detach,
    "remove_unprocessed_children": removal.remove_unprocessed_children,
    "remove": removal.remove,
    "update_data": _update_data,
    "update_progress": _saying("Sets the progress of {}, until its worker next reports."),
    "change_delay": _change_delay,
    "change_priority": _change_priority,
    "log": _saying("Adds a line to the log of {}."),
    "clear_logs": _clear_logs,
    "remove_deduplication_key": _saying(
        "Frees the deduplication key of {}, if it has one, so that a like job can be added."
    ),
    "resume_queue": _resume_queue,
}
