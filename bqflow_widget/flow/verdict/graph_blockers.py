"""Blockers that come from the graph itself: stranded, parked, circular or unread jobs."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.snapshot import Stranding
from bqflow_widget.flow.steps import is_parked
from bqflow_widget.flow.verdict.plain_blocker import blocker, is_or_are, replay
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker, Remedy
from bqflow_widget.flow.wording import broker_name, named, one_line, sentences, some_jobs, span

_READ_AGAIN = "Read the flow again."
_STRANDINGS: dict[Stranding | None, tuple[str, list[str | Remedy]]] = {
    None: ("", []),
    "lost-completion": (
        "Bunqueue has lost track of a finished job, and will not check again.",
        [replay("Replay the flow: this one cannot finish. Save it first to keep its results.")],
    ),
    "reused-id": (
        "Most likely a child's jobId was already used under another parent. BullMQ then adds no "
        "child, and reports no error.",
        ["Add a new child to the job with opts.parent, or add the flow again with new job ids."],
    ),
}


def graph_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    unsettled = set(trace.graph.snapshot.unsettled)
    ends = [job for job in trace.ends if job.state == BLOCKED or job.state in ABSENT]
    yield from blocker(
        "unknown",
        [job for job in ends if job.key in unsettled and job.state in (BLOCKED, "missing")],
        "kept changing while the flow was read",
        "The jobs were read at different moments, and their states do not fit together.",
        [_READ_AGAIN],
    )
    ends = [job for job in ends if job.key not in unsettled or job.state == "unavailable"]
    blocked = [job for job in ends if job.state == BLOCKED]
    parked = {job.key: job for job in blocked if is_parked(job, trace.graph.snapshot)}
    yield from _stranded(trace, [job for job in blocked if job.key not in parked])
    yield from _parked(trace, list(parked.values()))
    yield from _cycles(trace)
    yield from _unread(trace, [job for job in ends if job.state == "unavailable"])


def _stranded(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[Blocker]:
    why, steps = _STRANDINGS[trace.graph.snapshot.source.rules.strands_jobs_by]
    has_needs = bool(jobs and jobs[0].depends_on)
    yield from blocker(
        "stranded",
        jobs,
        f"{is_or_are(jobs)} stuck in waiting-children with nothing left to wait for",
        sentences(
            "Every awaited job has completed." if has_needs else "There are no children.",
            why,
        ),
        steps,
        ["The job was read a second time, and was still in waiting-children."],
    )


def _parked(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[Blocker]:
    snapshot = trace.graph.snapshot
    patience = snapshot.patience
    waits = {job.key: snapshot.captured_at - job.timeline[-1].at for job in jobs}
    left = {job.key: job for job in jobs if waits[job.key] > patience}
    recent = [job for job in jobs if job.key not in left]
    stays = f"{broker_name(snapshot)} will neither release nor delete such a job by itself."
    if forgotten := list(left.values()):
        yield from blocker(
            "parked",
            forgotten,
            f"{is_or_are(forgotten)} waiting for children that were never added",
            f"A worker moved the job to waiting-children {span(min(waits[key] for key in left))} "
            "ago, and probably stopped before it added the children.",
            [replay("Replay the flow and remove this one, or add the children with opts.parent.")],
            [
                stays,
                f"This is inferred: no child was added for {span(patience)} (the patience).",
            ],
        )
    yield from blocker(
        "unknown",
        recent,
        f"{is_or_are(recent)} waiting for children that have not been added yet",
        "A worker has just moved the job to waiting-children, and may be about to add them.",
        ["Look again in a minute, and check that the worker adds the children."],
        [stays],
    )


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
                "is waiting for itself" if len(jobs) == 1 else "are waiting for each other",
                "The dependencies form a cycle, so no job in the cycle can ever run.",
                [
                    "Correct the dependencies in the producer, and add the flow again. "
                    "Save this flow first to keep its data."
                ],
                links,
            )


def _unread(trace: DependencyTrace, unavailable: Sequence[Job]) -> Iterator[Blocker]:
    reasons = [
        one_line(reason[:1].upper() + reason[1:], 400).rstrip(".") + "."
        for reason in list(dict.fromkeys(job.reason for job in unavailable))[:3]
        if reason
    ]
    yield from blocker(
        "unknown",
        unavailable,
        "could not be read",
        sentences(*reasons[:1]),
        [_READ_AGAIN],
        reasons[1:],
    )
    yield from blocker(
        "unknown",
        trace.unread,
        f"{is_or_are(trace.unread)} waiting for jobs that were not read",
        "Reading stopped before it reached them, so their state is not known.",
        [advise("Read the flow again with a larger {max_jobs}.")],
    )
