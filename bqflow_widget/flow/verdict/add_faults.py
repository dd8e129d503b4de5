"""Adds that the broker swallowed or made twice. They change no status, but explain a surprise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import BLOCKED, FINISHED, UNFINISHED, Job
from bqflow_widget.flow.repeated_adds import Doubling, deduplication_of, doublings, reused_children
from bqflow_widget.flow.snapshot import DroppedAdds, Finding, Severity, Snapshot
from bqflow_widget.flow.verdict.headlines import summary_words
from bqflow_widget.flow.verdict.values import Status, Verdict
from bqflow_widget.flow.wording import (
    broker_name,
    called,
    clock,
    count,
    named,
    one_line,
    sentences,
    some_jobs,
)

ADD_DROPPED, ADDED_AGAIN, DROPS_ADDS = "add-dropped", "added-again", "drops-adds"


class _Fault(NamedTuple):
    finding: Finding
    surprise: str = ""
    """What follows "The flow completed, but", if that alone would mislead."""


def with_add_faults(verdict: Verdict, graph: Graph) -> Verdict:
    faults = list(_from_links(graph))
    # Links and events can show the same add, and links say more.
    told = {key for fault in faults for key in fault.finding.keys}
    faults += [
        fault
        for fault in _from_events(graph.snapshot, verdict.status)
        if fault.finding.severity != "info" and told.isdisjoint(fault.finding.keys)
    ]
    if not faults:
        return verdict
    warnings = [fault.finding for fault in faults]
    changes: dict[str, object] = {"warnings": (*verdict.warnings, *warnings)}
    surprise = next((fault.surprise for fault in faults if fault.surprise), "")
    if surprise and verdict.status == "done" and not (verdict.detail or verdict.warnings):
        headline = f"{verdict.headline}, but {surprise}"
        remarks = verdict.summary.removeprefix(summary_words(verdict.headline)).strip()
        changes |= {"headline": headline, "summary": summary_words(headline, remarks)}
    return verdict.model_copy(update=changes)


def add_notes(snapshot: Snapshot, status: Status) -> Iterator[Finding]:
    """The dropped adds that were most likely meant. The verdict warns of the others."""
    found = (fault.finding for fault in _from_events(snapshot, status))
    return (finding for finding in found if finding.severity == "info")


def still_holds_key(dropped: DroppedAdds, snapshot: Snapshot) -> bool:
    if dropped.key_expires_at:
        return dropped.key_expires_at > snapshot.captured_at
    return dropped.holds_key and snapshot.jobs[dropped.key].state in UNFINISHED


def _from_links(graph: Graph) -> Iterator[_Fault]:
    if found := list(doublings(graph)):
        yield _added_again(found, graph.snapshot)
    if reused := reused_children(graph):
        yield _reused(reused, graph)


def _from_events(snapshot: Snapshot, status: Status) -> Iterator[_Fault]:
    for dropped in snapshot.dropped_adds:
        if (job := snapshot.jobs.get(dropped.key)) is None:
            continue
        if dropped.by == "job-id":
            yield _same_id(dropped, job, snapshot)
        else:
            yield _deduplicated(dropped, job, snapshot, status)
    root = snapshot.jobs[snapshot.root]
    if status == "stuck" and all(each.key != root.key for each in snapshot.dropped_adds):
        yield from _will_drop(root, snapshot)


def _added_again(found: Sequence[Doubling], snapshot: Snapshot) -> _Fault:
    first, extra = found[0], [job for each in found for job in each.extra]
    parent, times = first.parent, "twice" if first.adds == 2 else f"{first.adds:,} times"
    last_at = max(job.created_at for job in extra if job.created_at)
    likely = "probably " * first.is_inferred
    if parent.state == BLOCKED:
        effect = f"Their work is repeated, and {called(parent)} gets every copy's result."
        cure = "Remove the extra jobs that have not started."
    elif parent.ended_at and parent.ended_at < last_at:
        effect = f"They run, but {called(parent)} had already {parent.state}, and does not."
        cure = "To run the whole flow again, add it with a new jobId."
    else:
        effect, cure = "Their work is repeated.", ""
    message = sentences(
        f"The flow was {likely}added {times}, last at {clock(last_at)}.",
        f"{broker_name(snapshot)} kept the first {named(parent)}, and gave it",
        f"{count(len(extra), 'extra job')} with new ids.",
        effect,
        cure,
        "Next time, give the children a jobId too.",
    )
    keys = [*extra, *(each.parent for each in found), snapshot.jobs[snapshot.root]]
    return _Fault(_finding(ADDED_AGAIN, "warning", message, keys), f"it was {likely}added {times}")


def _reused(children: Sequence[Job], graph: Graph) -> _Fault:
    first = children[0]
    parent = graph.jobs[first.parent or ""]
    assert first.finished_at
    message = sentences(
        f"{some_jobs(children)} did not run for this flow.",
        f"A job with {'each' if children[1:] else 'that'} jobId had already finished,",
        f"{'the first ' if children[1:] else ''}at {clock(first.finished_at)},",
        f"so {broker_name(graph.snapshot)} dropped the add and gave {called(parent)} the old",
        "result." if first.succeeded else "failure.",
        "Give each run's children new jobIds.",
    )
    surprise = f"it reused {count(len(children), 'job')} from an earlier run"
    return _Fault(_finding(ADD_DROPPED, "warning", message, children), surprise)


def _same_id(dropped: DroppedAdds, job: Job, snapshot: Snapshot) -> _Fault:
    parent = snapshot.jobs.get(job.parent or "")
    # A step job runs from the top each time, and counts on fixed ids to add each child once.
    is_meant = bool(parent and parent.deferrals)
    if _came_after_the_end(dropped, job):
        effect = "The new data was not stored, and nothing ran."
        cure = "Add the job with a new jobId, or remove the old job first."
    elif job.state in FINISHED:
        effect = "The job ran with the data of the first add."
        cure = "To run it with the new data, add it with a new jobId."
    else:
        effect = "The job keeps the data and options of the first add."
        cure = "To change them, edit this job."
    holder = f"the {job.state} job" if _came_after_the_end(dropped, job) else "this job"
    message = sentences(
        f"{_dropped_words(dropped, job, snapshot)}, because {holder} still had that jobId.",
        *(() if is_meant else (effect, cure)),
    )
    finding = _finding(ADD_DROPPED, "info" if is_meant else "warning", message, [job])
    return _Fault(finding, _surprise(dropped))


def _deduplicated(dropped: DroppedAdds, job: Job, snapshot: Snapshot, status: Status) -> _Fault:
    options = deduplication_of(job)
    name = f' "{one_line(options.id, 60)}"' if options else ""
    is_held = still_holds_key(dropped, snapshot)
    if options and options.keeps_last:
        outlook = "With keepLastIfActive, the last add made during a run is added after that run."
    elif not is_held:
        outlook = "The job no longer holds that id, so a new add can run."
    elif dropped.key_expires_at:
        outlook = (
            f"Adds are dropped until {clock(dropped.key_expires_at)}. "
            "To add one sooner, remove the job's deduplication key."
        )
    else:
        outlook = "Adds are dropped until the job finishes or is removed."
    # Deduplication is asked for. It is a surprise only if no run follows the dropped add.
    is_too_late = _came_after_the_end(dropped, job)
    is_in_vain = is_too_late or job.state == "failed" or status == "stuck"
    because = f"because this job held the deduplication id{name}"
    message = f"{_dropped_words(dropped, job, snapshot)}, {because}. {outlook}"
    finding = _finding(ADD_DROPPED, "warning" if is_in_vain else "info", message, [job])
    return _Fault(finding, _surprise(dropped))


def _will_drop(job: Job, snapshot: Snapshot) -> Iterator[_Fault]:
    options = deduplication_of(job)
    if options and job.state in UNFINISHED and not (options.has_ttl or options.replaces):
        message = (
            f'{named(job)} has the deduplication id "{one_line(options.id, 60)}". While the job '
            f"is stuck and holds that id, {broker_name(snapshot)} drops every add with the same "
            "id, and reports no error."
        )
        yield _Fault(_finding(DROPS_ADDS, "warning", message, [job]))


def _came_after_the_end(dropped: DroppedAdds, job: Job) -> bool:
    return bool(job.ended_at and job.ended_at <= dropped.last_at)


def _dropped_words(dropped: DroppedAdds, job: Job, snapshot: Snapshot) -> str:
    when = f"{', the last' if dropped.times > 1 else ''} at {clock(dropped.last_at)}"
    return f"{broker_name(snapshot)} dropped {_later_adds(dropped)} of {named(job)}{when}"


def _surprise(dropped: DroppedAdds) -> str:
    return f"{_later_adds(dropped)} {'were' if dropped.times > 1 else 'was'} dropped"


def _later_adds(dropped: DroppedAdds) -> str:
    return count(dropped.times, "later add") if dropped.times > 1 else "a later add"


def _finding(code: str, severity: Severity, message: str, jobs: Sequence[Job]) -> Finding:
    keys = tuple(dict.fromkeys(job.key for job in jobs))
    return Finding(code=code, severity=severity, message=message, keys=keys)
