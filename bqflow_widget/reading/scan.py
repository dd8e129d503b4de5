"""Finds the flows on a broker, with no id to start from."""

from collections.abc import Iterator
from datetime import datetime

from bqflow_widget.flow.graph import connected
from bqflow_widget.flow.snapshot import Finding, Snapshot, Source
from bqflow_widget.flow.wording import count
from bqflow_widget.protocols.reading import Backend, Search
from bqflow_widget.protocols.task import Task
from bqflow_widget.reading.capture import bare_snapshot
from bqflow_widget.reading.confirmation import confirmed_flows
from bqflow_widget.reading.load import MAX_JOBS
from bqflow_widget.reading.queue_facts import QueueLooks
from bqflow_widget.reading.traversal import Traversal

_LINKS_NOT_FOLLOWED = Finding(
    code="cap",
    severity="warning",
    message="Some jobs of these flows were not read. Open a flow to see all of it.",
)


def scan_flows(backend: Backend, task: Task, limit: int) -> tuple[list[Snapshot], list[Finding]]:
    """The flows, and notes on what the scan may have missed."""
    reader = backend.reader(task, payloads=False)
    search = reader.flow_members(limit)
    traversal = Traversal(reader, task, backend.source.rules, max(MAX_JOBS, 2 * limit))
    traversal.expand(search.jobs)
    traversal.settle()
    remnants = 0

    def capture() -> list[Snapshot]:
        nonlocal remnants
        found = list(_separate(traversal, search, backend.source, reader.now()))
        flows = [flow for flow in found if not _is_remnant(flow)]
        remnants = len(found) - len(flows)
        task.report("Checking the queues", len(flows), len(flows))
        return flows

    drafts = confirmed_flows(traversal, capture, QueueLooks(reader, task).facts)
    partial = traversal.capped or any(job.state == "unavailable" for job in traversal.jobs.values())
    notes = [note for note in search.notes if not note.keys]
    notes += [*([_LINKS_NOT_FOLLOWED] if partial else []), *reader.notes()]
    if remnants:
        message = (
            f"Not listed: {count(remnants, 'flow')} whose root is gone and whose rest is done."
        )
        notes.append(Finding(code="root-gone", severity="info", message=message))
    return [each.flow for each in drafts], notes


def _separate(
    traversal: Traversal, search: Search, source: Source, now: datetime
) -> Iterator[Snapshot]:
    notes_by_key = {key: [note] for note in search.notes for key in note.keys}
    for jobs in connected(traversal.jobs):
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
            source,
            now,
            notes=[*caveats, *([_LINKS_NOT_FOLLOWED] if cut or chain else [])],
            open_ended=chain or bool(caveats),
            unsettled=traversal.unsettled.intersection(jobs),
        )


def _is_remnant(snapshot: Snapshot) -> bool:
    """What `removeOnComplete` on a root leaves behind."""
    root_gone = any(note.code == "root-gone" for note in snapshot.notes)
    return root_gone and all(job.succeeded for job in snapshot.jobs.values())
