"""Blockers that come from the graph itself: gone, stranded, circular or unread jobs."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import ABSENT, BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding, JobLoss, Stranding
from bqflow_widget.flow.verdict.expiry import is_parked
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.verdict.values import Blocker, Cause, Remedy
from bqflow_widget.flow.wording import count, named, one_line, some_jobs, span

_RULE_OUT_SUCCESS = (
    "First rule out that it had removeOnComplete and returned nothing: its parent would then "
    "run as soon as the other children finish."
)

_MISSING_ADVICE: dict[JobLoss | None, str] = {
    None: "",
    "removal": "There is no safe fix in place: Bunqueue cannot detach a job that is gone. Save "
    "this flow for its data, and replay its unfinished part as a new flow.",
    "eviction": "Its hash was evicted or deleted by hand; Redis must run with maxmemory-policy "
    "noeviction. Add the job again with the same id and opts.parent, or replay the flow and "
    "remove this one.",
    "deletion": "Its row was deleted: by hand, with its queue, by a limit in removeOnFail, or by "
    "BullMQ's removeUnprocessedChildren. There is no safe way to add it again. Replay the flow, "
    "and remove this one.",
}
_STRANDED_ADVICE: dict[Stranding | None, str] = {
    None: "",
    "lost-completion": "There is no safe fix in place: Bunqueue has lost track of a finished job, "
    "and will not look again. Save this flow for its results, and replay it as a new flow.",
    "reused-id": "Most likely it was added with a child id that another parent already owned, "
    "which BullMQ reports as a success. Remove it and add the flow again with new ids, or add a "
    "fresh child to it with opts.parent.",
}


def graph_blockers(trace: Trace) -> Iterator[Blocker]:
    unsettled = set(trace.graph.snapshot.unsettled)
    ends = [job for job in trace.ends if job.state == BLOCKED or job.state in ABSENT]
    changing = [j for j in ends if j.key in unsettled and j.state in (BLOCKED, "missing")]
    yield from _blocker(
        "unknown", changing, "kept changing while the flow was read", "Read the flow again."
    )
    ends = [job for job in ends if job.key not in unsettled or job.state == "unavailable"]
    yield from _missing(trace, [job for job in ends if job.state == "missing"])
    blocked = [job for job in ends if job.state == BLOCKED]
    parked = {job.key: job for job in blocked if is_parked(job, trace.graph.snapshot)}
    yield from _stranded(trace, [job for job in blocked if job.key not in parked])
    yield from _parked(list(parked.values()))
    yield from _cycles(trace)
    yield from _unread(trace, [job for job in ends if job.state == "unavailable"])


def _blocker(
    cause: Cause,
    jobs: Sequence[Job],
    predicate: str,
    advice: str,
    *evidence: str,
    replay: bool = False,
) -> Iterator[Blocker]:
    if jobs:
        remedy = Remedy(text=advice, key=jobs[0].key if replay else None, replay=replay)
        yield Blocker(
            cause=cause,
            keys=tuple(job.key for job in jobs),
            message=f"{some_jobs(jobs)} {predicate}",
            needs_person=cause != "unknown",
            evidence=evidence,
            remedies=(remedy,) if advice else (),
        )


def _is(jobs: Sequence[Job]) -> str:
    return "is" if len(jobs) == 1 else "are"


def _missing(trace: Trace, gone: Sequence[Job]) -> Iterator[Blocker]:
    awaited: list[Job] = []
    doubtful: list[Job] = []
    waiters: dict[str, Job] = {}
    for job in gone:
        # A failed waiter is a blocker itself, and can be retried without this job.
        if (waiter := trace.waiter[job.key]) and trace.is_held(waiter):
            if trace.graph.may_have_succeeded(job, waiter):
                # A restart erases the results of all such jobs, so it only earns a warning.
                doubtful += [] if job.problem == "restart" else [job]
            else:
                awaited.append(job)
                waiters[waiter.key] = waiter
    rules = trace.graph.snapshot.source.rules
    limit = rules.active_lifetime
    predicate = f"{_is(awaited)} gone from the broker, but still awaited"
    advice = _MISSING_ADVICE[rules.loses_jobs_by]
    if rules.removal_hides_success and len(awaited) > len(waiters):
        predicate = "are gone from the broker, and at least one of them is still awaited"
    if rules.removal_hides_success and any(
        trace.graph.jobs[key].state != "missing"
        for waiter in waiters.values()
        for key in trace.graph.unmet(waiter)
        if key in trace.graph.jobs
    ):
        advice = f"{_RULE_OUT_SUCCESS} {advice}"
    yield from _blocker(
        "missing",
        awaited,
        predicate,
        advice,
        f"Still blocked: {some_jobs(list(waiters.values()))}. No result shows a success.",
        "Why a job went cannot be told: it may have been cancelled, evicted or removed on failure.",
        *([f"The broker also drops a job that is active for {span(limit)}."] if limit else []),
        replay=True,
    )
    yield from _blocker(
        "unknown",
        doubtful,
        f"{_is(doubtful)} gone from the broker, and may or may not have succeeded",
        "Look again once the waiter's other dependencies have finished: that will tell.",
        "A job that was removed on completion leaves the same trace as one that was cancelled.",
    )


def _stranded(trace: Trace, jobs: Sequence[Job]) -> Iterator[Blocker]:
    needed = len(set(jobs[0].depends_on)) if jobs else 0
    yield from _blocker(
        "stranded",
        jobs,
        f"{_is(jobs)} blocked, though nothing is left to wait for",
        _STRANDED_ADVICE[trace.graph.snapshot.source.rules.strands_jobs_by],
        f"It waits for {count(needed, 'job')}, and none is unfinished."
        if needed
        else "It waits for no job at all.",
        "It was read again, and was still blocked.",
        replay=trace.graph.snapshot.source.rules.strands_jobs_by == "lost-completion",
    )


def _parked(jobs: Sequence[Job]) -> Iterator[Blocker]:
    yield from _blocker(
        "unknown",
        jobs,
        f"{'was' if len(jobs) == 1 else 'were'} moved to waiting-children by a worker",
        "Check that your application goes on to add the children that it waits for.",
        "No dependency holds it, so the broker neither releases nor deletes it by itself.",
    )


def presumed_successes(trace: Trace) -> Iterator[Finding]:
    """Of the jobs that are gone since before a restart, and that no blocker names."""
    jobs = [
        job
        for job in trace.ends
        if job.problem == "restart"
        and (waiter := trace.waiter[job.key])
        and trace.graph.may_have_succeeded(job, waiter)
    ]
    if jobs:
        message = (
            f"{some_jobs(jobs)} {_is(jobs)} gone, and taken to have been removed on completion: "
            "the broker has restarted, which erases the proof. A job that was cancelled instead "
            "shows as missing once the others have finished."
        )
        keys = tuple(job.key for job in jobs)
        yield Finding(code="presumed-done", severity="warning", message=message, keys=keys)


def _cycles(trace: Trace) -> Iterator[Blocker]:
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
            yield from _blocker(
                "cycle",
                jobs,
                "waits for itself" if len(jobs) == 1 else "wait for each other",
                "There is no safe fix: none of them can ever run. Save this flow for its data, "
                "correct the dependencies where it is made, and submit it again.",
                *links,
            )


def _unread(trace: Trace, unavailable: Sequence[Job]) -> Iterator[Blocker]:
    reasons = list(dict.fromkeys(job.reason or "" for job in unavailable))[:3]
    yield from _blocker(
        "unknown",
        unavailable,
        "could not be read",
        "Read the flow again.",
        *[one_line(reason[:1].upper() + reason[1:], 400) for reason in reasons if reason],
    )
    yield from _blocker(
        "unknown",
        trace.unread,
        f"{_is(trace.unread)} waiting for jobs that were not read",
        "Read the flow again with a larger max_jobs.",
    )
