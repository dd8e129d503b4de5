"""Turns Bunqueue's job snapshots into `Job` values, strictly."""

from functools import lru_cache
from itertools import compress, pairwise
from operator import attrgetter
from sys import intern
from typing import Any, cast, get_args

from msgspec import UNSET, structs

from bqflow_widget.brokers.bunqueue.frames import Undefined, as_json_data
from bqflow_widget.brokers.bunqueue.job_fields import (
    STATES,
    IrregularJob,
    Raw,
    StoredJob,
    TimelineEntry,
    stored_job,
)
from bqflow_widget.flow.job import (
    BLOCKED,
    PENDING,
    QUEUED,
    Job,
    LogLine,
    Policy,
    State,
    Transition,
    moment,
    unavailable_job,
)
from bqflow_widget.flow.stacks import thrown
from bqflow_widget.flow.wording import one_line

CHAIN_MARK = "__flowParentId"
"""In the data of every step of a chain or tree, the first included."""
LINK_KEYS = frozenset(
    {"__parentId", "__parentQueue", "__childrenIds", "__flowParentIds", CHAIN_MARK}
)

_MAX_TIMELINE = 20
_POLICIES: tuple[Policy, ...] = get_args(Policy)
_OPTIONS = (
    *("backoffConfig", "lifo", "removeOnComplete", "removeOnFail", "durable", "ttl", "timeout"),
    *("tags", "repeat", "uniqueKey", "customId", "groupId", "keepLogs", "sizeLimit"),
    *("stallTimeout", "backoff", "stackTraceLimit"),
)
_SET_EVEN_IF_ZERO = ("ttl", "backoff", "stackTraceLimit")
_ATTRIBUTES = {field.encode_name: field.name for field in structs.fields(StoredJob)}
_policies_of = attrgetter(*map(_ATTRIBUTES.__getitem__, _POLICIES))
_options_of = attrgetter(*map(_ATTRIBUTES.__getitem__, _OPTIONS))
_DEFAULT_OPTIONS = _options_of(stored_job({}))


def parse_job(raw: Any, job_id: str, *, payloads: bool = True) -> Job:
    """The job, or an `unavailable` one that says what is wrong with the snapshot."""
    stored = raw if type(raw) is StoredJob else stored_job(raw)
    if isinstance(stored, IrregularJob) and stored.fault:
        fault = stored.fault
    elif stored.id != job_id:
        fault = f"it is of another job, {one_line(repr(stored.id), 60)}"
    elif stored.state not in STATES:
        fault = f"its state is {one_line(repr(stored.state), 60)}"
    else:
        try:
            return _job(stored, job_id, payloads)
        except (OverflowError, ValueError):
            fault = "a time is out of range"
        except TypeError:
            fault = "a field has the wrong type"
        except RecursionError:
            fault = "its data is nested too deeply"
    return unavailable_job(job_id, job_id, "malformed", f"the snapshot is malformed: {fault}")


def parse_logs(reply: Any) -> tuple[LogLine, ...]:
    return tuple(
        LogLine(message=str(line["message"]), at=line.get("timestamp"), level=line.get("level"))
        for line in reply["data"]["logs"]
    )


def is_chain_step(stored: StoredJob) -> bool:
    return type(stored.data) is dict and CHAIN_MARK in stored.data


