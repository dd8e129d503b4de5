"""Finds one parent's children in their queue's listings, among the rest of a large flow.

A flow's jobs share a creation time, and listings break that tie by id. Automatic ids rise as the
client makes them, so siblings are listed together. Nothing rests on that: the caller reads singly
whichever jobs these pages lack.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from bqflow_widget.brokers.bunqueue.job_fields import StoredJob
from bqflow_widget.brokers.bunqueue.listing import SHORT_PAGE, Listings
from bqflow_widget.brokers.bunqueue.requests import FAILED_READ, Requests
from bqflow_widget.flow.job import moment

Place = tuple[datetime, str]
"""A job's creation time and id, by which listings are sorted."""

# In a longer listing, the broker's work for each look outweighs the single reads that it saves.
_LONGEST_SEARCHED = 20_000
_STRIDE = SHORT_PAGE // 2


def sibling_pages(
    requests: Requests, listings: Listings, queue: str, first: Place, siblings: int
) -> Iterator[list[StoredJob]]:
    """For each state, the pages that would hold so many jobs from `first` on."""
    with suppress(*FAILED_READ):
        for state, size in listings.counts(queue).items():
            if size > _LONGEST_SEARCHED:
                continue
            is_short = size <= siblings + SHORT_PAGE
            start = 0 if is_short else _offset_before(requests, queue, state, size, first)
            left = size if is_short else siblings + _STRIDE
            for page in listings.pages(queue, state, start, left):
                yield page
                if (left := left - len(page)) <= 0:
                    break


def _offset_before(requests: Requests, queue: str, state: str, size: int, first: Place) -> int:
    def is_past(offset: int) -> bool:
        page = requests.listing(queue, state, offset, 1)
        return not page or (moment(page[0].created_at), page[0].id) >= first

    return _STRIDE * bisect_left(range(_STRIDE, size, _STRIDE), True, key=is_past)
