"""Finding what is wrong in a large PostgreSQL, against Node's getJobs and a getFlow for each."""

from collections.abc import Iterator
from statistics import median

import bqflow_widget as bq
from benchmarks.large_bullmq import (
    FINISHED_JOBS,
    HEALTHY_FLOWS,
    PATIENCE,
    SLOW_WORKERS,
    add_finished_and_failed,
    first_problem,
    official_seconds,
    order_flow,
)
from benchmarks.measuring import Row, at_most, faster, no_slower, peak_bytes, timed
from tests.support.bullmq_postgres import PostgresDriver, driven_postgres

_STUCK = {f"orders:{name}" for name in ("failed-0", "failed-1", "evicted", "stranded")}
# The client takes minutes to add and run this many jobs, so PostgreSQL copies the rows of a few.
_COPY = """
    INSERT INTO {table} SELECT {columns} FROM generate_series(1, %s) number,
        LATERAL (SELECT md5(%s || number)::uuid::text AS mark) copy,
        (SELECT * FROM {table} WHERE strpos({key}, %s) > 0) original
    ORDER BY number, {order}
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_INDEXES = """
    SELECT indexname, indexdef FROM pg_indexes
    WHERE tablename IN ('job', 'job_dependency') AND indexname ~ '_idx$'
"""


def measure() -> Iterator[Row]:
    with driven_postgres("-c", "max_wal_size=4GB") as bull:
        fill(bull, HEALTHY_FLOWS, FINISHED_JOBS)
        bull.js(SLOW_WORKERS)
        yield from _few_stuck_among_many(bull)


def _few_stuck_among_many(bull: PostgresDriver) -> Iterator[Row]:
    broker = bull.connect(patience=PATIENCE)
    before = [first_problem(broker) for _ in range(2)]
    theirs = official_seconds(bull, HEALTHY_FLOWS)
    first, whole = map(median, zip(*before, first_problem(broker), strict=True))
    stuck = timed(lambda: _stuck_flows(broker))
    yield faster("`overview()` on PostgreSQL: 4 stuck flows, 200,000 healthy", whole, theirs, 10)
    yield faster("`flows(status=...)` for those four", stuck, theirs, 10)
    yield no_slower("Until the first problem, against the whole overview", first, whole, 0.1)
    yield at_most("Memory", peak_bytes(lambda: first_problem(broker)) / 1e6, 200, "MB")


def _stuck_flows(broker: bq.Broker) -> None:
    flows = broker.flows(status=("stuck", "failed"))
    assert ({flow.root for flow in flows}, flows.complete) == (_STUCK, True)


def _copy(bull: PostgresDriver, mark: str, copies: int) -> None:
    """Of the jobs that have `mark` in their ids, with a random id in its place."""
    changed = {"seq": "nextval('job_seq')", "finished_at_ms": "finished_at_ms - number"}
    for table, key, order in (("job", "id", "seq"), ("job_dependency", "parent_id", "child_key")):
        columns = [
            f"replace({name}::text, '{mark}', mark)::{kind}"
            if name.endswith(("id", "key", "opts"))
            else changed.get(name, name)
            for name, kind in bull.sql(_COLUMNS, table)
        ]
        sql = _COPY.format(
            table=table, columns=", ".join(columns), key=key, order=f"original.{order}"
        )
        bull.sql(sql, copies, mark, mark)


def fill(bull: PostgresDriver, healthy: int, finished: int) -> None:
    """Two-job flows, four of them stuck. Half of the finished jobs are in flows."""
    add_finished_and_failed(bull)
    bull.add(order_flow("p-OPEN", "c-OPEN"))
    # To build an index afterwards is much quicker than to add each row to it.
    indexes = bull.sql(_INDEXES)
    for name, _ in indexes:
        bull.sql(f"DROP INDEX {name}")
    for mark, copies in (("DONE", finished // 4), ("PLAIN", finished // 2), ("OPEN", healthy)):
        _copy(bull, mark, copies - 1)
    for _, definition in indexes:
        bull.sql(definition)
    bull.add(order_flow("evicted", "gone"), order_flow("stranded", "unlinked"))
    bull.evict("payments:gone", "payments:unlinked")
    bull.sql("DELETE FROM job_dependency WHERE (parent_queue, parent_id) = ('orders', 'stranded')")
    bull.sql("VACUUM ANALYZE")
