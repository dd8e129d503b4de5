"""What the workers of queues have done lately, from their events and their latest jobs."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from bqflow_widget.brokers.bullmq.queue_state import (
    EVENTS,
    LIKE_JOBS,
    RUNS,
    Latest,
    PastEvent,
    activity_from,
    needs_usual_durations,
    progress_reports,
    stored_time,
)
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal, first_refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.traffic import parse_events, read_traffic
from bqflow_widget.brokers.bullmq.traffic import with_traffic
from bqflow_widget.brokers.queue_clues import progress_mark
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import ActiveJob, Activity, Gap, UsualDuration
from bqflow_widget.flow.verdict.movement import usual_durations
from bqflow_widget.flow.wording import one_line


def read_activity(
    caller: Caller, by_queue: Mapping[str, Sequence[Job]], patience: timedelta, now: datetime
) -> dict[str, Activity | Gap]:
    """By the queue's key. Up to five round trips, however many queues there are."""
    latest = caller.ask_grouped({queue: _latest(queue) for queue in by_queue})
    found: dict[str, Activity | Gap] = {}
    for queue, replies in latest.items():
        if refusal := first_refusal(replies):
            found[queue] = Gap(kind="activity-failed", error=f"{one_line(str(refusal))}.")
    latest = {queue: replies for queue, replies in latest.items() if queue not in found}
    events = {queue: parse_events(replies[0]) for queue, replies in latest.items()}
    active = {}
    for queue, (_, ids, *_) in latest.items():
        own = [job.id for job in by_queue[queue] if job.state == "active"][:RUNS]
        active[queue] = list(dict.fromkeys([*ids, *own]))
    runs = _runs(caller, active, events)
    slow = [queue for queue, own in runs.items() if needs_usual_durations(own, patience, now)]
    usual = _usual(caller, {queue: latest[queue][2][::2] for queue in slow})
    traffic = read_traffic(caller, {queue: own[0] for queue, own in latest.items()}, patience, now)
    for queue, (_, _, completed, failed) in latest.items():
        completed_at = list(filter(None, map(stored_time, completed[1::2])))
        failed_at = list(filter(None, map(stored_time, failed[1::2])))
        seen = Latest(events[queue], len(events[queue]) < EVENTS, completed_at, failed_at)
        activity = activity_from(seen, runs[queue], usual.get(queue, {}), patience, now)
        found[queue] = with_traffic(activity, *traffic[queue])
    return found


def _latest(queue: str) -> list[Command]:
    return [
        ("XREVRANGE", f"{queue}:events", "+", "-", "COUNT", EVENTS),
        ("LRANGE", f"{queue}:active", -RUNS, -1),
        ("ZREVRANGE", f"{queue}:completed", 0, LIKE_JOBS - 1, "WITHSCORES"),
        ("ZREVRANGE", f"{queue}:failed", 0, 0, "WITHSCORES"),
    ]


def _runs(
    caller: Caller, active: Mapping[str, list[str]], events: Mapping[str, list[PastEvent]]
) -> dict[str, dict[str, ActiveJob]]:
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
    reports = {queue: progress_reports(own) for queue, own in events.items()}
    runs: dict[str, dict[str, ActiveJob]] = {queue: {} for queue in active}
    for (queue, job_id), (locked, fields) in replies.items():
        name, started, finished, progress = [None] * 4 if isinstance(fields, Refusal) else fields
        if (started_at := stored_time(started)) and not finished:
            runs[queue][f"{queue}:{job_id}"] = ActiveJob(
                name=name or "",
                started_at=started_at,
                abandoned=locked == 0,
                progress_mark=progress_mark(progress) if progress else None,
                progressed_at=reports[queue].get(job_id),
            )
    return runs


def _usual(
    caller: Caller, completed: Mapping[str, list[str]]
) -> dict[str, dict[str, UsualDuration]]:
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
            if isinstance(row, list)
            if (start := stored_time(row[1])) and (end := stored_time(row[2]))
        )
        for queue, rows in replies.items()
    }
