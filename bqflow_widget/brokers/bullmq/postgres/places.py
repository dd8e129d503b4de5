"""Lists queues, and counts the jobs in each of their states, by the index that the state has."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.lookup import quoted, some
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.schema import CANDIDATES
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import Search, no_such_queue

Place = tuple[str, str]
"""A queue, and one of its states."""

# Steps from one queue to the next in the primary key, whatever the number of jobs.
QUEUES = """
    WITH RECURSIVE used (queue) AS (
        SELECT min(queue) FROM job
        UNION ALL
        SELECT (SELECT min(queue) FROM job WHERE queue > used.queue)
        FROM used WHERE used.queue IS NOT NULL
    )
    SELECT queue FROM used WHERE queue IS NOT NULL
    UNION SELECT queue FROM meta UNION SELECT queue FROM scheduler
"""
_EXISTS = """
    SELECT (SELECT min(id) FROM job WHERE queue = $1) IS NOT NULL
        OR EXISTS (SELECT FROM meta WHERE queue = $1)
        OR EXISTS (SELECT FROM scheduler WHERE queue = $1)
"""


class Index(NamedTuple):
    """How the jobs of one state are ordered: by a column, and then by `seq`, which is unique."""

    predicate: str
    rank: str
    lowest: int = -(2**63) + 1
    highest: int = 2**63 - 1


INDEXES: dict[str, Index] = {
    "waiting-children": Index("state = 'waiting-children'", "seq"),
    "failed": Index("state = 'failed'", "finished_at_ms"),
    "active": Index("state = 'active'", "locked_until_ms"),
    "delayed": Index("state = 'delayed'", "process_at_ms"),
    "prioritized": Index("state = 'waiting'", "priority", lowest=1),
    "waiting": Index("state = 'waiting'", "priority", highest=0),
    "completed": Index("state = 'completed'", "finished_at_ms"),
}
_PRIORITIES = {"prioritized": " AND priority > 0", "waiting": " AND priority <= 0"}


def find_queues(reads: Reads) -> list[str]:
    return sorted(queue for (queue,) in reads.rows(QUEUES))


def queue_names(reads: Reads, only: str | None = None) -> Search:
    if only and reads.rows(_EXISTS, only)[0][0]:
        return Search(queues=[only])
    if not (queues := find_queues(reads)):
        return Search(notes=[no_queues_note(reads)])
    return Search(notes=[no_such_queue(only, queues)]) if only else Search(queues=queues)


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


def sizes_of(reads: Reads, queues: Sequence[str], states: Collection[str] = ()) -> dict[Place, int]:
    """By queue and state, in the order in which they get a share of a limit."""
    wanted = [state for state in INDEXES if state in states or not states]
    counts = ", ".join(
        "(SELECT count(*) FROM job WHERE queue = own "
        f"AND {INDEXES[state].predicate}{_PRIORITIES.get(state, '')})"
        for state in wanted
    )
    rows = reads.rows(f"SELECT own, {counts} FROM json_array_elements_text($1) own", list(queues))
    return {
        (row[0], state): row[column]
        for column, state in enumerate(wanted, 1)
        for row in rows
        if row[column]
    }
