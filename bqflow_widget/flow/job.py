"""One job, in words that fit every broker."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from bqflow_widget.flow.masking import mask_credentials, mask_lines, masked_repr
from bqflow_widget.flow.stacks import thrown
from bqflow_widget.flow.traces import stored_trace_id

State = Literal[
    "waiting",
    "prioritized",
    "delayed",
    "waiting-children",
    "active",
    "completed",
    "failed",
    "missing",
    "unavailable",
]
Policy = Literal[
    "failParentOnFailure",
    "continueParentOnFailure",
    "ignoreDependencyOnFailure",
    "removeDependencyOnFailure",
]
Problem = Literal["malformed", "unreadable", "cap", "restart", "not-completed"]
ResultStatus = Literal["returned", "no-result", "not-finished", "not-stored", "not-captured"]

# Past these bounds, date arithmetic would overflow.
FIRST_TIME, LAST_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
Time = Annotated[datetime, AwareDatetime, Field(ge=FIRST_TIME, le=LAST_TIME), msgspec.Meta(tz=True)]

BLOCKED: State = "waiting-children"
READY: frozenset[State] = frozenset({"waiting", "prioritized"})
PENDING: frozenset[State] = READY | {"delayed", "active"}
FINISHED: frozenset[State] = frozenset({"completed", "failed"})
QUEUED: frozenset[State] = READY | {"delayed"}
UNSTARTED: frozenset[State] = QUEUED | {BLOCKED}
UNFINISHED: frozenset[State] = UNSTARTED | {"active"}
PRESENT: frozenset[State] = UNFINISHED | FINISHED
ABSENT: frozenset[State] = frozenset({"missing", "unavailable"})

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Value(BaseModel):
    """An immutable value. Times are in UTC; a number given for one is epoch milliseconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", val_temporal_unit="milliseconds")

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """A notebook keeps the repr, so it is masked, while the fields stay exact."""
        for name, value in super().__repr_args__():
            yield name, mask_credentials(value) if isinstance(value, str) else value


class Transition(NamedTuple):
    """The job entered `state`. A tuple, because a large flow holds very many of these."""

    state: str
    at: Time
    error: str | None = None
    attempt: int | None = None
    worker: str | None = None

    def __repr__(self) -> str:
        return masked_repr(self)


class Failure(NamedTuple):
    """One attempt that failed. What the broker did not keep of it is None, or empty."""

    attempt: int | None
    error: str
    stack: tuple[str, ...] = ()
    at: datetime | None = None
    worker: str | None = None

    def __repr__(self) -> str:
        return masked_repr(self._replace(stack=mask_lines(self.stack)))


class LogLine(Value):
    message: str
    at: Time | None = None
    level: str | None = None


