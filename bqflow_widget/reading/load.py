"""Reads one whole flow, from any of its jobs."""

from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.reading import Backend, Search, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot, logs_of
from bqflow_widget.reading.confirmation import confirmed_flows
from bqflow_widget.reading.dropped_adds import dropped_adds_of
from bqflow_widget.reading.gc_tuning import gc_less_often
from bqflow_widget.reading.gone_jobs import wait_for_siblings
from bqflow_widget.reading.queue_facts import QueueFactsReader
from bqflow_widget.reading.replays import replays_of
from bqflow_widget.reading.schedulers import find_job
from bqflow_widget.reading.traversal import Traversal

MAX_JOBS = 100_000
LARGEST_MAX_JOBS = 1_000_000
_SEARCH_ROUNDS = 5


def load_flow(
    backend: Backend,
    task: Task,
    job_id: str,
    queue: str | None,
    max_jobs: int,
    payloads: bool,
    *,
    usual: UsualTimes | None,
) -> Analysis:
    reader = backend.reader(task, payloads=payloads)
    task.report("Finding the job", 0)
    traversal = Traversal(reader, task, backend.source, max_jobs)
    with reader.instant():
        start = find_job(reader, job_id, queue, backend.source.patience)
        return load_from(start, traversal, usual)


def job_limit(snapshot: Snapshot) -> int:
    """The limit that the flow was read with, as far as it shows."""
    return snapshot.capped_at or max(MAX_JOBS, 2 * len(snapshot.jobs))


def has_payloads(snapshot: Snapshot) -> bool:
    return snapshot.jobs[snapshot.root].has_payloads


def cap_note(max_jobs: int) -> Finding:
    message = advise(
        "Reading stopped at {max_jobs}, and the flow has more jobs than that.",
        max_jobs=f"{max_jobs:,}",
    )
    return ReadGap.CAP.note(message)


@gc_less_often()
def load_from(start: Job, traversal: Traversal, usual: UsualTimes | None) -> Analysis:
    reader, task, max_jobs = traversal.reader, traversal.task, traversal.max_jobs
    traversal.add_ancestors(start)
    # From the top first, so that the jobs of one depth are asked for together, and read in bulk.
    *below, top = traversal.jobs.values()
    traversal.expand([top])
    traversal.expand(reversed(below))
    search = add_later_steps(traversal)
    traversal.settle()
    if traversal.source.rules.removal_hides_success:
        wait_for_siblings(traversal)
    notes = list(search.notes)
    if traversal.capped and cap_note(max_jobs) not in notes:
        notes.append(cap_note(max_jobs))

    def capture() -> list[Snapshot]:
        jobs = traversal.jobs
        if all(job.state == "missing" for job in jobs.values()):
            raise JobNotFound(f"The job {named(start)} was removed while its flow was read.")
        snapshot = bare_snapshot(
            jobs,
            start.key,
            traversal.source,
            reader.now(),
            notes=notes,
            open_ended=bool(gaps_in(search.notes)),
            unsettled=traversal.unsettled,
        )
        return [snapshot]

    task.report("Checking the queues", len(traversal.jobs), len(traversal.jobs))
    ((analysis, blocking),) = confirmed_flows(
        traversal, capture, QueueFactsReader(reader, task, usual).facts
    )
    return analysis.updated(
        replays=replays_of([analysis.snapshot], reader).get(analysis.snapshot.root, ()),
        dropped_adds=dropped_adds_of(analysis.snapshot, reader),
        logs=logs_of(blocking, reader, {}),
        notes=(*analysis.snapshot.notes, *reader.notes()),
        capped_at=max_jobs if traversal.capped else None,
    )


def add_later_steps(traversal: Traversal) -> Search:
    """Gives the last search, which says what may have been missed."""
    for _ in range(_SEARCH_ROUNDS):
        search = traversal.reader.later_jobs(traversal.jobs)
        if not search.jobs:
            return search
        traversal.expand(search.jobs)
        if traversal.capped:
            return Search(notes=[cap_note(traversal.max_jobs)])
    message = f"The search for later steps still found more after {_SEARCH_ROUNDS} rounds."
    return Search(notes=[ReadGap.CAP.note(message)])
