"""Schedulers are the rows of the table `scheduler`."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS
from bqflow_widget.brokers.bullmq.queue_state import stored_time
from bqflow_widget.brokers.bullmq.schedulers import (
    FIELDS,
    MOST_SCHEDULERS,
    Ending,
    StoredScheduler,
    ids_meant_by,
)
from bqflow_widget.brokers.bullmq.traffic import TRAFFIC_EVENTS
from bqflow_widget.flow.snapshot import Finding

# After the first three, in the order of FIELDS.
_COLUMNS = """
    scheduler.queue, scheduler_id, coalesce(next_run_ms, 0), name, pattern, every_ms::text, tz,
    end_date_ms::text, limit_count::text, iteration_count::text, template_opts::text
"""
_ALL = f"""
    SELECT {_COLUMNS} FROM json_array_elements_text($1) own JOIN scheduler ON queue = own
    ORDER BY next_run_ms LIMIT {MOST_SCHEDULERS + 1}
"""
_NAMED = f"""
    SELECT {_COLUMNS} FROM {PAIRS}
    JOIN scheduler ON scheduler.queue = wanted.queue AND scheduler_id = wanted.id
"""
_KEPT = f"""
    SELECT last.*, NULL FROM {PAIRS}, LATERAL (
        SELECT finished_at_ms, queue || ':' || id, state::text FROM job
        WHERE queue = wanted.queue AND scheduler_id = wanted.id AND state IN ('completed', 'failed')
        ORDER BY finished_at_ms DESC LIMIT 1
    ) last
"""
_IN_EVENTS = f"""
    SELECT created_at_ms, own || ':' || (data ->> 'jobId'), event, data ->> 'failedReason'
    FROM json_array_elements_text($1) own, LATERAL (
        SELECT * FROM event WHERE queue = own ORDER BY id DESC LIMIT {TRAFFIC_EVENTS}
    ) latest WHERE event IN ('completed', 'failed') AND data ->> 'jobId' LIKE 'repeat:%'
"""


class PostgresSchedulers:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def schedulers(
        self, queues: Sequence[str], only: str | None
    ) -> tuple[list[StoredScheduler], list[Finding]]:
        if only:
            pairs = [(queue, name) for queue in queues for name in ids_meant_by(only, queue, queue)]
            rows = self._reads.rows(_NAMED, [q for q, _ in pairs], [name for _, name in pairs])
        else:
            rows = self._reads.rows(_ALL, list(queues))
        found = [
            StoredScheduler(
                queue,
                queue,
                name,
                due,
                dict(zip(FIELDS, row, strict=True)),
                f"{queue}:repeat:{name}",
            )
            for queue, name, due, *row in rows
        ]
        return found, []

    def due_times(self, schedulers: Sequence[StoredScheduler]) -> list[int | None]:
        rows = self._reads.rows(_NAMED, *_pairs(schedulers))
        times = {(queue, name): due for queue, name, due, *_ in rows}
        return [times.get((each.queue, each.id)) for each in schedulers]

    def endings(
        self, schedulers: Sequence[StoredScheduler], last_taken: Mapping[str, datetime]
    ) -> Iterator[Ending]:
        queues = sorted({each.queue for each in schedulers})
        asked = [Statement(_KEPT, _pairs(schedulers)), Statement(_IN_EVENTS, [queues])]
        for rows in self._reads.ask(asked):
            yield from (Ending(at, *rest) for stored, *rest in rows if (at := stored_time(stored)))


def _pairs(schedulers: Sequence[StoredScheduler]) -> tuple[list[str], list[str]]:
    return [each.queue for each in schedulers], [each.id for each in schedulers]
