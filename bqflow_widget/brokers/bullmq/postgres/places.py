"""Lists queues, and the jobs in each of their states, by the index that the state has."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from bqflow_widget.brokers.bullmq.lookup import quoted, some
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.schema import CANDIDATES
from bqflow_widget.brokers.bullmq.shares import Span
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import State
from bqflow_widget.flow.snapshot import Finding

# Steps from one queue to the next in the primary key, whatever the number of jobs.
QUEUES = """
    WITH RECURSIVE used (queue) AS (
        SELECT min(queue) FROM job
        UNION ALL
        SELECT (SELECT min(queue) FROM job WHERE queue > used.queue)
        FROM used WHERE used.queue IS NOT NULL
    )
    SELECT queue FROM used WHERE queue IS NOT NULL UNION SELECT queue FROM meta
"""

# Each state's jobs, and the order of its index. The last column leaves no ties.
_INDEXES: dict[State, tuple[str, tuple[str, ...]]] = {
    "waiting-children": ("state = 'waiting-children'", ("seq",)),
    "failed": ("state = 'failed'", ("finished_at_ms", "seq")),
    "active": ("state = 'active'", ("locked_until_ms", "seq")),
    "delayed": ("state = 'delayed'", ("process_at_ms", "seq")),
    "prioritized": ("state = 'waiting' AND priority > 0", ("priority", "seq")),
    "waiting": ("state = 'waiting' AND priority <= 0", ("priority", "seq")),
    "completed": ("state = 'completed'", ("finished_at_ms", "seq")),
}


def find_queues(reads: Reads) -> list[str]:
    return sorted(queue for (queue,) in reads.rows(QUEUES))


def no_queues_note(reads: Reads) -> Finding:
    """A warning if the jobs may be in another schema."""
    elsewhere = other_schemas_advice(reads)
    message = f'The schema "{reads.database.address.schema}" has no BullMQ queues.' + (
        elsewhere or advise(" Check the host, the database that ends the URL, and {schema}.")
    )
    return ReadGap.NO_QUEUES.note(message, severity="warning" if elsewhere else "info")


def other_schemas_advice(reads: Reads) -> str:
    """A sentence to append, or nothing if BullMQ is in no other schema."""
    own = reads.database.address.schema
    (candidates,) = reads.ask([CANDIDATES])
    others = [quoted(name) for name, *_, has_tables in candidates if has_tables and name != own]
    if not others:
        return ""
    return f" BullMQ is in {some(others)} too: " + advise(
        "connect with {schema}.", schema=others[0]
    )


def sizes_of(
    reads: Reads, queues: Sequence[str], states: Collection[State] = ()
) -> dict[tuple[str, str], int]:
    """By queue and state, in the order in which they get a share of a limit."""
    wanted = [state for state in _INDEXES if state in states or not states]
    counts = ", ".join(
        f"(SELECT count(*) FROM job WHERE queue = own AND {_INDEXES[state][0]})" for state in wanted
    )
    rows = reads.rows(f"SELECT own, {counts} FROM json_array_elements_text($1) own", list(queues))
    return {
        (row[0], state): row[column]
        for column, state in enumerate(wanted, 1)
        for row in rows
        if row[column]
    }


def keys_in(
    reads: Reads,
    spans: Iterable[Span],
    condition: str,
    values: Sequence[object] = (),
    *,
    newest_first: Collection[State] = tuple(_INDEXES),
) -> list[str]:
    """The jobs of these spans that meet a condition on `job`, whose values begin with $2."""
    by_state = defaultdict(list)
    for span in spans:
        by_state[span.state].append(span._asdict())
    statements = []
    for state, (where, columns) in _INDEXES.items():
        order = ", ".join(f"{name} {'DESC' if state in newest_first else ''}" for name in columns)
        sql = f"""
            SELECT job.queue || ':' || job.id
            FROM json_to_recordset($1) page (queue text, start int8, length int8), LATERAL (
                SELECT * FROM job WHERE queue = page.queue AND {where}
                ORDER BY {order} OFFSET page.start LIMIT page.length
            ) job
            WHERE {condition}
        """
        if state in by_state:
            statements.append(Statement(sql, [by_state[state], *values]))
    return [key for rows in reads.ask(statements) for (key,) in rows]
