"""Blockers that are jobs that failed, or that the broker has marked to fail."""

from collections.abc import Iterator, Sequence
from typing import get_args

from bqflow_widget.flow.job import Job, Policy
from bqflow_widget.flow.ttl import ended_ttl
from bqflow_widget.flow.verdict.error_groups import (
    error_group,
    error_groups,
    error_text,
    group_by_error,
)
from bqflow_widget.flow.verdict.last_resorts import for_bad_data, is_orphan, unrecoverable
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Blocker, ErrorGroup, Remedy
from bqflow_widget.flow.verdict.workers import SuspectWorker, WorkerResults
from bqflow_widget.flow.wording import count, listed, named, one_line, some_jobs, span

_EARLIER_ERRORS = 3
_POLICY_HINT = (
    "To keep one failure from holding the parent next time, give the child a failure policy: "
    "failParentOnFailure, continueParentOnFailure, ignoreDependencyOnFailure or "
    "removeDependencyOnFailure."
)


def failure_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    yield from _will_fail(trace)
    origins = [job for job in trace.ends if job.state == "failed"]
    workers = WorkerResults(trace.graph)
    for pattern, jobs in group_by_error(origins).items():
        group, suspect = error_group(pattern, jobs), workers.suspect(jobs)
        error = group.message
        failed_above = _failed_above(trace, jobs)
        subject = _attempts(jobs[0]) if len(jobs) == 1 else f"{_several(jobs)} failed"
        if len(jobs) > 1 and all(job.gave_up for job in jobs):
            subject = f"{_several(jobs)} gave up on purpose"
        if suspect:
            subject += f", all on {suspect.words}"
        if is_orphan(trace, jobs[0]):
            subject += ", and the parent is gone"
        elif policy := _policy_not_in_force(jobs[0]):
            subject += f", and {policy} is not in force"
        yield Blocker(
            cause="failed",
            keys=tuple(job.key for job in jobs),
            message=f"{subject}: {error}" if error else f"{subject}, with no reason recorded",
            detail=error,
            needs_person=True,
            evidence=(
                *_history(group, jobs, suspect),
                *_evidence(trace, jobs, failed_above),
                *_slips(trace, jobs),
            ),
            remedies=(
                *_check_worker(suspect),
                *_repair(trace, jobs, failed_above),
                *filter(None, [for_bad_data(trace, jobs[0])]),
                *_alternatives(trace, jobs),
            ),
            error=group,
        )


