"""Blockers that come from the graph itself: stranded, parked, circular or unread jobs."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.snapshot import Stranding
from bqflow_widget.flow.steps import is_parked
from bqflow_widget.flow.verdict.plain_blocker import blocker, is_or_are
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import count, named, one_line, some_jobs, span

_STRANDED_ADVICE: dict[Stranding | None, str] = {
    None: "",
    "lost-completion": "There is no safe fix in place: Bunqueue has lost track of a finished job, "
    "and will not look again. Save this flow for its results, and replay it as a new flow.",
    "reused-id": "Most likely it was added with a child id that another parent already owned, "
    "which BullMQ reports as a success. Remove it and add the flow again with new ids, or add a "
    "fresh child to it with opts.parent.",
}


def graph_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    unsettled = set(trace.graph.snapshot.unsettled)
    ends = [job for job in trace.ends if job.state == BLOCKED or job.state in ABSENT]
    changing = [j for j in ends if j.key in unsettled and j.state in (BLOCKED, "missing")]
    yield from blocker(
        "unknown", changing, "kept changing while the flow was read", "Read the flow again."
    )
    ends = [job for job in ends if job.key not in unsettled or job.state == "unavailable"]
    blocked = [job for job in ends if job.state == BLOCKED]
    parked = {job.key: job for job in blocked if is_parked(job, trace.graph.snapshot)}
    yield from _stranded(trace, [job for job in blocked if job.key not in parked])
    yield from _parked(trace, list(parked.values()))
    yield from _cycles(trace)
    yield from _unread(trace, [job for job in ends if job.state == "unavailable"])


def _stranded(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[Blocker]:
    needed = len(set(jobs[0].depends_on)) if jobs else 0
    yield from blocker(
        "stranded",
        jobs,
        f"{is_or_are(jobs)} blocked, though nothing is left to wait for",
        _STRANDED_ADVICE[trace.graph.snapshot.source.rules.strands_jobs_by],
        f"It waits for {count(needed, 'job')}, and none is unfinished."
        if needed
        else "It waits for no job at all.",
        "It was read again, and was still blocked.",
        replay=trace.graph.snapshot.source.rules.strands_jobs_by == "lost-completion",
    )


def _parked(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[Blocker]:
    snapshot = trace.graph.snapshot
    patience = snapshot.patience
    waits = {job.key: snapshot.captured_at - job.timeline[-1].at for job in jobs}
    left = {job.key: job for job in jobs if waits[job.key] > patience}
    recent = [job for job in jobs if job.key not in left]
    not_held = "No dependency holds it, so the broker neither releases nor deletes it by itself."
    if forgotten := list(left.values()):
        yield from blocker(
            "parked",
            forgotten,
            f"{_was(forgotten)} moved to waiting-children by a worker "
            f"{span(min(waits[key] for key in left))} ago, and given no child to wait for",
            "Its worker probably stopped before it added the children. "
            "Add them with opts.parent, or replay the flow and remove this one.",
            not_held,
            f"This is inferred from {span(patience)} without a child (patience).",
            replay=True,
        )
    yield from blocker(
        "unknown",
        recent,
        f"{_was(recent)} moved to waiting-children by a worker",
        "Check that your application goes on to add the children that it waits for.",
        not_held,
    )


def _was(jobs: Sequence[Job]) -> str:
    return "was" if len(jobs) == 1 else "were"


def _cycles(trace: DependencyTrace) -> Iterator[Blocker]:
    for keys in trace.graph.cycles:
        jobs = [trace.graph.jobs[key] for key in keys]
        members = set(keys)
        held = [j for j in jobs if j.state == BLOCKED and not members.isdisjoint(j.depends_on)]
        if not any(job.succeeded for job in jobs) and len(held) == len(jobs):
            links = [
                f"{named(job)} waits for "
                f"{some_jobs([trace.graph.jobs[k] for k in job.depends_on if k in members])}."
                for job in jobs[:5]
            ]
            yield from blocker(
                "cycle",
                jobs,
                "waits for itself" if len(jobs) == 1 else "wait for each other",
                "There is no safe fix: none of them can ever run. Save this flow for its data, "
                "correct the dependencies where it is made, and submit it again.",
                *links,
            )


def _unread(trace: DependencyTrace, unavailable: Sequence[Job]) -> Iterator[Blocker]:
    reasons = list(dict.fromkeys(job.reason or "" for job in unavailable))[:3]
    yield from blocker(
        "unknown",
        unavailable,
        "could not be read",
        "Read the flow again.",
        *[one_line(reason[:1].upper() + reason[1:], 400) for reason in reasons if reason],
    )
    yield from blocker(
        "unknown",
        trace.unread,
        f"{is_or_are(trace.unread)} waiting for jobs that were not read",
        advise("Read the flow again with a larger {max_jobs}."),
    )
