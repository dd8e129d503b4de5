"""The one interface through which a broker is read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Protocol

from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import BLOCKED, Job, LogLine, State
from bqflow_widget.flow.like_jobs import Period
from bqflow_widget.flow.masking import masked_repr
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import SchedulerSearch
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import (
    Activity,
    DroppedAdds,
    Facts,
    Finding,
    Gap,
    Replacement,
    Retention,
    Source,
    UsualDuration,
)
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


class StreamEvent(NamedTuple):
    """An `Event`, with what a history needs to record a job that it could never read."""

    kind: str
    key: str
    at: datetime
    error: str | None = None
    queue: str = ""
    id: str = ""
    name: str = ""
    """Only where the job was added, and only on BullMQ."""
    waits_for: tuple[str, ...] = ()

    @property
    def event(self) -> Event:
        return Event(self.kind, self.key, self.at, self.error)


class Search(NamedTuple):
    """The jobs that a bounded search found, and what it may have missed."""

    jobs: Sequence[Job] = ()
    notes: Sequence[Finding] = ()
    queues: Sequence[str] = ()
    """The queues that were found, or that were searched where `Backend.events` needs that."""

    @property
    def exhaustive(self) -> bool:
        """A gap that names jobs is about their flows, and not about the search."""
        return not gaps_in(note for note in self.notes if not note.keys)


class ScanPage(NamedTuple):
    """The next part of a scan of jobs. Its numbers count from the scan's start."""

    jobs: Sequence[Job] = ()
    scanned: int = 0
    total: int = 0
    """How many jobs are in the query's queue and states, as far as is known."""
    notes: Sequence[Finding] = ()
    queues: Sequence[str] = ()
    """Queues that no earlier page named, where `Backend.events` needs their names."""


class SampleRequest(NamedTuple):
    """Which completed jobs to pick from."""

    like: Job
    """Any job of their queue."""
    period: Period
    neighbours: int
    """At least so many from before and after the period count too, since a queue may be quiet."""
    most: int

    @property
    def start_ms(self) -> int:
        return round(self.period.start.timestamp() * 1000)

    @property
    def end_ms(self) -> int:
        return round(self.period.end.timestamp() * 1000)


SuspectKind = Literal["failed", "pending", "broken"]

UsualTimes = Callable[[Sequence[Job]], Mapping[str, UsualDuration]]
"""By key, how long jobs like these took before, as far as a history knows."""


MOVED_TOO_FAST = ReadGap.CAP.note(
    "Some jobs could not be listed, or changed state during the search. Search again."
)


def no_such_queue(name: str, queues: Sequence[str]) -> Finding:
    others = listed([one_line(queue, 60) for queue in sorted(queues)], 10) or "none"
    message = f'No queue named "{one_line(name, 60)}" was found. The broker lists {others}.'
    return ReadGap.NO_QUEUES.note(message)


class Ending(NamedTuple):
    succeeded: bool
    error: str | None = None
    removed_by_hand: bool = False
    """A client removed this one job, as opposed to a limit or a clean-up."""


class JobQueries(Protocol):
    """The reads whose answers have the shape that the broker's official client gives them."""

    def to_json(self, job: Job) -> dict[str, Any]: ...

    def as_json(self, job: Job) -> dict[str, Any]: ...

    def dependencies(self, job: Job) -> dict[str, Any]:
        """At least `processed` and `unprocessed`. Every value has a length."""

    def children_values(self, job: Job) -> dict[str, Any]: ...

    def failed_children_values(self, job: Job) -> dict[str, str]: ...

    def ignored_children_failures(self, job: Job) -> dict[str, str]: ...

    def endings(self, gone: Sequence[Job]) -> dict[str, Ending]:
        """How these removed jobs ended, by key, where the broker's recent events still tell."""

    def catch_result(self, job: Job) -> AbstractContextManager[Callable[[], tuple[Any] | None]]:
        """Entered for a wait, since `removeOnComplete` deletes a job with its result.

        The function is called if the job disappears. It gives `(result,)` if it completed.
        """


