"""Reads a queue's set of failed jobs, to tell when `removeOnFail` will trim it."""

from collections.abc import Sequence

from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.retention import LATEST_FAILURES, limits_in
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Retention


def read_retention(caller: Caller, failed: Sequence[Job]) -> dict[str, Retention]:
    latest = caller.ask_each(
        [("ZREVRANGE", f"{queue_key(job)}:failed", 0, LATEST_FAILURES - 1) for job in failed]
    )
    return limits_in(
        caller.ask_grouped(
            {
                job.queue: [("HGET", f"{queue_key(job)}:{job_id}", "opts") for job_id in ids]
                for job, ids in zip(failed, latest, strict=True)
                if isinstance(ids, list)
            }
        )
    )


def count_newer_failures(caller: Caller, failed: Sequence[Job]) -> dict[str, int]:
    sets = {job.key: f"{queue_key(job)}:failed" for job in failed}
    replies = caller.ask_grouped(
        {job.key: [("ZCARD", sets[job.key]), ("ZRANK", sets[job.key], job.id)] for job in failed},
        atomic=True,
    )
    return {
        key: max(0, size - 1 - rank)
        for key, (size, rank) in replies.items()
        if isinstance(size, int) and isinstance(rank, int)
    }
