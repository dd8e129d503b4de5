"""One operation's reads from Bunqueue."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from bqflow_widget.brokers.bunqueue.absences import Absences
from bqflow_widget.brokers.bunqueue.bulk import BulkReads
from bqflow_widget.brokers.bunqueue.completed import completed_sample
from bqflow_widget.brokers.bunqueue.dead_letters import DeadLetters
from bqflow_widget.brokers.bunqueue.facts import FactFinder
from bqflow_widget.brokers.bunqueue.finished_children import without_finished_children
from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.job_queries import BunqueueJobQueries
from bqflow_widget.brokers.bunqueue.job_scan import JobScan
from bqflow_widget.brokers.bunqueue.listing import Listings
from bqflow_widget.brokers.bunqueue.places import Places
from bqflow_widget.brokers.bunqueue.progress_log import ProgressLog
from bqflow_widget.brokers.bunqueue.queue_overviews import QueueOverviews
from bqflow_widget.brokers.bunqueue.replay_marks import read_replays
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.schedulers import read_crons
from bqflow_widget.brokers.bunqueue.search import Searches
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.brokers.bunqueue.suspects import Suspects, queue_names
from bqflow_widget.brokers.bunqueue.waiters import find_blocked_jobs
from bqflow_widget.brokers.bunqueue.wire import parse_logs
from bqflow_widget.errors import BqflowError, BrokerError, JobNotFound, MalformedReply
from bqflow_widget.flow.advice import Message, Phrase
from bqflow_widget.flow.job import Job, LogLine, State
from bqflow_widget.flow.overview.queues import QueueOverview
from bqflow_widget.flow.overview.schedulers import SchedulerSearch
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Activity, Facts, Finding, Gap, Replacement, Source
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.reading import (
    JobQueries,
    Reader,
    SampleRequest,
    ScanPage,
    Search,
    SuspectKind,
)


class BunqueueReader(Reader):
    def __init__(
        self,
        requests: Requests,
        storage: StorageProbe,
        progress: ProgressLog,
        payloads: bool,
        finished: bool,
    ) -> None:
        self._finished = finished
        self._storage = storage
        self.requests = requests
        """For what only Bunqueue is asked: by its writer, creator and administration."""
        self._listings = Listings(requests, payloads=payloads, storage=storage)
        self._bulk = BulkReads(requests, self._listings, payloads, finished)
        self._places = Places(requests, Listings(requests, payloads=payloads, storage=storage))
        self._searches = Searches(requests, self._listings, self._places, self._bulk, storage)
        self._absences = Absences(requests, self._listings, self._bulk.parse)
        self._fact_finder = FactFinder(
            requests, self._listings, self._absences.broker_started_at, progress
        )
        self._overviews = QueueOverviews(requests, self._places, self._fact_finder)
        self._dead_letters = DeadLetters(requests)
        self._suspects = Suspects(
            requests,
            self._places,
            self._bulk,
            self._dead_letters,
            storage,
            self._absences,
        )
        self._last_found: dict[str, Any] = {}

    def source(self, known: Source) -> Source:
        return known.model_copy(update={"rules": self._storage.rules(self.requests)})

    def find(self, job_id: str, queue: str | None) -> Job:
        raw = self._snapshot(job_id)
        job = self._bulk.parse(raw, job_id)
        shown = one_line(job_id, 80)
        if job.state == "unavailable":
            raise MalformedReply(
                f"Job {shown!r} cannot be used: {job.reason}. "
                "Check that the broker is Bunqueue 2.8.59 or later."
            )
        if queue is not None and job.queue != queue:
            raise JobNotFound(
                f"Job {shown!r} is in the queue {one_line(job.queue)!r}, not "
                f"{one_line(queue, 80)!r}. Leave the queue out: the id is enough."
            )
        self._last_found = {job_id: raw}
        self._storage.rules(self.requests)  # They also decide which actions the job allows.
        return self._pruned(self._dead_letters.enrich({job_id: job}))[job_id]

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        return self._pruned(
            self._dead_letters.enrich(self._absences.explained(self._bulk.read(wanted), wanted))
        )

    def later_jobs(self, jobs: Mapping[str, Job]) -> Search:
        if siblings := self._absences.siblings(jobs):
            search = Search(siblings)
        elif (later := self._suspects.later_jobs(jobs)) is not None:
            search = Search(later, self._searches.deleted_step_notes(jobs.values()))
        else:
            search = self._searches.later_jobs(jobs)
        return search._replace(jobs=self._enriched(search.jobs))

    def blocked_jobs(self, key: str) -> Search:
        return find_blocked_jobs(self.requests, key)

    def in_flow(self, job: Job) -> bool:
        return super().in_flow(job) or job.key in self._bulk.chain_steps

    def queue_names(self, only: str | None = None) -> Search:
        return queue_names(self.requests, self._listings, only)

    def suspect_pages(self, queues: Sequence[str], kind: SuspectKind) -> Iterator[ScanPage]:
        return self._suspects.pages(queues, kind)

    def member_pages(
        self,
        most: int,
        queues: Sequence[str] | None = None,
        states: Collection[State] | None = None,
    ) -> Iterator[ScanPage]:
        for page in self._searches.member_pages(most, queues, states):
            yield page._replace(jobs=self._enriched(page.jobs))

    def scan(self, query: JobQuery, most: int) -> Iterator[ScanPage]:
        return JobScan(self.requests, self._listings, self._dead_letters, query).pages(most)

    def completed_sample(self, request: SampleRequest) -> Search:
        return completed_sample(self.requests, self._listings, request)

    def facts(self, pending: Sequence[Job], later: Sequence[Job] = ()) -> Facts:
        return self._fact_finder.gather(pending, later, self.now())

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        return self._fact_finder.activity(pending, patience, self.now())

    def queue_summaries(self, queues: Sequence[str]) -> Sequence[QueueOverview]:
        return self._overviews.read(queues)

    def with_counted_rates(self, queues: Sequence[QueueOverview]) -> Sequence[QueueOverview]:
        return self._overviews.with_counted_rates(queues)

    def schedulers(self, queues: Sequence[str], only: str | None = None) -> SchedulerSearch:
        return read_crons(self.requests, self._listings, self._dead_letters, queues, only)

    def replays(self, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
        return read_replays(self.requests, jobs)

    def logs(self, key: str) -> tuple[LogLine, ...]:
        return self.requests.ask(Request("/jobs/{id}/logs", parse_logs, "GetLogs", id=key))

    def log_length(self, key: str) -> int:
        return len(self.logs(key))

    def raw(self, key: str) -> Any:
        return as_json_data(self._last_found.pop(key, None) or self._snapshot(key))

    def job_queries(self) -> JobQueries:
        return BunqueueJobQueries(self, self.requests)

    def now(self) -> datetime:
        return self.requests.now()

    def notes(self) -> Sequence[Finding]:
        return self.requests.notes

    def _pruned(self, jobs: dict[str, Job]) -> dict[str, Job]:
        return jobs if self._finished else without_finished_children(self.requests, jobs)

    def _enriched(self, jobs: Sequence[Job]) -> list[Job]:
        return list(self._dead_letters.enrich({job.key: job for job in jobs}).values())

    def _snapshot(self, job_id: str) -> Any:
        url = self.requests.settings.url
        raw = self.requests.select_transport_by_job(job_id)
        if isinstance(raw, BrokerError):
            advice = "Try another job of the flow, or tcp=: HTTP fails on a 64-bit integer in data."
            if raw.reason == "Not found":
                advice = f"Check that {url} has no extra path, such as /dashboard."
            raise BrokerError(f"{raw}. {advice}", raw.reason)
        if isinstance(raw, BqflowError):
            raise raw
        if raw is None and re.fullmatch("wf_[0-9a-f]{32}", job_id):
            raise JobNotFound(
                f"{job_id!r} looks like a run of Bunqueue's workflow engine. Such runs are not "
                "flows: the engine keeps them in its own store. Use its getExecution(id)."
            )
        if raw is None:
            raw = self._absences.unindexed({job_id: None}).get(job_id)
        if raw is None:
            raise JobNotFound(
                f"{url} has no job {one_line(job_id, 80)!r}. Check the id and "
                "the broker. The job may have been removed: try another job of its flow.",
                in_python=Message(
                    Phrase("broker.flows()", "`bqflow flows`"), " lists those that are there."
                ),
            )
        return raw
