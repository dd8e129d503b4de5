"""The verdict on a flow: a pure function of its snapshot."""

from collections.abc import Sequence

from bqflow_widget.flow.gaps import ReadGap, gap_of, gaps_in
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.timing.usual import estimate
from bqflow_widget.flow.verdict.add_faults import with_add_faults
from bqflow_widget.flow.verdict.backlogs import growing_backlogs, is_overtaken
from bqflow_widget.flow.verdict.deleted_failures import (
    deleted_failures,
    deletion_warnings,
    keys_under,
    lead_when_done,
)
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.expired_blockers import expired_blockers
from bqflow_widget.flow.verdict.expiry import deletion_words, expiring
from bqflow_widget.flow.verdict.failure_blockers import failure_blockers
from bqflow_widget.flow.verdict.graph_blockers import graph_blockers
from bqflow_widget.flow.verdict.headlines import lead_of, summary_words, tolerated_words
from bqflow_widget.flow.verdict.look_ahead import paused_ahead, unserved_ahead
from bqflow_widget.flow.verdict.missing_blockers import missing_blockers, presumed_successes
from bqflow_widget.flow.verdict.pending_blockers import pending_blockers
from bqflow_widget.flow.verdict.replaced import with_replays
from bqflow_widget.flow.verdict.retention_warnings import retention_warnings
from bqflow_widget.flow.verdict.server_blockers import server_warnings, with_server_state
from bqflow_widget.flow.verdict.step_jobs import set_aside_polling, step_remarks
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import (
    CAUSES_WORST_FIRST,
    Blocker,
    Remedy,
    Status,
    Verdict,
)
from bqflow_widget.flow.wording import count_states, named, one_line, tally


def diagnose(graph: Graph, complete: bool) -> Verdict:
    snapshot = graph.snapshot
    trace = DependencyTrace(graph)
    blockers = [
        *failure_blockers(trace),
        *graph_blockers(trace),
        *expired_blockers(trace),
        *pending_blockers(trace),
    ]
    blockers += list(paused_ahead(trace, blockers))
    blockers += list(missing_blockers(trace, any(blocker.needs_person for blocker in blockers)))
    blockers = with_server_state(trace, blockers)
    status = _status(trace, blockers, complete)
    is_only_partly_read = not blockers and status != "done"
    has_unknown = any(blocker.cause == "unknown" for blocker in blockers)
    if (status == "unknown" and not has_unknown) or (status == "failed" and not blockers):
        blockers.append(_partly_read(snapshot))
    blockers.sort(key=_rank)
    blockers, polling = set_aside_polling(trace, blockers)
    counts = count_states(snapshot.jobs.values())
    expiry = next(iter(expiring(snapshot)), None)
    deleted = deleted_failures(graph)
    not_tolerated = keys_under(graph, [*deleted, *_orphans(graph)])
    tolerated = error_groups(
        job
        for job in graph.jobs_to_check
        if job.has_failed and job.key not in trace.waiter and job.key not in not_tolerated
    )
    eta = estimate(graph) if status == "running" and not is_overtaken(trace) else None
    lead = lead_of(blockers, tolerated, eta)
    if deleted and status == "done":
        lead = lead_when_done(graph, deleted)
    remarks = list(step_remarks(trace))
    if tolerated and (deleted or status != "done"):
        remarks.append(tolerated_words(tolerated))
    if _is_out_of_date(snapshot) and not is_only_partly_read:
        remarks.append("The replica that was read may be out of date.")
    elif not complete and status != "unknown":
        remarks.append("Part of the flow could not be read.")
    if expiry and not _tells_of_deletion(trace, blockers):
        remarks.append(deletion_words(snapshot, *expiry))
    is_counted = all(note.code != "unfinished-only" for note in snapshot.notes)
    if not is_counted:
        counts.pop("completed", None)
    if counts:
        remarks.append(f"Jobs{'' if is_counted else ' that have not completed'}: {tally(counts)}.")
    may_go_on = status in ("running", "unknown")
    warnings = (
        (*unserved_ahead(trace), *growing_backlogs(trace), *presumed_successes(trace))
        if may_go_on
        else ()
    )
    verdict = Verdict(
        status=status,
        headline=lead.headline,
        detail=lead.detail,
        hint=lead.hint,
        summary=summary_words(lead.headline, lead.detail, *remarks),
        counts=counts,
        blockers=(*blockers, *polling),
        warnings=(
            *deletion_warnings(graph, deleted),
            *retention_warnings(trace),
            *warnings,
            *server_warnings(trace, blockers),
        ),
        tolerated=tuple(tolerated),
        deleted_failures=tuple(error_groups(deleted)),
        expires_at=expiry and expiry[0],
        eta=eta,
        captured_at=snapshot.captured_at,
    )
    verdict = with_add_faults(verdict, graph)
    return with_replays(verdict, snapshot) if snapshot.replays else verdict


