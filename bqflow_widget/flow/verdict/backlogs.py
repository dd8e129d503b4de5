"""What the traffic of its queues means for a flow as a whole."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import READY
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.verdict.headway import is_backlog_growing
from bqflow_widget.flow.verdict.movement import movements
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.wording import capitalised, count, queue_words, span


def time_left(places: Sequence[int], jobs: int, ready: int, per_minute: float) -> str:
    """Until the last of these jobs has its turn. `places` are those of them that are known."""
    last = min(ready, max(min(places) + jobs, max(places) + 1)) if places else ready
    return f"About {span(timedelta(minutes=min(last / per_minute, 10**8)))} left"


def growing_backlogs(trace: DependencyTrace) -> Iterator[Finding]:
    """Only a warning, since a job that keeps its place in line still gets its turn."""
    snapshot = trace.graph.snapshot
    ready = (job for job in trace.ends if job.state in READY)
    for queue, jobs in grouped(ready, lambda job: job.queue).items():
        facts = snapshot.facts.of(jobs[0])[0]
        if (seen := facts.activity) and is_backlog_growing(facts, snapshot.patience):
            yield Finding(
                code="backlog-growing",
                severity="warning",
                message=f"{capitalised(queue_words(queue))} is falling behind, with "
                f"{count(facts.ready or 0, 'job')} waiting. It gains "
                f"{jobs_a_minute(seen.added_per_minute or 0)}, and finishes "
                f"{rounded(seen.per_minute or 0)}. Add workers, or slow the producers down.",
                keys=tuple(job.key for job in jobs),
            )


def is_overtaken(trace: DependencyTrace) -> bool:
    """Whether the line ahead of one of its jobs fails to shrink, so that no estimate holds."""
    snapshot = trace.graph.snapshot
    ready = (job for job in trace.ends if job.state in READY)
    return any(
        queue.headway(job).outlook != "shrinks"
        for queue in movements(snapshot, snapshot.facts, ready).values()
        for job in queue.pending
    )


def jobs_a_minute(rate: float) -> str:
    return f"{rounded(rate)} jobs a minute"


def rounded(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 1}f}"
