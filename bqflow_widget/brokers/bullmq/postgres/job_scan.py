"""Searches jobs: PostgreSQL rules most of them out, and the rest are read."""

import re
from collections.abc import Iterator, Mapping

from bqflow_widget.brokers.bullmq.decoding import search_stopped
from bqflow_widget.brokers.bullmq.postgres import places
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.jobs import Jobs
from bqflow_widget.brokers.bullmq.shares import (
    PAGE_OF_JOBS,
    Span,
    in_rounds,
    shares_of,
    unseen_notes,
)
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import FINISHED
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.protocols.reading import ScanPage, no_such_queue

_HEAD = 500
_LONGEST_SPAN = 50_000
_READ_AT_ONCE = 2000
_IN_A_FLOW = """
    state = 'waiting-children' OR job.parent_id IS NOT NULL OR EXISTS (
        SELECT FROM job_dependency WHERE parent_queue = job.queue AND parent_id = job.id OFFSET 0
    )
"""


def member_pages(reads: Reads, jobs: Jobs, most: int) -> Iterator[ScanPage]:
    """In one transaction, so each round begins exactly where the last one ended."""
    with reads.instant():
        reads.task.report("Looking for queues", 0)
        if not (queues := places.find_queues(reads)):
            yield ScanPage(notes=[places.no_queues_note(reads)])
            return
        sizes = places.sizes_of(reads, queues)
        shares = shares_of(sizes, most)
        scanned, total = 0, sum(sizes.values())
        yield ScanPage((), scanned, total, unseen_notes(sizes, shares, most), queues)
        for spans in in_rounds(
            Span(*at, start, min(_LONGEST_SPAN, share - start))
            for at, share in shares.items()
            for start in range(0, share, _LONGEST_SPAN)
        ):
            reads.task.report("Looking for flows", scanned, min(total, most))
            keys = places.keys_in(reads, spans, _IN_A_FLOW, newest_first=FINISHED)
            scanned += sum(span.length for span in spans)
            for part in slices(keys, PAGE_OF_JOBS):
                found = jobs.read(dict.fromkeys(part))
                yield ScanPage(list(found.values()), scanned, total)


def scan(reads: Reads, jobs: Jobs, query: JobQuery, most: int) -> Iterator[ScanPage]:
    """In one transaction, so no job is passed over as it moves from state to state."""
    with reads.instant():
        queues = places.find_queues(reads)
        if not queues:
            yield ScanPage(notes=[places.no_queues_note(reads)])
        elif query.queue and query.queue not in queues:
            yield ScanPage(notes=[no_such_queue(query.queue, queues)])
        else:
            sizes = places.sizes_of(reads, [query.queue] if query.queue else queues, query.states)
            yield from _search(reads, jobs, query, sizes, most)


def _search(
    reads: Reads, jobs: Jobs, query: JobQuery, sizes: Mapping[tuple[str, str], int], most: int
) -> Iterator[ScanPage]:
    scanned, total = 0, sum(sizes.values())
    condition, patterns = _may_match(query)
    for spans in _rounds(sizes, most):
        keys = places.keys_in(reads, spans, condition, patterns)
        scanned += sum(span.length for span in spans) - len(keys)
        for start in range(0, len(keys) or 1, _READ_AT_ONCE):
            try:
                found = jobs.read(dict.fromkeys(keys[start : start + _READ_AT_ONCE]))
            except InvalidInput:
                yield ScanPage((), scanned, total, [search_stopped()])
                return
            scanned += len(found)
            yield ScanPage(list(found.values()), scanned, total)


def _rounds(sizes: Mapping[tuple[str, str], int], most: int) -> Iterator[list[Span]]:
    """Every place gets its turn, so a search that ends early has seen the newest of each."""
    start = 0
    while most and (left := {at: size - start for at, size in sizes.items() if size > start}):
        length = max(1, min(max(_HEAD, 8 * start), min(most, _LONGEST_SPAN) // len(left)))
        spans = []
        for at, size in left.items():
            if taken := min(size, length, most):
                spans.append(Span(*at, start, taken))
                most -= taken
        yield spans
        start += length


def _may_match(query: JobQuery) -> tuple[str, list[object]]:
    """A condition on `job`, and its values: for each clue, a pattern for each spelling."""
    if not query.clues:
        return "true", []
    text = "concat(job.id, name, failed_reason, deferred_failure"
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
    return f"(SELECT {shown} FROM ({lowered}) own)", patterns
