"""Turns Bunqueue's job snapshots into `Job` values, strictly."""

from itertools import pairwise
from typing import Any, get_args

from msgspec import ValidationError

from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.job_fields import KNOWN_FIELDS
from bqflow_widget.flow.job import (
    BLOCKED,
    PENDING,
    QUEUED,
    Job,
    LogLine,
    Policy,
    checked_job,
    moment,
    unavailable_job,
)
from bqflow_widget.flow.stacks import thrown
from bqflow_widget.flow.wording import one_line

Raw = dict[str, Any]

CHAIN_MARK = "__flowParentId"
"""In the data of every step of a chain or tree, the first included."""
LINK_KEYS = frozenset(
    {"__parentId", "__parentQueue", "__childrenIds", "__flowParentIds", CHAIN_MARK}
)
STATES = ("waiting-children", "delayed", "prioritized", "waiting", "active", "failed", "completed")
"""In the order that jobs pass through them."""

_MAX_TIMELINE = 20
_POLICIES: tuple[Policy, ...] = get_args(Policy)
_OPTIONS_UNSET_IF_FALSE = (
    *("backoffConfig", "lifo", "removeOnComplete", "removeOnFail", "durable", "ttl", "timeout"),
    *("tags", "repeat", "uniqueKey", "customId", "groupId", "keepLogs", "sizeLimit"),
    "stallTimeout",
)
_FIELDS_UNSET_IF_FALSE = (
    ("parent", "parentId"),
    ("children", "childrenIds"),
    ("depends_on", "dependsOn"),
    ("attempts", "attempts"),
    ("priority", "priority"),
    ("progress", "progress"),
    ("progress_message", "progressMessage"),
)
_OPTION_DEFAULTS = (("backoff", 1000), ("stackTraceLimit", 10), ("ttl", None))


def parse_job(raw: Any, job_id: str, *, payloads: bool = True) -> Job:
    """The job, or an `unavailable` one that says what is wrong with the snapshot."""
    fault = _fault(raw, job_id)
    if fault is None:
        try:
            return checked_job(_fields(raw, job_id, payloads))
        except ValidationError as error:
            fault = f"a field is not valid ({one_line(str(error))})"
        except (OverflowError, ValueError):
            fault = "a time is out of range"
        except (TypeError, KeyError, AttributeError):
            fault = "a field has the wrong type"
        except RecursionError:
            fault = "its data is nested too deeply"
    return unavailable_job(job_id, job_id, "malformed", f"the snapshot is malformed: {fault}")


def parse_logs(reply: Any) -> tuple[LogLine, ...]:
    return tuple(
        LogLine(message=str(line["message"]), at=line.get("timestamp"), level=line.get("level"))
        for line in reply["data"]["logs"]
    )


def is_chain_step(raw: Raw) -> bool:
    data = raw.get("data")
    return isinstance(data, dict) and CHAIN_MARK in data


def _fault(raw: Any, job_id: str) -> str | None:
    if not isinstance(raw, dict):
        return "it is not an object"
    if raw.get("id") != job_id:
        return f"it is of another job, {one_line(repr(raw.get('id')), 60)}"
    # An absent link field must never pass for "no links".
    for field in ("parentId", "childrenIds", "dependsOn", "queue", "state"):
        if field not in raw:
            return f"it has no {field}"
    parent = raw["parentId"]
    if parent is not None and not (isinstance(parent, str) and parent):
        return "parentId is neither an id nor null"
    for field in ("childrenIds", "dependsOn"):
        ids = raw[field]
        if type(ids) is not list or (ids and not all(type(each) is str and each for each in ids)):
            return f"{field} is not a list of ids"
    if raw["state"] not in STATES:
        return f"its state is {one_line(repr(raw['state']), 60)}"
    return None


