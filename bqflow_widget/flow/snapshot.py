"""Everything that was read about one flow. All else is computed from it.

These models and `Job` are also the file format: see `docs/architecture.md` before changing one.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    Field,
    InstanceOf,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from bqflow_widget.flow.advice import MessageText, with_settings
from bqflow_widget.flow.job import Job, LogLine, Time, Value

PATIENCE = timedelta(seconds=60)

# Bounded, so that no date arithmetic on what a file holds can overflow.
LONGEST_DURATION = timedelta(days=36500)
Duration = Annotated[timedelta, Field(ge=timedelta(), le=LONGEST_DURATION)]
ReadTime = Annotated[
    AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]

Count = Annotated[int, Field(ge=0, lt=10**15)]

Severity = Literal["error", "warning", "info"]

GapKind = Literal[
    "queue-not-read",
    "queue-refused",
    "queues-failed",
    "workers-failed",
    "workers-refused",
    "workers-on-primary",
    "workers-unnamed",
    "workers-busy",
    "activity-failed",
    "stall-settings-failed",
    "stall-detection-off",
    "limits-failed",
    "limits-need-tcp",
    "group-failed",
    "groups-need-tcp",
    "other",
]
Limiter = Literal["token-bucket", "fixed-window", "worker", "manual"]
ServerFault = Literal[
    "memory-full",
    "save-failed",
    "too-few-replicas",
    "replica",
    "read-only",
    "no-standby",
    "disk-full",
    "storage-failed",
]
Departure = Literal["detached", "removed"]
JobLoss = Literal["removal", "eviction", "deletion"]
PriorityOrder = Literal["lowest-first", "highest-first"]
Stranding = Literal["lost-completion", "reused-id"]

_NAME_SETTINGS = ("cap", "no-queues", "tcp-unused", "unreadable")
"""The codes of the notes that may say what to set. Others may quote a job's error."""


class Finding(Value):
    """Something that is wrong with the graph, or worth knowing about it."""

    code: str
    severity: Severity
    message: MessageText
    keys: tuple[str, ...] = ()

    @field_validator("message")
    @classmethod
    def _keep_settings(cls, message: str, info: ValidationInfo) -> str:
        return with_settings(message) if info.data.get("code") in _NAME_SETTINGS else message


class Rules(Value):
    """How a kind of broker behaves, as far as the verdict needs to know."""

    blocked_lifetime: Duration | None = None
    """The broker deletes a job that is still blocked this long after its creation."""
    active_lifetime: Duration | None = None
    """The broker drops a job that has been active for this long, heartbeats or not."""
    can_detach_failed: bool = False
    """A failed child can be detached, so that its parent runs without it."""
    can_resume: bool = False
    """We offer to resume a paused queue."""
    removal_hides_success: bool = False
    """A job that was removed when it completed can look just like one that was cancelled."""
    retry_needs_children: bool = False
    """A job that returns while a child is unfinished, failed or gone is failed again."""
    enforces_ttl: bool = False
    """The broker deletes a job whose option `ttl` has passed, rather than start it."""
    ignores_timeout: bool = False
    """The option `timeout` is stored, but ends no attempt."""
    stall_uses_attempt: bool = False
    """A stall counts as a failed attempt, so a job on its last one is not run again."""
    locks_failed_data: bool = False
    """Nobody can edit the data of a failed job."""
    stores_types: bool = False
    """Data can hold Dates, binary data and BigInts, which a snapshot shows as JSON."""
    keeps_links_to_missing: bool = False
    """Nothing drops a parent's link to a child that is gone."""
    workers_can_park: bool = False
    """A worker can block a job that depends on nothing, and only a client releases it."""
    workers_always_listed: bool = False
    """No client can take jobs without showing among the workers."""
    hides_worker_limits: bool = False
    """A worker keeps its own rate limit, and the broker knows nothing of it."""
    storage_known: bool = False
    """The lifetimes are those of this broker's storage, and not only of the usual one."""
    priority_order: PriorityOrder | None = None
    """Which jobs a worker takes first. No priority counts as 0."""
    loses_jobs_by: JobLoss | None = None
    """The usual way in which a job goes missing while it is still awaited."""
    strands_jobs_by: Stranding | None = None
    """The usual way in which a job stays blocked with nothing left to wait for."""

    @property
    def lifetime_note(self) -> str:
        """What to say beside `blocked_lifetime`, if the broker's storage could not be told."""
        note = "This holds for memory and SQLite storage, not for PostgreSQL."
        return note if self.blocked_lifetime and not self.storage_known else ""


