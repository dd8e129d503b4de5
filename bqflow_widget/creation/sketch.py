"""A plan as a snapshot, so that it can be drawn like any flow."""

from datetime import UTC, datetime

from bqflow_widget.creation.plan import CreationPlan, NewJob
from bqflow_widget.flow.job import BLOCKED, Job, State
from bqflow_widget.flow.snapshot import Snapshot, Source


def sketch(plan: CreationPlan) -> Snapshot:
    """Each job of a plan that has some, in the state in which it would begin."""
    keys = {job: f"{number:06}" for number, job in enumerate(plan.jobs)}
    jobs = {}
    for job, key in keys.items():
        children = tuple(keys[child] for child in job.children)
        jobs[key] = Job(
            key=key,
            # Generated ids are made anew when the flow is added, so none is shown.
            id=job.opts.get("jobId", job.name),
            name=job.name,
            queue=job.queue,
            state=_first_state(job),
            parent=keys[job.parent] if job.parent else None,
            children=children,
            depends_on=(keys[job.previous],) if job.previous else children,
            policies=job.policies,
        )
    root = keys[plan.roots[0]]
    source = Source(kind="Plan", address="")
    return Snapshot(source=source, captured_at=datetime.now(UTC), root=root, start=root, jobs=jobs)


def _first_state(job: NewJob) -> State:
    if job.children or job.previous:
        return BLOCKED
    if job.opts.get("delay"):
        return "delayed"
    return "prioritized" if job.opts.get("priority", 0) > 0 else "waiting"
