"""What reading the job tells about a write: before it, after it, and after a lost reply."""

from itertools import pairwise

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import ABSENT, QUEUED, Job
from bqflow_widget.flow.wording import clock, count, named, one_line, some_jobs, state_word
from bqflow_widget.protocols.action import ActionPlan, Command


def outdated(change: str) -> ActionRefused:
    return ActionRefused(
        f"{change} Nothing was sent. Look at it again, and then decide.",
        in_python="job.refresh() reads it again.",
    )


def is_another(shown: Job, now: Job) -> bool:
    """The id now belongs to a different job."""
    # Nothing is known of a job that was never read, and one that is gone has left its id to none.
    if not (shown.queue and now.queue) or now.state in ABSENT:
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
        return (
            f"{named(shown)} was {state_word(shown)} when you saw it, and is {state_word(now)} now."
        )
    return None


def has_run_since(seen: Job, now: Job) -> bool:
    """Whether a job that had failed has been run again, though it may be failed once more."""
    ended = seen.ended_at
    later = ended and any(at and at > ended for at in (now.started_at, now.finished_at))
    return bool(later) or now.attempts > seen.attempts


def summary(plan: ActionPlan) -> str:
    """What a plan that was carried out has done, with the warnings that came with it."""
    job = plan.job
    said = [plan.done or plan.action.done.format(plan.action.target(job))]
    if others := [gone for gone in plan.removes if gone.key != job.key]:
        said.append(f"That deleted {count(len(others), 'job')}: {some_jobs(others, 10)}.")
    if plan.releases:
        said.append(f"That released {some_jobs(plan.releases)}.")
    return " ".join([*said, *plan.warnings])


def took_effect(command: Command, now: Job) -> bool:
    """Whether the effect can be seen. If not, the command may still be on its way."""
    action, before = command
    if now.state in ABSENT:
        return now.state == "missing" and action.explains_absence(before)
    return not is_another(before, now) and action.took_effect(before, now)


def race(plan: ActionPlan, now: Job) -> str | None:
    """What went wrong in the moment between the last read and the command, if anything did."""
    before = plan.job
    if is_another(before, now):
        return "Its id now belongs to another job, which may be the one that was changed."
    states = [entry.state for entry in now.timeline[len(before.timeline) :]]
    taken = any(was == "active" and then in QUEUED for was, then in pairwise([*states, now.state]))
    if taken and plan.action.moves_job:
        return (
            "A worker took the job just before the command arrived, and the broker has taken it "
            "back: it may run twice."
        )
    return None
