"""Reads only as much of a flow as its verdict needs."""

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.repeated_adds import may_be_doubled
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES, QueueMovement, movements
from bqflow_widget.protocols.reading import Backend, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import blocking_jobs, pending
from bqflow_widget.reading.load import MAX_JOBS, load_flow, load_from
from bqflow_widget.reading.schedulers import find_job
from bqflow_widget.reading.traversal import Traversal

_NOTE = Finding(code="unfinished-only", severity="info", message="Completed jobs were not read.")


def load_unfinished(
    backend: Backend, task: Task, job_id: str, queue: str | None, *, usual: UsualTimes | None
) -> Snapshot:
    """Fit for a verdict and nothing else: its parents do not list all of their children."""
    reader = backend.reader(task, payloads=False, finished=False)
    task.report("Finding the job", 0)
    traversal = _UnfinishedTraversal(reader, task, backend.source, MAX_JOBS)
    with reader.instant():
        start = find_job(reader, job_id, queue, backend.source.patience)
        snapshot = load_from(start, traversal, usual).snapshot
    if _rests_on_finished_jobs(snapshot):
        snapshot = load_flow(
            backend, task, job_id, queue, MAX_JOBS, payloads=False, usual=usual
        ).snapshot
    return snapshot.model_copy(update={"notes": (*snapshot.notes, _NOTE)})


class _UnfinishedTraversal(Traversal):
    def add_ancestors(self, job: Job) -> None:
        """Forgets a finished branch that it climbed out of, which its parent may not list."""
        super().add_ancestors(job)
        above: dict[str, Job] = {}
        for key, step in reversed(self.jobs.items()):
            parent = above.get(step.parent or "")
            if step.succeeded and parent and parent.state not in ABSENT:
                break
            above[key] = step
        self.jobs = dict(reversed(above.items()))

    def links(self, job: Job) -> tuple[str, ...]:
        if not job.succeeded:
            return super().links(job)
        # An earlier step of a chain may have other branches, which are unfinished.
        below = set(job.children)
        return tuple(key for key in super().links(job) if key not in below)


def _rests_on_finished_jobs(snapshot: Snapshot) -> bool:
    jobs = snapshot.jobs.values()
    # Where jobs wait for more than their children, any finished one may have a waiter.
    if any(job.children for job in jobs) and any(
        not set(job.depends_on) <= set(job.children) for job in jobs
    ):
        return True
    if may_be_doubled(graph := Graph(snapshot)):
        return True
    blocking = blocking_jobs(graph)
    if any(
        map(_needs_their_times, movements(snapshot, snapshot.facts, pending(blocking)).values())
    ):
        return True
    hides_success = snapshot.source.rules.removal_hides_success
    return any(
        # Stranded; or gone, and judged by what became of its siblings.
        (job.state == BLOCKED and not job.pending_failure)
        or (job.state == "missing" and hides_success)
        for job in blocking
    )


def _needs_their_times(queue: QueueMovement) -> bool:
    """Finished jobs show how long a job should take, and when a queue last moved."""
    long = queue.patience * HUNG_AFTER_PATIENCES
    if any(queue.now - run.started_at > long and not run.abandoned for run in queue.runs.values()):
        return True
    if queue.facts.workers == ():
        return queue.is_busy and not queue.moved_within(queue.patience)
    return queue.is_idle and not queue.facts.paused
