"""The actions that make a job run now."""

from collections.abc import Sequence

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import BLOCKED, Job, awaits
from bqflow_widget.flow.links import holds_up_retry, is_tolerated_failure
from bqflow_widget.flow.wording import clock, count, named, one_line, some_jobs, state_word
from bqflow_widget.protocols.action import Action, ActionPlan, AllowedStates
from bqflow_widget.protocols.plan_context import PlanContext


class TooEarly(ActionRefused):
    """The job can be retried once these are done."""

    def __init__(self, message: str, waiting_for: Sequence[Job] = ()) -> None:
        super().__init__(message)
        self.waiting_for = waiting_for


class Retry(Action):
    name = "retry"
    label = "Retry"
    summary = "Runs the job again."
    done = "Retried {}."
    allowed_states = AllowedStates(
        frozenset({"failed"}),
        "Only a failed job can be retried.",
        {
            "completed": "A completed job is never run again: add a new job instead.",
            "delayed": "Only a failed job can be retried. To run this one now, promote it.",
        },
    )
    needs_confirmation = moves_job = in_inspector = True

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        job = plan.job
        # A child that fails after its parent has failed stays among the parent's dependencies.
        unmet = [other for other in context.unmet(job) if not is_tolerated_failure(other, job.key)]
        not_done = [other for other in unmet if other.state != "missing"]
        not_done += filter(holds_up_retry, context.children([job]))
        if not_done:
            waiting_for = list({other.key: other for other in not_done}.values())
            raise TooEarly(_too_early(job, waiting_for), waiting_for)
        plan.effects.append(
            f"Runs {named(job)} again from the start, in the queue {one_line(job.queue)}."
        )
        plan.effects += filter(None, [context.write_rules.retry_erases])
        if unmet:
            plan.warnings.append(
                f"The job will run without {some_jobs(unmet)}, which it waited for. The broker "
                "no longer has that work, and does not record whether it succeeded."
            )
        plan.parent = parent = context.parent(job)
        if parent and awaits(parent, job):
            others = len(context.unmet(parent)) - 1
            rest = f"still waits for {count(others, 'other job')}" if others > 0 else "can run"
            plan.effects.append(f"If the job succeeds, {named(parent)} {rest}.")
        elif parent and parent.state == BLOCKED and context.write_rules.retry_relinks(job, parent):
            plan.effects.append(
                f"{named(parent)} had stopped waiting for the job, and will wait for it again."
            )
        elif parent:
            plan.warnings.append(_parent_has_moved_on(parent))

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.state != "failed" or now.finished_at != before.finished_at


class Promote(Action):
    name = "promote"
    label = "Promote"
    summary = "Ends the job's delay now."
    done = "Promoted {}."
    allowed_states = AllowedStates(frozenset({"delayed"}), "Only a delayed job can be promoted.")
    moves_job = in_inspector = True

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        due = f", instead of at {clock(plan.job.due_at)}" if plan.job.due_at else ""
        plan.effects.append(f"Makes {named(plan.job)} ready to run now{due}.")

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.state != "delayed"


def _too_early(job: Job, not_done: list[Job]) -> str:
    failed = [other for other in not_done if other.state == "failed"]
    first = f"Retry {some_jobs(failed)} first." if failed else "Wait until then."
    return (
        f"{named(job)} cannot be retried yet: it would run before {some_jobs(not_done)} "
        f"{'is' if len(not_done) == 1 else 'are'} done. {first}"
    )


def _parent_has_moved_on(parent: Job) -> str:
    if parent.state == "failed" or parent.pending_failure:
        return (
            f"This does not restart the parent, {named(parent)}. Retry the parent too, after its "
            "children are done."
        )
    if parent.state == "missing":
        return f"Its parent {named(parent)} is gone, and will not use the result."
    return (
        f"Its parent {named(parent)} is {state_word(parent)}, and no longer waits for the result."
    )
