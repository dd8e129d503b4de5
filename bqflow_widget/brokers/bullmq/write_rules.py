"""What BullMQ allows, and what follows from an action, whatever its storage."""

from typing import Protocol

from bqflow_widget.actions import editing
from bqflow_widget.actions.option_effects import note_common_options
from bqflow_widget.actions.removal import Detach, Remove
from bqflow_widget.actions.retrying import Retry
from bqflow_widget.brokers.bullmq.dialect import LOWEST_PRIORITY
from bqflow_widget.errors import ActionRefused, BrokerError, InvalidInput
from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, QUEUED, UNFINISHED, UNSTARTED, Job
from bqflow_widget.flow.wording import count, named, one_line
from bqflow_widget.protocols.action import (
    Action,
    ActionPlan,
    AllowedStates,
    NeverOffered,
    WriteRules,
)
from bqflow_widget.protocols.plan_context import PlanContext

_PRIORITY_ORDER = "Jobs with priority 0 run first, then 1, then 2, and so on."
KNOWN_OPTIONS = frozenset(
    [
        "backoff",
        "continueParentOnFailure",
        "debounce",
        "deduplication",
        "deid",
        "delay",
        "failParentOnFailure",
        "ignoreDependencyOnFailure",
        "keepLogs",
        "lifo",
        "omc",
        "prevMillis",
        "removeDependencyOnFailure",
        "removeOnComplete",
        "removeOnFail",
        "repeat",
        "repeatJobKey",
        "sizeLimit",
        "stackTraceLimit",
        "telemetry",
        "tm",
    ]
)
_TOO_MANY_STARTS = "job started more than allowable limit"
_DECLINED = {
    -1: "the job is gone",
    -3: "the job is no longer in that state",
    -5: "its parent is gone",
    -8: "it is the next run of a job scheduler, so remove the scheduler instead",
}
_DECLINED_BY_ACTION: dict[tuple[type[Action], int], str] = {
    (Remove, 0): "a worker holds the lock of this job or of a descendant",
    (Detach, 1): "its parent no longer waits for it",
}


class Dependencies(Protocol):
    """What only the storage can answer, such as how a parent counts a child."""

    def is_pending(self, child: Job, parent: Job) -> bool: ...

    def is_unsuccessful(self, child: Job, parent: Job) -> bool: ...

    def is_next_scheduled_run(self, job: Job) -> bool: ...


def used_up_starts(job: Job) -> bool:
    """Whether the job failed on a worker's `maxStartedAttempts`. Only its error shows that."""
    return job.error == _TOO_MANY_STARTS


def retry_relinks(child: Job, parent: Job) -> bool:
    """A retry makes a child pending again if its parent has kept its error, whatever its policy."""
    return child.key in parent.children and child.key not in parent.depends_on


WRITE_RULES = WriteRules(
    allowed_states={
        Remove: AllowedStates(UNSTARTED | FINISHED),
        Detach: AllowedStates(
            UNFINISHED | {"failed"}, "Its parent has already received its result."
        ),
        editing.UpdateData: AllowedStates(
            UNFINISHED | {"failed"}, "It will not run again, so new data would have no effect."
        ),
        editing.ChangeDelay: AllowedStates(
            frozenset({"delayed"}), "BullMQ changes the delay only of a job that is delayed."
        ),
        editing.ChangePriority: AllowedStates(
            QUEUED | {BLOCKED}, "Only a job that has not started can be given a priority."
        ),
    },
    removes_subtree=True,
    refused_fields={editing.UpdateProgress: ("message",)},
    retry_relinks=retry_relinks,
    retry_erases=(
        "A retry erases the job's error message and the times of its last run. The stack traces "
        "are kept."
    ),
    never_offered=(
        NeverOffered(
            "pause",
            "BullMQ 5 and 6 pause in different ways, and the wrong one loses jobs. "
            "Pause a queue with the client that your workers use.",
        ),
    ),
)


