"""A replay's marks are rows of `dedup`, under a queue name that BullMQ allows nobody.

A role that can add jobs can write that table, and no removal of a job deletes these rows.
"""

from collections.abc import Sequence

from bqflow_widget.brokers.bullmq.postgres.conditional_write import Condition
from bqflow_widget.brokers.bullmq.postgres.connection import Statement
from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.replays import JUST_REPLAYED, ReplayMark, mark_name, parse_replays
from bqflow_widget.flow.snapshot import Replacement

_QUEUE = "'bqflow:replays'"
_READ = f"""
    SELECT dedup_id, job_id FROM json_array_elements_text($1) wanted
    JOIN dedup ON queue = {_QUEUE} AND dedup_id = wanted
"""
_WRITE = f"""
    INSERT INTO dedup (queue, dedup_id, job_id)
    SELECT DISTINCT {_QUEUE}, wanted, $2::text FROM json_array_elements_text($1) wanted
    ON CONFLICT (queue, dedup_id) DO UPDATE SET job_id = excluded.job_id
"""


def read_replays(reads: Reads, jobs: Sequence[Job]) -> dict[str, tuple[Replacement, ...]]:
    keys = {mark_name(job): job.key for job in jobs}
    rows = reads.rows(_READ, list(keys))
    return {keys[name]: replays for name, text in rows if (replays := parse_replays(text))}


def unclaimed(mark: ReplayMark) -> Condition:
    return Condition(f"NOT EXISTS ({_READ})", [[mark.claim]], JUST_REPLAYED)


def marking(mark: ReplayMark) -> Statement:
    return Statement(_WRITE, [[mark.claim, *map(mark_name, mark.jobs)], mark.text])
