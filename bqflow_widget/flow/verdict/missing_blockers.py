"""Blockers that are jobs which are gone from the broker, while another waits for them."""

from collections.abc import Iterator
from typing import NamedTuple

from bqflow_widget.flow.graph import SuccessChance
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding, JobLoss
from bqflow_widget.flow.verdict.plain_blocker import blocker, is_or_are
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import some_jobs, span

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


class _Gone(NamedTuple):
    job: Job
    waiter: Job
    success: SuccessChance


def missing_blockers(trace: DependencyTrace, stuck_anyway: bool) -> Iterator[Blocker]:
    """A job that may have succeeded never makes a flow stuck by itself."""
    gone = _awaited(trace)
    blamed = {SuccessChance.NONE}
    if stuck_anyway or any(each.success is SuccessChance.NONE for each in gone):
        blamed.add(SuccessChance.POSSIBLE)
    yield from _missing(trace, [each for each in gone if each.success in blamed])
    # A restart erases the results of all such jobs, so it only earns a warning.
    doubtful = [
        job for job, _, success in gone if success not in blamed and job.problem != "restart"
    ]
    yield from blocker(
        "unknown",
        doubtful,
        f"{is_or_are(doubtful)} gone from the broker, and may or may not have succeeded",
        "Look again once the waiter's other dependencies have finished: that will tell.",
        "A job that was removed on completion leaves the same trace as one that was cancelled.",
    )


def presumed_successes(trace: DependencyTrace) -> Iterator[Finding]:
    """Of the jobs that are gone since before a restart, and that no blocker names."""
    jobs = [
        job
        for job, _, success in _awaited(trace)
        if job.problem == "restart" and success is SuccessChance.LIKELY
    ]
    if jobs:
        message = (
            f"{some_jobs(jobs)} {is_or_are(jobs)} gone, and taken to have been removed on "
            "completion: the broker has restarted, which erases the proof. A job that was "
            "cancelled instead shows as missing once the others have finished."
        )
        keys = tuple(job.key for job in jobs)
        yield Finding(code="presumed-done", severity="warning", message=message, keys=keys)


def _awaited(trace: DependencyTrace) -> list[_Gone]:
    unsettled = set(trace.graph.snapshot.unsettled)
    return [
        _Gone(job, waiter, trace.graph.chance_of_success(job, waiter))
        for job in trace.ends
        if job.state == "missing" and job.key not in unsettled
        # A failed waiter is a blocker itself, and can be retried without this job.
        if (waiter := trace.waiter[job.key]) and trace.is_held(waiter)
    ]


def _missing(trace: DependencyTrace, gone: list[_Gone]) -> Iterator[Blocker]:
    jobs, waiters = [each.job for each in gone], {each.waiter.key: each.waiter for each in gone}
    rules = trace.graph.snapshot.source.rules
    limit = rules.active_lifetime
    predicate = f"{is_or_are(jobs)} gone from the broker, but still awaited"
    advice = _MISSING_ADVICE[rules.loses_jobs_by]
    unproven = [job for job in jobs if job.problem != "not-completed"]
    if rules.removal_hides_success and unproven and len(jobs) > len(waiters):
        predicate = "are gone from the broker, and at least one of them is still awaited"
    if any(each.success is SuccessChance.POSSIBLE for each in gone):
        advice = f"{_RULE_OUT_SUCCESS} {advice}"
    ways = "deleted" if rules.loses_jobs_by == "deletion" else "cancelled, evicted"
    return blocker(
        "missing",
        jobs,
        predicate,
        advice,
        f"Still blocked: {some_jobs(list(waiters.values()))}. No result shows a success.",
        f"Why a job went cannot be told: it may have been {ways} or removed on failure.",
        *([f"The broker also drops a job that is active for {span(limit)}."] if limit else []),
        replay=True,
    )