def _will_fail(trace: DependencyTrace) -> Iterator[Blocker]:
    for pattern, jobs in group_by_error(trace.marked_to_fail).items():
        causes = [job for marked in jobs for job in trace.failed_below(marked)]
        own = error_group(pattern, jobs)
        error, group = own.message, next(iter(error_groups(causes)), own)
        origins = [job for job in causes if job.state == "failed" and not trace.failed_below(job)]
        why = f"because {some_jobs(causes)} failed: {error_text(causes[0])}" if causes else ""
        subject = named(jobs[0]) if len(jobs) == 1 else _several(jobs)
        yield Blocker(
            cause="will-fail",
            keys=tuple(job.key for job in jobs),
            message=f"{subject} will fail when a worker takes it, {why or f'with: {error}'}",
            detail=group.message,
            error=group,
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
    verb = "gave up on purpose" if job.gave_up else "failed"
    return f"{named(job)} {verb} on attempt {job.attempts} of {allowed}"


def example_of(group: ErrorGroup) -> str:
    return f"{'In full' if len(group.keys) == 1 else 'For example'}: {one_line(group.example, 500)}"


def _history(
    group: ErrorGroup, jobs: Sequence[Job], suspect: SuspectWorker | None
) -> Iterator[str]:
    job = jobs[0]
    if group.example != group.message:
        yield example_of(group)
    if suspect:
        yield suspect.evidence
    elif len(jobs) == 1 and job.worker:
        yield f"It last ran on worker {one_line(job.worker, 60)!r}."
    if gave_up := [each for each in jobs if each.gave_up]:
        whose = "Its handler" if len(jobs) == 1 else f"The handler of {count(len(gave_up), 'job')}"
        yield f"{whose} refused any further attempt, as UnrecoverableError does."
    if len(jobs) == 1 and job.error:
        earlier = [each for each in job.failures[:-1] if not each.error.endswith(job.error)]
        for each in earlier[-_EARLIER_ERRORS:]:
            which = f"Attempt {each.attempt}" if each.attempt else "An earlier attempt"
            yield f"{which} failed with: {one_line(each.error) or 'no reason recorded'}"


def _check_worker(suspect: SuspectWorker | None) -> Iterator[Remedy]:
    if suspect:
        yield Remedy(text=f"Check {suspect.words} first: a retry may land there again.")


def _failed_above(trace: DependencyTrace, origins: Sequence[Job]) -> list[Job]:
    """In an order in which they can be retried: each after all those below it."""
    nearest = {waiter.key: job for job in origins if (waiter := trace.waiter.get(job.key))}
    found = {job.key: job for origin in nearest.values() for job in trace.failed_above(origin)}
    return [found[key] for key in reversed(trace.waiter) if key in found] if found else []


def _evidence(
    trace: DependencyTrace, jobs: Sequence[Job], failed_above: Sequence[Job]
) -> Iterator[str]:
    queues = listed([repr(one_line(queue, 60)) for queue in sorted({job.queue for job in jobs})])
    if ended := [job.ended_at for job in jobs if job.ended_at]:
        ago = span(trace.graph.snapshot.captured_at - max(ended))
        yield f"{'It' if len(jobs) == 1 else 'The latest'} failed {ago} ago, in {queues}."
    if len(jobs) > 1:
        yield f"They are {some_jobs(jobs)}."
    if failed_above:
        yield f"The failure began here, and was passed up to {some_jobs(failed_above)}."
    elif (waiter := trace.waiter.get(jobs[0].key)) and trace.is_held(waiter):
        outlook = "It will not be tried again" if jobs[0].gave_up else "No attempts are left"
        yield f"{outlook}, and {named(waiter)} waits until it succeeds."


def _repair(
    trace: DependencyTrace, origins: Sequence[Job], failed_above: Sequence[Job]
) -> Iterator[Remedy]:
    """From the leaves up: a parent that is retried early runs without its children's results."""
    if any(job.gave_up for job in origins):
        yield Remedy(text="Fix the cause first: the handler judged that a retry would not help.")
    for job in origins[:MOST_ACTIONS]:
        if last_resort := unrecoverable(trace, job):
            yield last_resort
            continue
        unmet = [trace.graph.jobs.get(key) for key in trace.needed_before_retry(job)]
        pending = [needed for needed in unmet if needed and needed.state != "missing"]
        if pending:
            yield Remedy(text=f"Wait for {some_jobs(pending)} to complete.")
        ready = not (pending or job.gave_up)
        yield from _retries(job, ready)
    if len(origins) > MOST_ACTIONS:
        others = count(len(origins) - MOST_ACTIONS, "job")
        yield Remedy(text=f"If that works, retry the other {others}: a repair does them all.")
    for job in failed_above[:MOST_ACTIONS]:
        if last_resort := unrecoverable(trace, job):
            yield last_resort
            return
        marked = job.pending_failure and not _is_marked_again(job)
        to_fail = ", and for a worker to take it and fail it" if marked else ""
        yield Remedy(text=f"Wait for all children of {named(job)} to complete{to_fail}.")
        yield from _retries(job, ready=False)


def _retries(job: Job, ready: bool) -> Iterator[Remedy]:
    yield Remedy(text=f"Retry {named(job)}.", action="retry", key=job.key, ready=ready)
    if _is_marked_again(job):
        text = "Retry it again once it has failed unrun: a later child has marked it to fail."
        yield Remedy(text=text, action="retry", key=job.key, ready=False)


def _is_marked_again(job: Job) -> bool:
    return job.state == "failed" and bool(job.pending_failure)


def _alternatives(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[Remedy]:
    job, waiter = jobs[0], trace.waiter.get(jobs[0].key)
    if waiter is None or not trace.is_held(waiter) or job.parent != waiter.key:
        return
    snapshot = trace.graph.snapshot
    can_detach = snapshot.source.rules.can_detach_failed and not ended_ttl(waiter, snapshot)
    if len(jobs) == 1 and can_detach:
        text = f"Or detach {named(job)}, so that {named(waiter)} runs without its result."
        yield Remedy(text=text, action="remove_child_dependency", key=job.key, alternative=True)
    if policy := _policy_not_in_force(job):
        yield Remedy(
            text=f"For {policy} to work next time, add the flow with a current BullMQ client, "
            "which writes it into the child's parent record."
        )
    elif not job.policies:
        yield Remedy(text=_POLICY_HINT)


def _slips(trace: DependencyTrace, jobs: Sequence[Job]) -> Iterator[str]:
    job = jobs[0]
    if policy := _policy_not_in_force(job):
        yield (
            f"It was given {policy}, but that is not in force: the policy is in its options, "
            "and not in its parent record, where the broker looks."
        )
    if job.attempts == job.max_attempts == 1 and job.parent and not job.gave_up:
        yield "It had one attempt. A queue's default job options do not reach the jobs of a flow."
    if is_orphan(trace, job):
        yield "Its parent is gone. A retry runs this job again, but cannot bring the parent back."


def _policy_not_in_force(job: Job) -> str | None:
    given = (policy for policy in get_args(Policy) if job.options.get(policy))
    return None if job.policies else next(given, None)
