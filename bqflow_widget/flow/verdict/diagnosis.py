"""The verdict on a flow: a pure function of its snapshot."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.gaps import ReadGap, gap_of, gaps_in
from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.timing.usual import estimate
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.expired_blockers import expired_blockers
from bqflow_widget.flow.verdict.expiry import expiring, time_left
from bqflow_widget.flow.verdict.failure_blockers import failure_blockers
from bqflow_widget.flow.verdict.graph_blockers import graph_blockers
from bqflow_widget.flow.verdict.look_ahead import paused_ahead, unserved_ahead
from bqflow_widget.flow.verdict.missing_blockers import missing_blockers, presumed_successes
from bqflow_widget.flow.verdict.pending_blockers import pending_blockers
from bqflow_widget.flow.verdict.replaced import with_replays
from bqflow_widget.flow.verdict.step_jobs import set_aside_polling, step_remarks
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import (
    CAUSES_WORST_FIRST,
    Blocker,
    ErrorGroup,
    Remedy,
    Status,
    Verdict,
)
from bqflow_widget.flow.wording import count, count_states, named, one_line, tally


def diagnose(graph: Graph, complete: bool) -> Verdict:
    snapshot = graph.snapshot
    trace = DependencyTrace(graph)
    structural = [*graph_blockers(trace), *expired_blockers(trace)]
    blockers = [*failure_blockers(trace), *structural, *pending_blockers(trace)]
    blockers += list(paused_ahead(trace, blockers))
    gone = list(missing_blockers(trace, any(blocker.needs_person for blocker in blockers)))
    structural, blockers = [*structural, *gone], [*blockers, *gone]
    status = _status(trace, blockers, complete)
    has_unknown = any(blocker.cause == "unknown" for blocker in blockers)
    if (status == "unknown" and not has_unknown) or (status == "failed" and not blockers):
        blockers.append(_partly_read(snapshot))
    blockers.sort(key=_rank)
    blockers, polling = set_aside_polling(trace, blockers)
    counts = count_states(snapshot.jobs.values())
    expiry = next(iter(expiring(snapshot)), None)
    headline = _headline(trace, status, blockers, structural)
    remarks = [tally(counts), *step_remarks(trace), *_remarks(trace, complete)]
    tolerated = error_groups(
        job for job in graph.jobs_to_check if job.has_failed and job.key not in trace.waiter
    )
    if tolerated and status == "done":
        headline += f", with {_tolerated(tolerated)}"
    elif tolerated:
        remarks.append(_tolerated(tolerated))
    if any(note.code == "unfinished-only" for note in snapshot.notes):
        counts.pop("completed", None)
        remarks[0] = ", ".join(
            filter(None, [tally(counts), "completed jobs not counted"])
        ).capitalize()
    if expiry:
        expiring_job = named(snapshot.jobs[expiry[1]])
        remarks.append(
            f"the broker deletes {expiring_job} {time_left(expiry[0], snapshot.captured_at)}"
        )
    if eta := estimate(graph) if status == "running" else None:
        remarks.append(str(eta))
    may_go_on = status in ("running", "unknown")
    verdict = Verdict(
        status=status,
        headline=headline,
        summary=f"{headline.rstrip('.')}. {'; '.join(remarks)}.",
        counts=counts,
        blockers=(*blockers, *polling),
        warnings=(*unserved_ahead(trace), *presumed_successes(trace)) if may_go_on else (),
        tolerated=tuple(tolerated),
        expires_at=expiry and expiry[0],
        eta=eta,
        captured_at=snapshot.captured_at,
    )
    return with_replays(verdict, snapshot) if snapshot.replays else verdict


def _status(trace: DependencyTrace, blockers: Sequence[Blocker], complete: bool) -> Status:
    last, open_ended = trace.graph.last_jobs, trace.graph.snapshot.open_ended
    if not open_ended and not blockers and all(job.succeeded for job in last):
        return "done"
    if _is_out_of_date(trace.graph.snapshot):
        return "unknown"
    retrying = {job.key for job in trace.ends if job.state != "failed"}
    if any(j.state == "failed" and j.key in trace.waiter and j.key not in retrying for j in last):
        return "failed"
    if any(blocker.needs_person for blocker in blockers):
        return "stuck"
    explained = blockers and all(blocker.cause != "unknown" for blocker in blockers)
    return "running" if explained and complete and not open_ended else "unknown"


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
    evidence += [f"{named(job)}: {one_line(job.reason or '', 400)}" for job in unread[:3]]
    if ReadGap.FLOW_GONE in gaps_in(notes):
        root = named(snapshot.jobs[snapshot.root])
        message = f"{root} is no longer on the broker, and whether it finished cannot be told"
        advice = "Look for its result in your own logs or records, or submit the flow again."
    elif ReadGap.ROOT_GONE in gaps_in(notes):
        message = "its parent is gone, so whether that ever ran cannot be told"
        advice = "Look for the parent's result in your own logs or records."
    elif _is_out_of_date(snapshot):
        message = "the replica may be out of date, so how the flow stands now cannot be told"
        advice = "Read the flow from the primary."
    else:
        message = "nothing that was read needs a person, but part of the flow may not have been"
        advice = "See the findings, and read the flow again."
    return Blocker(
        cause="unknown",
        keys=tuple(job.key for job in unread) or (snapshot.root,),
        message=message,
        needs_person=False,
        evidence=tuple(evidence),
        remedies=(Remedy(text=advice),),
    )


def _headline(
    trace: DependencyTrace,
    status: Status,
    blockers: Sequence[Blocker],
    structural: Sequence[Blocker],
) -> str:
    snapshot = trace.graph.snapshot
    root = snapshot.jobs[snapshot.root]
    name = one_line(root.label, 60)
    if not root.children and any(
        j.parent != root.key for j in snapshot.jobs.values() if j is not root
    ):
        name = f"The flow from {name}"
    if status == "done":
        return f"{name} completed"
    first = blockers[0]
    more = f" (and {count(len(blockers) - 1, 'more blocker')})" if len(blockers) > 1 else ""
    if not all(key in trace.waiter for key in first.keys):
        return f"{name}: {first.message}{more}"
    if first.keys == (root.key,):
        return f"{first.message}{more}"
    if status == "failed":
        return f"{name} failed: {first.message}{more}"
    if first.cause in ("paused", "expired") and snapshot.jobs[first.keys[0]].state == BLOCKED:
        return f"{name} will be held up: {first.message}{more}"
    certain = [blocker for blocker in blockers if blocker.cause != "unknown" or blocker is first]
    holding = sum(key in trace.waiter for blocker in certain for key in blocker.keys)
    # A count is not put before another number. Structural blockers name their jobs; others count.
    numeric_name = one_line(snapshot.jobs[first.keys[0]].label)[:1].isdigit()
    if holding == len(first.keys) > 1 and (numeric_name or first not in structural):
        return f"{name} is held up: {first.message}{more}"
    return f"{name} waits on {count(holding, 'job')}: {first.message}{more}"


def _tolerated(groups: Sequence[ErrorGroup]) -> str:
    failures = count(sum(len(group.keys) for group in groups), "tolerated failure")
    others = f" (and {count(len(groups) - 1, 'other error')})" if len(groups) > 1 else ""
    error = groups[0].message.rstrip(".")
    return f"{failures}: {error}{others}" if error else failures


def _remarks(trace: DependencyTrace, complete: bool) -> Iterator[str]:
    if _is_out_of_date(trace.graph.snapshot):
        yield "the replica that was read may be out of date"
    elif not complete:
        yield "not all of the flow was read"
