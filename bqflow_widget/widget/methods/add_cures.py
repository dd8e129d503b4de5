"""What can safely be done about an add that the broker dropped, or made twice."""

from collections.abc import Iterator
from typing import NamedTuple

from bqflow_widget.actions.editing import RemoveDeduplicationKey
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import BLOCKED, FINISHED, QUEUED, Job
from bqflow_widget.flow.repeated_adds import Doubling, doublings
from bqflow_widget.flow.verdict.add_faults import ADD_DROPPED, ADDED_AGAIN, still_holds_key
from bqflow_widget.flow.wording import named, one_line

_MOST_COMPARED = 200


class Cure(NamedTuple):
    key: str
    action: str
    label: str
    tooltip: str


def add_cures(analysis: Analysis) -> Iterator[Cure]:
    """Only a finished job gives up its id or key, since two jobs would otherwise do one's work."""
    snapshot, verdict = analysis.snapshot, analysis.verdict
    codes = {warning.code for warning in verdict.warnings}
    if ADDED_AGAIN in codes:
        yield from _remove_a_copy(analysis)
    for dropped in snapshot.dropped_adds if ADD_DROPPED in codes else ():
        if not (job := snapshot.jobs.get(dropped.key)) or job.state not in FINISHED:
            continue
        if dropped.by == "deduplication" and still_holds_key(dropped, snapshot):
            why = "The next add with this deduplication id then runs"
            yield Cure(job.key, RemoveDeduplicationKey.name, "Remove the deduplication key…", why)
        elif dropped.by == "job-id" and job.key == snapshot.root and verdict.status == "done":
            why = "The dropped add's data was not stored: enter it in the replay"
            yield Cure(job.key, "replay", "Run it again under a new id…", why)
            why = "Deletes the old flow, so that the next add with this jobId runs"
            yield Cure("", "remove_flow", "Remove the old flow to free its id…", why)


def _remove_a_copy(analysis: Analysis) -> Iterator[Cure]:
    """One at a time: the next is offered once this one has gone."""
    copies = (job for each in doublings(analysis.graph) for job in _exact_copies(each, analysis))
    if job := next(copies, None):
        label = f"Remove the extra {one_line(named(job), 48)}…"
        yield Cure(job.key, "remove", label, "An earlier child has the same name and data")


def _exact_copies(doubling: Doubling, analysis: Analysis) -> Iterator[Job]:
    if doubling.parent.state != BLOCKED:
        return
    extra = {job.key for job in doubling.extra}
    children = (analysis.graph.jobs.get(key) for key in doubling.parent.children)
    first = [job for job in children if job and job.key not in extra and not job.has_failed]
    unstarted = [
        j for j in doubling.extra if j.state in QUEUED and not (j.started_at or j.children)
    ]
    for job in unstarted[:_MOST_COMPARED]:
        work = job.queue, job.name, job.data
        if job.has_payloads and any((each.queue, each.name, each.data) == work for each in first):
            yield job
