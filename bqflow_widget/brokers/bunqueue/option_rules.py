"""What a job's options add to an action on Bunqueue, or why they rule it out."""

from collections.abc import Callable
from datetime import timedelta

from bqflow_widget.actions.editing import ChangeDelay, ChangePriority, UpdateData
from bqflow_widget.actions.option_effects import note_common_options
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.brokers.bunqueue.job_fields import KNOWN_OPTIONS
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import UNSTARTED, Job, awaits
from bqflow_widget.flow.ttl import ttl_end
from bqflow_widget.flow.wording import clock, named, one_line
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.plan_context import PlanContext


def apply_options(
    plan: ActionPlan, context: PlanContext, orders_groups: Callable[[], bool]
) -> None:
    """`orders_groups` tells 2.9, which runs a group in an order of its own, from 2.8."""
    note_common_options(plan, KNOWN_OPTIONS)
    _apply_ttl(plan, context)
    _apply_repeat(plan)
    if isinstance(plan.action, ChangePriority):
        group = plan.job.options.get("groupId")
        if not (group and orders_groups()):
            plan.effects.append("A higher number runs sooner.")
            return
        plan.effects.append(
            f"In its group, {one_line(str(group), 60)}, a lower number runs sooner."
        )
        if plan.action.lifo:
            plan.warnings.append(
                "The job will not go first: in a group, jobs of one priority keep their order."
            )


def key_is_held(job: Job, holder: str) -> ActionRefused:
    """2.9 would decline the retry, and 2.8 would run the two side by side."""
    return ActionRefused(
        f"Another job, {one_line(holder, 60)}, holds the uniqueKey of {named(job)}, and may be "
        "doing the same work. Wait for it to finish, or remove its deduplication key."
    )


def _apply_ttl(plan: ActionPlan, context: PlanContext) -> None:
    job, action = plan.job, plan.action
    if isinstance(action, ChangeDelay):
        due = context.reader.now() + timedelta(milliseconds=action.delay)
        waiters = [context.parent(job), *context.waiters([job.key]).jobs] if action.delay else []
        for other in [job, *[each for each in waiters if each and awaits(each, job)]]:
            if (end := ttl_end(other)) and due >= end:
                raise ActionRefused(
                    f"That delay is too long. The broker deletes {named(other)} when its ttl "
                    f"ends, at {clock(end)}. Choose a shorter delay."
                )
        return
    runs = [job] if isinstance(action, Retry | Promote) else plan.releases
    for other in runs:
        if ended := _ended_ttl(other, context):
            raise ActionRefused(f"{ended}. Add its work again, as a new job.")
        if end := ttl_end(other):
            plan.warnings.append(
                f"A worker must take {named(other)} before its ttl ends at {clock(end)}, or the "
                "broker deletes it."
            )
    bystanders = [] if job in plan.removes else [job]
    if plan.parent and isinstance(action, Retry | Remove | Detach):
        bystanders.append(plan.parent)
    for other in bystanders:
        if other.state in UNSTARTED and (ended := _ended_ttl(other, context)):
            plan.warnings.append(f"{ended}.")


def _ended_ttl(job: Job, context: PlanContext) -> str | None:
    if (end := ttl_end(job)) is None or end > context.reader.now():
        return None
    return (
        f"The ttl of {named(job)} ended at {clock(end)}, so the broker would delete it instead "
        "of running it"
    )


def _apply_repeat(plan: ActionPlan) -> None:
    """Each run of a series is made from the one before, when that one completes."""
    repeat = plan.job.options.get("repeat")
    if not isinstance(repeat, dict):
        return
    if (limit := repeat.get("limit")) is not None and repeat.get("count", 0) >= limit:
        return
    match plan.action:
        case Remove():
            plan.warnings.append(
                "This is a repeating job. Removing it ends the series: no later run is added."
            )
        case Retry():
            plan.warnings.append(
                "This is a repeating job. If it succeeds, the series starts again."
            )
        case UpdateData() | ChangePriority():
            plan.warnings.append("This is a repeating job. Every later run inherits this change.")
        case ChangeDelay():
            plan.warnings.append(
                "This is a repeating job. No later run is added until this run completes."
            )
