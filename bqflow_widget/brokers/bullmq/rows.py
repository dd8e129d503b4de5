"""Turns what BullMQ stores about a job into a `Job`.

A row is the values of `FIELDS`, which are named as in a job's hash on Redis, then the state, the
score in `delayed`, and the keys in the four child collections. What is absent is None or False,
as Lua has no other way to say it.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Any, cast

from msgspec.structs import replace
from pydantic_core import from_json

from bqflow_widget.brokers.bullmq.attempts import add_deferrals, add_errors
from bqflow_widget.flow.job import Job, Policy, State, moment
from bqflow_widget.flow.wording import one_line

Row = Sequence[Any]

# read_jobs.lua knows the places of the first two, and that the large ones begin at the 11th.
LIGHT_FIELDS = (
    *("name", "parentKey", "finishedOn", "timestamp", "processedOn", "opts", "parent", "priority"),
    *("atm", "attemptsMade", "defa", "failedReason", "stacktrace", "progress"),
    *("pb", "ats", "stc", "stalledCounter"),
)
FIELDS = (*LIGHT_FIELDS, "data", "returnvalue")
POLICIES: dict[str, Policy] = {
    "fpof": "failParentOnFailure",
    "cpof": "continueParentOnFailure",
    "idof": "ignoreDependencyOnFailure",
    "rdof": "removeDependencyOnFailure",
}
LONG_OPTION_NAMES: dict[str, str] = {**POLICIES, "kl": "keepLogs", "de": "deduplication"}
SCORES_PER_MILLISECOND = 4096

_SHOWN_WITHOUT_POLICY = frozenset({"parent", "jobId", "attempts", "priority", "timestamp"})
_SHOWN_ELSEWHERE = _SHOWN_WITHOUT_POLICY.union(POLICIES, POLICIES.values())
_LIGHT_ROW = len(LIGHT_FIELDS) + 3
_LAST_MILLISECOND = 253_402_300_799_000


class BadField(ValueError):
    """Its message names the field of the job's hash."""