class Source(Value):
    """Where a flow was read. It never holds credentials."""

    kind: str
    """The broker's product name, for display."""
    address: str
    rules: Rules = Rules()
    patience: Duration | None = None
    """How long nothing may move before that is evidence. None if it was not recorded."""


class Worker(Value):
    """A worker that the broker believes to be alive."""

    id: str
    name: str = ""
    last_seen: Time | None = None
    """None if the worker is known to be connected now."""
    connected_at: Time | None = None


class NearMiss(Value):
    """Where workers listen that may have been meant for a queue. Only what differs is set."""

    queue: str | None = None
    prefix: str | None = None
    database: int | None = None


class ActiveJob(Value):
    """An active job of a queue, whichever flow it belongs to."""

    name: str = ""
    started_at: Time
    abandoned: bool = False
    """Its lease or its heartbeat has lapsed."""
    progress_mark: int | None = None
    """A checksum of its progress, which may hold data. None if it has reported none."""
    progressed_at: Time | None = None
    """When its progress was last seen to move."""
    progress_same_since: Time | None = None
    """When this progress was first read, where the broker keeps no time for it."""


class UsualDuration(Value):
    """How long a queue's latest completed jobs of one name took."""

    jobs: int
    slowest: Duration


class Arrivals(Value):
    """Jobs that lately became ready in a queue, and that its order treats alike."""

    priority: int | None = None
    """None if they were removed before they could be read."""
    lifo: bool = False
    grouped: bool = False
    earlier: Count = 0
    later: Count = 0
    """How many came in each half of the time since `Activity.arrivals_from`."""
    latest: Time
    latest_taken: Time | None = None
    """When the newest of those that a worker has taken became ready."""


class Tally(Value):
    """A queue's counts at one moment. Two of them give its rates."""

    at: ReadTime
    completed: Count
    """Ever, removed jobs included."""
    others: Count
    """Ready or active."""


class Activity(Value):
    """What a queue's workers have done lately."""

    read_at: ReadTime
    moved_at: Time | None = None
    """The last trace of a worker taking or finishing a job."""
    traced_from: Time | None = None
    """Any movement since then has left a trace."""
    untraced: int = 0
    """Jobs that completed and were removed, where the broker does not say when."""
    conclusive: bool = False
    """Any movement within the patience would have left a trace."""
    moving: bool = False
    """A worker took or finished a job between two looks."""
    per_minute: Annotated[float, Field(gt=0, lt=1e12)] | None = None
    """How many jobs the workers get through."""
    added_per_minute: Annotated[float, Field(ge=0, lt=1e12)] | None = None
    """How many jobs keep becoming ready. A single burst does not count."""
    arrivals: tuple[Arrivals, ...] = ()
    arrivals_from: Time | None = None
    tally: Tally | None = None
    """Set where `arrivals` misses jobs, so that only counts can give the rates."""
    give_backs: Count = 0
    """How often in a row the workers gave their jobs back and took jobs again, finishing none."""
    retaken_after: Duration | None = None
    """How long they waited the last time."""
    runs: dict[str, ActiveJob] = Field(default_factory=dict)
    """By key. In a busy queue, only those that have run longest."""
    usual: dict[str, UsualDuration] = Field(default_factory=dict)
    """By name. Read only where a job has run for long."""


class Gap(Value):
    """Something that could not be seen, with the error if a read failed."""

    kind: GapKind
    error: Annotated[MessageText, AfterValidator(with_settings)] = ""


class RateLimit(Value):
    """`jobs` in each `period`. A worker's period is unknown; a manual limit's is the time left."""

    limiter: Limiter
    jobs: int = 0
    period: timedelta = timedelta()


class ServerFacts(Value):
    """The server that holds a queue."""

    fault: ServerFault | None = None
    """Why it refuses writes that the queue's workers need."""
    stops_all: bool = False
    """The fault lets no worker write. Otherwise some jobs may still start or finish."""
    evidence: str = ""
    """The server's own figures, settings or error that show the fault."""
    evicted_keys: int | None = None
    """Since it started, of any queue or application."""
    eviction_policy: str | None = None


class QueueFacts(Value):
    """A queue that the flow waits on or will reach. None always means "could not be seen"."""

    paused: bool | None = None
    workers: tuple[Worker, ...] | None = None
    ready: int | None = None
    active: int | None = None
    rate_limit: RateLimit | None = None
    rate_limited: bool = False
    concurrency: int | None = None
    stall_after: timedelta | None = None
    """An active job with no heartbeat for this long is stalled."""
    checks_stalls: bool | None = None
    """Whether a worker looks for stalled jobs, where that is left to workers."""
    finished: int | None = None
    """Jobs that the broker still holds, and that only a worker can have finished."""
    near_misses: tuple[NearMiss, ...] = ()
    restarted_at: Time | None = None
    """When the broker restarted, if so lately that unlisted workers may be on their way back."""
    server: ServerFacts | None = None
    activity: Activity | None = None
    """Read only where time may change the verdict."""
    unseen: tuple[Gap, ...] = ()


