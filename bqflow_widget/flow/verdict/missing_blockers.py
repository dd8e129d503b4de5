"""Blockers that are jobs which are gone from the broker, while another waits for them."""

from collections.abc import Iterator
from typing import NamedTuple

from bqflow_widget.flow.graph import SuccessChance
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Finding, JobLoss
from bqflow_widget.flow.verdict.error_groups import error_groups
from bqflow_widget.flow.verdict.plain_blocker import blocker, is_or_are, replay
from bqflow_widget.flow.verdict.server_wording import NO_EVICTION
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import broker_name, sentences, some_jobs, span, subject

_RULE_OUT_SUCCESS = (
    "First check whether the job had removeOnComplete and returned nothing. If so, it may have "
    "succeeded, and its parent will run when the other children finish."
)
_HOW_JOBS_GO: dict[JobLoss | None, str] = {
    None: "The broker does not record why a job is gone.",
    "removal": "Bunqueue does not record why: the job may have been cancelled, evicted, or removed "
    "by removeOnFail.",
    "eviction": "BullMQ does not record why: Redis may have evicted the job's key, or someone "
    "deleted it.",
    "deletion": "BullMQ does not record why: the job's row may have been deleted by hand, with its "
    "queue, by a limit in removeOnFail, or by removeUnprocessedChildren.",
}
_WAYS_OUT: dict[JobLoss | None, list[str]] = {
    None: [],
    "removal": ["Replay the flow: this one cannot finish. Save it first to keep its data."],
    "eviction": [
        "Replay the flow and remove this one, or add the job again with its id and opts.parent."
    ],
    "deletion": ["Replay the flow, then remove this one. The job cannot safely be added again."],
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
    lost = [each for each in gone if each.success in blamed]
    yield from _deleted_after_failing(trace, [e for e in lost if e.job.failed_before_removal])
    yield from _missing(trace, [each for each in lost if not each.job.failed_before_removal])
    # A restart erases the results of all such jobs, so it only earns a warning.
    doubtful = [
        job for job, _, success in gone if success not in blamed and job.problem != "restart"
    ]
    yield from blocker(
        "unknown",
        doubtful,
        f"{is_or_are(doubtful)} gone from the broker, and may or may not have succeeded",
        "A job that removeOnComplete deleted looks the same as a job that was cancelled.",
        ["Look again when the other jobs have finished. If the flow goes on, the job succeeded."],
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
            f"{some_jobs(jobs)} {is_or_are(jobs)} gone, probably through removeOnComplete. The "
            "broker has restarted since, which erased the proof. If a job was cancelled instead, "
            "it will show as missing when the other jobs have finished."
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


def _deleted_after_failing(trace: DependencyTrace, gone: list[_Gone]) -> Iterator[Blocker]:
    """An earlier reading saw these jobs fail, so their error is known."""
    if not gone:
        return
    jobs, held = [each.job for each in gone], [*{e.waiter.key: e.waiter for e in gone}.values()]
    was, which = ("was", "it") if len(jobs) == 1 else ("were", "them")
    error = error_groups(jobs)[0].message
    yield from blocker(
        "missing",
        jobs,
        f"failed and {was} then deleted{error and ': '}{error}",
        f"{subject(held)} {is_or_are(held)} still waiting for {which}. A deleted job cannot be "
        "retried.",
        [replay("Fix the cause of the failure, then replay the flow.")],
        prevention=["Leave removeOnFail out on a job that another job waits for."],
    )


def _missing(trace: DependencyTrace, gone: list[_Gone]) -> Iterator[Blocker]:
    jobs, waiters = [each.job for each in gone], {each.waiter.key: each.waiter for each in gone}
    if not jobs:
        return
    rules, broker = trace.graph.snapshot.source.rules, broker_name(trace.graph.snapshot)
    which = "it" if len(jobs) == 1 else "them"
    unproven = [job for job in jobs if job.problem != "not-completed"]
    if rules.removal_hides_success and unproven and len(jobs) > len(waiters):
        which = "at least one of them"
    may_have_succeeded = any(each.success is SuccessChance.POSSIBLE for each in gone)
    evidence = ["The broker has no result that would show a success."]
    if limit := rules.active_lifetime:
        evidence.append(f"{broker} also drops a job that has been active for {span(limit)}.")
    held = list(waiters.values())
    yield from blocker(
        "missing",
        jobs,
        f"{is_or_are(jobs)} gone from the broker",
        sentences(
            f"{subject(held)} {is_or_are(held)} still waiting for {which}.",
            _HOW_JOBS_GO[rules.loses_jobs_by],
        ),
        [*[_RULE_OUT_SUCCESS] * may_have_succeeded, *map(replay, _WAYS_OUT[rules.loses_jobs_by])],
        evidence,
        [NO_EVICTION] * (rules.loses_jobs_by == "eviction"),
    )
