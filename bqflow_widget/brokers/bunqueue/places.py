"""Lists the jobs that each queue holds in each state, for a survey of the whole broker."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.listing import SHORT_PAGE, Listings
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import MOVED_TOO_FAST
from bqflow_widget.reading.read_ahead import read_ahead

SHORT_LIST = 100
_END = SHORT_LIST // 2

# The broker sorts or reads all the jobs before a page, so few long pages cost it the least.
_BLOCK = 14_000
_FEW_QUEUES = 20


class Place(NamedTuple):
    """A queue's jobs in one state, as the broker lists them. A paused queue has `paused`."""

    queue: str
    state: str
    size: int


class Places:
    """Each queue is counted once, and a short list is read once, to spare the request budget."""

    def __init__(self, requests: Requests, listings: Listings) -> None:
        self._requests = requests
        self.listings = listings
        self._counts: dict[str, dict[str, int]] = {}
        self._ends: dict[Place, list[StoredJob]] = {}
        """All of a short list, and both ends of a long one."""

    def counts(self, queues: Sequence[str]) -> Mapping[str, Mapping[str, int]]:
        """Of these queues at least, as they were when first asked for."""
        if uncounted := [queue for queue in queues if queue not in self._counts]:
            self._count(uncounted)
        return self._counts

    def keep_queue(self, queue: str, jobs: list[StoredJob]) -> None:
        """Takes note of a small queue that was listed whole."""
        if queue not in self._counts:
            by_state = grouped(jobs, attrgetter("state"))
            self._counts[queue] = {state: len(own) for state, own in by_state.items()}
            self._ends |= {Place(queue, state, len(own)): own for state, own in by_state.items()}

    def keeping_ends(
        self, place: Place, pages: Iterable[list[StoredJob]]
    ) -> Iterator[list[StoredJob]]:
        """Passes on the pages of a whole listing, and takes note of its ends."""
        ends: list[StoredJob] = []
        for page in pages:
            ends += page
            del ends[_END:-_END]
            yield page
        if place.size > SHORT_LIST or len(ends) == place.size:
            self._ends[place] = ends

    def of(self, queues: Sequence[str], states: Collection[str]) -> list[Place]:
        """Those that hold jobs, in the order of `states`."""
        counts = self.counts(queues)
        return [
            Place(queue, state, size)
            for state in states
            for queue in queues
            if (size := counts[queue].get(state))
        ]

    def ends(self, place: Place, *, both: bool = True) -> list[StoredJob]:
        """All of a short list. Of a long one, the oldest jobs, and with `both` the newest too."""
        if place not in self._ends:
            queue, state, size = place
            if size <= SHORT_LIST:
                pages = list(self.listings.backwards(*place, first=SHORT_LIST))
            else:
                offsets = (0, size - _END) if both else (0,)
                pages = [next(self.listings.pages(queue, state, n, _END), []) for n in offsets]
            self._ends[place] = [stored for page in pages for stored in page]
        return self._ends[place]

    def pages(self, places: Sequence[Place]) -> Iterator[list[StoredJob]]:
        """All their jobs. Short lists come first, side by side."""

        def whole(place: Place) -> list[StoredJob]:
            if place.size <= SHORT_LIST:
                return self.ends(place)
            return [stored for page in self.listings.backwards(*place) for stored in page]

        short = [place for place in places if place.size <= SHORT_PAGE]
        yield from self.listings.across(whole, short, lambda place: (place.queue, place.size))
        for place in places:
            if place.size > SHORT_PAGE:
                yield from read_ahead(self.newest_first(place))

    def newest_first(self, place: Place) -> Iterator[list[StoredJob]]:
        is_sized = place.queue in self._requests.bytes_by_queue
        first = _BLOCK if is_sized else SHORT_PAGE
        for page in self.listings.backwards(*place, first=first, block=_BLOCK):
            self.listings.positions.clear()  # They would grow with the backlog.
            yield page

    def since(self, place: Place, created_at: float) -> Iterator[list[StoredJob]]:
        """From the newest job back to those of that time."""
        for page in self.listings.backwards(*place, block=_BLOCK, since=created_at):
            self.listings.positions.clear()
            yield page

    def gap_notes(self) -> list[Finding]:
        """For the end of a cursor. Raises if the broker has stopped answering."""
        if self._requests.down:
            raise self._requests.down
        return [MOVED_TOO_FAST] if self.listings.gaps else []

    def _count(self, queues: list[str]) -> None:
        requests = self._requests
        if len(queues) > _FEW_QUEUES:  # Then TCP is worth a search for a job to compare.
            for queue in queues[:3]:
                requests.select_transport_by_queue(queue, None)
            # Most of so many queues are small, and one request then lists all of their states.
            pages = self.listings.across(self.listings.whole, queues)
            for queue, page in zip(queues, pages, strict=True):
                if page is not None:
                    self.keep_queue(queue, page)
            queues = [queue for queue in queues if queue not in self._counts]
        counts = requests.side_by_side(self.listings.counts, queues)
        self._counts.update(zip(queues, counts, strict=True))
        # A listing of the shortest list costs the broker least.
        sizes = ((n, queue, state) for queue in queues for state, n in self._counts[queue].items())
        for _, queue, state in sorted(sizes):
            requests.select_transport_by_queue(queue, state)


def total_size(places: Iterable[Place]) -> int:
    return sum(place.size for place in places)