class Retention(Value):
    """The limits in a `removeOnFail`: how many failed jobs a queue keeps, and for how long."""

    count: Annotated[int, Field(ge=0)] | None = None
    age: Duration | None = None


class JobFacts(Value):
    """What costs too much to learn about every job, and is learnt for a few blockers."""

    ahead: int | None = None
    """About how many jobs a worker will take first."""
    lost: bool = False
    """The job exists, but is in none of its queue's lists."""
    group_paused: bool = False
    """The job's group is paused, though its queue is not."""
    group_limited: bool = False
    """A window of its group's rate limit is open."""
    beyond_search: bool = False
    """The job was not found in its queue's lists, which are too long to search whole."""
    lease_lost: bool = False
    """The job is active, but no worker holds its lease."""
    stall_after: timedelta | None = None
    """Replaces the queue's setting."""
    queue_retention: Retention | None = None
    """Of a failed job: the strictest limits among its queue's latest failed jobs."""
    newer_failures: int | None = None
    """Of a failed job: how many of its queue's failed jobs are newer."""


_NO_QUEUE_FACTS = QueueFacts(unseen=(Gap(kind="queue-not-read"),))
_NO_JOB_FACTS = JobFacts()


class Facts(Value):
    queues: dict[str, QueueFacts] = Field(default_factory=dict)
    jobs: dict[str, JobFacts] = Field(default_factory=dict)

    def of(self, job: Job) -> tuple[QueueFacts, JobFacts]:
        return self.queues.get(job.queue, _NO_QUEUE_FACTS), self.jobs.get(job.key, _NO_JOB_FACTS)

    def stall_limit(self, job: Job) -> timedelta | None:
        queue, own = self.of(job)
        return queue.stall_after and (own.stall_after or queue.stall_after)


class StageTimes(Value):
    """How long the jobs of one queue and name took, in one run of a flow."""

    queue: str
    name: str
    jobs: PositiveInt
    waiting: Duration
    """The longest wait for a worker."""
    running: Duration
    """The longest running time."""
    typical: Duration
    """The median running time."""
    total: Duration | None = None
    """The longest time from the end of a job's dependencies to its own end."""
    retries: Duration | None = None
    delay: Duration | None = None
    failed: Duration | None = None
    unknown: Duration | None = None
    """Like the three before it, the longest time in that phase."""


class EarlierRun(Value):
    stages: tuple[StageTimes, ...] = ()
    duration: Duration | None = None
    by_shape: bool = False
    """Its root had another name, and it was recognised by its queues and shape."""


class Replacement(Value):
    """The copy that a replay made of a flow."""

    key: str
    """That of its root."""
    at: Time


class DroppedAdds(Value):
    """Later adds for which the broker made no job, because of one that it already had."""

    key: str
    """That of the job which was kept."""
    by: Literal["job-id", "deduplication"]
    times: PositiveInt
    last_at: ReadTime
    holds_key: bool = False
    """The job still held its deduplication key."""
    key_expires_at: ReadTime | None = None


class Snapshot(Value):
    source: Source
    captured_at: ReadTime
    """By the broker's clock, where that differs from ours."""
    root: str
    start: str
    """The job that was asked for."""
    jobs: dict[str, InstanceOf[Job]]
    facts: Facts = Facts()
    logs: dict[str, tuple[LogLine, ...]] = Field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    """Findings that only the reader could make, such as a bound that it hit."""
    capped_at: PositiveInt | None = None
    """The `max_jobs` at which reading stopped, if it did."""
    errors_redacted: bool = False
    open_ended: bool = False
    """Jobs that run after the last ones here may have been missed."""
    unsettled: tuple[str, ...] = ()
    """Jobs that kept changing while they were read, and so may disagree with their neighbours."""
    departed: dict[str, Departure] = Field(default_factory=dict)
    """What became of the jobs that earlier readings had, if this one was made from those."""
    earlier_runs: tuple[EarlierRun, ...] = ()
    """Completed runs of the same flow, from a history."""
    replays: tuple[Replacement, ...] = ()
    """The copies that were made of it on this broker, oldest first."""
    dropped_adds: tuple[DroppedAdds, ...] = ()
    """As far as the broker's events show them."""

    @property
    def patience(self) -> timedelta:
        return self.source.patience or PATIENCE
