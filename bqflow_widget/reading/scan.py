"""Finds the flows on a broker, with no id to start from."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from bqflow_widget.flow.gaps import ReadGap, gaps_in
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.wording import count, some_jobs
from bqflow_widget.protocols.reading import Backend, Reader, Search, UsualTimes
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot
from bqflow_widget.reading.confirmation import confirmed_flows
from bqflow_widget.reading.load import MAX_JOBS, add_later_steps
from bqflow_widget.reading.queue_facts import QueueFactsReader
from bqflow_widget.reading.replays import replays_of
from bqflow_widget.reading.reused_ids import separate_flows
from bqflow_widget.reading.traversal import Traversal

_LINKS_NOT_FOLLOWED = ReadGap.CAP.note(
    "Some jobs of these flows were not read. Open a flow to see all of it."
)


def scan_flows(
    backend: Backend, task: Task, limit: int, *, usual: UsualTimes | None
) -> tuple[list[Snapshot], list[Finding]]:
    """The flows, and notes on what the scan may have missed."""
    reader = backend.reader(task, payloads=False)
    with reader.instant():
        search = flow_members(reader, limit)
        traversal = Traversal(reader, task, backend.source, max(MAX_JOBS, 2 * limit))
        traversal.expand(search.jobs)
        return flows_in(traversal, search, usual)


def flow_members(reader: Reader, limit: int) -> Search:
    """All of `Reader.member_pages`, with the last reading of each job."""
    jobs: dict[str, Job] = {}
    notes: list[Finding] = []
    queues: list[str] = []
    for page in reader.member_pages(limit):
        jobs.update({job.key: job for job in page.jobs if job.state != "missing"})
        notes += page.notes
        queues += page.queues
    return Search(list(jobs.values()), notes, queues)


def flows_of(
    jobs: Sequence[Job], backend: Backend, task: Task, *, usual: UsualTimes | None
) -> tuple[list[Snapshot], list[Finding]]:
    """As `scan_flows`, for the flows of jobs that were read earlier."""
    if not jobs:
        return [], []
    reader = backend.reader(task, payloads=False)
    with reader.instant():
        starts = reader.read(dict.fromkeys(job.key for job in jobs))
        gone = [job for job in jobs if starts[job.key].state == "missing"]
        starts |= reader.read(dict.fromkeys(job.parent for job in gone if job.parent))
        present = {key: job for key, job in starts.items() if job.state != "missing"}
        traversal = Traversal(reader, task, backend.source, max(MAX_JOBS, 2 * len(jobs)))
        traversal.expand(present.values())
        search = add_later_steps(traversal)
        flows, notes = flows_in(traversal, search, usual)
    if lost := [job for job in gone if job.parent not in present]:
        message = (
            f"No flow is listed for {some_jobs(lost)}, which the broker has removed since the "
            "search."
        )
        notes.append(Finding(code="removed", severity="info", message=message))
    return flows, notes


def flows_in(
    traversal: Traversal, search: Search, usual: UsualTimes | None
) -> tuple[list[Snapshot], list[Finding]]:
    """The separate flows among the jobs that were read, each with the facts of all."""
    reader, task = traversal.reader, traversal.task
    traversal.settle()
    remnants = 0

    def capture() -> list[Snapshot]:
        nonlocal remnants
        found = list(_separate(traversal, search, reader.now()))
        flows = [flow for flow in found if not _is_remnant(flow)]
        remnants = len(found) - len(flows)
        task.report("Checking the queues", len(flows), len(flows))
        return flows

    traced = confirmed_flows(traversal, capture, QueueFactsReader(reader, task, usual).facts)
    partial = traversal.capped or any(job.state == "unavailable" for job in traversal.jobs.values())
    notes = [note for note in search.notes if not note.keys]
    notes += [*([_LINKS_NOT_FOLLOWED] if partial else []), *reader.notes()]
    if remnants:
        message = (
            f"Not listed: {count(remnants, 'flow')} with a removed root and only completed jobs "
            "left."
        )
        notes.append(ReadGap.ROOT_GONE.note(message, severity="info"))
    replays = replays_of([each.flow for each in traced if each.blocking], reader)
    flows = [
        flow.model_copy(update={"replays": replays[flow.root]}) if flow.root in replays else flow
        for flow in (each.flow for each in traced)
    ]
    return flows, notes


def _separate(traversal: Traversal, search: Search, now: datetime) -> Iterator[Snapshot]:
    notes_by_key = {key: [note] for note in search.notes for key in note.keys}
    for jobs in separate_flows(traversal.jobs, traversal.reader):
        cut = traversal.capped and any(
            key not in jobs for job in jobs.values() for key in (*job.children, *job.depends_on)
        )
        # Only a scan of everything shows that a chain has no further step.
        chain = not search.exhaustive and not any(job.children for job in jobs.values())
        caveats = [
            note.model_copy(update={"keys": ()})
            for key in jobs
            for note in notes_by_key.get(key, ())
        ]
        yield bare_snapshot(
            jobs,
            next(iter(jobs)),
            traversal.source,
            now,
            notes=[*caveats, *([_LINKS_NOT_FOLLOWED] if cut or chain else [])],
            open_ended=chain or bool(caveats),
            unsettled=traversal.unsettled.intersection(jobs),
        )


def _is_remnant(snapshot: Snapshot) -> bool:
    """What `removeOnComplete` on a root leaves behind."""
    root_gone = ReadGap.ROOT_GONE in gaps_in(snapshot.notes)
    return root_gone and all(job.succeeded for job in snapshot.jobs.values())
