"""Reads some jobs' past events, and deduplication keys."""

from collections.abc import Mapping, Sequence

from bqflow_widget.brokers.bullmq.add_traces import KINDS, JobEvent, KeyHolder
from bqflow_widget.brokers.bullmq.postgres.connection import Rows
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS
from bqflow_widget.brokers.bullmq.queue_state import stored_time
from bqflow_widget.errors import AuthError

_EVENTS = f"""
    SELECT own.queue, created_at_ms, event, coalesce(data ->> 'jobId', ''),
        coalesce(data ->> 'deduplicatedJobId', ''), coalesce(data ->> 'deduplicationId', '')
    FROM jsonb_each($1) own (queue, ids), LATERAL (
        SELECT * FROM event WHERE queue = own.queue ORDER BY id DESC LIMIT $2
    ) latest
    WHERE event IN {KINDS}
        AND (own.ids ? (data ->> 'jobId') OR own.ids ? (data ->> 'deduplicatedJobId'))
    ORDER BY id DESC
"""
_HOLDERS = f"""
    SELECT wanted.queue, wanted.id, job_id, expire_at_ms FROM {PAIRS}
    JOIN dedup ON dedup.queue = wanted.queue AND dedup_id = wanted.id
"""


class PostgresAddTraces:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def events(self, ids: Mapping[str, Sequence[str]], most: int) -> dict[str, list[JobEvent]]:
        found: dict[str, list[JobEvent]] = {queue: [] for queue in ids}
        for queue, stored, *fields in self._rows(_EVENTS, dict(ids), most):
            if at := stored_time(stored):
                found[queue].append(JobEvent(at, *fields))
        return found

    def holders(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], KeyHolder]:
        rows = self._rows(_HOLDERS, *map(list, zip(*wanted, strict=True))) if wanted else []
        found = {(q, name): KeyHolder(job_id, stored_time(end)) for q, name, job_id, end in rows}
        now = self._reads.now()
        # A row stays after its time is up.
        return {pair: each for pair, each in found.items() if (each.expires_at or now) >= now}

    def _rows(self, sql: str, *values: object) -> Rows:
        try:
            return self._reads.rows(sql, *values)
        except AuthError:
            return []
