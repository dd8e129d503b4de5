"""The official client's reads of a job, from its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bqflow_widget.brokers.bullmq.postgres.database import Database, Reads
from bqflow_widget.brokers.bullmq.queries import (
    EVENTS_SEARCHED,
    MOVES,
    Move,
    StoredJobQueries,
    json_value,
)
from bqflow_widget.flow.job import Job
from bqflow_widget.protocols.task import Task

_COLUMNS = {
    **{name: name for name in ("name", "data", "opts", "progress", "stacktrace", "priority")},
    "returnvalue": "return_value",
    "delay": "delay_ms",
    "timestamp": "added_at_ms",
    "processedOn": "processed_at_ms",
    "finishedOn": "finished_at_ms",
    "ats": "attempts_started",
    "atm": "attempts_made",
    "stc": "stalled_count",
    "parentKey": "parent_key",
    "failedReason": "failed_reason",
    "defa": "deferred_failure",
    "deid": "dedup_id",
    "rjk": "scheduler_id",
    "pb": "processed_by",
    "parent": "CASE WHEN parent_id IS NOT NULL "
    "THEN json_build_object('id', parent_id, 'queueKey', parent_queue) END",
}
_TEXTS = ", ".join(f"({column})::text" for column in _COLUMNS.values())
_STORED = f"SELECT {_TEXTS} FROM job WHERE queue = $1 AND id = $2"
_CHILDREN = """
    SELECT status::text, child_key, value::text FROM job_dependency
    WHERE parent_queue = $1 AND parent_id = $2 ORDER BY child_id
"""
_LAST_EVENT = f"""
    SELECT event, data ->> 'returnvalue'
    FROM (SELECT * FROM event WHERE queue = $1 ORDER BY id DESC LIMIT {EVENTS_SEARCHED}) latest
    WHERE data ->> 'jobId' = $2 AND event <> 'removed' ORDER BY id DESC LIMIT 1
"""
_MOVES = f"""
    SELECT data ->> 'jobId', event, data ->> 'failedReason'
    FROM (SELECT * FROM event WHERE queue = $1 ORDER BY id DESC LIMIT {EVENTS_SEARCHED}) latest
    WHERE data ->> 'jobId' IN (SELECT json_array_elements_text($2)) AND event IN {MOVES}
    ORDER BY id DESC
"""


class PostgresQueries(StoredJobQueries):
    def __init__(self, database: Database) -> None:
        self._database = database

    def stored(self, job: Job) -> dict[str, str]:
        rows = Reads(self._database).rows(_STORED, job.queue, job.id)
        fields = zip(_COLUMNS, rows[0], strict=True) if rows else ()
        return {name: text for name, text in fields if text is not None}

    def dependencies(self, job: Job) -> dict[str, Any]:
        found: dict[str, dict[str, Any]] = {
            status: {} for status in ("pending", "processed", "failed", "ignored")
        }
        for status, key, text in Reads(self._database).rows(_CHILDREN, job.queue, job.id):
            found[status][key] = json_value(text)
        return {
            "unprocessed": list(found["pending"]),
            "processed": found["processed"],
            "failed": list(found["failed"]),
            "ignored": found["ignored"],
        }

    def children_values(self, job: Job) -> dict[str, Any]:
        return dict(self.dependencies(job)["processed"])

    def ignored_children_failures(self, job: Job) -> dict[str, str]:
        return dict(self.dependencies(job)["ignored"])

    def recent_moves(self, jobs: Sequence[Job], task: Task) -> Iterator[Move]:
        rows = Reads(self._database, task).rows(_MOVES, jobs[0].queue, [job.id for job in jobs])
        return map(Move._make, rows)

    @contextmanager
    def catch_result(self, job: Job) -> Iterator[Callable[[], tuple[Any] | None]]:
        def from_events() -> tuple[Any] | None:
            rows = Reads(self._database).rows(_LAST_EVENT, job.queue, job.id)
            return (json_value(rows[0][1]),) if rows and rows[0][0] == "completed" else None

        yield from_events
