"""One operation's reads from BullMQ's tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.bullmq.absent_ids import AbsentIds
from bqflow_widget.brokers.bullmq.add_traces import read_dropped_adds
from bqflow_widget.brokers.bullmq.logs import MAX_LOG_LINES, log_from
from bqflow_widget.brokers.bullmq.lookup import whole
from bqflow_widget.brokers.bullmq.postgres import job_scan, places, suspects
from bqflow_widget.brokers.bullmq.postgres.activity import read_activity
from bqflow_widget.brokers.bullmq.postgres.add_traces import PostgresAddTraces
from bqflow_widget.brokers.bullmq.postgres.completed import completed_sample
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.facts import read_facts
from bqflow_widget.brokers.bullmq.postgres.jobs import Jobs
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS, pairs_of
from bqflow_widget.brokers.bullmq.postgres.lookup import key_of
from bqflow_widget.brokers.bullmq.postgres.queries import PostgresQueries
from bqflow_widget.brokers.bullmq.postgres.queue_overviews import read_overviews
from bqflow_widget.brokers.bullmq.postgres.replay_marks import read_replays
from bqflow_widget.brokers.bullmq.postgres.retention import count_newer_failures, read_retention
from bqflow_widget.brokers.bullmq.postgres.schedulers import PostgresSchedulers
from bqflow_widget.brokers.bullmq.postgres.schema import version_notes
from bqflow_widget.brokers.bullmq.postgres.unlisted_children import UnlistedChildren
from bqflow_widget.brokers.bullmq.rows import parse_result
from bqflow_widget.brokers.bullmq.schedulers import read_schedulers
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
    Replacement,
    Retention,
)
from bqflow_widget.protocols.reading import Reader, SampleRequest, ScanPage, Search, SuspectKind

_LOG = f"""
    SELECT line.* FROM {PAIRS}, LATERAL (
        SELECT "row", count(*) OVER () FROM job_log
        WHERE queue = wanted.queue AND job_id = wanted.id ORDER BY idx DESC LIMIT {MAX_LOG_LINES}
    ) line
"""
_LOG_LENGTH = f"""
    SELECT count(*) FROM {PAIRS}, LATERAL (
        SELECT FROM job_log WHERE queue = wanted.queue AND job_id = wanted.id OFFSET 0
    ) line
"""
# With its token, anyone could finish a job in its worker's place.
_RAW = f"SELECT (to_jsonb(job) - 'lock_token')::text FROM {PAIRS} JOIN job USING (queue, id)"


class PostgresReader(Reader):
    def __init__(
        self, reads: Reads, patience: timedelta, *, payloads: bool, finished: bool
    ) -> None:
        self._reads = reads
        self._patience = patience
        self._jobs = Jobs(reads, payloads=payloads, finished=finished)
        self._unlisted = UnlistedChildren(reads, let_go=finished)
        self._has_looked = False

    def instant(self) -> AbstractContextManager[None]:
        return self._reads.instant()

    def find(self, job_id: str, queue: str | None) -> Job:
        absent = AbsentIds(PostgresAddTraces(self._reads), self.read)
        key = key_of(self._reads, job_id, queue, absent)
        return whole(self.read({key: None})[key])

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        return self._jobs.read(wanted)

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        found = self.read(dict.fromkeys(self._unlisted.of(jobs))).values()
        return Search([job for job in found if job.parent in jobs])

    def queue_names(self, only: str | None = None) -> Search:
        return places.queue_names(self._reads, only)

    def suspect_pages(self, queues: Sequence[str], kind: SuspectKind) -> Iterator[ScanPage]:
        return suspects.suspect_pages(self._reads, self._jobs, queues, kind)

    def member_pages(
        self,
        most: int,
        queues: Sequence[str] | None = None,
        states: Collection[State] | None = None,
    ) -> Iterator[ScanPage]:
        return job_scan.member_pages(self._reads, self._jobs, most, queues, states)

    def scan(self, query: JobQuery, most: int) -> Iterator[ScanPage]:
        return job_scan.scan(self._reads, self._jobs, query, most)

    def completed_sample(self, request: SampleRequest) -> Search:
        return completed_sample(self._reads, self._jobs, request)

    def facts(self, pending: Sequence[Job], later: Sequence[Job] = ()) -> Facts:
        if self._has_looked:  # A second look is for what has moved since the first.
            self._reads.end_instant()
        self._has_looked = True
        return read_facts(self._reads, pending, later, self._patience)

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        return read_activity(self._reads, pending, patience)

    def queue_summaries(self, queues: Sequence[str]) -> Sequence[QueueOverview]:
        return read_overviews(self._reads, queues, self._patience)

    def schedulers(self, queues: Sequence[str], only: str | None = None) -> SchedulerSearch:
        storage = PostgresSchedulers(self._reads)
        return read_schedulers(self, self._reads.task, storage, queues, only)

    def failure_retention(self, failed: Sequence[Job]) -> dict[str, Retention]:
        return read_retention(self._reads, failed)

    def newer_failures(self, failed: Sequence[Job]) -> dict[str, int]:
        return count_newer_failures(self._reads, failed)

    def replays(self, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
        return read_replays(self._reads, jobs)

    def dropped_adds(self, jobs: Sequence[Job]) -> tuple[DroppedAdds, ...]:
        return read_dropped_adds(PostgresAddTraces(self._reads), jobs)

    def logs(self, key: str) -> tuple[LogLine, ...]:
        rows = self._reads.rows(_LOG, *pairs_of([key]))
        return log_from([line for line, _ in reversed(rows)], rows[0][1] if rows else 0)

    def log_length(self, key: str) -> int:
        return int(self._reads.rows(_LOG_LENGTH, *pairs_of([key]))[0][0])

    def raw(self, key: str) -> Any:
        """The job's row."""
        rows = self._reads.rows(_RAW, *pairs_of([key]))
        return parse_result(rows[0][0])["result"] if rows else {}

    def job_queries(self) -> PostgresQueries:
        return PostgresQueries(self._reads)

    def now(self) -> datetime:
        return self._reads.now()

    def notes(self) -> Sequence[Finding]:
        schema, server = self._reads.database.address.schema, self._reads.server
        newer = version_notes(schema, server.schema_version)
        return [*self._jobs.notes(), *newer, *server.replica_notes()]
