"""Reads queues by the page. They are sorted by creation time, and a flow's jobs sit together."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from bqflow_widget.brokers.bunqueue.job_fields import STATES, StoredJob
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.brokers.bunqueue.wire import LINK_KEYS
from bqflow_widget.flow.job import FINISHED

T = TypeVar("T")
Item = TypeVar("Item")

SHORT_PAGE = 250
BLOCK = 1950
_LONG_PAGE = 2000
_BLOCK_OVERLAP = 20
_SMALL_QUEUE = 100
_MOST_JOBS_IN_A_STATE = 12_000
_PAGE_BYTES = 8 * 2**20
_SMALL_JOB_BYTES = 2000
_OVERLAP = 10
_FEW_QUEUES = 3
_WAVE = 256
_FAILED_PAGES_TOLERATED = 40
_REWINDS_TOLERATED = 5
# Listed in this order, a job that moves on meanwhile is seen twice rather than never.
LISTED_STATES = (*STATES[:2], "paused", *STATES[2:])


class Window(NamedTuple):
    """Creation times in epoch milliseconds, both ends included."""

    first: float = -math.inf
    last: float = math.inf

    @classmethod
    def around(cls, moments: Iterable[datetime | None]) -> "Window | None":
        if not (times := list(filter(None, moments))):
            return None
        return cls(min(times).timestamp() * 1000 - 0.5, max(times).timestamp() * 1000 + 0.5)


class Listings:
    def __init__(
        self, requests: Requests, *, payloads: bool = True, storage: StorageProbe | None = None
    ) -> None:
        self.gaps = 0
        """How often jobs were, or may have been, passed over."""
        self.positions: dict[str, int] = {}
        """Where each waiting job stood in its queue's listing."""
        self.partly_listed: dict[tuple[str, str], int] = {}
        """By queue and state, the size of each listing of which `within` read only a part."""
        self.listed_in_motion: set[str] = set()
        """The queues with unfinished jobs that `within` read one state at a time."""
        self._requests = requests
        self._storage = storage or StorageProbe()
        self._payloads = payloads
        self._failed_pages = 0
        self._one_state_only = False

    def across(
        self,
        work: Callable[[Item], T],
        items: Sequence[Item],
        size: Callable[[Item], tuple[str, int]] | None = None,
    ) -> Iterator[T]:
        """As `map`, for work that lists queues: in waves, whose requests share round trips.

        `size` gives an item's queue and how many jobs it lists, to bound the bytes of a wave.
        """
        if len(items) <= _FEW_QUEUES:
            yield from map(work, items)
            return
        wave: list[Item] = []
        pages = 0.0
        for number, item in enumerate(items, 1):
            wave.append(item)
            if size:
                queue, jobs = size(item)
                pages += jobs / self._jobs_per_page(queue, _PAGE_BYTES)
            if len(wave) == _WAVE or pages >= 2 or number == len(items):
                # Sized work names its states, and so is safe on any storage.
                self._one_state_only = size is None and not self._takes_bursts
                try:
                    results = self._requests.side_by_side(work, wave)
                finally:
                    self._one_state_only = False
                yield from results
                wave, pages = [], 0

    @cached_property
    def _takes_bursts(self) -> bool:
        """Whether many listings that name no state may run at once.

        On PostgreSQL each of their jobs costs a query, and too many make other clients' reads fail.
        """
        return self._storage.look(self._requests) is False

    def _jobs_per_page(self, queue: str, most: int) -> int:
        each = self._requests.bytes_by_queue.get(queue, self._requests.bytes_per_job)
        # With small jobs, most of a page's cost is the broker's pass over those before it.
        room = _PAGE_BYTES * (2 if each <= _SMALL_JOB_BYTES else 1)
        return max(1, min(most, room // each))

    def counts(self, queue: str) -> dict[str, int]:
        """The states that hold jobs. A paused queue has its ready jobs under `paused`."""
        try:
            request = Request("/queues/{queue}/counts", _counts, "GetJobCounts", queue=queue)
            return self._requests.ask(request)
        except FAILED_READ:
            self.gaps += 1
            return {}

    def whole(self, queue: str) -> list[StoredJob] | None:
        """All of a small queue, in one request. None for a larger one, or if that is unsafe."""
        if self._one_state_only:
            return None
        limit = self._jobs_per_page(queue, _SMALL_QUEUE)
        page = self._page(queue, None, 0, limit)
        return page if page is not None and len(page) < limit else None

    def within(
        self, queue: str, window: Window, blocked_window: Window
    ) -> Iterator[list[StoredJob]]:
        """Pages that cover the window in every state."""
        if (page := self.whole(queue)) is not None:
            yield page
            return
        for state, size in self.counts(queue).items():
            if state not in FINISHED:
                self.listed_in_motion.add(queue)
            span = blocked_window if state == "waiting-children" else window
            read = 0
            for page in self.scan(queue, state, size, span, most=_MOST_JOBS_IN_A_STATE):
                read += len(page)
                yield page
            if read < size:
                self.partly_listed[queue, state] = size

    def scan(
        self,
        queue: str,
        state: str,
        size: int,
        window: Window,
        *,
        most: int,
        expected: int = 0,
        longest: int = 0,
    ) -> Iterator[list[StoredJob]]:
        """Pages that cover `window`, of about `most` jobs in all. `size` is the state's count."""
        try:
            slack = max(SHORT_PAGE // 2, min(expected, _LONG_PAGE))
            small = size <= expected + SHORT_PAGE
            start = 0 if small else self.seek(queue, state, size, window, slack)
        except FAILED_READ:
            self.gaps += 1
            return
        read = 0
        first = max(SHORT_PAGE, min(expected, size))
        for page in self.pages(queue, state, start, first, longest=longest):
            yield page
            read += len(page)
            if page[-1].created_at > window.last:
                return
            if read >= most and start + read < size:
                self.gaps += 1
                return

    def seek(self, queue: str, state: str, size: int, window: Window, slack: int) -> int:
        """An offset at, or up to `slack` jobs before, the window's first job."""
        low, high = 0, size if window.first > -math.inf else 0
        while high - low > slack:
            # The first look is near the front, where a page is cheap and a lone flow begins.
            middle = (low + high) // 2 if low else slack
            page = self._requests.listing(queue, state, middle, 1)
            if page and page[0].created_at < window.first:
                low = middle
            else:
                high = middle
        return low

    def backwards(
        self,
        queue: str,
        state: str,
        end: int,
        *,
        first: int = SHORT_PAGE,
        block: int = BLOCK,
        since: float = -math.inf,
    ) -> Iterator[list[StoredJob]]:
        """From the newest job back to those created at `since`. `end` is the state's count.

        Jobs that workers take from the front cannot hide others this way. Each block is read until
        it meets the one after it, however the jobs have shifted.
        """
        later: set[str] = set()
        reached, length = math.inf, first
        while end and reached >= since and not self._requests.down:
            length = min(length, self._jobs_per_page(queue, _PAGE_BYTES) * 9 // 10 + 1)
            start = max(0, end - length)
            limit = end - start + min(_BLOCK_OVERLAP, length // 10 + 1)
            ids: set[str] = set()
            oldest = reached
            for page in self.pages(queue, state, start, limit, longest=limit + 1):
                yield [stored for stored in page if stored.id not in later]
                ids.update(stored.id for stored in page)
                oldest = min(oldest, page[0].created_at)
                if page[-1].id in later or page[-1].created_at > reached:
                    break
            later, reached = ids or later, oldest
            end, length = start, block

    def pages(
        self, queue: str, state: str, offset: int, limit: int, *, longest: int = 0
    ) -> Iterator[list[StoredJob]]:
        """From `offset` to the listing's end, in pages that grow from `limit` jobs."""
        seen: set[str] = set()
        overlap = rewinds = 0
        limit += 1  # A page that is not full shows that the listing has ended.
        while True:
            # Until a page has shown how large this queue's jobs are, a long one could be huge.
            is_sized = queue in self._requests.bytes_by_queue
            most = max(longest, _LONG_PAGE) if is_sized else SHORT_PAGE + _BLOCK_OVERLAP + 1
            limit = self._jobs_per_page(queue, min(limit, most))
            page = self._page(queue, state, offset - overlap, limit + overlap)
            if page is None:
                if self._requests.down or self._failed_pages > _FAILED_PAGES_TOLERATED:
                    self.gaps += 1
                    return
                # One job can spoil every page that holds it: close in on it, and step over.
                self.gaps += limit == 1
                offset, limit, overlap = offset + (limit == 1), limit // 2, 0
                continue
            if overlap and not (page and page[0].id in seen):
                # Earlier jobs have left this state, and the rest moved up past our offset.
                rewinds += 1
                if rewinds <= _REWINDS_TOLERATED:
                    offset = max(0, offset - overlap - limit)
                    overlap = min(overlap, offset)
                    continue
                self.gaps += 1
            if new := [stored for stored in page if stored.id not in seen]:
                seen.update(stored.id for stored in new)
                yield new
            if len(page) < limit + overlap:
                return
            offset, overlap, limit = offset + limit, min(_OVERLAP, limit // 10), limit * 2

    def _page(
        self, queue: str, state: str | None, offset: int, limit: int
    ) -> list[StoredJob] | None:
        try:
            page = self._requests.listing(queue, state, offset, limit)
        except FAILED_READ:
            self._failed_pages += 1
            return None
        if not self._payloads:
            _drop_payloads(page)
        if state == "waiting":
            self.positions.update((stored.id, n) for n, stored in enumerate(page, offset))
        elif state in ("paused", None):
            for stored in page:
                if stored.state == "paused":
                    stored.state = "prioritized" if stored.priority else "waiting"
        return page


def _counts(reply: Any) -> dict[str, int]:
    return {state: n for state in LISTED_STATES if (n := int(reply["counts"].get(state, 0))) > 0}


def _drop_payloads(page: list[StoredJob]) -> None:
    """At once, since listed jobs may be held for long before they are parsed."""
    for stored in page:
        data, stored.returnvalue = stored.data, None
        stored.data = {k: data[k] for k in data.keys() & LINK_KEYS} if type(data) is dict else None
