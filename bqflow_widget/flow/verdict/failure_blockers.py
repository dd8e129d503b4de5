"""Blockers that are jobs that failed, or that the broker has marked to fail."""

from collections.abc import Iterator, Sequence
from typing import get_args

from bqflow_widget.flow.child_failure import failed_child
from bqflow_widget.flow.job import Job, Policy, awaits
from bqflow_widget.flow.verdict.error_groups import (
    error_group,
    error_groups,
    error_text,
    group_by_error,
)
from bqflow_widget.flow.verdict.failure_remedies import RetryPlan, needed_correction
from bqflow_widget.flow.verdict.last_resorts import is_orphan
from bqflow_widget.flow.verdict.retention_warnings import (
    AVOID_TRIMMING,
    is_released_by_trimming,
    trimming_limit,
)
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker, ErrorGroup, Remedy
from bqflow_widget.flow.verdict.workers import SuspectWorker, WorkerResults
from bqflow_widget.flow.wording import (
    broker_name,
    called,
    count,
    listed,
    one_line,
    queue_words,
    sentences,
    some_jobs,
    span,
    subject,
)

_EARLIER_ERRORS = 3
_SET_A_POLICY = (
    "To keep a failed child from blocking its parent, give the child a failure policy: "
    "failParentOnFailure, continueParentOnFailure, ignoreDependencyOnFailure or "
    "removeDependencyOnFailure."
)
_SET_ATTEMPTS = (
    "To have a job retried automatically, set attempts on that job in the flow. "
    "A queue's default job options do not apply to the jobs of a flow."
)


def failure_blockers(trace: DependencyTrace) -> Iterator[Blocker]:
    yield from _will_fail(trace)
    origins = [job for job in trace.ends if job.state == "failed"]
    workers = WorkerResults(trace.graph)
    for pattern, jobs in group_by_error(origins).items():
        yield _failed(trace, jobs, error_group(pattern, jobs), workers.suspect(jobs))


def example_of(group: ErrorGroup) -> str:
    which = "The whole error" if len(group.keys) == 1 else "One of the errors"
    return f"{which}: {one_line(group.example, 500)}"


def _failed(
    trace: DependencyTrace, jobs: Sequence[Job], group: ErrorGroup, suspect: SuspectWorker | None
) -> Blocker:
    failed_above = _failed_above(trace, jobs)
    typical = next((job for job in jobs if job.gave_up), jobs[0])
    # Other workers succeed at the same work, so the worker is a likelier cause than the data.
    correction = None if suspect and not typical.gave_up else needed_correction(typical)
    plan = RetryPlan(trace, jobs, failed_above, correction.fix if correction else None)
    remedies = (*_check_worker(suspect), *plan.steps(), *plan.alternatives())
    message = f"{subject(jobs)} failed" + (f", all on {suspect.words}" if suspect else "")
    if failed_child(jobs[0]):
        message += " because a child had failed"
    else:
        message += f": {group.message}" if group.message else " with no error message"
    return Blocker(
        cause="failed",
        keys=tuple(job.key for job in jobs),
        message=message,
        explanation=sentences(
            _when(trace, jobs),
            correction.why if correction else "",
            *_consequences(trace, jobs, failed_above),
        ),
        detail=group.message,
        needs_person=True,
        evidence=tuple(_evidence(group, jobs, suspect)),
        remedies=remedies,
        hint=plan.hint(remedies[0]),
        prevention=tuple(_prevention(trace, jobs, would_retry_help=not correction)),
        error=group,
    )


def _will_fail(trace: DependencyTrace) -> Iterator[Blocker]:
    for pattern, jobs in group_by_error(trace.marked_to_fail).items():
        causes = [job for marked in jobs for job in trace.failed_below(marked)]
        own = error_group(pattern, jobs)
        group = next(iter(error_groups(causes)), own)
        origins = [job for job in causes if job.state == "failed" and not trace.failed_below(job)]
        correction = needed_correction(origins[0]) if origins else None
        above = _failed_above(trace, origins) or jobs
        plan = RetryPlan(trace, origins, above, correction.fix if correction else None)
        remedies = tuple(plan.steps())
        message = f"{subject(jobs)} will fail"
        if causes:
            children = called(causes[0]) if len(causes) == 1 else count(len(causes), "child job")
            message += f", because {children} failed: {error_text(causes[0])}".removesuffix(": ")
        yield Blocker(
            cause="will-fail",
            keys=tuple(job.key for job in jobs),
            message=message,
            explanation=sentences(
                f"{broker_name(trace.graph.snapshot)} has marked the job to fail when a worker "
                "takes it, even if the child is retried and succeeds.",
                correction.why if correction else "",
            ),
            detail=group.message,
            error=group,
            needs_person=True,
            evidence=(f"The state is {jobs[0].state}, with this pending failure: {own.message}",),
            remedies=remedies,
            hint=plan.hint(remedies[0]),
        )