def check(action: Action) -> None:
    if isinstance(action, editing.ChangePriority) and not 0 <= action.priority <= LOWEST_PRIORITY:
        raise InvalidInput(
            f"priority must be from 0 to {LOWEST_PRIORITY:,} on BullMQ, "
            f"not {action.priority:,}. {_PRIORITY_ORDER}"
        )
    if isinstance(action, editing.UpdateProgress) and action.message is not None:
        raise InvalidInput(
            "BullMQ's progress has no message. "
            'Give a dict, such as {"percent": 50, "message": "halfway"}.'
        )


def refine(plan: ActionPlan, context: PlanContext, dependencies: Dependencies) -> None:
    job, parent, effects, warnings = plan.job, plan.parent, plan.effects, plan.warnings
    match plan.action:
        case Retry():
            left = count(max(job.max_attempts - job.attempts, 1), "more attempt")
            effects.append(
                f"The job gets {left}, because BullMQ does not reset its count of attempts."
            )
            if job.pending_failure:
                warnings.append(
                    f"{named(job)} needs two retries: the first retry only clears BullMQ's "
                    "pending failure, and a worker then fails the job without running it. A "
                    "repair sends both."
                )
            if (child := failed_child(job)) and child.key not in job.children:
                warnings.append(
                    f"{named(job)} will run without the result of {one_line(child.key)}, which "
                    "failed and is no longer its child."
                )
            if parent and parent.pending_failure and parent.state != "failed":
                warnings.append(
                    f"{named(parent)} will still fail when a worker takes it: BullMQ has already "
                    "marked it to fail."
                )
        case Detach() if parent and not dependencies.is_pending(job, parent):
            raise ActionRefused(
                f"{named(parent)} no longer waits for {named(job)}, and BullMQ can detach only a "
                "child that its parent still waits for."
            )
        case Remove() if parent and parent.state not in ABSENT:
            if dependencies.is_unsuccessful(job, parent):
                first = "the parent first" if job.succeeded else "the child"
                raise ActionRefused(
                    f"{named(parent)} could then never succeed: BullMQ would keep counting "
                    f"{named(job)} as a failed child. Retry {first}, or remove the parent "
                    "together with its children."
                )
            delivered = job.state == "completed" and job.key in parent.children
            if delivered and not dependencies.is_pending(job, parent):
                effects.append(f"{named(parent)} keeps this job's result.")
        case editing.ChangePriority():
            effects.append(_PRIORITY_ORDER)
        case editing.Log(level=level) if level != "info":
            warnings.append(f"BullMQ's log has no levels, so the line begins with [{level}].")
    _apply_options(plan, context, dependencies)


def _apply_options(plan: ActionPlan, context: PlanContext, storage: Dependencies) -> None:
    job = plan.job
    note_common_options(plan, KNOWN_OPTIONS)
    match plan.action:
        case Retry() if used_up_starts(job):
            plan.effects.append(
                "Resets the job's count of starts, which is over the worker's maxStartedAttempts."
            )
        case Remove() if storage.is_next_scheduled_run(job):
            raise ActionRefused(
                f"{named(job)} is the next run of a job scheduler, which BullMQ does not remove. "
                "Remove the scheduler instead, with the client that your workers use."
            )
        case editing.ChangeDelay() if storage.is_next_scheduled_run(job):
            plan.warnings.append("Its scheduler adds no later run until this one starts.")
        case editing.Log() if isinstance(most := job.options.get("keepLogs"), int) and most:
            editing.Log.warn_if_full(plan, context, most)


def log_line(log: editing.Log) -> str:
    return log.message if log.level == "info" else f"[{log.level}] {log.message}"


def just_changed(job: Job) -> str:
    return (
        f"{named(job)} changed just before the write, so nothing was done. Check the job before "
        "you try again."
    )


def would_fail_again(job: Job) -> str:
    return (
        f"{named(job)} would run and fail again, because BullMQ still counts one of its children "
        "as pending or failed. If that child is gone, remove this job and add it again."
    )


def raise_if_declined(action: Action, code: object) -> None:
    if not isinstance(code, int):
        return
    if why := _DECLINED.get(code) or _DECLINED_BY_ACTION.get((type(action), code)):
        raise BrokerError(why, why)
