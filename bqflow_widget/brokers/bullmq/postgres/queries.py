"""What a job's rows tell beyond a `Job`: for the Job methods, and for planning a write."""

from collections.abc import Iterator, Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.queries import (
    EVENTS_SEARCHED,
    MOVES,
    Move,
    StoredJobQueries,
    json_value,
)
from bqflow_widget.flow.job import Job

THE_JOB = "FROM job WHERE queue = $1 AND id = $2"
STATUS = """
    SELECT status::text FROM job_dependency
    WHERE child_queue = $1 AND child_id = $2 AND parent_queue || ':' || parent_id = $3
"""
"""How the parent $3 counts the job."""

_IS_NEXT_RUN = """
    SELECT EXISTS (SELECT FROM scheduler
        WHERE queue = $1 AND 'repeat:' || scheduler_id || ':' || next_run_ms = $2)
"""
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
_STORED = f"SELECT {_TEXTS} {THE_JOB}"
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
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def stored(self, job: Job) -> dict[str, str]:
        rows = self._reads.rows(_STORED, job.queue, job.id)
        fields = zip(_COLUMNS, rows[0], strict=True) if rows else ()
        return {name: text for name, text in fields if text is not None}

    def dependencies(self, job: Job) -> dict[str, Any]:
        found: dict[str, dict[str, Any]] = {
            status: {} for status in ("pending", "processed", "failed", "ignored")
        }
        for status, key, text in self._reads.rows(_CHILDREN, job.queue, job.id):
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

    def recent_moves(self, jobs: Sequence[Job]) -> Iterator[Move]:
        rows = self._reads.rows(_MOVES, jobs[0].queue, [job.id for job in jobs])
        return map(Move._make, rows)

    def is_pending(self, child: Job, parent: Job) -> bool:
        return bool(self._one(STATUS, child, parent.key) == "pending")

    def is_unsuccessful(self, child: Job, parent: Job) -> bool:
        return bool(self._one(STATUS, child, parent.key) == "failed")

    def is_next_scheduled_run(self, job: Job) -> bool:
        return job.id.startswith("repeat:") and bool(self._one(_IS_NEXT_RUN, job))

    def column(self, name: str, job: Job) -> Any:
        """None if the job is gone."""
        return self._one(f"SELECT {name} {THE_JOB}", job)

    def result_in_events(self, job: Job) -> tuple[Any] | None:
        rows = self._reads.rows(_LAST_EVENT, job.queue, job.id)
        return (json_value(rows[0][1]),) if rows and rows[0][0] == "completed" else None

    def _one(self, sql: str, job: Job, *more: object) -> Any:
        rows = self._reads.rows(sql, job.queue, job.id, *more)
        return rows[0][0] if rows else None
