"""Looks twice at jobs that read as gone, since the broker's housekeeping can make them seem so."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob, stored_job
from bqflow_widget.brokers.bunqueue.listing import Listings, Window
from bqflow_widget.brokers.bunqueue.request import LISTING, Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.job import BLOCKED, Job, moment

# Past 100,000 jobs, a sweep takes blocked ones out of the index, and they stay out as it shrinks.
_CROWDED = 50_000
_MOST_BLOCKED = 20_000
_FLOW_SPAN_MS = 2000


class _Stats(NamedTuple):
    started_at: datetime
    jobs: int
    completed_adds_up: bool
    """As many jobs have completed since its start as it holds."""


class Absences:
    def __init__(
        self, requests: Requests, listings: Listings, parse: Callable[[StoredJob, str], Job]
    ) -> None:
        self._requests, self._listings, self._parse = requests, listings, parse
        self._searched_below: set[str] = set()
        self.may_be_blocked: Callable[[str], bool] = lambda _: True
        """False for a key that a listing of every blocked job did not have."""

    def broker_started_at(self) -> datetime | None:
        return self._stats.started_at if self._stats else None

    def explained(self, found: dict[str, Job], wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        """With the blocked jobs that only a listing shows, and what is known of the others' end."""
        gone = [key for key, job in found.items() if job.state == "missing" and not job.succeeded]
        if not gone or self._stats is None:
            return found
        listed = self.unindexed({key: wanted[key] for key in gone if self.may_be_blocked(key)})
        for key in gone:
            waiter = wanted[key]
            if key in listed:
                found[key] = self._parse(listed[key], key)
            elif waiter is None or waiter.parent == key:
                continue
            elif self._is_from_before_restart(waiter):
                reason = "the broker no longer has this job, and has restarted since it was added"
                found[key] = replace(found[key], problem="restart", reason=reason)
            elif waiter.state == BLOCKED and self.holds_all_completed:
                reason = "the broker no longer has this job, and has removed none that completed"
                update = {"problem": "not-completed", "reason": reason}
                found[key] = replace(found[key], **update)
        return found

    def unindexed(self, wanted: Mapping[str, Job | None]) -> dict[str, StoredJob]:
        """Those that are blocked and will still run, though the broker denies their ids."""
        if not wanted or self._stats is None or self._stats.jobs < _CROWDED:
            return {}
        relatives = list(wanted.values())
        window = _around(filter(None, relatives)) if all(relatives) else Window()

        def blocked(queue: str) -> list[StoredJob]:
            size = self._listings.counts(queue).get(BLOCKED, 0)
            pages = self._listings.scan(queue, BLOCKED, size, window, most=_MOST_BLOCKED)
            return [
                stored for page in (pages if size else ()) for stored in page if stored.id in wanted
            ]

        return {stored.id: stored for own in self._across(blocked) for stored in own}

    def siblings(self, jobs: Mapping[str, Job]) -> list[Job]:
        """The other children of parents that are gone, to which no link leads any more."""
        orphans = [
            job
            for job in jobs.values()
            if job.parent and (parent := jobs.get(job.parent)) and parent.state == "missing"
        ]
        parents = {job.parent for job in orphans if job.parent} - self._searched_below
        if not parents:
            return []
        self._searched_below |= parents
        window = _around(orphans)

        def children(queue: str) -> list[StoredJob]:
            pages = self._listings.within(queue, window, window)
            return [stored for page in pages for stored in page if stored.parent_id in parents]

        found = [stored for own in self._across(children) for stored in own]
        return [self._parse(stored, stored.id) for stored in found if stored.id not in jobs]

    def _across(self, work: Callable[[str], list[StoredJob]]) -> Iterator[list[StoredJob]]:
        try:
            queues = self._requests.queues()
        except FAILED_READ:
            return iter(())
        return self._listings.across(work, queues)

    def _is_from_before_restart(self, job: Job) -> bool:
        added = max(filter(None, [job.created_at, *(s.at for s in job.timeline[:1])]), default=None)
        return bool(added and self._stats and added < self._stats.started_at)

    @cached_property
    def holds_all_completed(self) -> bool:
        """Jobs that it recovered at its start would make up for as many that it has removed."""
        if not (self._stats and self._stats.completed_adds_up):
            return False
        try:
            asked = {queue: _oldest_completed(queue) for queue in self._requests.queues()}
        except FAILED_READ:
            return False
        return all(
            isinstance(oldest, list) and all(made >= self._stats.started_at for made in oldest)
            for oldest in self._requests.ask_all(asked).values()
        )

    @cached_property
    def _stats(self) -> _Stats | None:
        def pick(reply: Any) -> _Stats:
            stats = reply["stats"]
            states = ("waiting", "prioritized", "delayed", "active", "completed", "dlq", BLOCKED)
            started_at = asked_at - timedelta(milliseconds=stats["uptime"])
            jobs = sum(int(stats.get(state, 0)) for state in states)
            return _Stats(started_at, jobs, stats.get("totalCompleted") == stats["completed"])

        asked_at = self._requests.now()
        try:
            return self._requests.ask(Request("/stats", pick))
        except FAILED_READ:
            return None


def _oldest_completed(queue: str) -> Request[list[datetime]]:
    """When that job was created, if there is one."""

    def created(reply: Any) -> list[datetime]:
        return [moment(stored_job(job).created_at) for job in reply["jobs"]]

    return Request(LISTING, created, "GetJobs", queue=queue, state="completed", limit=1)


def _around(jobs: Iterable[Job]) -> Window:
    window = Window.around(job.created_at for job in jobs) or Window()
    return Window(window.first - _FLOW_SPAN_MS, window.last + _FLOW_SPAN_MS)
