"""Reads one whole flow, from any of its jobs."""

from collections.abc import Sequence

from bqflow_widget.brokers.capturing import bare_snapshot, blocking_jobs, logs_of, pending
from bqflow_widget.brokers.haste import collector_paused
from bqflow_widget.brokers.protocol import Backend, Reader, Search
from bqflow_widget.brokers.task import Task
from bqflow_widget.brokers.walking import Walk
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.job import GHOSTS, Job
from bqflow_widget.flow.snapshot import Finding, Snapshot

MAX_JOBS = 100_000
LARGEST_MAX_JOBS = 1_000_000
_SEARCH_ROUNDS = 5


def load_flow(
    backend: Backend, task: Task, job_id: str, queue: str | None, max_jobs: int, payloads: bool
) -> Snapshot:
    reader = backend.reader(task, payloads=payloads)
    task.report("Finding the job", 0)
    return _load_from(reader.find(job_id, queue), backend, reader, task, max_jobs)


def reload_flow(backend: Backend, task: Task, earlier: Snapshot) -> Snapshot:
    """Starts from another of its jobs if the one that was asked for has gone since."""
    reader = backend.reader(task, payloads=has_payloads(earlier))
    task.report("Finding the job", 0)
    try:
        start = reader.find(earlier.start, None)
    except JobNotFound:
        unfinished = [key for key, job in earlier.jobs.items() if not job.succeeded]
        others = reader.read(
            dict.fromkeys([earlier.root, *unfinished[:5], *list(earlier.jobs)[:5]])
        )
        survivors = [job for job in others.values() if job.state not in GHOSTS]
        if not survivors:
            raise
        start = survivors[0]
    return _load_from(start, backend, reader, task, job_limit(earlier))


def job_limit(snapshot: Snapshot) -> int:
    """The limit that the flow was read with, as far as it shows."""
    capped = cap_note(len(snapshot.jobs)) in snapshot.notes
    return len(snapshot.jobs) if capped else max(MAX_JOBS, 2 * len(snapshot.jobs))


def has_payloads(snapshot: Snapshot) -> bool:
    return snapshot.jobs[snapshot.root].has_payloads


def cap_note(max_jobs: int) -> Finding:
    message = f"Reading stopped at max_jobs={max_jobs:,}, and the flow has more jobs than that."
    return Finding(code="cap", severity="warning", message=message)


@collector_paused()
def _load_from(start: Job, backend: Backend, reader: Reader, task: Task, max_jobs: int) -> Snapshot:
    walk = Walk(reader, task, backend.source.rules, max_jobs)
    walk.climb(start)
    walk.spread(reversed(list(walk.jobs.values())))
    search = _follow_forwards(walk, reader)
    walk.settle()
    notes: Sequence[Finding] = [*search.notes, *([cap_note(max_jobs)] if walk.capped else [])]
    snapshot = bare_snapshot(
        walk.jobs,
        start.key,
        backend.source,
        reader,
        notes=notes,
        open_ended=not search.exhaustive,
        unsettled=walk.unsettled,
    )
    task.report("Checking the queues", len(walk.jobs), len(walk.jobs))
    blocking = blocking_jobs(snapshot)
    facts, logs = reader.facts(pending(blocking)), logs_of(blocking, reader, {})
    notes = (*snapshot.notes, *reader.notes())
    return snapshot.model_copy(update={"facts": facts, "logs": logs, "notes": notes})


def _follow_forwards(walk: Walk, reader: Reader) -> Search:
    """Gives the last search, which says what may have been missed."""
    for _ in range(_SEARCH_ROUNDS):
        search = reader.later_jobs(walk.jobs)
        if not search.jobs:
            return search
        walk.spread(search.jobs)
        if walk.capped:
            return Search(exhaustive=False)
    message = f"The search for later steps still found more after {_SEARCH_ROUNDS} rounds."
    return Search(
        notes=[Finding(code="cap", severity="warning", message=message)], exhaustive=False
    )
