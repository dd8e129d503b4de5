"""Why ready and active jobs may not be moving: their queues' settings, workers and lines."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.health import HEALTH, Health
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS, pairs_for
from bqflow_widget.brokers.bullmq.postgres.workers import CONNECTIONS, WorkerList
from bqflow_widget.brokers.bullmq.python_client import awaits_first_stall_check
from bqflow_widget.brokers.bullmq.queue_state import rate_limit, stored_number, stored_time
from bqflow_widget.brokers.queue_clues import recent_restart
from bqflow_widget.flow.job import READY, Job
from bqflow_widget.flow.snapshot import Facts, Gap, JobFacts, QueueFacts

_LONGEST_LINE = 200_000
_PLACED_JOBS = 5000
_TWO_STALL_CHECKS = timedelta(seconds=60)
"""At BullMQ's default. Only the time of the last check is stored, not how often workers check."""

_QUEUES = """
    SELECT own, (SELECT json_object_agg(field, value) FROM meta WHERE queue = own),
        (SELECT count(*) FROM job WHERE queue = own AND state = 'waiting'),
        (SELECT count(*) FROM job WHERE queue = own AND state = 'active'),
        points, expire_at_ms
    FROM json_array_elements_text($1) own LEFT JOIN rate_limit ON queue = own
"""
# Walks each queue's line as far as the last of our jobs. IS TRUE keeps the test a hash look-up.
_AHEAD = f"""
    WITH last AS (
        SELECT DISTINCT ON (queue) found.* FROM {PAIRS}, LATERAL (
            SELECT queue, priority, seq FROM job WHERE queue = wanted.queue AND id = wanted.id
            OFFSET 0
        ) found ORDER BY queue, priority DESC, seq DESC
    )
    SELECT last.queue || ':' || id, place - 1 FROM last, LATERAL (
        SELECT id, row_number() OVER (ORDER BY priority, seq ROWS UNBOUNDED PRECEDING) AS place
        FROM job WHERE queue = last.queue AND state = 'waiting'
            AND (priority, seq) <= (last.priority, last.seq)
        ORDER BY priority, seq LIMIT {_LONGEST_LINE}
    ) line
    WHERE ((last.queue, id) IN (SELECT * FROM {PAIRS})) IS TRUE
"""
_LEASES = f"""
    SELECT wanted.queue || ':' || wanted.id, found.* FROM {PAIRS}, LATERAL (
        SELECT CASE WHEN state = 'active' THEN coalesce(locked_until_ms, 0) END
        FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0
    ) found
"""


def read_facts(
    reads: Reads, pending: Sequence[Job], later: Sequence[Job], patience: timedelta
) -> Facts:
    """In one round trip, however many queues there are."""
    ready = sorted((job for job in pending if job.state in READY), key=_turn)[:_PLACED_JOBS]
    queues, connections, state, ahead, leases = reads.ask(
        [
            Statement(_QUEUES, [sorted({job.queue for job in (*pending, *later)})]),
            CONNECTIONS,
            HEALTH,
            Statement(_AHEAD, pairs_for(ready)),
            Statement(_LEASES, pairs_for(job for job in pending if job.state == "active")),
        ]
    )
    health = Health(state, reads.server)
    if reads.server.is_cut_off:  # There, locks run out and queues stand still in any case.
        unseen = (Gap(kind="other", error=reads.server.replica_notes()[0].message),)
        return Facts(
            queues={row[0]: QueueFacts(unseen=unseen, server=health.of(row[0])) for row in queues}
        )
    now, workers = reads.now(), WorkerList(connections, reads.server)
    jobs = {key: JobFacts(ahead=number) for key, number in ahead}
    for key, until in leases:
        if until is not None and until < now.timestamp() * 1000:
            jobs[key] = JobFacts(lease_lost=True)
    restart = recent_restart(reads.server.started_at, now, pending)
    facts = {row[0]: _queue(row, workers, health, now, patience, restart) for row in queues}
    return Facts(queues=facts, jobs=jobs)


def _turn(job: Job) -> tuple[int, float]:
    return job.priority, job.created_at.timestamp() if job.created_at else 0


def _queue(
    row: Sequence[Any],
    workers: WorkerList,
    health: Health,
    now: datetime,
    patience: timedelta,
    restart: datetime | None,
) -> QueueFacts:
    name, settings, ready, active, started, window_end = row
    settings = settings or {}
    most, duration = (stored_number(settings.get(field)) for field in ("max", "duration"))
    window_left = (window_end or 0) - round(now.timestamp() * 1000)
    limit, limited = rate_limit(most, duration, started, window_left)
    checked = stored_time(settings.get("stalled-check"))
    checks = checked is not None and now - checked < max(patience, _TWO_STALL_CHECKS)
    listed = workers.of(name)
    unseen = [listed] if isinstance(listed, Gap) else []
    if listed == () and active:
        unseen.append(Gap(kind="workers-busy"))
    return QueueFacts(
        paused=settings.get("paused") == "1",
        workers=None if isinstance(listed, Gap) else listed,
        ready=ready,
        active=active,
        rate_limit=limit,
        rate_limited=limited,
        concurrency=stored_number(settings.get("concurrency")),
        checks_stalls=checks or awaits_first_stall_check(workers.in_python(name), now),
        near_misses=workers.near_misses(name) if listed == () else (),
        restarted_at=restart if listed == () or isinstance(listed, Gap) else None,
        server=health.of(name),
        unseen=tuple(unseen),
    )
