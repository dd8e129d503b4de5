"""From what a user typed to one job's key, or to an error that says where else to look."""

from bqflow_widget.brokers.bullmq.absent_ids import AbsentIds
from bqflow_widget.brokers.bullmq.lookup import (
    ambiguous,
    check_name,
    explained,
    likely_removed,
    quoted,
    some,
)
from bqflow_widget.brokers.bullmq.postgres import places
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PRESENT, pairs_of
from bqflow_widget.errors import InvalidInput, JobNotFound

_HOLDERS = f"""
    SELECT own.queue, EXISTS (SELECT FROM job WHERE queue = own.queue AND id = $1 OFFSET 0)
    FROM ({places.QUEUES}) own ORDER BY 1
"""


def key_of(reads: Reads, job_id: str, queue: str | None, absent: AbsentIds) -> str:
    """`job_id` may be a whole key, or an id with or without its `queue`."""
    check_name("job id", job_id)
    guesses = [job_id] if ":" in job_id else []
    if queue:
        check_name("queue name", queue)
        guesses = [f"{queue}:{job_id}", *(key for key in guesses if key.startswith(f"{queue}:"))]
    if "\0" in f"{job_id}{queue}":
        raise InvalidInput("On PostgreSQL, no id or queue holds U+0000. Check what was pasted.")
    if guesses and (found := reads.rows(PRESENT, *pairs_of(guesses))):
        return str(found[0][0])
    queues: dict[str, bool] = dict(reads.rows(_HOLDERS, job_id))
    holders = [f"{name}:{job_id}" for name, holds in queues.items() if holds]
    if queue or not holders:
        place = f"the queue {quoted(queue)} of " if queue else ""
        head = f"No job {quoted(job_id)} is in {place}{reads.database.address}."
        if reason := absent.explain(job_id, [queue] if queue else list(queues)):
            raise explained(head, reason, _advice(reads, queue, [], holders) if holders else "")
        raise JobNotFound(f"{head} " + _advice(reads, queue, list(queues), holders))
    if len(holders) > 1:
        raise ambiguous(job_id, holders)
    return holders[0]


def _advice(reads: Reads, queue: str | None, queues: list[str], holders: list[str]) -> str:
    if holders:
        return f"Another queue has that id: {some(holders)}."
    if not queues:
        return places.no_queues_note(reads).message
    if queue and queue not in queues:
        advice = f"There is no such queue. The queues are {some(queues, 10)}."
    else:
        advice = likely_removed(None if queue else len(queues))
    return advice + places.other_schemas_advice(reads)
