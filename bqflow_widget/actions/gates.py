"""The one table of which action is valid in which state, for buttons and for Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, READY, Job, State

QUEUED: frozenset[State] = READY | {"delayed"}
UNSTARTED: frozenset[State] = QUEUED | {BLOCKED}
UNFINISHED: frozenset[State] = UNSTARTED | {"active"}
PRESENT: frozenset[State] = UNFINISHED | FINISHED

READ_ONLY = "This connection is read-only. To change anything, connect with writable=True."


@dataclass(frozen=True)
class Gate:
    """The states in which an action is valid, and a sentence on why it is not in the others."""

    states: frozenset[State]
    otherwise: str = ""
    special: Mapping[State, str] = field(default_factory=dict)
    """Replaces `otherwise` in these states."""


class Action(NamedTuple):
    label: str
    summary: str
    done: str
    """The record's sentence, with `{job}` or `{queue}` to fill in."""
    gate: Gate
    """Holds unless the broker's `WriteRules` replace it."""
    needs_confirmation: bool = False
    moves_job: bool = False
    """It changes the job's state, so no broker's gate can open it for an active job."""


ACTIONS: Mapping[str, Action] = {
    "retry": Action(
        "Retry",
        "Runs the job again.",
        "Retried {job}.",
        Gate(
            frozenset({"failed"}),
            "Only a failed job can be retried.",
            {
                "completed": "A completed job is never run again: add a new job instead.",
                "delayed": "Only a failed job can be retried. To run this one now, promote it.",
            },
        ),
        needs_confirmation=True,
        moves_job=True,
    ),
    "promote": Action(
        "Promote",
        "Ends its delay now.",
        "Promoted {job}.",
        Gate(frozenset({"delayed"}), "Only a delayed job can be promoted."),
        moves_job=True,
    ),
    "remove_child_dependency": Action(
        "Detach from parent",
        "Lets its parent run without it.",
        "Detached {job} from its parent.",
        Gate(UNFINISHED, "This broker cannot detach a child that has finished."),
        needs_confirmation=True,
    ),
    "remove_unprocessed_children": Action(
        "Remove unprocessed children",
        "Deletes those that have not started.",
        "Removed the unprocessed children of {job}.",
        Gate(PRESENT),
        needs_confirmation=True,
    ),
    "remove": Action(
        "Remove",
        "Deletes it, leaving nobody waiting for it.",
        "Removed {job}.",
        Gate(UNSTARTED, "Only a job that has not started can be removed."),
        needs_confirmation=True,
        moves_job=True,
    ),
    "update_data": Action(
        "Update data",
        "Replaces its data.",
        "Replaced the data of {job}.",
        Gate(UNFINISHED, "This broker cannot change the data of a job that has finished."),
        needs_confirmation=True,
    ),
    "update_progress": Action(
        "Update progress",
        "Sets a number or a JSON object.",
        "Set the progress of {job}.",
        Gate(frozenset({"active"}), "Only an active job has progress to report."),
    ),
    "change_delay": Action(
        "Change delay",
        "Sets when it is due.",
        "Changed the delay of {job}.",
        Gate(QUEUED, "Only a waiting or delayed job can be given a delay."),
        moves_job=True,
    ),
    "change_priority": Action(
        "Change priority",
        "Moves it up or down its queue.",
        "Changed the priority of {job}.",
        Gate(QUEUED, "Only a waiting or delayed job can be given a priority."),
        moves_job=True,
    ),
    "log": Action(
        "Add log line", "Leaves a note in its log.", "Added a log line to {job}.", Gate(PRESENT)
    ),
    "clear_logs": Action(
        "Clear logs", "Deletes all or the older lines.", "Cleared the log of {job}.", Gate(PRESENT)
    ),
    "remove_deduplication_key": Action(
        "Remove deduplication key",
        "Lets a like job be added.",
        "Removed the deduplication key of {job}.",
        Gate(PRESENT),
    ),
    "resume_queue": Action(
        "Resume queue",
        "Ends a pause of its whole queue.",
        "Resumed the queue {queue}.",
        Gate(PRESENT),
    ),
}


def closed_because(action: str, job: Job, gates: Mapping[str, Gate]) -> str | None:
    """Why the action is not valid for the job as given, if it is not. Reads nothing."""
    gate = gates.get(action, ACTIONS[action].gate)
    if not gate.states:
        return gate.otherwise
    if job.state in ABSENT:
        return f"The job is {job.state}: {job.reason}."
    if job.state == "active" and ACTIONS[action].moves_job:
        return "The job is active, and belongs to its worker until that attempt ends."
    if job.state not in gate.states:
        return f"The job is {job.state}. {gate.special.get(job.state, gate.otherwise)}"
    if action == "remove_child_dependency" and job.parent is None:
        return "The job has no parent."
    if action == "remove_unprocessed_children" and not job.children:
        return "The job has no children."
    return None
