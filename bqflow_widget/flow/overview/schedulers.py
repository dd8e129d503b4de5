"""BullMQ's job schedulers and repeatable jobs, and Bunqueue's crons."""

from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from bqflow_widget.flow.job import QUEUED, Job, State, Time, Value
from bqflow_widget.flow.overview import scheduler_verdict
from bqflow_widget.flow.overview.queues import QueueOverview, ready_since
from bqflow_widget.flow.snapshot import PATIENCE, Count, Duration, Finding, ReadTime
from bqflow_widget.flow.verdict.values import Blocker, Verdict
from bqflow_widget.flow.wording import one_line, span

SchedulerStatus = Literal["stopped", "overdue", "running", "scheduled", "ended"]
SchedulerKind = Literal["scheduler", "repeatable", "cron"]

# A cron pattern's fields from the last, each with the longest wait that a value in it allows.
_LONGEST_WAITS = {
    -2: timedelta(days=366),
    -3: timedelta(days=62),
    -1: timedelta(days=35),
    -4: timedelta(hours=25),
}


class ScheduledRun(Value):
    """A job that a scheduler added."""

    key: str
    state: State
    due_at: Time | None = None
    ended_at: Time | None = None
    error: str | None = None
    removed: bool = False
    """The job is gone, and only the queue's events show how it ended."""

    @classmethod
    def of(cls, job: Job, now: datetime) -> "ScheduledRun":
        return cls(
            key=job.key,
            state=job.state,
            due_at=ready_since(job, now, {}),
            ended_at=job.ended_at,
            error=job.error if job.state == "failed" else None,
        )


class Scheduler(Value):
    id: str
    queue: str
    kind: SchedulerKind
    """The broker adds a cron's jobs. For the others, a worker adds the next as it takes one."""
    read_at: ReadTime
    due_at: Time
    """The time that the broker has for the next run, whether or not that run will come."""
    job_name: str = ""
    pattern: str | None = None
    every: Duration | None = None
    timezone: str | None = None
    runs: Count | None = None
    """How many jobs it has added."""
    limit: Count | None = None
    ends_at: Time | None = None
    deduplicated: bool = False
    """Its jobs have a deduplication id."""
    next_job: ScheduledRun | None = None
    """Its job that has not finished."""
    last_run: ScheduledRun | None = None
    """None if it has not run, or if its last job is not among the queue's latest."""
    queue_overview: QueueOverview | None = None
    patience: Duration = PATIENCE

    @property
    def status(self) -> SchedulerStatus:
        job = self.next_job
        if job and job.state not in (*QUEUED, "unavailable"):
            return "running"
        if not job and self._has_ended:
            return "ended"
        if not job and self.kind != "cron":
            return "stopped"
        return "overdue" if self.read_at - self._awaited_since > self.patience else "scheduled"

    @property
    def next_run(self) -> datetime | None:
        """When the next job is due. For an overdue scheduler, that is in the past."""
        return None if self.status in ("stopped", "ended") else self._awaited_since

    @property
    def overdue(self) -> timedelta | None:
        late = self.read_at - self._awaited_since
        return late if self.status in ("overdue", "stopped") and late > timedelta() else None

    @property
    def last_outcome(self) -> Literal["completed", "failed"] | None:
        if self.last_run is None:
            return None
        return "failed" if self.last_run.state == "failed" else "completed"

    @property
    def schedule(self) -> str:
        """Such as "every 5 min", or "0 6 * * * (Europe/Berlin)"."""
        if self.every:
            return f"every {span(self.every).replace('.0 ', ' ')}"
        zone = f" ({self.timezone})" if self.timezone else ""
        return one_line(f"{self.pattern or 'unknown'}{zone}", 100)

    @property
    def problem(self) -> Blocker | None:
        """A failed run that the broker keeps is none: that job is a problem by itself."""
        return scheduler_verdict.problem_of(self)

    @property
    def since(self) -> datetime | None:
        """When its first missed run was due, or else when its last run ended."""
        if self.overdue:
            return self._awaited_since
        return self.last_run.ended_at if self.last_run and self.problem else None

    @property
    def may_pass(self) -> bool:
        """Its problem may end with no help: workers are busy, or the next run may succeed."""
        if self.status == "overdue":
            queue = self.queue_overview
            return bool(self.next_job and queue and queue.counts.get("active") and not queue.paused)
        return self.status != "stopped"

    @property
    def skips_runs(self) -> bool:
        """A cron has added no job for a due run, as `skipIfNoWorker` makes it."""
        return self.kind == "cron" and not self.next_job and self._awaited_since < self.due_at

    def why(self) -> Verdict:
        return scheduler_verdict.verdict_of(self)

    def row(self) -> dict[str, Any]:
        last = self.last_run
        return {
            "id": self.id,
            "queue": self.queue,
            "status": self.status,
            "schedule": self.schedule,
            "next_run": self.next_run,
            "overdue": self.overdue,
            "last_outcome": self.last_outcome,
            "last_ended_at": last and last.ended_at,
            "last_error": last and last.error and one_line(last.error),
            "job_name": self.job_name,
            "runs": self.runs,
        }

    @property
    def _awaited_since(self) -> datetime:
        """When the first run that has not started was due, or is."""
        job, last, queue = self.next_job, self.last_run, self.queue_overview
        if job and job.due_at and job.state in QUEUED:
            return job.due_at
        # The broker moves a cron's time on even when it skips the run. Completed jobs are kept
        # here, so a later run would show.
        is_unserved = self.kind == "cron" and queue and queue.workers == 0 and not queue.ready
        if is_unserved and not job and self.every and last and last.state == "completed":
            started = last.due_at or self.due_at
            if self.due_at - started > self.every * 1.5:
                return started + self.every
        return self.due_at

    @property
    def _has_ended(self) -> bool:
        if self.limit and (self.runs or 0) >= self.limit:
            return True
        if self.ends_at is None:
            return False
        is_last_run = self.ends_at - self.due_at < (self.every or _longest_wait(self.pattern))
        return self.ends_at <= self.read_at or (is_last_run and self.due_at <= self.read_at)

    def __repr__(self) -> str:
        return f"Scheduler({self.why().headline})"

    __str__ = __repr__


class SchedulerSearch(NamedTuple):
    schedulers: tuple[Scheduler, ...] = ()
    notes: tuple[Finding, ...] = ()


def _longest_wait(pattern: str | None) -> timedelta:
    """No two runs of the pattern are further apart than this."""
    fields = (pattern or "").split()
    if len(fields) < 5:
        return max(_LONGEST_WAITS.values())
    waits = (wait for place, wait in _LONGEST_WAITS.items() if fields[place] not in "*?")
    return next(waits, timedelta(hours=1))
