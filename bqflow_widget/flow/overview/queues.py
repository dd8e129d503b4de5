"""One queue, as the overview shows it."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import READY, Job, State, Time, Value
from bqflow_widget.flow.snapshot import Count, QueueFacts, RateLimit, ReadTime
from bqflow_widget.flow.wording import count, one_line, span

COUNTED_STATES: tuple[State, ...] = (
    *("waiting", "prioritized", "delayed", "waiting-children"),
    *("active", "completed", "failed"),
)

_Rate = Annotated[float, Field(ge=0, lt=1e12)]
_MILLISECOND = timedelta(milliseconds=1)


class QueueOverview(Value):
    """None always means "could not be seen", except for a limit, which may not be set."""

    name: str
    read_at: ReadTime
    counts: dict[State, Count] = Field(default_factory=dict)
    """Empty if the queue could not be read."""
    facts: QueueFacts = QueueFacts()
    oldest_ready_at: Time | None = None
    added_per_minute: _Rate | None = None
    """Jobs that keep becoming ready. A single burst does not count."""
    finished_per_minute: _Rate | None = None

    @property
    def workers(self) -> int | None:
        return None if self.facts.workers is None else len(self.facts.workers)

    @property
    def paused(self) -> bool | None:
        return self.facts.paused

    @property
    def ready(self) -> int:
        return sum(self.counts.get(state, 0) for state in READY)

    @property
    def oldest_ready(self) -> timedelta | None:
        """How long the oldest ready job has waited for a worker. None if no job is ready."""
        since = self.oldest_ready_at
        return max(timedelta(), self.read_at - since) if since else None

    @property
    def rate_limit(self) -> RateLimit | None:
        return self.facts.rate_limit

    @property
    def concurrency(self) -> int | None:
        """The limit for the whole queue. Each worker has its own too, which no broker stores."""
        return self.facts.concurrency

    @property
    def limits(self) -> str:
        """Such as "10 per 1 min, 5 at a time"."""
        words = [_rate_words(self.rate_limit)] if self.rate_limit else []
        words += [f"{self.concurrency:,} at a time"] if self.concurrency else []
        return ", ".join(words)

    def row(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **{state.replace("-", "_"): self.counts.get(state) for state in COUNTED_STATES},
            "workers": self.workers,
            "paused": self.paused,
            "limits": self.limits,
            "oldest_ready": self.oldest_ready,
            "added_per_minute": self.added_per_minute,
            "finished_per_minute": self.finished_per_minute,
        }

    def __repr__(self) -> str:
        parts = [f"{number:,} {state}" for state, number in self.counts.items() if number]
        parts = parts or ["no jobs" if self.counts else "not read"]
        parts += [] if self.workers is None else [count(self.workers, "worker")]
        parts += ["paused"] if self.paused else []
        return f"QueueOverview({one_line(self.name, 60)}: {', '.join(parts)})"

    __str__ = __repr__


def with_oldest_ready(
    queues: Iterable[QueueOverview], jobs: Iterable[Job]
) -> tuple[QueueOverview, ...]:
    """`jobs` has the first job of each line. A parent's children show when it became ready."""
    known = {job.key: job for job in jobs}
    ready = grouped((job for job in known.values() if job.state in READY), lambda job: job.queue)

    def with_oldest(queue: QueueOverview) -> QueueOverview:
        times = (ready_since(job, queue.read_at, known) for job in ready.get(queue.name, ()))
        oldest = min(filter(None, times), default=None) if queue.ready else None
        return queue.model_copy(update={"oldest_ready_at": oldest})

    return tuple(map(with_oldest, queues))


def ready_since(job: Job, now: datetime, others: Mapping[str, Job]) -> datetime | None:
    """When a job that has not started became ready, or will."""
    times = [job.created_at, job.due_at, job.started_at, *(step.at for step in job.timeline[-1:])]
    times += [others[key].ended_at for key in job.depends_on if key in others]
    # BullMQ forgets the due time when a delay ends. A promoted job has not waited that long.
    delay, age = job.options.get("delay"), now - (job.created_at or now)
    if isinstance(delay, int | float) and 0 < delay < age / _MILLISECOND:
        times.append(now - age + delay * _MILLISECOND)
    return max(filter(None, times), default=None)


def _rate_words(limit: RateLimit) -> str:
    if limit.limiter == "manual":
        return f"rate-limited for {span(limit.period)}"
    if limit.limiter == "worker":
        return "a worker's limiter"
    return f"{limit.jobs:,} per {span(limit.period).replace('.0 ', ' ')}"
