"""How a job has changed since the user saw it."""

from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import clock, named, one_line, state_word


def outdated(change: str) -> ActionRefused:
    return ActionRefused(
        f"{change} Nothing was sent. Check the job before you try again.",
        in_python="job.refresh() reads it again.",
    )


def is_another(seen: Job, now: Job) -> bool:
    """The id now belongs to a different job."""
    # A job that was never read cannot be compared, and a job that is gone was not replaced.
    if not (seen.queue and now.queue) or now.state in ABSENT:
        return False
    return (seen.queue, seen.created_at) != (now.queue, now.created_at)


def difference(seen: Job, now: Job) -> str | None:
    """A sentence on how the job is no longer what the user was shown, if it is not."""
    if is_another(seen, now):
        created = f" at {clock(now.created_at)}" if now.created_at else ""
        return (
            f"The id {one_line(now.id, 60)} now belongs to another job, created{created} in the "
            f"queue {one_line(now.queue)}."
        )
    if now.state == "unavailable":
        return f"{named(seen)} cannot be read: {one_line(now.reason or '').rstrip('.')}."
    if now.state != seen.state:
        return (
            f"{named(seen)} was {state_word(seen)} when you saw it, and is {state_word(now)} now."
        )
    return None


def has_run_since(seen: Job, now: Job) -> bool:
    """Whether a job that had failed has been run again, though it may be failed once more."""
    ended = seen.ended_at
    later = ended and any(at and at > ended for at in (now.started_at, now.finished_at))
    return bool(later) or now.attempts > seen.attempts
