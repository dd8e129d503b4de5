"""Samples a queue's completed jobs, by the index of when each finished."""

from bqflow_widget.brokers.bullmq.postgres.database import Reads
from bqflow_widget.brokers.bullmq.postgres.jobs import Jobs
from bqflow_widget.protocols.reading import SampleRequest, Search

_COMPLETED = "SELECT id FROM job WHERE queue = $1 AND state = 'completed' AND finished_at_ms"
# A hash gives a random sample, and the same one each time.
_SAMPLE = f"""
    SELECT id FROM (
        ({_COMPLETED} < $2 ORDER BY finished_at_ms DESC LIMIT $4)
        UNION ALL ({_COMPLETED} BETWEEN $2 AND $3)
        UNION ALL ({_COMPLETED} > $3 ORDER BY finished_at_ms LIMIT $4)
    ) near ORDER BY hashtext(id) LIMIT $5
"""


def completed_sample(reads: Reads, jobs: Jobs, request: SampleRequest) -> Search:
    queue = request.like.queue
    bounds = request.start_ms, request.end_ms, request.neighbours, request.most
    keys = [f"{queue}:{job_id}" for (job_id,) in reads.rows(_SAMPLE, queue, *bounds)]
    return Search(list(jobs.read(dict.fromkeys(keys)).values()))
