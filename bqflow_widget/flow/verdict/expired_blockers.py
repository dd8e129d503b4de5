"""Jobs whose ttl has ended, which the broker will delete in place of running them."""

from collections.abc import Iterator

from bqflow_widget.flow.job import BLOCKED, QUEUED, Job
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.plain_blocker import blocker, replay
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import broker_name

TTL_RULE = "A ttl counts from the job's creation, and cannot be extended."


def has_expired(trace: DependencyTrace, job: Job) -> bool:
    return (
        "ttl" in job.options
        and job.state != "active"
        and bool(ended_ttl(job, trace.graph.snapshot))
    )


def expired_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    queued = [job for job in trace.ends if job.state in QUEUED]
    ends = {job.key for job in trace.ends}
    ahead = (trace.graph.jobs[key] for key in trace.waiter if key not in ends)
    unstarted = [*queued, *(job for job in ahead if job.state == BLOCKED)]
    jobs = [job for job in unstarted if has_expired(trace, job)]
    yield from blocker(
        "expired",
        jobs,
        f"will never run: {'its' if len(jobs) == 1 else 'their'} ttl has ended",
        f"{broker_name(trace.graph.snapshot)} deletes such a job instead of starting it.",
        [replay("Replay the flow, which gives each job a new ttl.")],
        [TTL_RULE],
        ["Set a ttl that also covers the time that a job waits for its children and for a worker."],
    )
