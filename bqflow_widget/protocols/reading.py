"""What a broker must provide for its flows to be loaded, listed and watched."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Protocol

from bqflow_widget.flow.job import Job, LogLine
from bqflow_widget.flow.masking import masked_repr
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Activity, Facts, Finding, Gap, Replacement, Source
from bqflow_widget.flow.wording import listed, one_line
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.task import Task


class Event(NamedTuple):
    """A hint that a job changed. What is true now is found by reading it again."""

    kind: str
    """Such as "active", "completed" or "failed", with no prefix."""
    key: str
    """Empty if the event is about a queue or a worker."""
    at: datetime
    error: str | None = None

    def __repr__(self) -> str:
        return masked_repr(self)


class Search(NamedTuple):
    """The jobs that a bounded search found, and what it may have missed."""

    jobs: Sequence[Job] = ()
    notes: Sequence[Finding] = ()
    exhaustive: bool = True
    queues: Sequence[str] = ()
    """Every queue that `flow_members` found, where `Backend.events` needs their names."""


class ScanPage(NamedTuple):
    """The next part of a scan of jobs. Its numbers count from the scan's start."""

    jobs: Sequence[Job] = ()
    scanned: int = 0
    total: int = 0
    """How many jobs are in the query's queue and states, as far as is known."""
    notes: Sequence[Finding] = ()


MOVED_TOO_FAST = Finding(
    code="cap",
    severity="warning",
    message="Some jobs could not be listed, or moved faster than they were. Search again.",
)


def no_such_queue(name: str, queues: Sequence[str]) -> Finding:
    others = listed([one_line(queue, 60) for queue in sorted(queues)], 10) or "none"
    message = f'No queue named "{one_line(name, 60)}" was found. The broker lists {others}.'
    return Finding(code="no-queues", severity="warning", message=message)


class Reader(Protocol):
    """One operation's reads, on one thread. A job asked for twice is read twice."""

    def find(self, job_id: str, queue: str | None) -> Job:
        """The job that a user named. Raises unless it can be read whole."""

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        """A fresh job for every key, `missing` or `unavailable` if need be.

        Each key comes with the job that refers to it, if one is known.
        """

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        """Jobs of the same flow that no link points to: later steps, and unlisted children."""

    def flow_members(self, limit: int) -> Search:
        """Jobs that belong to some flow, blocked ones first, among up to `limit` scanned."""

    def scan(self, query: JobQuery, most: int) -> Iterator[ScanPage]:
        """Up to `most` jobs of the query's queue and states, roughly from the newest.

        The caller decides what matches. A job that cannot, as `query.clues` may show, can be
        left out of its page and only counted.
        """

    def facts(self, pending: Sequence[Job], later: Sequence[Job] = ()) -> Facts:
        """Why these ready, delayed and active jobs may not be moving, and their queues' state.

        Of `later` jobs, only the queues are read.
        """

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        """What the workers of these jobs' queues have done lately. Ask for `facts` first."""

    def replays(self, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
        """By key, for those of these jobs whose flow was replayed on this broker: the copies."""

    def logs(self, key: str) -> tuple[LogLine, ...]: ...

    def raw(self, key: str) -> Any:
        """The broker's own record of the job, as JSON data."""

    def now(self) -> datetime:
        """The time by the broker's clock."""

    def notes(self) -> Sequence[Finding]:
        """What the user should know about how these reads went."""


class EventStream(Protocol):
    def __iter__(self) -> Iterator[Event]:
        """Blocks between events. Ends when closed; raises if the connection is lost."""

    def close(self) -> None:
        """Ends the iteration promptly, from any thread."""


class Backend(Protocol):
    """A connection's settings and sockets. Making one does no I/O; threads may share it."""

    @property
    def source(self) -> Source: ...

    @property
    def has_credentials(self) -> bool: ...

    @property
    def budget_spent(self) -> float:
        """The seconds' worth of the request budget used so far; a watcher paces itself by it."""

    def reader(self, task: Task, *, payloads: bool = True, finished: bool = True) -> Reader:
        """Without `finished`, a parent's links may leave out the children that have succeeded."""

    def events(self, queues: Collection[str]) -> EventStream:
        """Subscribes before it returns. Events of other queues may come too."""

    def checks(self, task: Task) -> Iterable[Check]:
        """For `doctor`. It changes nothing. An error that it raises becomes the last check."""

    def close(self) -> None: ...
