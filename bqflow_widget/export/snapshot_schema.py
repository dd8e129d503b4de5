"""What a snapshot file holds, in the current version. `docs/snapshot-format.md` describes it.

Each record is stored for the model of the same name. A field that a model has and its record
lacks is not saved. A file leaves out defaults, so a new field with a default is absent from
older files, and needs no upgrade.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from bqflow_widget.flow.job import Policy, Problem, State, Value
from bqflow_widget.flow.snapshot import Departure, GapKind, JobLoss, Limiter, Severity, Stranding

VERSION = 4

# Past these bounds, date arithmetic would overflow.
_FIRST, _LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
Time = Annotated[AwareDatetime, Field(ge=_FIRST, le=_LAST)]
Now = Annotated[AwareDatetime, Field(ge=_FIRST.replace(year=1970), lt=_FIRST.replace(year=9000))]
Lifetime = Annotated[timedelta, Field(ge=timedelta(), lt=timedelta(days=36500))]
# State, time, error, attempt and worker, without trailing nulls.
Transition = Annotated[
    tuple[str, Time]
    | tuple[str, Time, str | None]
    | tuple[str, Time, str | None, int | None]
    | tuple[str, Time, str | None, int | None, str | None],
    Field(union_mode="left_to_right"),
]


class Job(Value):
    key: str
    id: str
    state: State
    queue: str = ""
    name: str = ""
    parent: str | None = None
    children: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    policies: tuple[Policy, ...] = ()
    data: Any = None
    result: Any = None
    has_result: bool = False
    has_payloads: bool = True
    error: str | None = None
    stack: tuple[str, ...] = ()
    earlier_stacks: tuple[tuple[str, ...], ...] = ()
    gave_up: bool = False
    pending_failure: str | None = None
    attempts: int = 0
    max_attempts: int = 1
    deferrals: int = 0
    worker: str | None = None
    priority: int = 0
    progress: float = 0
    progress_message: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    created_at: Time | None = None
    due_at: Time | None = None
    retry_at: Time | None = None
    started_at: Time | None = None
    finished_at: Time | None = None
    heartbeat_at: Time | None = None
    timeline: tuple[Transition, ...] = ()
    timeline_complete: bool = True
    reason: str | None = None
    problem: Problem | None = None
    completed_before_removal: bool = False


class LogLine(Value):
    message: str
    at: Time | None = None
    level: str | None = None


class Finding(Value):
    code: str
    severity: Severity
    message: str
    keys: tuple[str, ...] = ()


class Rules(Value):
    blocked_lifetime: Lifetime | None = None
    active_lifetime: Lifetime | None = None
    can_detach_failed: bool = False
    can_resume: bool = False
    removal_hides_success: bool = False
    retry_needs_children: bool = False
    enforces_ttl: bool = False
    ignores_timeout: bool = False
    stall_uses_attempt: bool = False
    locks_failed_data: bool = False
    stores_types: bool = False
    workers_can_park: bool = False
    workers_always_listed: bool = False
    loses_jobs_by: JobLoss | None = None
    strands_jobs_by: Stranding | None = None


class Source(Value):
    kind: str
    address: str
    rules: Rules = Rules()
    patience: Lifetime | None = None


class Worker(Value):
    id: str
    name: str = ""
    last_seen: Time | None = None
    connected_at: Time | None = None


class NearMiss(Value):
    queue: str | None = None
    prefix: str | None = None
    database: int | None = None


class Run(Value):
    name: str = ""
    started_at: Time
    abandoned: bool = False
    progress_mark: int | None = None
    progressed_at: Time | None = None


class Usual(Value):
    jobs: int
    slowest: Lifetime


class Activity(Value):
    read_at: Now
    moved_at: Time | None = None
    traced_from: Time | None = None
    untraced: int = 0
    conclusive: bool = False
    moving: bool = False
    per_minute: Annotated[float, Field(gt=0, lt=1e12)] | None = None
    runs: dict[str, Run] = Field(default_factory=dict)
    usual: dict[str, Usual] = Field(default_factory=dict)


class Gap(Value):
    kind: GapKind
    error: str = ""


class RateLimit(Value):
    limiter: Limiter
    jobs: int = 0
    period: timedelta = timedelta()


class QueueFacts(Value):
    paused: bool | None = None
    workers: tuple[Worker, ...] | None = None
    ready: int | None = None
    active: int | None = None
    rate_limit: RateLimit | None = None
    rate_limited: bool = False
    concurrency: int | None = None
    stall_after: timedelta | None = None
    checks_stalls: bool | None = None
    finished: int | None = None
    near_misses: tuple[NearMiss, ...] = ()
    restarted_at: Time | None = None
    activity: Activity | None = None
    unseen: tuple[Gap, ...] = ()


class JobFacts(Value):
    ahead: int | None = None
    lost: bool = False
    group_paused: bool = False
    lease_lost: bool = False
    stall_after: timedelta | None = None


class Facts(Value):
    queues: dict[str, QueueFacts] = Field(default_factory=dict)
    jobs: dict[str, JobFacts] = Field(default_factory=dict)


class StageTimes(Value):
    queue: str
    name: str
    jobs: Annotated[int, Field(ge=1)]
    waiting: Lifetime
    running: Lifetime
    typical: Lifetime


class EarlierRun(Value):
    stages: tuple[StageTimes, ...] = ()


class Replacement(Value):
    key: str
    at: Time


class Snapshot(Value):
    """The document, but for its `format`, `version` and list of `jobs`."""

    source: Source
    captured_at: Now
    root: str
    start: str
    facts: Facts = Facts()
    logs: dict[str, tuple[LogLine, ...]] = Field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    capped_at: Annotated[int, Field(ge=1)] | None = None
    errors_redacted: bool = False
    open_ended: bool = False
    unsettled: tuple[str, ...] = ()
    departed: dict[str, Departure] = Field(default_factory=dict)
    earlier_runs: tuple[EarlierRun, ...] = ()
    replays: tuple[Replacement, ...] = ()
