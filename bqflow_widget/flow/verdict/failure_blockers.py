"""Blockers that are jobs that failed, or that the broker has marked to fail."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.error_groups import error_text, group_by_error
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Blocker, Remedy
from bqflow_widget.flow.wording import count, listed, named, one_line, some_jobs, span

_POLICY_HINT = (
    "To keep one failure from holding the parent next time, give the child a failure policy: "
    "failParentOnFailure, continueParentOnFailure, ignoreDependencyOnFailure or "
    "removeDependencyOnFailure."
)


def failure_blockers(trace: Trace) -> Iterator[Blocker]:
    yield from _will_fail(trace)
    origins = [job for job in trace.ends if job.state == "failed"]
    for error, jobs in group_by_error(origins).items():
        failed_above = _failed_above(trace, jobs)
        subject = _attempts(jobs[0]) if len(jobs) == 1 else f"{_several(jobs)} failed"
        yield Blocker(
            cause="failed",
            keys=tuple(job.key for job in jobs),
            message=f"{subject}: {error}" if error else f"{subject}, with no reason recorded",
            detail=error,
            needs_person=True,
            evidence=tuple(_evidence(trace, jobs, failed_above)),
            remedies=(*_repair(trace, jobs, failed_above), *_alternatives(trace, jobs)),
        )


def _will_fail(trace: Trace) -> Iterator[Blocker]:
    for error, jobs in group_by_error(trace.marked_to_fail).items():
        causes = [job for marked in jobs for job in trace.failed_below(marked)]
        origins = [job for job in causes if job.state == "failed" and not trace.failed_below(job)]
        why = f"because {some_jobs(causes)} failed: {error_text(causes[0])}" if causes else ""
        subject = named(jobs[0]) if len(jobs) == 1 else _several(jobs)
        yield Blocker(
            cause="will-fail",
            keys=tuple(job.key for job in jobs),
            message=f"{subject} will fail when a worker takes it, {why or f'with: {error}'}",
            detail=next(iter(group_by_error(causes)), error),
            needs_person=True,
            evidence=(
                f"It reads as {jobs[0].state}, but the broker has marked it to fail: {error}",
                "The mark stays even if the child is retried and succeeds.",
            ),
            remedies=tuple(_repair(trace, origins, _failed_above(trace, origins) or jobs)),
        )


def _several(jobs: Sequence[Job]) -> str:
    names = {job.name for job in jobs}
    return count(
        len(jobs), f"{one_line(jobs[0].name, 60)} job".strip() if len(names) == 1 else "job"
    )


def _attempts(job: Job) -> str:
    if not job.attempts:
        return f"{named(job)} failed" + ("" if job.started_at else " without running")
    allowed = max(job.attempts, job.max_attempts)
    return f"{named(job)} failed on attempt {job.attempts} of {allowed}"


def _failed_above(trace: Trace, origins: Sequence[Job]) -> list[Job]:
    """In an order in which they can be retried: each after all those below it."""
    nearest = {waiter.key: job for job in origins if (waiter := trace.waiter.get(job.key))}
    found = {job.key: job for origin in nearest.values() for job in trace.failed_above(origin)}
    return [found[key] for key in reversed(trace.waiter) if key in found] if found else []


def _evidence(trace: Trace, jobs: Sequence[Job], failed_above: Sequence[Job]) -> Iterator[str]:
    queues = listed([repr(one_line(queue, 60)) for queue in sorted({job.queue for job in jobs})])
    if ended := [job.ended_at for job in jobs if job.ended_at]:
        ago = span(trace.graph.snapshot.captured_at - max(ended))
        yield f"{'It' if len(jobs) == 1 else 'The latest'} failed {ago} ago, in {queues}."
    if len(jobs) > 1:
        yield f"They are {some_jobs(jobs)}."
    if failed_above:
        yield f"The failure began here, and was passed up to {some_jobs(failed_above)}."
    elif (waiter := trace.waiter.get(jobs[0].key)) and trace.is_held(waiter):
        yield f"No attempts are left, and {named(waiter)} waits until it succeeds."


def _repair(trace: Trace, origins: Sequence[Job], failed_above: Sequence[Job]) -> Iterator[Remedy]:
    """From the leaves up: a parent that is retried early runs without its children's results."""
    for job in origins[:MOST_ACTIONS]:
        if unrecoverable := _unrecoverable(trace, job):
            yield unrecoverable
            continue
        unmet = [trace.graph.jobs.get(key) for key in trace.graph.unmet(job)]
        pending = [needed for needed in unmet if needed and needed.state != "missing"]
        if pending:
            yield Remedy(text=f"Wait for {some_jobs(pending)} to complete.")
        yield Remedy(text=f"Retry {named(job)}.", action="retry", key=job.key, ready=not pending)
    if len(origins) > MOST_ACTIONS:
        others = count(len(origins) - MOST_ACTIONS, "job")
        yield Remedy(text=f"If that works, retry the other {others}, one at a time.")
    for job in failed_above[:MOST_ACTIONS]:
        if unrecoverable := _unrecoverable(trace, job):
            yield unrecoverable
            return
        to_fail = ", and for a worker to take it and fail it" if job.pending_failure else ""
        yield Remedy(text=f"Wait for all children of {named(job)} to complete{to_fail}.")
        yield Remedy(text=f"Retry {named(job)}.", action="retry", key=job.key, ready=False)


def _unrecoverable(trace: Trace, job: Job) -> Remedy | None:
    graph = trace.graph
    unmet = [graph.jobs[key] for key in graph.unmet(job) if key in graph.jobs]
    gone = [needed for needed in unmet if needed.state == "missing"]
    if not (gone and graph.snapshot.source.rules.retry_needs_children):
        return None
    return Remedy(
        text=f"{named(job)} can never succeed, since it needs {some_jobs(gone)}, which did not "
        "succeed and is gone. Remove it, and submit its work again."
    )


def _alternatives(trace: Trace, jobs: Sequence[Job]) -> Iterator[Remedy]:
    job, waiter = jobs[0], trace.waiter.get(jobs[0].key)
    if waiter is None or not trace.is_held(waiter) or job.parent != waiter.key:
        return
    if len(jobs) == 1 and trace.graph.snapshot.source.rules.can_detach_failed:
        text = f"Or detach {named(job)}, so that {named(waiter)} runs without its result."
        yield Remedy(text=text, action="remove_child_dependency", key=job.key, alternative=True)
    if not job.policies:
        yield Remedy(text=_POLICY_HINT)