def parse_json(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        if "\\ud" not in text:
            raise
    # JavaScript writes half of an emoji, from a string that was cut, as an escape of its own.
    try:
        repaired = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return from_json(repaired, allow_inf_nan=False)


def parse_result(text: str | None) -> dict[str, Any]:
    """A processor that returns nothing leaves an empty text."""
    return {"result": _value(text), "has_result": True} if text else {}


def _value(text: str) -> Any:
    """Other clients may leave plain text, which is then what the user needs to see."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def job_from(key: str, job_id: str, queue: str, row: Row) -> Job:
    """Raises `ValueError` for a malformed row."""
    name, parent_key, finished, created, started, opts, parent, priority = row[:8]
    state, score, collections = row[-3:]
    if not isinstance(name, str) or not created:
        raise BadField("its hash has no name or no timestamp")
    options = _object("opts", opts)
    policies = _policies(parent) if parent_key else ()
    # A policy that is not in force stays among the options.
    shown = _SHOWN_WITHOUT_POLICY if parent_key and not policies else _SHOWN_ELSEWHERE
    has_payloads = len(row) > _LIGHT_ROW
    data, result = row[-5:-3] if has_payloads else (None, None)
    job = Job(
        key=key,
        id=job_id,
        queue=queue,
        name=intern(name),
        state=cast(State, intern(state)),
        parent=intern(parent_key) if parent_key else None,
        policies=policies,
        options={} if shown.issuperset(options) else _options(options, shown),
        created_at=_time(created),
        started_at=_time(started) if started else None,
        finished_at=_time(finished) if finished else None,
        has_payloads=has_payloads,
        data=_value(data or "{}") if has_payloads else None,
        result=_value(result) if result else None,
        has_result=bool(result),
    )
    ended = int(row[8] or row[9] or 0)
    failures = ended - 1 if state == "completed" and ended else ended
    fields: dict[str, Any] = {}
    if collections:
        _add_children(fields, *collections)
    if priority and priority != "0":
        fields["priority"] = int(priority)
    if failures or options.get("attempts"):
        # A retry by hand keeps the count, and so allows one attempt more.
        allowed = failures if state == "failed" else failures + 1
        fields["attempts"] = failures
        fields["max_attempts"] = max(_whole(options.get("attempts")), allowed, 1)
    if score:
        fields["due_at"] = _time(
            min(int(float(score)) // SCORES_PER_MILLISECOND, _LAST_MILLISECOND)
        )
    elif options.get("delay") and started and not (collections or failures):
        fields["due_at"] = _time(min(int(created) + _whole(options["delay"]), int(started)))
    # Most jobs have started as often as they have ended, on a worker with no name.
    if any(row[10:15]) or row[15] != row[8]:
        fields["state"], fields["options"] = state, job.options
        _add_history(fields, ended, *row[10:18])
    return replace(job, **fields) if fields else job


def _time(milliseconds: str | int) -> datetime:
    try:
        return moment(int(milliseconds))
    except OverflowError:
        raise BadField(f"its time {one_line(str(milliseconds), 60)} is out of range") from None


@lru_cache(maxsize=64)
def _policies(parent: str | None) -> tuple[Policy, ...]:
    """The scripts act on these flags, not on the options. Siblings share the text."""
    flags = _object("parent", parent)
    return tuple(policy for flag, policy in POLICIES.items() if flags.get(flag))


def _add_children(
    fields: dict[str, Any],
    awaited: list[str],
    processed: list[str],
    tolerated: list[str],
    unsuccessful: list[str],
) -> None:
    # BullMQ 5.42 to 5.46 also list some tolerated failures as unsuccessful.
    needed = {*awaited, *processed, *set(unsuccessful).difference(tolerated)}
    # BullMQ keeps no order. Shorter keys first puts "part-9" before "part-10".
    children = tuple(sorted(sorted(needed.union(tolerated)), key=len))
    fields["children"] = children
    fields["depends_on"] = tuple(filter(needed.__contains__, children)) if tolerated else children


def _add_history(fields: dict[str, Any], ended: int, *texts: Any) -> None:
    deferred, reason, traces, progress, worker, started, *stalls = texts
    state = fields["state"]
    if deferred and state != "completed":
        fields["pending_failure"] = deferred
    if reason or traces:
        found = parse_result(traces).get("result")
        add_errors(fields, reason, found if isinstance(found, list) else ())
    if worker:
        fields["worker"] = worker
    if started and int(started) > ended:
        # BullMQ 5.49 renamed the count of stalls, and began it again.
        add_deferrals(fields, int(started), ended, sum(int(number or 0) for number in stalls))
    if progress:
        _add_progress(fields, progress)


def _add_progress(fields: dict[str, Any], text: str) -> None:
    """BullMQ takes any JSON as progress. What is not a number is shown as the message."""
    progress = parse_result(text)["result"]
    if type(progress) in (int, float) and abs(progress) < 1e300:
        fields["progress"] = float(progress)
    else:
        fields["progress_message"] = progress if isinstance(progress, str) else text


def _options(options: dict[str, Any], shown: frozenset[str]) -> dict[str, Any]:
    return {
        LONG_OPTION_NAMES.get(name, name): value
        for name, value in options.items()
        if name not in shown and value is not None and (value or name != "delay")
    }


def _object(field: str, text: str | None) -> dict[str, Any]:
    try:
        value = parse_json(text or "{}")
    except ValueError:
        value = None
    if value == []:  # Lua writes an empty table either way.
        return {}
    if not isinstance(value, dict):
        raise BadField(f'its "{field}" is not a JSON object: {one_line(text or "", 60)}')
    return value


def _whole(value: Any) -> int:
    """Options come from JavaScript unchecked, often as text from an environment variable."""
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return 0
