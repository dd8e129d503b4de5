"""Step jobs: parents whose handler adds children as it goes, and runs again after each wave."""

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import BLOCKED, PENDING, Job
from bqflow_widget.flow.snapshot import Snapshot


def is_step_job(job: Job, graph: Graph) -> bool:
    """Whether it has given itself back to its queue, or has had children added while it ran."""
    if job.deferrals or not job.started_at:
        return bool(job.deferrals)
    made = (graph.jobs[key].created_at for key in job.children if key in graph.jobs)
    return any(moment and moment >= job.started_at for moment in made)


def was_blocked_by_its_worker(job: Job) -> bool:
    return job.state == BLOCKED and [s.state for s in job.timeline[-2:]] == ["active", BLOCKED]


def is_parked(job: Job, snapshot: Snapshot) -> bool:
    """Whether its own worker blocked the job, and it has been given no child to wait for since."""
    if not (snapshot.source.rules.workers_can_park and was_blocked_by_its_worker(job)):
        return False
    jobs, (*earlier, parking) = snapshot.jobs, job.timeline
    # Children that it had before its last run would have blocked it then.
    if job.children and all(entry.state != BLOCKED for entry in earlier):
        return False
    made = (jobs[key].created_at for key in job.children if key in jobs)
    if any(moment and moment >= parking.at for moment in made):
        return False
    return all(key in jobs and jobs[key].succeeded for key in job.depends_on)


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
        kept = {"failed", "active"}
        if graph.snapshot.source.rules.keeps_links_to_missing:
            kept.add("missing")
        return [key for key in unmet if key in children and children[key].state in kept]
    return unmet
