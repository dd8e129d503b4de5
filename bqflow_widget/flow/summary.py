"""One line about each of many flows, worst first."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from pydantic import AwareDatetime

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.verdict.error_groups import group_by_error
from bqflow_widget.flow.verdict.values import (
    CAUSES_WORST_FIRST,
    STATUSES_WORST_FIRST,
    Cause,
    Status,
)


class FlowSummary(Value):
    root: str
    """A key: `broker.flow(root)` opens the flow."""
    name: str
    queue: str
    queues: tuple[str, ...]
    status: Status
    cause: Cause | None
    """That of the worst blocker; None for a flow that is done."""
    detail: str
    """The error with what varies masked, or the blocker's queue."""
    headline: str
    counts: dict[str, int]
    created_at: AwareDatetime | None
    age: timedelta | None
    expires_at: AwareDatetime | None
    time_left: timedelta | None


def summarise(snapshots: Iterable[Snapshot]) -> list[FlowSummary]:
    analyses = [Analysis(snapshot) for snapshot in snapshots]
    # Errors are grouped again across the flows: each alone cannot tell which parts vary.
    failed = [
        each.snapshot.jobs[worst.keys[0]]
        for each in analyses
        for worst in each.verdict.blockers[:1]
        if worst.cause == "failed"
    ]
    errors = {job.key: error for error, jobs in group_by_error(failed).items() for job in jobs}
    flows = [_summary(each, errors) for each in analyses]
    alike = Counter((flow.status, flow.cause, flow.detail) for flow in flows)
    return sorted(
        flows,
        key=lambda flow: (
            STATUSES_WORST_FIRST.index(flow.status),
            CAUSES_WORST_FIRST.index(flow.cause) if flow.cause else 0,
            -alike[flow.status, flow.cause, flow.detail],
            flow.detail,
            # Of unfinished flows the oldest is the most urgent; of finished ones, the newest.
            (flow.age or timedelta()) * (1 if flow.status == "done" else -1),
            flow.root,
        ),
    )


def _summary(analysis: Analysis, errors: dict[str, str]) -> FlowSummary:
    snapshot, verdict = analysis.snapshot, analysis.verdict
    root, now = snapshot.jobs[snapshot.root], snapshot.captured_at
    worst = next(iter(verdict.blockers), None)
    return FlowSummary(
        root=root.key,
        name=root.label,
        queue=root.queue,
        queues=tuple(sorted({job.queue for job in snapshot.jobs.values() if job.queue})),
        status=verdict.status,
        cause=worst.cause if worst else None,
        detail=errors.get(worst.keys[0], worst.detail) if worst else "",
        headline=verdict.headline,
        counts=verdict.counts,
        created_at=root.created_at,
        age=max(timedelta(), now - root.created_at) if root.created_at else None,
        expires_at=verdict.expires_at,
        time_left=max(timedelta(), verdict.expires_at - now) if verdict.expires_at else None,
    )