def _when(trace: DependencyTrace, jobs: Sequence[Job]) -> str:
    job, queues = jobs[0], sorted({job.queue for job in jobs})
    ended = max((each.ended_at for each in jobs if each.ended_at), default=None)
    ago = f" {span(trace.graph.snapshot.captured_at - ended)} ago" if ended else ""
    where = f" in {listed([queue_words(queue) for queue in queues])}"
    if len(jobs) > 1:
        return f"The latest failure was{ago}{where}."
    if job.attempts:
        return f"Attempt {job.attempts} of {max(job.attempts, job.max_attempts)} ended{ago}{where}."
    return f"The job failed{ago}{where}{'' if job.started_at else ', before it ever ran'}."


def _consequences(
    trace: DependencyTrace, jobs: Sequence[Job], failed_above: Sequence[Job]
) -> Iterator[str]:
    job, waiter = jobs[0], trace.waiter.get(jobs[0].key)
    if failed_above:
        above = some_jobs(failed_above) if failed_above[1:] else called(failed_above[0])
        yield f"The failure was passed up to {above}."
    elif waiter and trace.is_held(waiter):
        succeeds = "this job succeeds" if len(jobs) == 1 else "these jobs succeed"
        if is_released_by_trimming(trace.graph.snapshot, jobs):
            them = "it" if len(jobs) == 1 else "them"
            yield f"The flow waits until {succeeds}, or until removeOnFail deletes {them}."
        else:
            yield f"The flow cannot finish until {succeeds}."
    if is_orphan(trace, job):
        yield "The parent is gone, and a retry cannot bring the parent back."
    elif policy := _policy_not_in_force(job) or _policy_not_applied(trace, job):
        yield f"The job's option {policy} had no effect."


def _evidence(
    group: ErrorGroup, jobs: Sequence[Job], suspect: SuspectWorker | None
) -> Iterator[str]:
    job = jobs[0]
    if group.example != group.message or failed_child(job):
        yield example_of(group)
    if suspect:
        yield suspect.evidence
    elif len(jobs) == 1 and job.worker:
        yield f"The job last ran on worker {one_line(job.worker, 60)!r}."
    if len(jobs) == 1 and job.error:
        earlier = [each for each in job.failures[:-1] if not each.error.endswith(job.error)]
        for each in earlier[-_EARLIER_ERRORS:]:
            which = f"Attempt {each.attempt}" if each.attempt else "An earlier attempt"
            yield f"{which} failed with: {one_line(each.error) or 'no error message'}"
    if policy := _policy_not_in_force(job):
        yield f"BullMQ reads {policy} from the job's parent field, but it is only in the options."


def _prevention(
    trace: DependencyTrace, jobs: Sequence[Job], would_retry_help: bool
) -> Iterator[str]:
    job = jobs[0]
    if would_retry_help and job.attempts == job.max_attempts == 1 and job.parent:
        yield _SET_ATTEMPTS
    parent = trace.waiter.get(job.key)
    if parent and trace.is_held(parent) and job.parent == parent.key:
        if policy := _policy_not_in_force(job):
            yield f"For {policy} to take effect, add flows with a current BullMQ client."
        elif policy := _policy_not_applied(trace, job):
            broker = broker_name(trace.graph.snapshot)
            yield f"For {policy} to take effect, run the workers on a current version of {broker}."
        elif not job.policies:
            yield _SET_A_POLICY
    if parent and trimming_limit(trace.graph.snapshot, jobs):
        yield AVOID_TRIMMING


def _check_worker(suspect: SuspectWorker | None) -> Iterator[Remedy]:
    if suspect:
        yield Remedy(text=f"Fix or stop {suspect.words} first, or a retry may fail there again.")


def _failed_above(trace: DependencyTrace, origins: Sequence[Job]) -> list[Job]:
    """In an order in which they can be retried: each after all those below it."""
    nearest = {waiter.key: job for job in origins if (waiter := trace.waiter.get(job.key))}
    found = {job.key: job for origin in nearest.values() for job in trace.failed_above(origin)}
    return [found[key] for key in reversed(trace.waiter) if key in found] if found else []


def _policy_not_applied(trace: DependencyTrace, job: Job) -> str | None:
    """A worker that is older than this policy leaves the parent waiting."""
    parent = trace.graph.jobs.get(job.parent or "")
    waits = parent is not None and awaits(parent, job)
    return job.policies[0] if waits and job.policies == ("continueParentOnFailure",) else None


def _policy_not_in_force(job: Job) -> str | None:
    given = (policy for policy in get_args(Policy) if job.options.get(policy))
    return None if job.policies else next(given, None)
