"""What the workers of queues have done lately, from their events and their latest jobs."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.queue_clues import pace, progress_mark
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Activity, Gap, Run, Usual
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES, usual_durations
from bqflow_widget.flow.wording import one_line

_EVENTS = 100
_RUNS = 200
_LIKE_JOBS = 100
_MOVES = ("active", "completed", "failed")
# An idle worker takes well under this to notice a job.
_WAKE_UP = timedelta(seconds=1)
_LAST_MILLISECOND = 200_000_000_000_000


class _Event(NamedTuple):
    at: datetime
    kind: str
    job_id: str


def read_activity(
    caller: Caller, by_queue: Mapping[str, Sequence[Job]], patience: timedelta, now: datetime
) -> dict[str, Activity | Gap]:
    """By the queue's key. Up to three round trips, however many queues there are."""
    latest = caller.ask_grouped({queue: _latest(queue) for queue in by_queue})
    found: dict[str, Activity | Gap] = {}
    for queue, replies in latest.items():
        if refusal := next((reply for reply in replies if isinstance(reply, Refusal)), None):
            found[queue] = Gap(kind="activity-failed", error=f"{one_line(str(refusal))}.")
    latest = {queue: replies for queue, replies in latest.items() if queue not in found}
    events = {queue: _events(replies[0]) for queue, replies in latest.items()}
    active = {}
    for queue, (_, ids, *_) in latest.items():
        own = [job.id for job in by_queue[queue] if job.state == "active"][:_RUNS]
        active[queue] = list(dict.fromkeys([*ids, *own]))
    runs = _runs(caller, active, events)
    long_ago = now - patience * HUNG_AFTER_PATIENCES
    slow = [q for q, own in runs.items() if any(run.started_at < long_ago for run in own.values())]
    usual = _usual(caller, {queue: latest[queue][2][::2] for queue in slow})
    for queue, (_, _, completed, failed) in latest.items():
        seen = events[queue]
        traces = [event.at for event in seen if event.kind in _MOVES]
        traces += [run.started_at for run in runs[queue].values()]
        traces += filter(None, map(_time, [*completed[1:2], *failed[1:2]]))
        covered = bool(seen) and (len(seen) < _EVENTS or now - seen[-1].at > patience)
        found[queue] = Activity(
            read_at=now,
            moved_at=max(traces, default=None),
            conclusive=covered and now - seen[0].at > _WAKE_UP,
            per_minute=pace((event.at for event in seen if event.kind == "active"), now)
            or pace(filter(None, map(_time, completed[1::2])), now),
            runs=runs[queue],
            usual=usual.get(queue, {}),
        )
    return found


def _latest(queue: str) -> list[Command]:
    return [
        ("XREVRANGE", f"{queue}:events", "+", "-", "COUNT", _EVENTS),
        ("LRANGE", f"{queue}:active", -_RUNS, -1),
        ("ZREVRANGE", f"{queue}:completed", 0, _LIKE_JOBS - 1, "WITHSCORES"),
        ("ZREVRANGE", f"{queue}:failed", 0, 0, "WITHSCORES"),
    ]


def _events(entries: Sequence[Any]) -> list[_Event]:
    """The newest first."""
    events = []
    for entry_id, flat in entries:
        fields = dict(zip(flat[::2], flat[1::2], strict=False))
        if at := _time(entry_id.partition("-")[0]):
            events.append(_Event(at, fields.get("event", ""), fields.get("jobId", "")))
    return events


def _runs(
    caller: Caller, active: Mapping[str, list[str]], events: Mapping[str, list[_Event]]
) -> dict[str, dict[str, Run]]:
    # The lock first: a job that ends meanwhile is then seen to have ended.
    replies = caller.ask_grouped(
        {
            (queue, job_id): [
                ("EXISTS", f"{queue}:{job_id}:lock"),
                ("HMGET", f"{queue}:{job_id}", "name", "processedOn", "finishedOn", "progress"),
            ]
            for queue, ids in active.items()
            for job_id in ids
        }
    )
    reports = {
        (queue, event.job_id): event.at
        for queue, own in events.items()
        for event in reversed(own)
        if event.kind == "progress"
    }
    runs: dict[str, dict[str, Run]] = {queue: {} for queue in active}
    for (queue, job_id), (locked, fields) in replies.items():
        name, started, finished, progress = [None] * 4 if isinstance(fields, Refusal) else fields
        if (started_at := _time(started)) and not finished:
            runs[queue][f"{queue}:{job_id}"] = Run(
                name=name or "",
                started_at=started_at,
                abandoned=locked == 0,
                progress_mark=progress_mark(progress) if progress else None,
                progressed_at=reports.get((queue, job_id)),
            )
    return runs


def _usual(caller: Caller, completed: Mapping[str, list[str]]) -> dict[str, dict[str, Usual]]:
    replies = caller.ask_grouped(
        {
            queue: [("HMGET", f"{queue}:{n}", "name", "processedOn", "finishedOn") for n in ids]
            for queue, ids in completed.items()
        }
    )
    return {
        queue: usual_durations(
            (row[0] or "", end - start)
            for row in rows
            if isinstance(row, list) and (start := _time(row[1])) and (end := _time(row[2]))
        )
        for queue, rows in replies.items()
    }


def _time(milliseconds: str | None) -> datetime | None:
    if not (milliseconds and milliseconds.isdecimal() and len(milliseconds) < 16):
        return None
    return datetime.fromtimestamp(min(int(milliseconds), _LAST_MILLISECOND) / 1000, UTC)
