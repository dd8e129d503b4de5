"""Searches jobs: PostgreSQL rules most of them out, and the rest are read."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from bqflow_widget.brokers.bullmq.decoding import search_stopped
from bqflow_widget.brokers.bullmq.postgres import places
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.jobs import Jobs
from bqflow_widget.brokers.bullmq.postgres.walk import Filter, Walk
from bqflow_widget.brokers.bullmq.shares import PAGE_OF_JOBS, shares_of, unseen_notes
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import FINISHED, State
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.protocols.reading import ScanPage

_HEAD = 500
_LONGEST_SPAN = 50_000
_READ_AT_ONCE = 2000
_IN_A_FLOW = Filter("""
    state = 'waiting-children' OR job.parent_id IS NOT NULL OR EXISTS (
        SELECT FROM job_dependency WHERE parent_queue = job.queue AND parent_id = job.id OFFSET 0
    )
""")


def member_pages(
    reads: Reads,
    jobs: Jobs,
    most: int,
    queues: Sequence[str] | None,
    states: Collection[State] | None,
) -> Iterator[ScanPage]:
    """In one transaction, so each round begins exactly where the last one ended."""
    with reads.instant():
        if queues is None:
            reads.task.report("Looking for queues", 0)
            _, notes, queues = places.queue_names(reads)
            if notes:
                yield ScanPage(notes=notes)
                return
        sizes = places.sizes_of(reads, queues, states or ())
        shares, total = shares_of(sizes, most), sum(sizes.values())
        yield ScanPage((), 0, total, unseen_notes(sizes, shares, most), queues)
        walk = Walk(reads, shares, dict.fromkeys(places.INDEXES, _IN_A_FLOW), FINISHED)
        for keys in walk.in_order(_LONGEST_SPAN):
            reads.task.report("Looking for flows", walk.passed, min(total, most))
            for part in slices(keys, PAGE_OF_JOBS):
                yield ScanPage(list(jobs.read(dict.fromkeys(part)).values()), walk.passed, total)


def scan(reads: Reads, jobs: Jobs, query: JobQuery, most: int) -> Iterator[ScanPage]:
    """In one transaction, so no job is passed over as it moves from state to state."""
    with reads.instant():
        _, notes, queues = places.queue_names(reads, query.queue)
        if notes:
            yield ScanPage(notes=notes)
        else:
            yield from _search(
                reads, jobs, query, places.sizes_of(reads, queues, query.states), most
            )


def _search(
    reads: Reads, jobs: Jobs, query: JobQuery, sizes: Mapping[places.Place, int], most: int
) -> Iterator[ScanPage]:
    total = sum(sizes.values())
    walk = Walk(reads, sizes, dict.fromkeys(places.INDEXES, _may_match(query)), places.INDEXES)
    for lengths in _rounds(sizes, most):
        keys = walk.page({place: n for place, n in lengths.items() if place in walk.left})
        scanned = walk.passed - len(keys)
        for start in range(0, len(keys) or 1, _READ_AT_ONCE):
            try:
                found = jobs.read(dict.fromkeys(keys[start : start + _READ_AT_ONCE]))
            except InvalidInput:
                yield ScanPage((), scanned, total, [search_stopped()])
                return
            scanned += len(found)
            yield ScanPage(list(found.values()), scanned, total)


def _rounds(sizes: Mapping[places.Place, int], most: int) -> Iterator[dict[places.Place, int]]:
    """Every place gets its turn, so a search that ends early has seen the newest of each."""
    start = 0
    while most and (left := {at: size - start for at, size in sizes.items() if size > start}):
        length = max(1, min(max(_HEAD, 8 * start), min(most, _LONGEST_SPAN) // len(left)))
        lengths = {}
        for at, size in left.items():
            if taken := min(size, length, most):
                lengths[at] = taken
                most -= taken
        yield lengths
        start += length


def _may_match(query: JobQuery) -> Filter:
    """Its values are, for each clue, a pattern for each spelling."""
    if not query.clues:
        return Filter()
    text = "concat(job.id, name, failed_reason, deferred_failure"
    text += ", opts::text" if query.trace_id else ""
    text += ", data::text)" if query.reads_data else ")"
    shown = " AND ".join(
        f"stored LIKE ANY (ARRAY(SELECT json_array_elements_text(${number})))"
        for number in range(2, len(query.clues) + 2)
    )
    patterns: list[object] = [
        ["%" + re.sub(r"[\\%_]", r"\\\g<0>", each.decode()) + "%" for each in sorted(clue)]
        for clue in query.clues
    ]
    # Under "C", only ASCII is lowered, which is what the clues expect.
    lowered = f'SELECT lower({text} COLLATE "C") AS stored OFFSET 0'
    return Filter(f"(SELECT {shown} FROM ({lowered}) own)", patterns)
