"""Follows the events of some queues by polling: LISTEN fails on replicas and through poolers."""

import threading
import time
from collections.abc import Collection, Iterator

from bqflow_widget.brokers.bullmq.postgres.database import Database, Reads
from bqflow_widget.brokers.bullmq.queue_state import stored_time
from bqflow_widget.errors import Cancelled
from bqflow_widget.protocols.reading import Event
from bqflow_widget.protocols.task import Task

_POLL_SECONDS = 0.25
_LATE_SECONDS = 2
"""An event gets its id before its transaction commits, so it can appear after a later one."""
_BATCH = 1000

_NEWEST = """
    SELECT coalesce(max((SELECT max(id) FROM event WHERE queue = own)), 0)
    FROM json_array_elements_text($1) own
"""
_NEW = f"""
    SELECT own, new.* FROM json_array_elements_text($1) own, LATERAL (
        SELECT id, event, data ->> 'jobId', data ->> 'failedReason', created_at_ms FROM event
        WHERE queue = own AND id > $2
            AND id NOT IN (SELECT json_array_elements_text($3)::int8)
        ORDER BY id LIMIT {_BATCH}
    ) new ORDER BY id LIMIT {_BATCH}
"""


class PostgresEvents:
    def __init__(self, database: Database, queues: Collection[str]) -> None:
        self._closed = threading.Event()
        self._reads = Reads(database, Task(cancel=self._closed))
        self._queues = list(queues)
        self._settled: int = self._reads.rows(_NEWEST, self._queues)[0][0]
        self._recent: dict[int, float] = {}
        """The ids above `_settled` that have been given, and when."""

    def __iter__(self) -> Iterator[Event]:
        try:
            while True:
                asked_at = time.monotonic()
                rows = self._reads.rows(_NEW, self._queues, self._settled, list(self._recent))
                for queue, number, kind, job_id, error, stored in rows:
                    self._recent[number] = asked_at
                    if kind != "drained":
                        at = stored_time(stored) or self._reads.now()
                        yield Event(kind, f"{queue}:{job_id}" if job_id else "", at, error)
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
