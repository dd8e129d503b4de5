"""Searches jobs. The broker cannot filter, so its queues are listed, each from the newest back."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from bqflow_widget.brokers.bunqueue.dead_letters import DeadLetters
from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.listing import BLOCK, LISTED_STATES, SHORT_PAGE, Listings
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.wire import parse_job
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import FINISHED, READY, Job
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import MOVED_TOO_FAST, ScanPage, no_such_queue

_JOBS_AT_ONCE = 10_000
_FORGETS_QUEUES = ReadGap.LATER_STEPS.note(
    "Bunqueue 2.8 does not list queues that hold only completed jobs. "
    "To search one, give its name as the queue.",
    severity="info",
)


class _Cursor(NamedTuple):
    queue: str
    page_size: int
    pages: Iterator[list[StoredJob]]


class JobScan:
    def __init__(
        self, requests: Requests, listings: Listings, dead_letters: DeadLetters, query: JobQuery
    ) -> None:
        self._requests = requests
        self._listings = listings
        self._dead_letters = dead_letters
        self._query = query
        states = {*query.states, *(["paused"] if query.states & READY else [])}
        self._states = [state for state in LISTED_STATES if state in states or not states]
        self._total = 0

    def pages(self, most: int) -> Iterator[ScanPage]:
        gaps, named = self._listings.gaps, self._query.queue
        known = self._requests.queues()
        seen: set[str] = set()
        for listed in self._listed([named] if named else known):
            new = list({stored.id: stored for stored in listed if stored.id not in seen}.values())
            total = max(self._total, len(seen) + len(new))
            if cut := len(seen) + len(new) > most:
                new = sorted(new, key=lambda stored: -stored.created_at)[: most - len(seen)]
            seen.update(stored.id for stored in new)
            yield ScanPage(self._candidates(new), len(seen), total)
            if cut:
                break
        else:
            total = len(seen)
        if self._requests.down:
            raise self._requests.down
        notes = [MOVED_TOO_FAST] if self._listings.gaps > gaps else []
        if not named:
            notes += self._version_notes()
        elif named not in known and not (notes or seen):
            notes.append(no_such_queue(named, known))
        yield ScanPage((), len(seen), total, notes)

    def _listed(self, queues: list[str]) -> Iterator[list[StoredJob]]:
        """Small queues whole, and then the others round robin."""
        small: list[StoredJob] = []
        large = []
        wholes = self._listings.across(self._listings.whole, queues)
        for queue, page in zip(queues, wholes, strict=True):
            if page is None:
                large.append(queue)
                continue
            wanted = [
                stored for stored in page if not self._query.states or stored.state in self._states
            ]
            small += wanted
            self._total += len(wanted)
            if len(small) >= BLOCK:
                yield small
                small = []
        cursors: deque[_Cursor] = deque()
        counts = self._listings.across(self._listings.counts, large)
        for queue, sizes in zip(large, counts, strict=True):
            if size := sum(sizes.get(state, 0) for state in self._states):
                self._requests.select_transport_by_queue(queue, next(iter(sizes)))
                self._total += size
                cursors.append(_Cursor(queue, min(size, BLOCK), self._queue_pages(queue, sizes)))
        yield small
        yield from self._round_robin(cursors)

    def _round_robin(self, cursors: deque[_Cursor]) -> Iterator[list[StoredJob]]:
        while cursors:
            now: list[_Cursor] = []
            while cursors and sum(cursor.page_size for cursor in now) < _JOBS_AT_ONCE:
                now.append(cursors.popleft())
            pages = list(
                self._listings.across(
                    lambda cursor: next(cursor.pages, None),
                    now,
                    lambda cursor: (cursor.queue, cursor.page_size),
                )
            )
            cursors += [cursor for cursor, page in zip(now, pages, strict=True) if page is not None]
            yield [stored for page in pages for stored in page or ()]

    def _queue_pages(self, queue: str, sizes: dict[str, int]) -> Iterator[list[StoredJob]]:
        wanted = [state for state in self._states if state in sizes]
        if len(wanted) > 1 and sum(sizes[state] for state in wanted) > BLOCK:
            # A first look at every state, so that a long backlog does not keep the others waiting.
            for state in reversed(wanted):
                start = max(0, sizes[state] - SHORT_PAGE)
                yield next(self._listings.pages(queue, state, start, SHORT_PAGE), [])
            sizes = self._listings.counts(queue)
        for state in self._states:
            if state in sizes:
                yield from self._listings.backwards(queue, state, sizes[state])
                if state not in FINISHED and state != self._states[-1]:
                    sizes = self._listings.counts(queue)  # Jobs may have moved to a later state.

    def _candidates(self, page: list[StoredJob]) -> list[Job]:
        query = self._query
        jobs = [
            parse_job(stored, stored.id)
            for stored in page
            if stored.state == "failed"
            or query.may_match(f"{stored.id} {stored.name} {stored.data} {stored.failed_reason}")
        ]
        # Only the dead-letter queue has the error of a job that its child or a stall failed.
        by_error = bool(query.text or query.error or query.error_group)
        kept = {
            job.key: job
            for job in jobs
            if job.state != "failed"
            or query.match(job)
            or (by_error and not (job.error and job.timeline_complete))
        }
        return list(self._dead_letters.enrich(kept).values())

    def _version_notes(self) -> list[Finding]:
        with suppress(*FAILED_READ):
            if self._requests.is_version_2_8 and "completed" in self._states:
                return [_FORGETS_QUEUES]
        return []
