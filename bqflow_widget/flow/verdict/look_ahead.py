"""What will stop a flow in the queues that it has yet to reach."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding, QueueFacts
from bqflow_widget.flow.verdict.queue_wording import near_miss_words, queue_words, resume_remedy
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import count, named, one_line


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
                message=f"{_subject(jobs)} must run in {queue_words(queue)}, which is paused",
                detail=one_line(queue),
                needs_person=True,
                evidence=("The flow has yet to reach that queue, and will stop there.",),
                remedies=(resume_remedy(jobs[0], trace.graph.snapshot.source.rules),),
            )


def unserved_ahead(trace: DependencyTrace) -> Iterator[Finding]:
    """Only a warning, since workers may be scaled from zero when a job arrives."""
    in_use = {job.queue for job in trace.ends if job.state != "delayed"}
    for queue, facts, jobs in _queues_ahead(trace):
        if facts.workers == () and queue not in in_use:
            where = f"{queue_words(queue)}, where {_subject(jobs)} must run"
            sentences = [
                f"No worker is listed for {where}. Its active jobs may be those of one that died."
                if facts.active
                else f"No worker serves {where}.",
                *near_miss_words(facts),
                "The flow will stop there unless one starts.",
            ]
            yield Finding(
                code="no-worker-ahead",
                severity="warning",
                message=" ".join(sentences),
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


def _subject(jobs: Sequence[Job]) -> str:
    return named(jobs[0]) if len(jobs) == 1 else count(len(jobs), "job")
