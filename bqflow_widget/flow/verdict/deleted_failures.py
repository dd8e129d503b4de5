"""Failed children that the broker deleted, so that their parent went on without them."""

from collections.abc import Callable, Iterator, Sequence

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import BLOCKED, FINISHED, Job
from bqflow_widget.flow.links import tolerates_failure
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.headlines import Lead, fitted
from bqflow_widget.flow.wording import broker_name, count, one_line, sentences, some_jobs, subject


def is_deleted_failure(job: Job, graph: Graph) -> bool:
    """Whether its parent stopped waiting for this job only because the job was deleted."""
    if not job.failed_before_removal or tolerates_failure(job):
        return False
    parent = graph.jobs.get(job.parent or "")
    return parent is not None and job.key not in parent.depends_on


def deleted_failures(graph: Graph) -> list[Job]:
    return [job for job in graph.jobs_to_check if is_deleted_failure(job, graph)]


def keys_to_redo(graph: Graph) -> set[str]:
    """Of the deleted failures, and of the jobs that went on without them."""
    return _reach(deleted_failures(graph), graph.after)


def keys_under(graph: Graph, jobs: Sequence[Job]) -> set[str]:
    """Of these jobs and of all that they waited for."""
    return _reach(jobs, graph.before)


def _reach(jobs: Sequence[Job], links: Callable[[str], Sequence[str]]) -> set[str]:
    found = {job.key for job in jobs}
    pending = list(found)
    for key in pending:
        pending += (linked := set(links(key)) - found)
        found |= linked
    return found


def lead_when_done(graph: Graph, deleted: Sequence[Job]) -> Lead:
    error, *others = error_groups(deleted)
    headline = ": ".join(filter(None, [_ran_without(graph, deleted), error.message]))
    what = "job was" if len(deleted) == 1 else "jobs were"
    detail = sentences(
        f"The failed {what} deleted, probably by removeOnFail.",
        "A parent stops waiting for a deleted child.",
        f"The failed jobs have {count(len(others), 'other error')} too." if others else "",
    )
    hint = "Check the flow's result. To do the missing work, fix the cause and replay the flow."
    return fitted(headline, error, detail, hint)


def _ran_without(graph: Graph, deleted: Sequence[Job]) -> str:
    """Such as "report ran without 4 children that failed"."""
    parents = list({job.parent: graph.jobs[job.parent or ""] for job in deleted}.values())
    if all(parent.succeeded or parent.state in FINISHED for parent in parents):
        runs = "ran"
    elif len(parents) == 1 and parents[0].state == "active":
        runs = "is running"
    elif all(parent.state == BLOCKED or not parent.started_at for parent in parents):
        runs = "will run"
    else:
        runs = "went on"
    children = "a child" if len(deleted) == 1 else f"{len(deleted):,} children"
    return f"{subject(parents)} {runs} without {children} that failed"


def deletion_warnings(graph: Graph, deleted: Sequence[Job]) -> Iterator[Finding]:
    if not deleted:
        return
    error = one_line(error_groups(deleted)[0].message, 120).rstrip(".")
    yield Finding(
        code="failure-deleted",
        severity="warning",
        message=sentences(
            f"{_ran_without(graph, deleted)}{error and ': '}{error}.",
            f"{broker_name(graph.snapshot)} has deleted {some_jobs(deleted)}.",
        ),
        keys=tuple(job.key for job in deleted),
    )
