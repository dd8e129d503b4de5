"""What is wrong with a scheduler, and what to do about it."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from bqflow_widget.flow.verdict.server_wording import FAULT_WORDS
from bqflow_widget.flow.verdict.values import Blocker, Remedy, Status, Verdict
from bqflow_widget.flow.wording import (
    capitalised,
    clock,
    count,
    one_line,
    queue_words,
    sentences,
    span,
)

if TYPE_CHECKING:
    from bqflow_widget.flow.overview.schedulers import Scheduler

_NOUNS = {"scheduler": "Scheduler", "repeatable": "Repeatable job", "cron": "Cron"}


def problem_of(scheduler: "Scheduler") -> Blocker | None:
    status, last = scheduler.status, scheduler.last_run
    if status == "stopped":
        return _stopped(scheduler)
    if status == "overdue":
        return _overdue(scheduler)
    if status != "ended" and last and last.state == "failed" and last.removed:
        return _blocker(
            scheduler,
            _failed_words(scheduler),
            "removeOnFail deleted the job, so it cannot be retried.",
            [Remedy(text="Correct what caused the error. The next run clears this problem.")],
            ["Keep failed jobs, with a count or an age in removeOnFail."],
        )
    return None


def verdict_of(scheduler: "Scheduler") -> Verdict:
    status: Status
    if problem := scheduler.problem:
        status, headline, detail = "stuck", problem.message, problem.explanation
        hint = problem.remedies[0].text
    else:
        detail, hint = sentences(*_evidence(scheduler)), ""
        if scheduler.last_run and scheduler.last_outcome == "failed":
            status, headline = "failed", _failed_words(scheduler)
            hint = f"Open the job {one_line(scheduler.last_run.key)}, to see its stack or retry it."
        else:
            status = "done" if scheduler.status == "ended" else "running"
            headline = f"{_named(scheduler)} {_doing(scheduler)}"
    return Verdict(
        status=status,
        summary=sentences(f"{headline.rstrip('.')}.", detail),
        headline=headline,
        detail=detail,
        hint=hint,
        counts={},
        blockers=(problem,) if problem else (),
        captured_at=scheduler.read_at,
    )


def _stopped(scheduler: "Scheduler") -> Blocker:
    is_legacy = scheduler.kind == "repeatable"
    add = "queue.add and its repeat option" if is_legacy else "upsertJobScheduler"
    remove = "removeRepeatableByKey" if is_legacy else "removeJobScheduler"
    remedies = [
        Remedy(text=f"Add it again with {add}, or restart the application that adds it."),
        Remedy(text=f"Or remove it with {remove}, if it is meant to have ended.", alternative=True),
    ]
    if scheduler.deduplicated:
        reason = "Its jobs have a deduplication id, so the next job was probably dropped."
        remedies.insert(0, Remedy(text="Remove deduplication from the options of its jobs."))
    else:
        reason = "The job was deleted, or the worker that took the last job did not add it."
    explanation = f"It has no next job, so it will not run again. {reason}"
    return _blocker(scheduler, f"{_named(scheduler)} has stopped", explanation, remedies)


def _overdue(scheduler: "Scheduler") -> Blocker:
    assert scheduler.overdue
    reason, remedy = _why_overdue(scheduler)
    if scheduler.next_job:
        reason = sentences(reason, "Later runs are skipped until this one starts.")
    headline = f"{_named(scheduler)} is {span(scheduler.overdue)} overdue"
    return _blocker(scheduler, headline, reason, [Remedy(text=remedy)])


def _why_overdue(scheduler: "Scheduler") -> tuple[str, str]:
    queue, name = scheduler.queue_overview, queue_words(scheduler.queue)
    if queue and queue.facts.server and (fault := queue.facts.server.fault):
        return f"{FAULT_WORDS[fault].headline}.", FAULT_WORDS[fault].remedies[0]
    start_a_worker = f"Start a worker for {name}."
    if scheduler.skips_runs:
        reason = f"It has added no job since then. {capitalised(name)} has no worker"
        return f"{reason}, and skipIfNoWorker skips such runs.", start_a_worker
    if not scheduler.next_job:
        return "The broker has not added its job.", "Look for errors in the broker's log."
    if queue and queue.paused:
        return f"Its job cannot start, because {name} is paused.", f"Resume {name}."
    if queue and (active := queue.counts.get("active")):
        reason = f"Its job has not started, and {name} is busy with {count(active, 'active job')}."
        return reason, f"Add workers for {name}, or find out why its active jobs take so long."
    if queue and queue.workers == 0:
        return f"Its job cannot start, because {name} has no worker.", start_a_worker
    if queue and queue.facts.rate_limited:
        return f"Its job waits for the rate limit of {name}.", "Raise the rate limit."
    return "No worker has taken its job.", f"Check that the workers of {name} are taking jobs."


def _blocker(
    scheduler: "Scheduler",
    message: str,
    explanation: str,
    remedies: Sequence[Remedy],
    prevention: Sequence[str] = (),
) -> Blocker:
    job = scheduler.next_job
    return Blocker(
        cause="scheduler",
        keys=(job.key,) if job and scheduler.status == "overdue" else (),
        message=message,
        needs_person=True,
        explanation=explanation,
        detail=scheduler.queue,
        evidence=tuple(_evidence(scheduler)),
        remedies=tuple(remedies),
        prevention=tuple(prevention),
    )


def _evidence(scheduler: "Scheduler") -> list[str]:
    facts = [f"Its schedule is {scheduler.schedule}, in {queue_words(scheduler.queue)}."]
    if due := scheduler.next_run:
        facts.append(
            f"Its next run {'is' if due > scheduler.read_at else 'was'} due at {clock(due)}."
        )
    if last := scheduler.last_run:
        when = f" {_ago(last.ended_at, scheduler)}" if last.ended_at else ""
        facts.append(f"Its last run {scheduler.last_outcome}{when}.")
    return facts


def _doing(scheduler: "Scheduler") -> str:
    if scheduler.status == "running":
        return "is running"
    if not (due := scheduler.next_run):
        is_at_limit = scheduler.limit and (scheduler.runs or 0) >= scheduler.limit
        return f"has reached its {'limit' if is_at_limit else 'end date'}"
    return f"runs in {span(due - scheduler.read_at)}" if due > scheduler.read_at else "is due now"


def _failed_words(scheduler: "Scheduler") -> str:
    error = one_line((scheduler.last_run and scheduler.last_run.error) or "", 100)
    return f"{_named(scheduler)} failed on its last run" + (error and f": {error}")


def _named(scheduler: "Scheduler") -> str:
    """The id of a repeatable job is a hash, or all of its options."""
    name = scheduler.job_name if scheduler.kind == "repeatable" else scheduler.id
    return f"{_NOUNS[scheduler.kind]} {one_line(name or scheduler.id, 60)}"


def _ago(moment: datetime, scheduler: "Scheduler") -> str:
    return f"{span(scheduler.read_at - moment)} ago"
