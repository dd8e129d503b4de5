"""The jobs that may be wrong, for a survey of the whole broker."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bqflow_widget.brokers.bunqueue.absences import Absences
from bqflow_widget.brokers.bunqueue.bulk import BulkReads
from bqflow_widget.brokers.bunqueue.dead_letters import DeadLetters
from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.listing import BLOCK, Listings
from bqflow_widget.brokers.bunqueue.places import SHORT_LIST, Place, Places, total_size
from bqflow_widget.brokers.bunqueue.representatives import Representatives
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.sifting import Sifting
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.reading import ScanPage, Search, SuspectKind, no_such_queue
from bqflow_widget.reading.reused_ids import continuations

_FIRST_PAGE = 200
_FEWEST_OF_A_QUEUE = 20


class _Cursor(NamedTuple):
    queue: str
    pages: Iterator[list[StoredJob]]
    left: int
    block: int

    @property
    def next_size(self) -> int:
        return max(1, min(self.left, self.block))


def queue_names(requests: Requests, listings: Listings, only: str | None) -> Search:
    names = requests.queues()
    if only not in names:
        with suppress(*FAILED_READ):  # The schedulers' own read reports that.
            crons = Request("/crons", lambda reply: [str(each["queue"]) for each in reply["crons"]])
            names += requests.ask(crons)
    if only is None:
        return Search(queues=sorted(set(names)))
    # Bunqueue 2.8 does not list a queue that holds only completed jobs.
    if only in names or listings.counts(only):
        return Search(queues=[only])
    return Search(notes=[no_such_queue(only, list(set(names)))])


class Suspects:
    def __init__(
        self,
        requests: Requests,
        places: Places,
        bulk: BulkReads,
        dead_letters: DeadLetters,
        storage: StorageProbe,
        absences: Absences,
    ) -> None:
        self._requests, self._bulk, self._storage = requests, bulk, storage
        self._absences = absences
        self._places, self._dead_letters = places, dead_letters
        self._representatives = Representatives(self._places)
        self._sifting: Sifting | None = None
        self._has_branches = False

    def pages(self, queues: Sequence[str], kind: SuspectKind) -> Iterator[ScanPage]:
        read = {"failed": self._failed, "pending": self._pending, "broken": self._broken}[kind]
        page = ScanPage()
        for page in read(queues):
            yield page
        yield ScanPage((), page.total, page.total, self._places.gap_notes())

    def later_jobs(self, jobs: Mapping[str, Job]) -> Sequence[Job] | None:
        """None unless every blocked job was seen, which makes a search needless."""
        if not (self._sifting and self._sifting.has_all_blocked):
            return None
        since = None
        if not self._has_branches:
            steps = map(jobs.__getitem__, self._bulk.chain_steps.intersection(jobs))
            made = (job.created_at for job in steps if job.succeeded and job.created_at)
            if first := min(made, default=None):
                since, self._has_branches = first.timestamp() * 1000, True
        return continuations(self._parsed(self._sifting.later_jobs(jobs, since)), jobs)

    def _failed(self, queues: Sequence[str]) -> Iterator[ScanPage]:
        places, listings = self._places.of(queues, ["failed"]), self._places.listings
        dead_letters = self._dead_letters.remembering()
        scanned, total = 0, total_size(places)
        first = max(_FEWEST_OF_A_QUEUE, _FIRST_PAGE // max(1, len(places)))
        cursors = deque(self._cursor(place, first) for place in places)
        room = _FIRST_PAGE
        while cursors:
            turn: list[_Cursor] = []
            while cursors and room > 0:
                turn.append(cursors.popleft())
                room -= turn[-1].next_size
            pages = listings.across(
                lambda each: next(each.pages, None), turn, lambda each: (each.queue, each.next_size)
            )
            found: list[StoredJob] = []
            for cursor, page in zip(turn, pages, strict=True):
                if page is not None:
                    cursors.append(cursor._replace(left=cursor.left - len(page), block=BLOCK))
                    found += reversed(page)
            scanned, room = scanned + len(found), BLOCK
            jobs = dead_letters.enrich({job.key: job for job in self._parsed(found)})
            yield ScanPage(list(jobs.values()), scanned, max(scanned, total))

    def _cursor(self, place: Place, first: int) -> _Cursor:
        if place.size <= SHORT_LIST:
            return _Cursor(place.queue, map(self._places.ends, [place]), place.size, place.size)
        pages = self._places.listings.backwards(*place, first=first)
        return _Cursor(place.queue, pages, place.size, first)

    def _pending(self, queues: Sequence[str]) -> Iterator[ScanPage]:
        may_be_postgres = self._storage.look(self._requests) is not False
        pages = self._representatives.pages(queues, delays_end_unseen=may_be_postgres)
        total = 0
        for page, done, total in pages:
            yield ScanPage(self._parsed(page), done, total)
        yield ScanPage((), total, total, self._representatives.notes)

    def _broken(self, queues: Sequence[str]) -> Iterator[ScanPage]:
        lifetime = self._storage.rules(self._requests).blocked_lifetime
        sifting = self._sifting = Sifting(self._requests, self._places, queues)
        self._has_branches = False
        absences = self._absences
        absences.may_be_blocked = sifting.may_be_blocked
        groups_seen = self._representatives.seen_whole
        for page in sifting.pages(lifetime, groups_seen, lambda: absences.holds_all_completed):
            yield ScanPage(self._parsed(page), min(sifting.scanned, sifting.total), sifting.total)
        yield ScanPage((), sifting.total, sifting.total, sifting.notes)

    def _parsed(self, page: Sequence[StoredJob]) -> list[Job]:
        return list(self._bulk.parse_all({job.id: job for job in page}).values()) if page else []
