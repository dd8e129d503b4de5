"""The options with which a job is added again, as far as the broker that gets it takes them."""

from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.creation.plan import POLICIES, Dialect
from bqflow_widget.creation.problems import Problem
from bqflow_widget.flow.job import BLOCKED, Job

# They name the old job or its place, or are a broker's own notes on it.
_OF_THE_OLD_JOB = frozenset({"jobId", "customId", "parent", "timestamp", "delay", "deid", "tm"})
# With these, the old job could stand in for the new one.
_NEVER_COPIED = frozenset({"deduplication"})


def options_for(
    job: Job, dialect: Dialect, now: datetime, *, has_parent: bool, same_kind: bool
) -> tuple[dict[str, Any], list[str]]:
    """In FlowProducer's spelling; and the names of those that are left out."""
    given = {name: value for name, value in job.options.items() if name not in _OF_THE_OLD_JOB}
    if backoff := given.pop("backoffConfig", None):
        given["backoff"] = {name: backoff.get(name) for name in ("type", "delay")}
    if group := given.pop("groupId", None):
        given["group"] = {"id": group}
    given["attempts"] = job.max_attempts
    given.update(dict.fromkeys(job.policies, True))
    if job.priority:
        given["priority"] = job.priority
    if delay := _delay(job, now):
        given["delay"] = delay
    kept, left_out = {}, []
    for name, value in given.items():
        if name in POLICIES and not has_parent:
            continue
        # The kinds of broker run priorities in opposite orders.
        fits = name not in _NEVER_COPIED and (same_kind or name != "priority")
        if fits and _accepts(dialect, name, value):
            kept[name] = value
        else:
            left_out.append(name)
    return kept, left_out


def _delay(job: Job, now: datetime) -> object:
    """What is left of the delay of a job that never ran, so that it does not run early."""
    if job.attempts or job.started_at:
        return None
    if job.due_at:
        return max(0, (job.due_at - now) // timedelta(milliseconds=1))
    return job.options.get("delay") if job.state == BLOCKED else None


def _accepts(dialect: Dialect, name: str, value: object) -> bool:
    try:
        dialect.options[name](value)
    except (KeyError, Problem):
        return False
    return True
