"""One thing that is wrong on a broker, as a value."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.schedulers import Scheduler
from bqflow_widget.flow.verdict.values import Cause, ErrorGroup, Remedy, Status

_ROW_FIELDS = (
    *("id", "status", "cause", "queue", "headline", "detail", "hint", "count", "at_least"),
    *("first_seen", "last_seen", "ongoing", "expires_at"),
)


@dataclass(frozen=True, kw_only=True, repr=False)
class ProblemSummary:
    """A cause and a queue, and for failures an error."""

    id: str
    """The same for this problem in any overview."""
    cause: Cause
    status: Status
    """`failed`, `stuck` or `unknown`, as for the worst of its flows and jobs."""
    queue: str | None
    """None for a fault of the server that several queues share."""
    headline: str
    detail: str
    remedies: tuple[Remedy, ...]
    count: int
    """Of jobs, whether or not each was read. For the cause `scheduler`, of schedulers."""
    captured_at: datetime
    last_seen: datetime | None
    """The latest failure. For other causes, the time of the reading."""
    first_seen: datetime | None = None
    """None where the broker does not record when it began."""
    at_least: bool = False
    """Reading stopped early, so `count` may be too low."""
    ongoing: bool = True
    """False for failures that have stopped coming. Those jobs still need a retry."""
    may_pass: bool = False
    """It may end with no help, as when workers come back after a redeploy."""
    error: ErrorGroup | None = None
    evidence: tuple[str, ...] = ()
    failure_times: tuple[datetime, ...] = ()
    """Oldest first."""
    expires_at: datetime | None = None
    """When the broker will delete the first of its flows."""
    members: tuple[Job, ...] = ()
    """Its jobs as far as they were read, without their data."""
    roots: tuple[str, ...] = ()
    """Of the flows that it blocks, as far as they were read."""
    schedulers: tuple[Scheduler, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(job.key for job in self.members)

    @property
    def hint(self) -> str:
        """The first thing to do."""
        return self.remedies[0].text if self.remedies else ""

    def row(self) -> dict[str, Any]:
        """Flat values, for a table or for JSON."""
        return {
            **{name: getattr(self, name) for name in _ROW_FIELDS},
            "error": self.error and self.error.message,
            "error_group": self.error and self.error.id,
            "flows": len(self.roots),
        }

    def __repr__(self) -> str:
        return f"Problem({self.cause}: {self.headline})"
