"""One operation's reads from BullMQ."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.absent_ids import AbsentIds
from bqflow_widget.brokers.bullmq.add_traces import read_dropped_adds
from bqflow_widget.brokers.bullmq.logs import MAX_LOG_LINES, log_from
from bqflow_widget.brokers.bullmq.lookup import whole
from bqflow_widget.brokers.bullmq.redis.add_traces import RedisAddTraces, without_made_up_ids
from bqflow_widget.brokers.bullmq.redis.completed import completed_sample
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.facts import FactFinder
from bqflow_widget.brokers.bullmq.redis.job_scan import JobScan
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames, queue_key
from bqflow_widget.brokers.bullmq.redis.known_queues import KnownQueues, LastSearch
from bqflow_widget.brokers.bullmq.redis.lookup import Lookup
from bqflow_widget.brokers.bullmq.redis.member_scan import (
    MemberKeys,
    changed_member_pages,
    member_pages,
)
from bqflow_widget.brokers.bullmq.redis.queries import BullMQQueries
from bqflow_widget.brokers.bullmq.redis.queue_overviews import read_overviews
from bqflow_widget.brokers.bullmq.redis.replay_marks import read_replays
from bqflow_widget.brokers.bullmq.redis.replication import NOTES, Role, role_of
from bqflow_widget.brokers.bullmq.redis.retention import count_newer_failures, read_retention
from bqflow_widget.brokers.bullmq.redis.schedulers import RedisSchedulers
from bqflow_widget.brokers.bullmq.redis.server import Caller, Server
from bqflow_widget.brokers.bullmq.redis.suspects import Suspects
from bqflow_widget.brokers.bullmq.redis.unlisted_children import UnlistedChildren
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.brokers.bullmq.schedulers import read_schedulers
from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.job import Job, LogLine, State
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import SchedulerSearch
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import (
    Activity,
    DroppedAdds,
    Facts,
    Finding,
    Gap,
    QueueFacts,
    Replacement,
    Retention,
)
from bqflow_widget.protocols.reading import Reader, SampleRequest, ScanPage, Search, SuspectKind
from bqflow_widget.protocols.task import Task

_JSON_FIELDS = ("data", "opts", "parent", "progress", "returnvalue", "stacktrace")


class _ClockAndRole(NamedTuple):
    clock_ahead: timedelta
    role: Role


class BullMQReader(Reader):
    def __init__(
        self,
        server: Server,
        prefix: str,
        last_search: LastSearch,
        task: Task,
        *,
        payloads: bool,
        finished: bool,
    ) -> None:
        self._caller = Caller(server, task)
        self._names = KeyNames(self._caller, prefix)
        self._known = KnownQueues(self._caller, self._names, last_search)
        self._finished = finished
        self._unlisted = UnlistedChildren(self._caller, self._names)
        self._jobs = Jobs(self._caller, self._names, payloads=payloads, finished=finished)

    def find(self, job_id: str, queue: str | None) -> Job:
        absent = AbsentIds(RedisAddTraces(self._caller, self.now), self.read)
        key = Lookup(self._caller, self._names, absent).key_of(job_id, queue)
        return whole(self.read({key: None})[key])

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        return self._jobs.read(wanted)

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        keys = self._unlisted.siblings(jobs)
        if self._finished:
            keys += self._unlisted.let_go(jobs)
        found = self.read(dict.fromkeys(keys)).values() if keys else ()
        return Search([job for job in found if _is_unlisted_child(job, jobs)])

    def queue_names(self, only: str | None = None) -> Search:
        keys, notes = self._known.find(only)
        return Search((), notes, [self._names.queue_name(key) for key in keys])

    def likely_queues(self) -> list[str]:
        return [self._names.queue_name(key) for key in self._known.likely(self.now())]

    def suspect_pages(self, queues: Sequence[str], kind: SuspectKind) -> Iterator[ScanPage]:
        keys = self._known.keys_of(queues)
        return Suspects(self._caller, self._names, self._jobs, self._known, keys).pages(kind)

    def member_pages(
        self,
        most: int,
        queues: Sequence[str] | None = None,
        states: Collection[State] | None = None,
    ) -> Iterator[ScanPage]:
        keys, notes = (
            self._known.find(None) if queues is None else (self._known.keys_of(queues), [])
        )
        members = MemberKeys(self._caller, keys, most, states)
        yield from member_pages(members, self._names, self._jobs, notes)

    def changed_member_pages(
        self, most: int, since: datetime, known: Iterable[str]
    ) -> Iterator[ScanPage]:
        keys, notes = self._known.find(None)
        members = MemberKeys(self._caller, keys, most)
        return changed_member_pages(members, self._names, self._jobs, notes, since, known)

    def scan(self, query: JobQuery, most: int) -> Iterator[ScanPage]:
        return JobScan(self._caller, self._names, self._jobs, query).pages(self._known, most)

    def completed_sample(self, request: SampleRequest) -> Search:
        return completed_sample(self._caller, self._names, self._jobs, request)

    def facts(self, pending: Sequence[Job], later: Sequence[Job] = ()) -> Facts:
        finder = FactFinder(self._caller, self._names.prefix, self.now())
        if (role := self._clock_and_role.role).is_current:
            return finder.facts(pending, later)
        unseen = (Gap(kind="other", error=NOTES[role].message),)
        queues = {
            name: QueueFacts(unseen=unseen, server=finder.server(queue_key(job), name))
            for name, job in {job.queue: job for job in (*pending, *later)}.items()
        }
        return Facts(queues=queues)

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        return FactFinder(self._caller, self._names.prefix, self.now()).activity(pending, patience)

    def queue_summaries(self, queues: Sequence[str]) -> Sequence[QueueOverview]:
        keys = {self._names.queue_name(key): key for key in self._known.keys_of(queues)}
        return read_overviews(self, self._caller, keys)

    def schedulers(self, queues: Sequence[str], only: str | None = None) -> SchedulerSearch:
        storage = RedisSchedulers(self._caller, self._names, self._known)
        return read_schedulers(self, self._caller.task, storage, queues, only)

    def failure_retention(self, failed: Sequence[Job]) -> dict[str, Retention]:
        return read_retention(self._caller, failed)

    def newer_failures(self, failed: Sequence[Job]) -> dict[str, int]:
        return count_newer_failures(self._caller, failed)

    def replays(self, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
        return read_replays(self._caller, self._names.prefix, jobs)

    def dropped_adds(self, jobs: Sequence[Job]) -> tuple[DroppedAdds, ...]:
        traces = RedisAddTraces(self._caller, self.now)
        return read_dropped_adds(traces, without_made_up_ids(self._caller, jobs))

    def logs(self, key: str) -> tuple[LogLine, ...]:
        logs = f"{key}:logs"
        total, lines = self._caller.ask(key, [("LLEN", logs), ("LRANGE", logs, -MAX_LOG_LINES, -1)])
        if isinstance(total, Refusal) or isinstance(lines, Refusal):
            return ()
        return log_from(lines, total)

    def log_length(self, key: str) -> int:
        return int(self._caller.one("LLEN", f"{key}:logs"))

    def raw(self, key: str) -> Any:
        """The job's hash, with the fields that hold JSON parsed."""
        return {
            field: parse_result(text).get("result", text) if field in _JSON_FIELDS else text
            for field, text in sorted(self._caller.hash(key).items())
        }

    def job_queries(self) -> BullMQQueries:
        return BullMQQueries(self._caller)

    def now(self) -> datetime:
        return self._clock_and_role.clock_ahead + datetime.now(UTC)

    def notes(self) -> Sequence[Finding]:
        notes = self._jobs.notes()
        with suppress(BrokerUnavailable):  # What was read before Redis went away still counts.
            notes += filter(None, [NOTES.get(self._clock_and_role.role)])
        return notes

    @cached_property
    def _clock_and_role(self) -> _ClockAndRole:
        def ask(connection: NodeConnection) -> _ClockAndRole:
            (time,) = connection.ask_with_hello([("TIME",)])
            theirs = ours = datetime.now(UTC)
            if not isinstance(time, Refusal):
                theirs = datetime.fromtimestamp(int(time[0]) + int(time[1]) / 1e6, UTC)
            return _ClockAndRole(theirs - ours, role_of(connection))

        return self._caller.run_anywhere(ask)


def _is_unlisted_child(job: Job, jobs: Mapping[str, Job]) -> bool:
    """Not one of an earlier parent with the same id, nor one that was added a moment ago."""
    if (parent := jobs.get(job.parent or "")) is None:
        return False
    return parent.state == "missing" or "removeDependencyOnFailure" in job.policies
