"""Step jobs: parents whose handler adds children as it goes, and runs again after each wave."""

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import PENDING, Job


def is_step_job(job: Job, graph: Graph) -> bool:
    """Whether it has given itself back to its queue, or has had children added while it ran."""
    if job.deferrals or not job.started_at:
        return bool(job.deferrals)
    made = (graph.jobs[key].created_at for key in job.children if key in graph.jobs)
    return any(moment and moment >= job.started_at for moment in made)


def children_still_needed(job: Job, graph: Graph) -> list[str]:
    """The children without which a job cannot complete, though it is not blocked."""
    if job.pending_failure or not (job.depends_on and job.state in PENDING):
        return []
    if not graph.snapshot.source.rules.retry_needs_children:
        return []
    children = {key: graph.jobs[key] for key in job.children if key in graph.jobs}
    unmet = graph.unmet(job)
    if any(c.has_failed and "continueParentOnFailure" in c.policies for c in children.values()):
        # A parent that was released early is expected to drop the children that are left, but
        # `removeUnprocessedChildren` skips those that have failed or are running.
        return [k for k in unmet if k in children and children[k].state in ("failed", "active")]
    return unmet
