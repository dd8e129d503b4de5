"""Step jobs: parents whose handler adds children as it goes, and runs again after each wave."""

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import PENDING, Job


def is_step_job(job: Job, graph: Graph) -> bool:
    """Whether it has given itself back to its queue, or has had children added while it ran."""
    if job.deferrals or not job.started_at:
        return bool(job.deferrals)
    made = (graph.jobs[key].created_at for key in job.children if key in graph.jobs)
    return any(moment and moment >= job.started_at for moment in made)


def needs_children_yet(job: Job, graph: Graph) -> bool:
    """Whether a job that is not blocked still cannot complete before its children do."""
    if job.pending_failure or not (job.depends_on and job.state in PENDING):
        return False
    children = (graph.jobs[key] for key in job.children if key in graph.jobs)
    # A parent that was released early is expected to drop the children that are left.
    return graph.snapshot.source.rules.retry_needs_children and not any(
        child.has_failed and "continueParentOnFailure" in child.policies for child in children
    )
