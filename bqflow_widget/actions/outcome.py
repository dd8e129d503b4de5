"""What a look at the job tells about a write: before it, after it, and after a lost reply."""

from itertools import pairwise

from bqflow_widget.actions.gates import ACTIONS, QUEUED
from bqflow_widget.actions.writer import ActionPlan, Command
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import clock, count, named, one_line, some_jobs


def is_another(shown: Job, now: Job) -> bool:
    """The id now belongs to a different job."""
    if not (shown.queue and now.queue):  # Nothing is known of a job that was never read.
        return False
    return (shown.queue, shown.created_at) != (now.queue, now.created_at)


def difference(shown: Job, now: Job) -> str | None:
    """A sentence on how the job is no longer what the user was shown, if it is not."""
    if is_another(shown, now):
        created = f" at {clock(now.created_at)}" if now.created_at else ""
        return (
            f"The id {one_line(now.id, 60)} now belongs to another job than the one you saw: "
            f"one created{created} in the queue {one_line(now.queue)}."
        )
    if now.state == "unavailable":
        return f"{named(shown)} cannot be read: {one_line(now.reason or '').rstrip('.')}."
    if now.state != shown.state:
        return f"{named(shown)} was {shown.state} when you saw it, and is {now.state} now."
    return None


def account(plan: ActionPlan) -> str:
    """What a plan that was carried out has done, with the warnings that came with it."""
    job = plan.job
    said = [ACTIONS[plan.action].done.format(job=named(job), queue=one_line(job.queue))]
    if others := [gone for gone in plan.removes if gone.key != job.key]:
        said.append(f"That deleted {count(len(others), 'job')}: {some_jobs(others, 10)}.")
    if plan.releases:
        said.append(f"That released {some_jobs(plan.releases)}.")
    return " ".join([*said, *plan.warnings])


def has_landed(step: Command, now: Job) -> bool:
    """Whether the step's effect can be seen. That it cannot proves nothing."""
    before, arguments = step.job, step.arguments
    if step.action == "remove":
        # A job that removes itself may have run in the meantime.
        leaves = before.options.get("removeOnComplete") or before.options.get("removeOnFail")
        return now.state == "missing" and not leaves
    if now.state in ABSENT or is_another(before, now):
        return False
    match step.action:
        case "retry":
            return now.state != "failed" or now.finished_at != before.finished_at
        case "promote":
            return now.state != "delayed"
        case "remove_child_dependency":
            return now.parent is None
        case "change_delay":
            return now.due_at != before.due_at and now.attempts == before.attempts
        case "change_priority":
            return bool(now.priority == arguments["priority"] != before.priority)
        case "update_data":
            return now.has_payloads and bool(now.data == arguments["data"] != before.data)
    return False


def surprise(step: Command, now: Job) -> str | None:
    """What went wrong in the moment between the last look and the command, if anything did."""
    before = step.job
    if is_another(before, now):
        return "Its id now belongs to another job, which may be the one that was changed."
    states = [entry.state for entry in now.timeline[len(before.timeline) :]]
    taken = any(was == "active" and then in QUEUED for was, then in pairwise([*states, now.state]))
    if taken and ACTIONS[step.action].moves_job:
        return (
            "A worker took the job just before the command arrived, and the broker has taken it "
            "back: it may run twice."
        )
    return None
