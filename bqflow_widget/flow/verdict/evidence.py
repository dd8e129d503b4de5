"""What a snapshot shows about pending jobs: as tests for one job, and in words for a group."""

from datetime import timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import GapKind, Limiter
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.wording import count, listed, named, one_line, span

_GAPS: dict[GapKind, str] = {
    "queue-not-read": "The state of its queue was not read.",
    "queue-refused": "Redis refused to show the queue: {error}.",
    "queues-failed": "The queues could not be read. {error}",
    "workers-failed": "The workers could not be read. {error}",
    "workers-refused": "Workers cannot be listed: this user may not run CLIENT LIST.",
    "workers-on-primary": "Workers connect to the primary, and this Redis is a replica.",
    "workers-unnamed": "Its workers have no client name, so Redis does not list them.",
    "activity-failed": "What its workers have done lately could not be read. {error}",
    "stall-settings-failed": "Stall settings could not be read. {error}",
    "stall-detection-off": "Stall detection is off, so a dead worker would not show.",
    "limits-failed": "The limits could not be read. {error}",
    "limits-need-tcp": "Rate and concurrency limits can only be read with tcp=.",
    "group-failed": "A group could not be read. {error}",
    "groups-need-tcp": "Whether a job's group is paused can only be read with tcp=.",
    "other": "{error}",
}
_RATE_LIMITS: dict[Limiter, str] = {
    "token-bucket": "{jobs} in {period}",
    "fixed-window": "{jobs} per {period}",
    "worker": "{jobs} per window (set by its workers)",
    "manual": "no jobs for another {period} (set by hand)",
}


class Evidence:
    """About one ready, delayed or active job."""

    def __init__(self, trace: Trace, job: Job) -> None:
        self.trace, self.job, self.snapshot = trace, job, trace.graph.snapshot
        self.now = now = self.snapshot.captured_at
        self.facts, self.own = self.snapshot.facts.of(job)
        self.active = job.state == "active"
        self.paused = self.facts.paused or self.own.group_paused
        self.retrying = job.attempts or job.retry_at
        # Some storage keeps the state `delayed` until a worker takes the job.
        self.not_due = job.state == "delayed" and (
            not job.due_at or job.due_at > now or job.retry_at
        )
        self.unserved = (
            self.facts.workers == () and self.snapshot.source.rules.workers_always_listed
        )
        self.silent = self.active and (self.own.lease_lost or self._has_missed_heartbeat())

    @property
    def stall_limit(self) -> timedelta | None:
        return self.snapshot.facts.stall_limit(self.job)

    def is_due_too_late(self) -> bool:
        """Whether the broker will first delete a job that waits for this one."""
        deadline = self.trace.deadline.get(self.job.key)
        return bool(deadline and self.job.due_at and self.job.due_at > deadline[0])

    def has_no_worker(self) -> bool:
        facts = self.facts
        # Where a client can pull jobs without registering, the queue must be idle as well.
        idle = facts.workers == () and facts.paused is not None and facts.active == 0
        return not self.active and (self.unserved or idle)

    def is_inconclusive(self) -> bool:
        if not self.active:
            return not self.facts.workers or self.facts.paused is None
        if self.unserved:
            return not self.own.lease_lost
        return self.silent and self.facts.workers is None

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
        return bool(beat and limit and self.now - beat > limit)


class Group(Evidence):
    """Jobs of one queue with one cause. The evidence is that of the first."""

    def __init__(self, trace: Trace, jobs: list[Job], needs_person: bool) -> None:
        super().__init__(trace, jobs[0])
        self.jobs, self.needs_person = jobs, needs_person
        self.queue = f"queue {one_line(self.job.queue, 60)!r}"
        self.unseen = [_GAPS[gap.kind].format(error=gap.error) for gap in self.facts.unseen]

    def they(self, one: str, many: str) -> str:
        """The subject, with the form of the verb that fits it."""
        if len(self.jobs) == 1:
            return f"{named(self.job)} {one}"
        return f"{count(len(self.jobs), 'job')} {many}"

    @property
    def workers(self) -> str:
        workers = self.facts.workers
        if workers is None:
            return ""
        if not workers:
            return f"The broker lists no live worker for {self.queue}."
        names = listed([one_line(worker.name or worker.id, 40) for worker in workers])
        return f"The broker lists {count(len(workers), 'worker')} for {self.queue}: {names}."

    @property
    def load(self) -> str:
        facts = self.facts
        if facts.ready is None or facts.active is None:
            return ""
        return f"The queue has {facts.ready:,} ready and {count(facts.active, 'active job')}."

    @property
    def rate_limit(self) -> str:
        if (limit := self.facts.rate_limit) is None:
            return ""
        words = _RATE_LIMITS[limit.limiter]
        return words.format(jobs=count(limit.jobs, "job"), period=span(limit.period))
