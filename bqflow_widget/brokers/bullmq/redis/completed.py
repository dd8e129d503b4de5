"""Samples a queue's completed jobs, whose sorted set is scored by when each finished."""

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.job_keys import refusal_notes
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames, queue_key
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.sampling import sample_of
from bqflow_widget.protocols.reading import SampleRequest, Search


def completed_sample(caller: Caller, names: KeyNames, jobs: Jobs, request: SampleRequest) -> Search:
    queue = queue_key(request.like)
    key = f"{queue}:completed"
    # By rank, since a range by score would walk the whole period. ZCOUNT is not in our ACL.
    firsts: list[Command] = [
        ("ZRANGEBYSCORE", key, score, "+inf", "LIMIT", 0, 1)
        for score in (request.start_ms, request.end_ms + 1)
    ]
    size, *ends = replies = caller.ask(key, [("ZCARD", key), *firsts])
    if any(isinstance(reply, Refusal) for reply in replies):
        return Search(notes=refusal_notes(names, [queue]))
    # A job that has been trimmed meanwhile was at the front.
    first, after = (caller.one("ZRANK", key, ids[0]) or 0 if ids else size for ids in ends)
    ranks = range(max(0, first - request.neighbours), min(size, after + request.neighbours))
    if not ranks:
        return Search()
    if len(ranks) <= request.most:
        ids = caller.one("ZRANGE", key, ranks[0], ranks[-1])
    else:
        singles = caller.ask(key, [("ZRANGE", key, n, n) for n in sample_of(ranks, request.most)])
        ids = [job_id for reply in singles if isinstance(reply, list) for job_id in reply]
    return Search(list(jobs.read(dict.fromkeys(f"{queue}:{job_id}" for job_id in ids)).values()))
