"""Reads jobs by key, as the rows that `rows.py` decodes."""

from collections.abc import Iterator, Mapping, Sequence
from sys import intern
from typing import Any

from bqflow_widget.brokers.bullmq import decoding
from bqflow_widget.brokers.bullmq.postgres.connection import Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS, pairs_of
from bqflow_widget.brokers.bullmq.rows import POLICIES, SCORES_PER_MILLISECOND
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.reading.gc_tuning import gc_paused

STATE = "CASE WHEN state = 'waiting' AND priority > 0 THEN 'prioritized' ELSE state::text END"

_SLICE = 1000
_WINDOW = 10 * _SLICE
"""Jobs in one round trip."""
_SMALL_BYTES = 2000
"""As stored. Larger payloads may be compressed, so they are measured before they are fetched."""
_BYTES_AT_ONCE = 16 * 2**20
_READ_AHEAD = 1000
_NARROW = 60
_NARROW_LEVELS = 6
"""After this many small reads in a row, the flow is taken to be a chain, and read ahead."""

_OWN = "parent_queue = wanted.queue AND parent_id = wanted.id"
_SMALL = f"pg_column_size(data) + coalesce(pg_column_size(return_value), 0) < {_SMALL_BYTES}"
_NAMES = ", ".join(f"'{name}'" for name in POLICIES.values())
_FLAGS = ", ".join(f"'{flag}', opts -> '{name}'" for flag, name in POLICIES.items())
_COLLECTIONS = ", ".join(
    f"coalesce(json_agg(child_key) FILTER (WHERE status = '{status}'), '[]')"
    for status in ("pending", "processed", "ignored", "failed")
)
_JOBS = f"""
    SELECT wanted.queue, wanted.id, found.* FROM {PAIRS}, LATERAL (
        SELECT name, parent_queue || ':' || parent_id, finished_at_ms, added_at_ms, processed_at_ms,
            opts::text,
            CASE WHEN opts ?| ARRAY[{_NAMES}] THEN json_build_object({_FLAGS})::text END,
            priority, attempts_made, NULL, deferred_failure, failed_reason, stacktrace::text,
            progress::text, processed_by, attempts_started, stalled_count, NULL,
            CASE WHEN $3 AND {_SMALL} THEN data::text END,
            CASE WHEN $3 AND {_SMALL} THEN return_value::text END,
            {STATE},
            CASE WHEN state = 'delayed' THEN process_at_ms::float8 * {SCORES_PER_MILLISECOND} END,
            CASE WHEN EXISTS (SELECT FROM job_dependency WHERE {_OWN} OFFSET 0) THEN (
                SELECT CASE WHEN count(*) > $5 THEN to_json(count(*))
                    ELSE json_build_array({_COLLECTIONS}) END
                FROM job_dependency WHERE {_OWN} AND status = ANY ($4::dep_status[])
            ) END
        FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0
    ) found
"""
_DATA = -5
_UNFINISHED = "pending,ignored,failed"


def _of_each(columns: str) -> str:
    return f"""
        SELECT wanted.queue || ':' || wanted.id, found.* FROM {PAIRS}, LATERAL (
            SELECT {columns} FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0
        ) found
    """


_SIZES = _of_each("octet_length(data::text)::int8 + coalesce(octet_length(return_value::text), 0)")
_PAYLOADS = _of_each("data::text, return_value::text")
# The outer limit ends the recursion.
_LINKED = f"""
    WITH RECURSIVE linked (queue, id) AS (
        SELECT * FROM {PAIRS}
        UNION
        SELECT next.* FROM linked wanted, LATERAL (
            SELECT parent_queue, parent_id FROM job
            WHERE queue = wanted.queue AND id = wanted.id AND parent_id IS NOT NULL
            UNION ALL
            (SELECT child_queue, child_id FROM job_dependency
            WHERE {_OWN} AND status = ANY ($3::dep_status[]) LIMIT {_READ_AHEAD})
        ) next (queue, id)
        WHERE NOT $4::jsonb ? (next.queue || ':' || next.id)
    )
    SELECT queue || ':' || id FROM linked LIMIT {_READ_AHEAD}
"""
_REMAINS = f"""
    SELECT wanted.queue || ':' || wanted.id, kept.* FROM {PAIRS}, LATERAL (
        SELECT parent_queue || ':' || parent_id,
            CASE WHEN status = 'processed' THEN coalesce(value::text, '') END,
            CASE WHEN status = 'ignored' THEN coalesce(value #>> '{{}}', '') END
        FROM job_dependency WHERE child_queue = wanted.queue AND child_id = wanted.id OFFSET 0
    ) kept
"""


