"""What happened to a job between two readings of its flow, as far as the two show."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Literal

from bqflow_widget.flow.job import BLOCKED, FINISHED, PENDING, PRESENT, QUEUED, Job

ChangeKind = Literal[
    "added",
    "edited",
    "reprioritized",
    "rescheduled",
    "retried",
    "promoted",
    "released",
    "started",
    "progressed",
    "completed",
    "failed",
    "failed-again",
    "detached",
    "removed",
    "replaced",
    "gone",
]

_BY_FIELD: dict[str, ChangeKind] = {"data": "edited", "priority": "reprioritized"}
# A job's start is by its worker's clock, and its due time by its producer's.
_CLOCK_SLACK = timedelta(seconds=1)


def change_kinds(
    old: Job, new: Job, fields: Collection[str], now: datetime
) -> Iterator[ChangeKind]:
    """In the order in which they must have come. `now` is when `new` was read."""
    if "unavailable" in (old.state, new.state):
        return
    if "created_at" in fields:
        yield "replaced"
        return
    yield from (happening for name, happening in _BY_FIELD.items() if name in fields)
    if "due_at" in fields:
        yield "rescheduled"
    moved = "state" in fields or "started_at" in fields
    if moved:
        yield from _ways_out(old, new, now)
    if new.state == "active" and moved:
        yield "started"
    if new.state in PENDING and ("progress" in fields or "progress_message" in fields):
        yield "progressed"
    has_failed_since = new.has_failed and not (new.failed_before_removal and old.state == "failed")
    if moved and new.succeeded and (new.state == "completed" or not old.succeeded):
        yield "completed"
    elif (moved and has_failed_since) or (new.state in PENDING and new.attempts > old.attempts):
        yield "failed-again" if old.state == "failed" else "failed"
    if moved and new.state == "missing":
        yield "removed"


def ran_again(old: Job, new: Job) -> bool:
    """Whether a job that is in the state that it was in has left that state in between."""
    if old.state != new.state or old.state not in (*FINISHED, "active"):
        return False
    return old.started_at != new.started_at or _failures(new) > _failures(old)


def was_rescheduled(old: Job, new: Job, now: datetime) -> bool:
    """A due time also moves with every retry and back-off, and that is no news."""
    if old.due_at == new.due_at or new.attempts > old.attempts or old.state in FINISHED:
        return False
    return new.state in (*QUEUED, BLOCKED) and new.due_at is not None and new.due_at > now


def _ways_out(old: Job, new: Job, now: datetime) -> Iterator[ChangeKind]:
    ran = new.succeeded or (new.state in PRESENT and new.started_at not in (None, old.started_at))
    if old.state in FINISHED:
        if new.state in PRESENT or (new.succeeded and not old.succeeded):
            yield "retried"
    elif old.state == BLOCKED:
        if (ran or new.state in PENDING) and not new.pending_failure:
            yield "released"
    elif old.state == "delayed" and old.due_at and (ran or new.state in PENDING):
        left_by = new.started_at if ran and new.started_at else now
        if left_by + _CLOCK_SLACK < old.due_at:
            yield "promoted"


def _failures(job: Job) -> int:
    return sum(entry.state == "failed" for entry in job.timeline)
