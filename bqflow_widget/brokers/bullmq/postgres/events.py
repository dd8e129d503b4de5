"""Follows the events of some queues by polling: LISTEN fails on replicas and through poolers."""

import threading
import time
from collections.abc import Collection, Iterator
from datetime import datetime

from bqflow_widget.brokers.bullmq.postgres.database import Database, Reads
from bqflow_widget.brokers.bullmq.queue_state import stored_time
from bqflow_widget.errors import Cancelled
from bqflow_widget.protocols.reading import StreamEvent
from bqflow_widget.protocols.task import Task

_POLL_SECONDS = 0.25
_LATE_SECONDS = 2
"""An event gets its id before its transaction commits, so it can appear after a later one."""
_BATCH = 1000
_END_OF_TIME = 2**62

_NAMED = "json_array_elements_text($1) own"
# A queue whose jobs are removed as they end may show nowhere else.
_ALL = """(
    WITH RECURSIVE used AS (
        SELECT min(queue) AS queue FROM event
        UNION ALL
        SELECT (SELECT min(queue) FROM event WHERE queue > used.queue) FROM used
        WHERE queue IS NOT NULL
    )
    SELECT queue FROM used WHERE queue IS NOT NULL UNION SELECT json_array_elements_text($1)
) queues (own)"""
_NEWEST = """
    SELECT coalesce(max((
        SELECT id FROM event WHERE queue = own AND created_at_ms < $2 ORDER BY id DESC LIMIT 1
    )), 0)
    FROM {queues}
"""
_NEW = f"""
    SELECT own, new.* FROM {{queues}}, LATERAL (
        SELECT id, event, data ->> 'jobId', data ->> 'failedReason', created_at_ms,
            data ->> 'name'
        FROM event
        WHERE queue = own AND id > $2
            AND id NOT IN (SELECT json_array_elements_text($3)::int8)
        ORDER BY id LIMIT {_BATCH}
    ) new ORDER BY id LIMIT {_BATCH}
"""


class PostgresEvents:
    def __init__(self, database: Database, queues: Collection[str], since: datetime | None) -> None:
        self._closed = threading.Event()
        self._reads = Reads(database, Task(cancel=self._closed))
        self._queues = list(queues)
        self.has_every_queue = since is not None
        source = _ALL if self.has_every_queue else _NAMED
        newest, self._new = _NEWEST.format(queues=source), _NEW.format(queues=source)
        before = round(since.timestamp() * 1000) if since else _END_OF_TIME
        self._settled: int = self._reads.rows(newest, self._queues, before)[0][0]
        self._recent: dict[int, float] = {}
        """The ids above `_settled` that have been given, and when."""

    def __iter__(self) -> Iterator[StreamEvent]:
        try:
            while True:
                asked_at = time.monotonic()
                rows = self._reads.rows(self._new, self._queues, self._settled, list(self._recent))
                for queue, number, kind, job_id, error, stored, name in rows:
                    self._recent[number] = asked_at
                    if kind != "drained":
                        at = stored_time(stored) or self._reads.now()
                        key = f"{queue}:{job_id}" if job_id else ""
                        yield StreamEvent(kind, key, at, error, queue, job_id or "", name or "")
                self._settle(asked_at - _LATE_SECONDS)
                self._reads.task.sleep(0 if len(rows) == _BATCH else _POLL_SECONDS)
        except Cancelled:
            return

    def close(self) -> None:
        self._closed.set()

    def _settle(self, before: float) -> None:
        old = (number for number, at in self._recent.items() if at < before)
        self._settled = max(old, default=self._settled)
        self._recent = {number: at for number, at in self._recent.items() if number > self._settled}