class Reader(Protocol):
    """One operation's reads, on one thread. A job asked for twice is read twice."""

    def now(self) -> datetime:
        """The time by the broker's clock."""

    def instant(self) -> AbstractContextManager[None]:
        """Where the storage has transactions, the reads inside it all see the same state.

        It ends early at a second call of `facts`, which is made to see what has moved.
        """
        return nullcontext()

    def source(self, known: Source) -> Source:
        """The backend's source, with the rules that only the running broker can show."""
        return known

    def find(self, job_id: str, queue: str | None) -> Job:
        """The job that a user named. Raises unless it can be read whole."""

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        """A fresh job for every key, `missing` or `unavailable` if need be.

        Each key comes with the job that refers to it, if one is known.
        """

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        """Jobs of the same flow that no link points to: later steps, and unlisted children."""

    def blocked_jobs(self, key: str) -> Search:
        """Every blocked job that may wait for more than its children. `key` is any job's."""
        return Search()

    def in_flow(self, job: Job) -> bool:
        """Whether the job itself shows that it belongs to a flow."""
        return bool(job.parent or job.children or job.depends_on or job.state == BLOCKED)

    def queue_names(self, only: str | None = None) -> Search:
        """Every queue, or `only` that one, which needs no search if it exists."""

    def likely_queues(self) -> Sequence[str]:
        """Where `queue_names` will take long: some queues that are known at once."""
        return ()

    def suspect_pages(self, queues: Sequence[str], kind: SuspectKind) -> Iterator[ScanPage]:
        """Jobs of these queues, in a flow or not, by cursor. It may give more, but never fewer.

        - failed: every failed job, newest first, with the queues taking turns.
        - pending: every active job, and the representatives of each queue: both ends of each list
          or group of ready jobs, the delayed job that is due first, and a blocked job.
        - broken: the jobs that can be wrong in a healthy queue: blocked with nothing to wait for,
          waiting for a job that is missing or lost, in a cycle, marked to fail, lost, past a ttl,
          due after a deadline, without its parent, or unreadable.
        """

    def member_pages(
        self,
        most: int,
        queues: Sequence[str] | None = None,
        states: Collection[State] | None = None,
    ) -> Iterator[ScanPage]:
        """Jobs that belong to some flow, blocked ones first, among about `most` scanned.

        The iterator is a cursor: it reads on only when asked, and a page's size has a bound.
        A job that moves may come twice. Any page may report a gap, so only a scan that was
        read to its end can be whole.
        """

    def changed_member_pages(
        self, most: int, since: datetime, known: Iterable[str]
    ) -> Iterator[ScanPage]:
        """As `member_pages`, but it may leave out the jobs that completed before `since`.

        It still gives those whose keys are among the first `most` of `known`.
        """
        return self.member_pages(most)

    def scan(self, query: JobQuery, most: int) -> Iterator[ScanPage]:
        """Up to `most` jobs of the query's queue and states, roughly from the newest.

        The caller decides what matches. A job that cannot, as `query.clues` may show, can be
        left out of its page and only counted.
        """

    def completed_sample(self, request: SampleRequest) -> Search:
        """Picked at random, and without reading the newer jobs, however many there are."""

    def facts(self, pending: Sequence[Job], later: Sequence[Job] = ()) -> Facts:
        """Why these ready, delayed and active jobs may not be moving, and their queues' state.

        Of `later` jobs, only the queues are read.
        """

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        """What the workers of these jobs' queues have done lately. Ask for `facts` first."""

    def queue_summaries(self, queues: Sequence[str]) -> Sequence[QueueOverview]:
        """Each one's counts, facts and rates. Its oldest ready job is among the suspects."""

    def with_counted_rates(self, queues: Sequence[QueueOverview]) -> Sequence[QueueOverview]:
        """Adds to `queue_summaries` the rates that take a second look, some time later."""
        return queues

    def schedulers(self, queues: Sequence[str], only: str | None = None) -> SchedulerSearch:
        """Those of these queues, or `only` those that a user means by this id."""

    def failure_retention(self, failed: Sequence[Job]) -> dict[str, Retention]:
        """By queue, given one failed job of each: the limits that its latest failures apply."""
        return {}

    def newer_failures(self, failed: Sequence[Job]) -> dict[str, int]:
        """By key, how many failed jobs of the same queue are newer."""
        return {}

    def replays(self, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
        """By key, for those of these jobs whose flow was replayed on this broker: the copies."""

    def dropped_adds(self, jobs: Sequence[Job]) -> tuple[DroppedAdds, ...] | None:
        """The later adds that these jobs made the broker drop. None if it keeps no record."""
        return None

    def logs(self, key: str) -> tuple[LogLine, ...]: ...

    def log_length(self, key: str) -> int:
        """How many lines the job's log has, which may be more than `logs` gives."""

    def raw(self, key: str) -> Any:
        """The broker's own record of the job, as JSON data."""

    def job_queries(self) -> JobQueries:
        """They share this reader's task."""

    def notes(self) -> Sequence[Finding]:
        """What the user should know about how these reads went."""


class EventStream(Protocol):
    has_every_queue: bool
    """Whether it also follows the queues that were not asked for, and those yet to be made."""

    def __iter__(self) -> Iterator[StreamEvent]:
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
        return 0.0

    def reader(self, task: Task, *, payloads: bool = True, finished: bool = True) -> Reader:
        """Without `finished`, a parent's links may leave out the children that have succeeded."""

    def events(self, queues: Collection[str], since: datetime | None = None) -> EventStream:
        """Subscribes before it returns. Where past events are kept, it starts at `since`."""

    def checks(self, task: Task) -> Iterable[Check]:
        """For `doctor`. It changes nothing. An error that it raises becomes the last check."""

    def close(self) -> None: ...
