"""Why one ready, delayed or active job has not finished."""

from datetime import datetime, timedelta
from typing import NamedTuple

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import JobFacts, QueueFacts, Snapshot
from bqflow_widget.flow.verdict.values import Cause

NO_JOB_FACTS = JobFacts()
NO_QUEUE_FACTS = QueueFacts(unseen=("The state of its queue was not read.",))


class Reason(NamedTuple):
    cause: Cause
    needs_person: bool = False


def reason_for(job: Job, snapshot: Snapshot, deadline: datetime | None) -> Reason:
    """`deadline` is when the broker deletes a job that waits for this one."""
    queue = snapshot.facts.queues.get(job.queue, NO_QUEUE_FACTS)
    own = snapshot.facts.jobs.get(job.key, NO_JOB_FACTS)
    now = snapshot.captured_at
    if own.lost:
        return Reason("lost", True)
    unserved = queue.workers == () and snapshot.source.rules.workers_always_listed
    if job.state == "active":
        if unserved and not own.lease_lost:
            return Reason("unknown")
        return _while_active(job, queue, own, now)
    if queue.paused or own.group_paused:
        return Reason("paused", True)
    # Some storage keeps the state `delayed` until a worker takes the job.
    if job.state == "delayed" and (job.due_at is None or job.due_at > now or job.retry_at):
        too_late = bool(deadline and job.due_at and job.due_at > deadline)
        return Reason("backoff" if job.attempts or job.retry_at else "delayed", too_late)
    return Reason("no-worker", True) if unserved else _while_ready(queue)


def stall_limit(queue: QueueFacts, own: JobFacts) -> timedelta | None:
    return queue.stall_after and (own.stall_after or queue.stall_after)


def _while_active(job: Job, queue: QueueFacts, own: JobFacts, now: datetime) -> Reason:
    limit = stall_limit(queue, own)
    silent = bool(limit and job.heartbeat_at and now - job.heartbeat_at > limit)
    if not (own.lease_lost or silent):
        return Reason("active")
    if queue.workers is None:
        return Reason("unknown")
    # A dead worker stays listed for a while, last seen about when its job was.
    alive = len(queue.workers) > 1 or any(
        not (worker.last_seen and job.heartbeat_at and limit)
        or worker.last_seen - job.heartbeat_at > limit / 3
        for worker in queue.workers
    )
    return Reason("stalled", not alive)


def _while_ready(queue: QueueFacts) -> Reason:
    if queue.workers is None or queue.paused is None:
        return Reason("unknown")
    if not queue.workers:
        # A client can pull jobs without registering.
        return Reason("no-worker", True) if queue.active == 0 else Reason("unknown")
    if queue.rate_limited:
        return Reason("rate-limited")
    if queue.concurrency is not None and (queue.active or 0) >= queue.concurrency:
        return Reason("concurrency")
    return Reason("backlog")
