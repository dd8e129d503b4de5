"""Reads a queue's failed jobs, to tell when `removeOnFail` will trim them."""

from collections.abc import Sequence

from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.keys import PAIRS, pairs_for
from bqflow_widget.brokers.bullmq.retention import LATEST_FAILURES, limits_in
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Retention

_MOST_COUNTED = 10_000

_OPTIONS = f"""
    SELECT own, ARRAY(
        SELECT opts::text FROM job WHERE queue = own AND state = 'failed'
        ORDER BY finished_at_ms DESC LIMIT {LATEST_FAILURES}
    ) FROM json_array_elements_text($1) own
"""
# In the order in which BullMQ trims them.
_NEWER = f"""
    SELECT wanted.queue || ':' || wanted.id, (SELECT count(*) FROM (
        SELECT FROM job WHERE queue = wanted.queue AND state = 'failed'
            AND finished_at_ms >= own.finished_at_ms
            AND (finished_at_ms, seq) > (own.finished_at_ms, own.seq)
        LIMIT {_MOST_COUNTED}
    ) newer) FROM {PAIRS}, LATERAL (
        SELECT finished_at_ms, seq FROM job WHERE queue = wanted.queue AND id = wanted.id OFFSET 0
    ) own
"""


def read_retention(reads: Reads, failed: Sequence[Job]) -> dict[str, Retention]:
    rows = reads.rows(_OPTIONS, [job.queue for job in failed])
    return limits_in({row[0]: row[1] for row in rows})


def count_newer_failures(reads: Reads, failed: Sequence[Job]) -> dict[str, int]:
    rows = reads.rows(_NEWER, *pairs_for(failed))
    return {key: number for key, number in rows if number < _MOST_COUNTED}