def _job(stored: StoredJob, job_id: str, payloads: bool) -> Job:
    state, created, timeline = stored.state, stored.created_at, stored.timeline
    policies, options = _policies_of(stored), _options_of(stored)
    data, result = (stored.data, stored.returnvalue) if payloads else (None, UNSET)
    if type(data) is dict:
        data = {key: data[key] for key in data if key not in LINK_KEYS}
    has_result = state == "completed" and result is not UNSET and type(result) is not Undefined
    # In two calls, because one with over 15 keywords is four times as slow.
    as_added = Job(
        key=job_id,
        id=job_id,
        state=cast(State, intern(state)),
        queue=intern(stored.queue),
        name=intern(stored.name),
        parent=stored.parent_id and intern(stored.parent_id),
        children=stored.children_ids,
        depends_on=stored.depends_on,
        policies=tuple(compress(_POLICIES, policies)) if any(policies) else (),
        data=as_json_data(data),
        has_payloads=payloads,
        max_attempts=stored.max_attempts,
        priority=stored.priority,
        options={} if options == _DEFAULT_OPTIONS else _set_options(options),
        created_at=moment(created) if created else None,
    )
    job = structs.replace(
        as_added,
        result=as_json_data(result) if has_result else None,
        has_result=has_result,
        attempts=stored.attempts,
        progress=as_json_data(stored.progress) or 0,
        progress_message=stored.progress_message or None,
        due_at=moment(stored.run_at) if stored.run_at > created + 1 else None,
        started_at=moment(stored.started_at) if stored.started_at else None,
        finished_at=moment(stored.completed_at) if stored.completed_at else None,
        timeline=tuple(map(_transition, timeline)),
    )
    # Most jobs were queued, ran once and completed, on storage that names no worker.
    if state == "completed" and len(timeline) == 3 and not job.timeline[1].worker:
        return job
    if state != "completed":
        job = structs.replace(job, **_unfinished_business(job, stored))
    return structs.replace(job, **_runs(job, stored.stall_count)) if len(timeline) > 1 else job


@lru_cache(maxsize=1024)  # Jobs that are added or run together share their entries.
def _transition(entry: TimelineEntry) -> Transition:
    attempt = entry.attempt if type(entry.attempt) is int else None
    return Transition(
        entry.state, moment(entry.timestamp), _text(entry.error), attempt, _text(entry.worker)
    )


def _text(value: Any) -> str | None:
    return value if type(value) is str else None


def _set_options(values: tuple[Any, ...]) -> Raw:
    options: Raw = as_json_data(
        {
            name: value
            for name, value, default in zip(_OPTIONS, values, _DEFAULT_OPTIONS, strict=True)
            if value != default and (value or name in _SET_EVEN_IF_ZERO)
        }
    )
    return options


def _unfinished_business(job: Job, stored: StoredJob) -> Raw:
    state, timeline, fields = job.state, job.timeline, Raw()
    if isinstance(stored, IrregularJob):  # A preview is to name these.
        fields["options"] = job.options | as_json_data(stored.unknown_options)
    # failedReason outlives a manual retry, which resets the attempts.
    if state == "failed" or (state != "active" and job.attempts):
        fields["error"] = _text(stored.failed_reason)
        fields["stack"] = stored.stacktrace or ()
    # On SQLite a listing has the heartbeat of the job's creation, and the start of a past attempt.
    if state == "active" and (beat := stored.last_heartbeat) is not None:
        fields["heartbeat_at"] = moment(max(beat, stored.started_at or beat))
    elif state in QUEUED and job.attempts:
        fields["started_at"] = None
    if state == "failed" and 0 < len(timeline) < _MAX_TIMELINE and timeline[-1].state == "failed":
        fields["finished_at"] = job.finished_at or timeline[-1].at
    return fields


def _runs(job: Job, stalls: int) -> Raw:
    timeline, state = job.timeline, job.state
    whole = len(timeline) < _MAX_TIMELINE
    fields: Raw = {"timeline_complete": whole}
    workers = [step.worker for step in timeline if step.state == "active"]
    if whole and workers and workers[-1]:
        fields["worker"] = workers[-1]
    states = [step.state for step in timeline] + [state] * (whole and state in QUEUED)
    after_runs = [then for first, then in pairwise(states) if first == "active"]
    fields["deferrals"] = after_runs.count(BLOCKED)
    if job.due_at:
        # A handler's delay leaves no entry, and neither does a stall.
        fields["deferrals"] += max(0, sum(then in PENDING for then in after_runs) - stalls)
    # A stall or a child's failure leaves no entry of a failed attempt.
    if state == "failed" and whole and timeline[-1].state == "failed":
        ran = timeline[-2].state == "active"
        spare = ran and 0 < (timeline[-1].attempt or 0) < job.max_attempts
        fields["gave_up"] = spare or thrown(job.stack).startswith("UnrecoverableError")
    return fields
