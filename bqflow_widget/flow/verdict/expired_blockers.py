"""Jobs whose ttl has ended, which the broker will delete in place of running them."""

from collections.abc import Iterator

from bqflow_widget.flow.job import BLOCKED, QUEUED, Job
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.plain_blocker import blocker
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker

TTL_RULE = (
    "A ttl counts from a job's creation. Once it has ended, the broker deletes the job unrun."
)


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
        f"will never run, since {'its' if len(jobs) == 1 else 'their'} ttl has ended",
        "A ttl cannot be extended, so replay the flow.",
        TTL_RULE,
        replay=True,
    )
