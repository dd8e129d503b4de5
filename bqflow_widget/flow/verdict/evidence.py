"""What a snapshot shows about a pending job, as the tests that select its cause."""

from collections.abc import Hashable
from datetime import datetime, timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.verdict.movement import QueueMovement
from bqflow_widget.flow.verdict.tracing import DependencyTrace

# Bunqueue's own limit, for queues where it has been switched off.
_USUAL_STALL_LIMIT = timedelta(seconds=30)


def evidence_key(trace: DependencyTrace, job: Job) -> Hashable:
    """The same for jobs that every test of `Evidence` judges alike, so that one stands for all.

    A test that reads more of a ready or delayed job must add that here.
    """
    if job.state == "active":
        return job.key
    snapshot = trace.graph.snapshot
    own = snapshot.facts.jobs.get(job.key)
    flags = (own.lost, own.beyond_search, own.group_paused, own.group_limited) if own else None
    held = flags, job.options.get("groupId")
    if job.state != "delayed":
        return job.queue, held
    retrying = bool(job.attempts or job.retry_at)
    timing = _is_not_due(job, snapshot.captured_at), _is_due_too_late(job, trace)
    return job.queue, held, retrying, timing


def _is_not_due(job: Job, now: datetime) -> bool:
    # Some storage keeps the state `delayed` until a worker takes the job.
    return job.state == "delayed" and bool(not job.due_at or job.due_at > now or job.retry_at)


def _is_due_too_late(job: Job, trace: DependencyTrace) -> bool:
    deadline = trace.deadline(job)
    return bool(deadline and job.due_at and job.due_at > deadline.at)


class Evidence:
    """About one ready, delayed or active job."""

    def __init__(self, trace: DependencyTrace, job: Job, movement: QueueMovement) -> None:
        self.trace, self.job, self.snapshot = trace, job, trace.graph.snapshot
        self.movement, self.rules = movement, self.snapshot.source.rules
        self.now = now = self.snapshot.captured_at
        self.facts, self.own = self.snapshot.facts.of(job)
        self.active = job.state == "active"
        self.paused = self.facts.paused or self.own.group_paused
        self.retrying = job.attempts or job.retry_at
        self.not_due = _is_not_due(job, now)
        self.served = bool(self.facts.workers) or movement.shows_a_worker
        self.unserved = (
            self.facts.workers == () and self.rules.workers_always_listed and not self.served
        )
        self.silent = self.active and (self.own.lease_lost or self._has_missed_heartbeat())

    @property
    def stall_limit(self) -> timedelta | None:
        return self.snapshot.facts.stall_limit(self.job)

    def is_due_too_late(self) -> bool:
        """Whether the broker will first give up on this job, or on one that waits for it."""
        return _is_due_too_late(self.job, self.trace)

    @property
    def is_stall_check_off(self) -> bool:
        """Whether nothing would hand on a job whose worker has gone."""
        switched_off = any(gap.kind == "stall-detection-off" for gap in self.facts.unseen)
        return switched_off or self.facts.checks_stalls is False

    @property
    def is_on_last_attempt(self) -> bool:
        return self.job.attempts + 1 >= self.job.max_attempts

    def may_await_reconnection(self) -> bool:
        """Whether no worker shows only because the broker has just restarted."""
        restart = self.facts.restarted_at
        return bool(restart and not self.served and self.now - restart < self.movement.patience)

    def has_no_worker(self) -> bool:
        facts, movement = self.facts, self.movement
        if self.active or self.served:
            return False
        if self.unserved:
            # A lease may be that of a worker which cannot be listed.
            unlisted = any(gap.kind in ("workers-unnamed", "workers-busy") for gap in facts.unseen)
            return not (unlisted and movement.is_busy)
        # Where a client can pull jobs without registering, the queue must be idle as well.
        idle = facts.workers == () and facts.paused is not None and movement.holds_no_lease
        return idle or movement.is_idle

    def is_inconclusive(self) -> bool:
        if not self.active:
            return not self.served or self.facts.paused is None
        if self.unserved:
            return not (self.own.lease_lost or self.is_hung())
        return self.silent and self.facts.workers is None and self.facts.checks_stalls is None

    def is_hung(self) -> bool:
        run = self.movement.runs.get(self.job.key)
        if not (self.active and run and self.movement.is_hung(run)):
            return False
        # After a time-out the next attempt starts, or the job's policy lets its parent go on.
        goes_on = not self.is_on_last_attempt or tolerates_failure(self.job)
        return not (self.will_time_out and goes_on)

    @property
    def will_time_out(self) -> bool:
        return bool(self.job.options.get("timeout")) and not self.rules.ignores_timeout

    def will_be_taken_over(self) -> bool:
        """Whether a stalled job will run again with no help."""
        if self.is_stall_check_off or (self.rules.stall_uses_attempt and self.is_on_last_attempt):
            return False
        if self.facts.workers is None:
            return bool(self.facts.checks_stalls)
        return self.has_live_worker() or self.movement.shows_a_worker

    def has_live_worker(self) -> bool:
        """A dead worker stays listed for a while, last seen about when its job was."""
        workers, beat, limit = self.facts.workers or (), self.job.heartbeat_at, self.stall_limit
        return len(workers) > 1 or any(
            not (worker.last_seen and beat and limit) or worker.last_seen - beat > limit / 3
            for worker in workers
        )

    def is_at_concurrency_limit(self) -> bool:
        limit = self.facts.concurrency
        return limit is not None and (self.facts.active or 0) >= limit

    def _has_missed_heartbeat(self) -> bool:
        beat, limit = self.job.heartbeat_at, self.stall_limit
        if beat and not limit and self.is_stall_check_off:
            limit = max(_USUAL_STALL_LIMIT, self.movement.patience)
        return bool(beat and limit and self.now - beat > limit)