class Jobs:
    def __init__(self, reads: Reads, *, payloads: bool, finished: bool) -> None:
        self._reads = reads
        self._payloads = payloads
        self._statuses = f"{{{_UNFINISHED}{',processed' if finished else ''}}}"
        self._decoder = decoding.Decoder(payloads=payloads)
        self._read_ahead: dict[str, Job] = {}
        self._returned: set[str] = set()
        self._narrow_levels = 0

    def read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        found = {key: self._read_ahead.pop(key) for key in wanted if key in self._read_ahead}
        if unread := [key for key in wanted if key not in found]:
            unread += self._ahead(unread, wanted)
        for window in slices(unread, _WINDOW):
            for job in self._window(window):
                (found if job.key in wanted else self._read_ahead)[job.key] = job
        jobs = {key: found.get(key) or _missing(key) for key in wanted}
        self._returned.update(jobs)
        self._ask_parents(jobs, wanted)
        return jobs

    def notes(self) -> list[Finding]:
        return self._decoder.notes()

    def _ahead(self, keys: Sequence[str], wanted: Mapping[str, Job | None]) -> list[str]:
        self._narrow_levels = self._narrow_levels + 1 if len(keys) < _NARROW else 0
        if self._narrow_levels <= _NARROW_LEVELS:
            return []
        referrers = [referrer.key for key in keys if (referrer := wanted[key])]
        if len(referrers) < len(keys) or not self._returned.isdisjoint(keys):
            return []
        linked = self._reads.rows(_LINKED, *pairs_of(keys), self._statuses, referrers)
        return [key for (key,) in linked if key not in wanted and key not in self._returned]

    def _window(self, keys: Sequence[str]) -> list[Job]:
        """Each slice is decoded while the server works on the next."""
        jobs: list[Job] = []
        without_payloads: dict[str, tuple[Any, ...]] = {}

        @gc_paused()
        def take(rows: Rows) -> None:
            self._decoder.spend(sum(len(row[_DATA] or "") + len(row[-4] or "") for row in rows))
            without_payloads.update(
                (f"{row[0]}:{row[1]}", row) for row in rows if row[_DATA] is None
            )
            jobs.extend(self._job(row) for row in rows if row[_DATA] is not None)

        settings = self._payloads, self._statuses, decoding.MAX_CHILDREN
        parts = slices(keys, _SLICE)
        self._reads.ask([Statement(_JOBS, (*pairs_of(part), *settings), take) for part in parts])
        payloads = self._large(list(without_payloads)) if self._payloads else {}
        with gc_paused():
            return jobs + [
                self._job((*row[:_DATA], *payloads.get(key, ()), *row[-3:]))
                for key, row in without_payloads.items()
            ]

    def _job(self, row: tuple[Any, ...]) -> Job:
        queue, job_id = intern(row[0]), row[1]
        key = f"{queue}:{job_id}"
        if isinstance(row[-1], int):
            return decoding.overfull(key, job_id, queue, row[-1])
        return self._decoder.job(key, job_id, queue, row[2:])

    def _large(self, keys: Sequence[str]) -> dict[str, tuple[Any, ...]]:
        if not keys:
            return {}
        sizes = self._reads.rows(_SIZES, *pairs_of(keys))
        sizes = [row for row in sizes if row[1] <= decoding.MAX_PAYLOAD_BYTES]
        self._decoder.spend(sum(size for _, size in sizes))
        return {
            row[0]: row[1:]
            for batch in _batches(sizes)
            for row in self._reads.rows(_PAYLOADS, *pairs_of(batch))
        }

    def _ask_parents(self, jobs: dict[str, Job], wanted: Mapping[str, Job | None]) -> None:
        gone = decoding.maybe_removed(jobs, wanted)
        parents = {key: parent for parent, keys in gone.items() for key in keys}
        kept = self._reads.rows(_REMAINS, *pairs_of(parents)) if parents else ()
        for key, parent, result, error in kept:
            if parent == parents[key]:
                self._decoder.spend(len(result or "") if self._payloads else 0)
                jobs[key] = self._decoder.remains(jobs[key], parent, result, error)


def _missing(key: str) -> Job:
    """Node allows no colon in a queue's name, so the first one is the likeliest to end it."""
    queue, _, job_id = key.partition(":")
    return decoding.missing(key, job_id, queue)


def _batches(sizes: Rows) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for key, size in sizes:
        if batch and total + size > _BYTES_AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(key)
        total += size
    if batch:
        yield batch
