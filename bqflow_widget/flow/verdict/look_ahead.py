"""What will stop a flow in the queues that it has yet to reach."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding, QueueFacts
from bqflow_widget.flow.verdict.queue_wording import near_miss_words, resume_remedy
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import called, capitalised, count, one_line, queue_words, sentences


def paused_ahead(trace: DependencyTrace, known: Sequence[Blocker]) -> Iterator[Blocker]:
    """Leaves out the queues that a known blocker already shows to be paused."""
    if not any(facts.paused for facts in trace.graph.snapshot.facts.queues.values()):
        return
    shown = {blocker.detail for blocker in known if blocker.cause == "paused"}
    for queue, facts, jobs in _queues_ahead(trace):
        if facts.paused and one_line(queue) not in shown:
            yield Blocker(
                cause="paused",
                keys=tuple(job.key for job in jobs),
                message=f"{capitalised(queue_words(queue))} is paused",
                explanation=f"The flow will stop when it gets there, {_needed_for(jobs)}.",
                detail=one_line(queue),
                needs_person=True,
                remedies=(resume_remedy(jobs[0], trace.graph.snapshot.source.rules),),
            )


def unserved_ahead(trace: DependencyTrace) -> Iterator[Finding]:
    """Only a warning, since workers may be scaled from zero when a job arrives."""
    in_use = {job.queue for job in trace.ends if job.state != "delayed"}
    for queue, facts, jobs in _queues_ahead(trace):
        if facts.workers == () and queue not in in_use:
            yield Finding(
                code="no-worker-ahead",
                severity="warning",
                message=sentences(
                    f"{capitalised(queue_words(queue))} has no worker.",
                    "Its active jobs may be those of a worker that died." if facts.active else "",
                    *near_miss_words(facts),
                    f"Unless a worker starts, the flow will stop there, {_needed_for(jobs)}.",
                ),
                keys=tuple(job.key for job in jobs),
            )


def _queues_ahead(trace: DependencyTrace) -> Iterator[tuple[str, QueueFacts, list[Job]]]:
    snapshot = trace.graph.snapshot
    if not snapshot.facts.queues:
        return
    ends = {job.key for job in trace.ends}
    by_queue: defaultdict[str, list[Job]] = defaultdict(list)
    for key in trace.waiter:
        if (job := snapshot.jobs[key]).state == BLOCKED and key not in ends:
            by_queue[job.queue].append(job)
    for job in trace.ends:
        if job.state == "delayed" and job.due_at and job.due_at > snapshot.captured_at:
            by_queue[job.queue].append(job)
    for queue, jobs in by_queue.items():
        yield queue, snapshot.facts.of(jobs[0])[0], jobs


def _needed_for(jobs: Sequence[Job]) -> str:
    return f"with {called(jobs[0]) if len(jobs) == 1 else count(len(jobs), 'job')} still to run"
