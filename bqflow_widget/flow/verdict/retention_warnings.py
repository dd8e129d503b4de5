"""Warns before `removeOnFail` deletes a job that another job waits for."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import UNFINISHED, Job
from bqflow_widget.flow.retention import (
    deletion_releases_parent,
    keeps_none,
    retention_of,
    spares_awaited_jobs,
    strictest,
)
from bqflow_widget.flow.snapshot import Finding, Retention, Snapshot
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.wording import (
    broker_name,
    called,
    clock,
    count,
    queue_words,
    sentences,
    span,
    subject,
)

REMOVE_ON_FAIL = "remove-on-fail"
AVOID_TRIMMING = (
    "The removeOnFail of any job that fails, or of its worker, trims all failed jobs of that "
    "queue. Leave removeOnFail out in queues whose failed children you want to retry."
)


def retention_warnings(trace: DependencyTrace) -> Iterator[Finding]:
    yield from _trimmed_later(trace)
    if not spares_awaited_jobs(trace.graph.snapshot.source.rules):
        yield from _deleted_at_once(trace)


def trimming_limit(snapshot: Snapshot, failed: Sequence[Job]) -> Retention | None:
    """The limit that later failures will apply to these jobs, as far as it shows."""
    # Only BullMQ trims by count or by age.
    if not snapshot.source.rules.retry_needs_children:
        return None
    of_queues = (snapshot.facts.of(job)[1].queue_retention for job in failed)
    options = {repr(option): option for job in failed if (option := _option(job))}
    return strictest([*of_queues, *map(retention_of, options.values())])


def is_released_by_trimming(snapshot: Snapshot, failed: Sequence[Job]) -> bool:
    """Whether the parent of these failed jobs will run once later failures have deleted them."""
    releases = deletion_releases_parent(failed[0], snapshot.source.rules)
    return releases and trimming_limit(snapshot, failed) is not None


def _trimmed_later(trace: DependencyTrace) -> Iterator[Finding]:
    snapshot = trace.graph.snapshot
    awaited = (job for job in trace.ends if job.state == "failed" and trace.waiter[job.key])
    for in_queue in grouped(awaited, lambda job: job.queue).values():
        if limit := trimming_limit(snapshot, in_queue):
            for releases, jobs in _by_effect(snapshot, in_queue).items():
                message = _trimming_words(trace, jobs, limit, releases)
                yield _warning(jobs, message)


def _trimming_words(
    trace: DependencyTrace, jobs: Sequence[Job], limit: Retention, releases: bool
) -> str:
    snapshot, parent = trace.graph.snapshot, _waiter_words(trace, jobs)
    if len(jobs) == 1:
        deletes, result, them = f"deletes {called(jobs[0])}", "its result", "the job"
    else:
        deletes = f"starts to delete the {len(jobs):,} failed jobs"
        result, them = "their results", "the jobs"
    effect = (
        f"Then {parent} will run without {result}."
        if releases
        else f"Then {parent} can never complete."
    )
    return sentences(
        f"{broker_name(snapshot)} {deletes} {_when(snapshot, jobs, limit)} "
        f"(removeOnFail keeps {_kept(limit)}).",
        effect,
        f"Retry {them} before then, or save the flow so that you can replay it.",
    )


def _when(snapshot: Snapshot, jobs: Sequence[Job], limit: Retention) -> str:
    """BullMQ trims a queue's failed jobs only when another job fails there."""
    now, queue = snapshot.captured_at, queue_words(jobs[0].queue)
    oldest = min(job.finished_at or now for job in jobs)
    left = None if limit.age is None else limit.age - max(now - oldest, timedelta())
    ranks = [n for job in jobs if (n := snapshot.facts.of(job)[1].newer_failures) is not None]
    more = None if limit.count is None else limit.count - max(ranks, default=len(jobs) - 1)
    if (more is not None and more <= 1) or (left is not None and left <= timedelta()):
        return f"at the next failure in {queue}"
    if more is None:
        return f"at the first failure in {queue} after {clock(now + (left or timedelta()))}"
    by_count = f"after {'' if ranks else 'at most '}{count(more, 'more failure')} in {queue}"
    return f"{by_count}, or at the first failure after {clock(now + left)}" if left else by_count


def _kept(limit: Retention) -> str:
    which = "failed jobs" if limit.count is None else f"the last {limit.count:,}"
    return which if limit.age is None else f"{which} for {span(limit.age)}"


def _deleted_at_once(trace: DependencyTrace) -> Iterator[Finding]:
    snapshot = trace.graph.snapshot
    awaited = (snapshot.jobs[key] for key, waiter in trace.waiter.items() if waiter)
    at_risk = [
        job
        for job in awaited
        if "removeOnFail" in job.options
        and job.state in UNFINISHED
        and not job.policies
        and keeps_none(_option(job))
    ]
    for releases, jobs in _by_effect(snapshot, at_risk).items():
        which = called(jobs[0]) if len(jobs) == 1 else f"one of {subject(jobs)}"
        parent = _waiter_words(trace, jobs)
        effect = "will run without its result" if releases else "can never complete"
        yield _warning(
            jobs,
            f"If {which} fails, {broker_name(snapshot)} deletes the job at once (removeOnFail). "
            f"Then {parent} {effect}.",
        )


def _by_effect(snapshot: Snapshot, jobs: Sequence[Job]) -> dict[bool, list[Job]]:
    return grouped(jobs, lambda job: deletion_releases_parent(job, snapshot.source.rules))


def _waiter_words(trace: DependencyTrace, jobs: Sequence[Job]) -> str:
    waiters = {waiter.key: waiter for job in jobs if (waiter := trace.waiter[job.key])}
    return called(*waiters.values()) if len(waiters) == 1 else "the parent"


def _option(job: Job) -> object:
    return job.options.get("removeOnFail")


def _warning(jobs: Sequence[Job], message: str) -> Finding:
    keys = tuple(job.key for job in jobs)
    return Finding(code=REMOVE_ON_FAIL, severity="warning", message=message, keys=keys)