class Job(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """A job as it was read. Of a `missing` or `unavailable` one, little but the key is known.

    A struct, because a flow holds up to a million. Its constructor checks nothing: brokers check
    types as they decode, and intern the texts that jobs share.
    """

    key: str
    id: str
    state: State
    queue: str = ""
    name: str = ""

    parent: str | None = None
    children: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    """Jobs that must succeed first, met or not. A child that was let go is not among them."""
    policies: tuple[Policy, ...] = ()
    """What this job's failure does to its parent. A sound job has at most one."""

    data: Any = None
    result: Any = None
    has_result: bool = False
    """Tells a result of null from no result."""
    has_payloads: bool = True
    """False if data and result were left out, by `payloads=False` or by redaction."""
    error: str | None = None
    """Why it failed, or why it is between attempts. Older errors are in `failures`."""
    stack: tuple[str, ...] = ()
    earlier_stacks: tuple[tuple[str, ...], ...] = ()
    """Those of the attempts before, oldest first, where the broker keeps them."""
    gave_up: bool = False
    """Its handler refused any further attempt, as by throwing `UnrecoverableError`."""
    pending_failure: str | None = None
    """A failure that the broker will apply as soon as a worker takes the job."""

    attempts: int = 0
    """Attempts that failed."""
    max_attempts: int = 1
    deferrals: int = 0
    """How often its handler gave it back unfinished, to wait for a time or for children."""
    worker: str | None = None
    """Who ran it last, if the broker recorded that."""
    priority: int = 0
    progress: float = 0
    progress_message: str | None = None
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    """Other options that were set, in the broker's spelling."""

    created_at: Time | None = None
    due_at: Time | None = None
    """When a delay or back-off ends or ended; None if it had neither."""
    retry_at: Time | None = None
    """When the broker will retry this failed job by itself."""
    started_at: Time | None = None
    finished_at: Time | None = None
    heartbeat_at: Time | None = None
    timeline: tuple[Transition, ...] = ()
    timeline_complete: bool = True
    """False if the broker kept only some of the transitions."""

    reason: str | None = None
    """Why the job is `missing` or `unavailable`."""
    problem: Problem | None = None
    """The kind of that reason, for an `unavailable` job. A `missing` one may have `restart`, or
    `not-completed` if the broker shows that it did not go by completing."""
    completed_before_removal: bool = False
    """The job is `missing`, but there is evidence that it succeeded."""
    failed_before_removal: bool = False
    """The job is `missing`, but was seen to fail. Its other fields are as they were last read."""

    @property
    def succeeded(self) -> bool:
        return self.state == "completed" or self.completed_before_removal

    @property
    def has_failed(self) -> bool:
        """True too of a `missing` job whose error its parent or an earlier reading has kept."""
        return self.state == "failed" or (self.state == "missing" and self.error is not None)

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Every failed attempt on record, oldest first."""
        found = _failures_in(self.timeline)
        has_error = bool(self.error or self.stack)
        if not self.timeline:
            # A retry by hand may have started the count again.
            first = self.attempts - has_error - len(self.earlier_stacks) + 1
            for number, stack in enumerate(self.earlier_stacks, first):
                message = thrown(stack).removeprefix("Error: ")
                found.append(Failure(number if number > 0 else None, message, stack))
        if has_error:
            attempt, error = self.attempts or None, self.error or thrown(self.stack)
            # A job that is running again names the worker of this attempt.
            worker = None if self.state == "active" else self.worker
            last = Failure(attempt, error, self.stack, self.ended_at, worker)
            if found and found[-1].at and found[-1].attempt in (attempt, None):
                last = found.pop()._replace(error=error, stack=self.stack)
            found.append(last)
        return tuple(found)

    @property
    def label(self) -> str:
        """The name, or the id of a job without one."""
        return self.name or self.id

    @property
    def trace_id(self) -> str | None:
        """The id of the trace that added the job, from the `traceparent` of BullMQ's telemetry."""
        return stored_trace_id(self.options)

    @property
    def ended_at(self) -> datetime | None:
        """When the job completed or failed, if that is known."""
        return self.finished_at if self.state in FINISHED else None

    @property
    def duration(self) -> timedelta | None:
        """How long the last attempt of a finished job ran."""
        ended = self.ended_at
        return ended - self.started_at if ended and self.started_at else None

    @property
    def result_status(self) -> ResultStatus:
        """Why `result` is what it is: None alone could mean any of these."""
        if not self.has_payloads or self.state == "unavailable":
            return "not-captured"
        if self.has_result:
            return "returned"
        if self.state == "missing":
            return "not-stored"
        return "no-result" if self.state in FINISHED else "not-finished"

    def __repr__(self) -> str:
        return f"Job(key={self.key!r}, name={self.name!r}, queue={self.queue!r}, {self.state})"

    __str__ = __repr__


def _failures_in(timeline: tuple[Transition, ...]) -> list[Failure]:
    found, worker = [], None
    for entry in timeline:
        if entry.state == "active":
            worker = entry.worker
        elif entry.state == "failed":
            found.append(Failure(entry.attempt, entry.error or "", (), entry.at, worker))
    return found


@lru_cache(maxsize=1024)  # Jobs that are added or run together share their times.
def moment(epoch_milliseconds: float) -> datetime:
    """Raises `OverflowError` for one that no date has."""
    return _EPOCH + epoch_milliseconds * _MILLISECOND


def awaits(waiter: Job, job: Job) -> bool:
    return waiter.state == BLOCKED and job.key in waiter.depends_on


def missing_job(key: str, job_id: str) -> Job:
    return Job(key=key, id=job_id, state="missing", reason="the broker no longer has this job")


def unavailable_job(key: str, job_id: str, problem: Problem, reason: str) -> Job:
    return Job(key=key, id=job_id, state="unavailable", problem=problem, reason=reason)
