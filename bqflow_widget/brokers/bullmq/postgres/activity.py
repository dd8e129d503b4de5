"""What the workers of queues have done lately, from their events and their latest jobs."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.arrivals import Rank
from bqflow_widget.brokers.bullmq.postgres.connection import Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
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
from bqflow_widget.brokers.bullmq.traffic import TRAFFIC_EVENTS, lately, with_traffic
from bqflow_widget.brokers.queue_clues import progress_mark
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import ActiveJob, Activity, Gap
from bqflow_widget.flow.verdict.movement import usual_durations

_EVENTS = f"""
    SELECT created_at_ms, event, data ->> 'jobId', data ->> 'prev' FROM event WHERE queue = own
    ORDER BY id DESC LIMIT {EVENTS}
"""
# A job that was added with lifo has a negative seq.
_TRAFFIC = f"""
    SELECT created_at_ms, event, data ->> 'jobId', job.priority, job.seq < 0 FROM (
        SELECT * FROM event WHERE queue = own ORDER BY id DESC LIMIT {TRAFFIC_EVENTS}
    ) latest LEFT JOIN LATERAL (
        SELECT priority, seq FROM job
        WHERE event = 'waiting' AND queue = own AND id = latest.data ->> 'jobId' OFFSET 0
    ) job ON true
    WHERE event IN ('waiting', 'active') ORDER BY latest.id DESC
"""
_ACTIVE = f"""
    SELECT id, name, processed_at_ms, locked_until_ms, md5(progress::text) FROM job
    WHERE queue = own AND state = 'active'
    ORDER BY $2::jsonb ? (queue || ':' || id) DESC, processed_at_ms LIMIT {2 * RUNS}
"""
_ENDED = """
    SELECT name, processed_at_ms, finished_at_ms FROM job WHERE queue = own AND state = '{}'
    ORDER BY finished_at_ms DESC LIMIT {}
"""
_EACH = "SELECT own, found.* FROM json_array_elements_text($1) own, LATERAL ({}) found"


def read_activity(
    reads: Reads, pending: Sequence[Job], patience: timedelta
) -> dict[str, Activity | Gap]:
    """In one round trip, however many queues there are."""
    queues = sorted({job.queue for job in pending})
    own = [job.key for job in pending if job.state == "active"][:RUNS]
    answers = reads.ask(
        [
            Statement(_EACH.format(_EVENTS), [queues]),
            Statement(_EACH.format(_ACTIVE), [queues, own]),
            Statement(_EACH.format(_ENDED.format("completed", LIKE_JOBS)), [queues]),
            Statement(_EACH.format(_ENDED.format("failed", 1)), [queues]),
            Statement(_EACH.format(_TRAFFIC), [queues]),
        ]
    )
    events, active, completed, failed, traffic = map(_by_queue, answers)
    now = reads.now()
    found: dict[str, Activity | Gap] = {}
    for queue in queues:
        seen = _parse_events(events[queue])
        runs = _runs(queue, active[queue], seen, now)
        slow = needs_usual_durations(runs, patience, now)
        usual = usual_durations(
            (name, timedelta(milliseconds=end - start))
            for name, start, end in (completed[queue] if slow else ())
            if stored_time(start) and stored_time(end)
        )
        # Busy queues push out a quiet one's events, so a short list may not be all that it had.
        latest = Latest(seen, False, _ends(completed[queue]), _ends(failed[queue]))
        activity = activity_from(latest, runs, usual, patience, now)
        moves = lately(_parse_events([row[:3] for row in traffic[queue]]), patience, now)
        ranks = {row[2]: Rank(*row[3:]) for row in traffic[queue] if row[3] is not None}
        found[queue] = with_traffic(activity, moves, ranks)
    return found


def _by_queue(rows: Rows) -> defaultdict[str, Rows]:
    by_queue = defaultdict(list)
    for row in rows:
        by_queue[row[0]].append(row[1:])
    return by_queue


def _parse_events(rows: Sequence[Sequence[Any]]) -> list[PastEvent]:
    return [
        PastEvent(at, *(text or "" for text in texts))
        for stored, *texts in rows
        if (at := stored_time(stored))
    ]


def _ends(jobs: Sequence[Sequence[Any]]) -> list[datetime]:
    return [at for _, _, end in jobs if (at := stored_time(end))]


def _runs(
    queue: str, active: Rows, events: Sequence[PastEvent], now: datetime
) -> dict[str, ActiveJob]:
    reports = progress_reports(events)
    return {
        f"{queue}:{job_id}": ActiveJob(
            name=name,
            started_at=started_at,
            abandoned=(until or 0) < now.timestamp() * 1000,
            progress_mark=progress_mark(progress) if progress else None,
            progressed_at=reports.get(job_id),
        )
        for job_id, name, started, until, progress in active
        if (started_at := stored_time(started))
    }