def _fields(raw: Raw, job_id: str, payloads: bool) -> Raw:
    get, created = raw.get, raw.get("createdAt")
    timeline: Any = get("timeline") or ()
    fields = {
        "key": job_id,
        "id": job_id,
        "state": raw["state"],
        "queue": raw["queue"],
        "name": get("name") or "",
        "created_at": None if created is None else moment(created),
        "max_attempts": get("maxAttempts", 1),
        "timeline": [
            (e["state"], moment(e["timestamp"]), e.get("error"), e.get("attempt"), e.get("worker"))
            for e in timeline
        ],
    }
    for ours, theirs in _FIELDS_UNSET_IF_FALSE:
        if value := get(theirs):
            fields[ours] = value
    if started := get("startedAt"):
        fields["started_at"] = moment(started)
    if finished := get("completedAt"):
        fields["finished_at"] = moment(finished)
    if any(map(get, _POLICIES)):
        fields["policies"] = list(filter(get, _POLICIES))
    fields["options"] = _options(raw)
    if len(timeline) >= _MAX_TIMELINE:
        fields["timeline_complete"] = False
    if (get("runAt") or 0) > (created or 0) + 1:
        fields["due_at"] = moment(raw["runAt"])
    if raw["state"] != "completed":
        _add_unfinished_business(fields, raw)
    # Most jobs were queued, ran once and completed, on storage that names no worker.
    if len(timeline) > 1 and (
        len(timeline) > 3 or raw["state"] != "completed" or "worker" in timeline[1]
    ):
        _add_runs(fields, get("stallCount") or 0)
    if payloads:
        _add_payloads(fields, raw)
    else:
        fields["has_payloads"] = False
    return fields


def _options(raw: Raw) -> Raw:
    options = {name: raw[name] for name in filter(raw.get, _OPTIONS_UNSET_IF_FALSE)}
    for name, default in _OPTION_DEFAULTS:
        if raw.get(name, default) != default:
            options[name] = raw[name]
    return options and as_json_data(options)


def _add_unfinished_business(fields: Raw, raw: Raw) -> None:
    state = raw["state"]
    if not KNOWN_FIELDS.issuperset(raw):  # A later broker's option, which a preview is to name.
        unknown = {name: value for name, value in raw.items() if name not in KNOWN_FIELDS and value}
        fields["options"] = fields.get("options", {}) | as_json_data(unknown)
    # failedReason outlives a manual retry, which resets the attempts.
    if state == "failed" or (state != "active" and raw.get("attempts")):
        fields["error"] = raw.get("failedReason")
        fields["stack"] = raw.get("stacktrace") or ()
    # On SQLite a listing has the heartbeat of the job's creation, and the start of a past attempt.
    if state == "active" and (beat := raw.get("lastHeartbeat")) is not None:
        fields["heartbeat_at"] = moment(max(beat, raw.get("startedAt") or beat))
    elif state in QUEUED and raw.get("attempts"):
        fields.pop("started_at", None)
    timeline = fields["timeline"]
    if state == "failed" and 0 < len(timeline) < _MAX_TIMELINE and timeline[-1][0] == "failed":
        fields.setdefault("finished_at", timeline[-1][1])


def _add_runs(fields: Raw, stalls: int) -> None:
    timeline, state = fields["timeline"], fields["state"]
    whole = len(timeline) < _MAX_TIMELINE
    workers = [step[4] for step in timeline if step[0] == "active"]
    if whole and workers and workers[-1]:
        fields["worker"] = workers[-1]
    states = [step[0] for step in timeline] + [state] * (whole and state in QUEUED)
    after_runs = [then for first, then in pairwise(states) if first == "active"]
    deferrals = after_runs.count(BLOCKED)
    if "due_at" in fields:
        # A handler's delay leaves no entry, and neither does a stall.
        deferrals += max(0, sum(then in PENDING for then in after_runs) - stalls)
    if deferrals:
        fields["deferrals"] = deferrals
    # A stall or a child's failure leaves no entry of a failed attempt.
    if state == "failed" and whole and timeline[-1][0] == "failed":
        spare = 0 < (timeline[-1][3] or 0) < fields["max_attempts"] and timeline[-2][0] == "active"
        if spare or thrown(fields.get("stack", ())).startswith("UnrecoverableError"):
            fields["gave_up"] = True


def _add_payloads(fields: Raw, raw: Raw) -> None:
    data = raw.get("data")
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key not in LINK_KEYS}
    fields["data"] = as_json_data(data)
    if raw["state"] == "completed" and "returnvalue" in raw:
        fields["result"] = as_json_data(raw["returnvalue"])
        fields["has_result"] = True