def _orphans(graph: Graph) -> list[Job]:
    """The children of a root that is gone, which held it up for as long as it was there."""
    root = graph.jobs[graph.snapshot.root]
    if root.state != "missing" or root.succeeded or root.has_failed:
        return []
    return [job for key in root.depends_on if (job := graph.jobs.get(key)) and not job.policies]


def _status(trace: DependencyTrace, blockers: Sequence[Blocker], complete: bool) -> Status:
    last, open_ended = trace.graph.last_jobs, trace.graph.snapshot.open_ended
    if not open_ended and not blockers and all(job.succeeded for job in last):
        return "done"
    if _is_out_of_date(trace.graph.snapshot):
        return "stuck" if any(blocker.cause == "server" for blocker in blockers) else "unknown"
    retrying = {job.key for job in trace.ends if job.state != "failed"}
    if any(j.state == "failed" and j.key in trace.waiter and j.key not in retrying for j in last):
        return "failed"
    if any(blocker.needs_person for blocker in blockers):
        return "stuck"
    explained = blockers and all(blocker.cause != "unknown" for blocker in blockers)
    return "running" if explained and complete and not open_ended else "unknown"


def _tells_of_deletion(trace: DependencyTrace, blockers: Sequence[Blocker]) -> bool:
    """Whether the first blocker is a job that is due after the broker deletes its waiter."""
    if not (blockers and blockers[0].needs_person and blockers[0].cause in ("delayed", "backoff")):
        return False
    deadline = trace.deadline(trace.graph.jobs[blockers[0].keys[0]])
    return bool(deadline and not deadline.by_ttl)


def _is_out_of_date(snapshot: Snapshot) -> bool:
    return ReadGap.STALE_REPLICA in gaps_in(snapshot.notes)


def _rank(blocker: Blocker) -> tuple[bool, int, int, str]:
    cause = CAUSES_WORST_FIRST.index(blocker.cause)
    return not blocker.needs_person, cause, -len(blocker.keys), blocker.keys[0]


def _partly_read(snapshot: Snapshot) -> Blocker:
    """Nothing that was read needs a person, but not everything was read."""
    notes = [note for note in snapshot.notes if gap_of(note)]
    unread = [job for job in snapshot.jobs.values() if job.state == "unavailable"]
    evidence = [note.message for note in notes]
    evidence += [
        f"{named(job)} could not be read: {one_line(job.reason or 'no reason is known', 400)}"
        for job in unread[:3]
    ]
    if ReadGap.FLOW_GONE in gaps_in(notes):
        message = "The flow is gone from the broker"
        explanation = "The broker does not record whether the flow finished."
        advice = "Look for the flow's result in your own logs or records, or add the flow again."
    elif ReadGap.ROOT_GONE in gaps_in(notes):
        message = "The parent job is gone from the broker"
        explanation = "The broker does not record whether the parent ever ran."
        advice = "Look for the parent's result in your own logs or records."
    elif _is_out_of_date(snapshot):
        message = "The flow was read from a replica that may be out of date"
        explanation = "The jobs may have changed since the replica last heard from the primary."
        advice = "Read the flow from the primary."
    else:
        message = "No blocker was found, but part of the flow could not be read"
        explanation = "A job that was not read may be holding the flow up."
        advice = "Read the flow again."
    return Blocker(
        cause="unknown",
        keys=tuple(job.key for job in unread) or (snapshot.root,),
        message=message,
        explanation=explanation,
        needs_person=False,
        evidence=tuple(evidence),
        remedies=(Remedy(text=advice),),
    )
