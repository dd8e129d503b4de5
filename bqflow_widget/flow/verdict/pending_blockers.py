"""Groups ready, delayed and active jobs by cause. A job gets the first whose test it passes."""

from collections.abc import Hashable, Iterator

from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.verdict.evidence import Evidence, evidence_key
from bqflow_widget.flow.verdict.expired_blockers import has_expired
from bqflow_widget.flow.verdict.movement import movements
from bqflow_widget.flow.verdict.pending_causes import (
    active,
    doubts,
    given_back,
    obstacles,
    overtaken,
    ready,
    server,
)
from bqflow_widget.flow.verdict.pending_causes.causes import Explain
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker, Cause
from bqflow_widget.flow.wording import one_line

_CAUSES = [
    cause
    for module in (server, obstacles, given_back, active, doubts, overtaken, ready)
    for cause in module.CAUSES
]


def pending_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    """One blocker for each cause and queue."""
    snapshot = trace.graph.snapshot
    pending = [job for job in trace.ends if job.state in PENDING and not has_expired(trace, job)]
    queues = movements(snapshot, snapshot.facts, pending)
    groups: dict[tuple[Cause, bool, Explain, str], list[Job]] = {}
    group_of: dict[Hashable, list[Job]] = {}
    for job in pending:
        key = evidence_key(trace, job), queues[job.queue].headway(job).outlook
        if key not in group_of:
            judged = _judge(Evidence(trace, job, queues[job.queue]))
            group_of[key] = groups.setdefault((*judged, job.queue), [])
        group_of[key].append(job)
    for (cause, needs_person, explain, queue), jobs in groups.items():
        group = PendingGroup(trace, jobs, queues[queue], needs_person)
        message, explanation, evidence, remedies, prevention = explain(group)
        yield Blocker(
            cause=cause,
            keys=tuple(job.key for job in jobs),
            message=message,
            explanation=explanation,
            detail=one_line(queue),
            needs_person=needs_person,
            evidence=tuple(filter(None, [*evidence, *group.unseen])),
            remedies=tuple(remedies),
            prevention=tuple(prevention),
        )


def _judge(seen: Evidence) -> tuple[Cause, bool, Explain]:
    """The cause, whether it needs a person, and what words it."""
    cause, _, stuck, explain = next(each for each in _CAUSES if each[1](seen))
    return cause, bool(stuck(seen)) if callable(stuck) else stuck, explain
