"""Blockers that are ready, delayed or active jobs, grouped by cause and queue."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.expiry import time_left
from bqflow_widget.flow.verdict.pending_causes import (
    NO_JOB_FACTS,
    NO_QUEUE_FACTS,
    Reason,
    reason_for,
    stall_limit,
)
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Blocker, Cause, Remedy
from bqflow_widget.flow.wording import clock, count, listed, named, one_line, span


def pending_blockers(trace: Trace) -> Iterator[Blocker]:
    groups: defaultdict[tuple[Reason, str], list[Job]] = defaultdict(list)
    for job in trace.ends:
        if job.state in PENDING:
            deadline = trace.deadline.get(job.key)
            reason = reason_for(job, trace.graph.snapshot, deadline and deadline[0])
            groups[reason, job.queue].append(job)
    for (reason, queue), jobs in groups.items():
        group = _Group(trace, jobs, reason.needs_person)
        words = _WORDS[reason.cause](group)
        yield Blocker(
            cause=reason.cause,
            keys=tuple(job.key for job in jobs),
            message=words.message,
            detail=one_line(queue),
            needs_person=reason.needs_person,
            evidence=tuple(filter(None, [*words.evidence, *group.facts.unseen])),
            remedies=tuple(words.remedies),
        )


class _Words(NamedTuple):
    message: str
    evidence: list[str]
    remedies: list[Remedy]


class _Group:
    def __init__(self, trace: Trace, jobs: list[Job], needs_person: bool) -> None:
        self.trace, self.jobs, self.needs_person = trace, jobs, needs_person
        self.snapshot = trace.graph.snapshot
        self.now = self.snapshot.captured_at
        self.first = jobs[0]
        self.queue = f"queue {one_line(self.first.queue, 60)!r}"
        self.facts = self.snapshot.facts.queues.get(self.first.queue, NO_QUEUE_FACTS)
        self.own = self.snapshot.facts.jobs.get(self.first.key, NO_JOB_FACTS)

    def they(self, one: str, many: str) -> str:
        """The subject, with the form of the verb that fits it."""
        if len(self.jobs) == 1:
            return f"{named(self.first)} {one}"
        return f"{count(len(self.jobs), 'job')} {many}"

    @property
    def workers(self) -> str:
        workers = self.facts.workers
        if workers is None:
            return ""
        if not workers:
            return f"The broker lists no live worker for {self.queue}."
        names = listed([one_line(worker.name or worker.id, 40) for worker in workers])
        return f"The broker lists {count(len(workers), 'worker')} for {self.queue}: {names}."

    @property
    def load(self) -> str:
        facts = self.facts
        if facts.ready is None or facts.active is None:
            return ""
        return f"The queue has {facts.ready:,} ready and {count(facts.active, 'active job')}."


def _paused(group: _Group) -> _Words:
    if not group.facts.paused:
        name = one_line(str(group.first.options.get("groupId", "")), 60)
        return _Words(
            f"{group.they('waits', 'wait')} in a paused group of {group.queue}",
            [f"The group {name!r} is paused; the queue is not.", group.workers],
            [Remedy(text="Resume the group with the broker's own client.")],
        )
    resume = Remedy(text=f"Resume {group.queue}, if whoever paused it agrees.")
    if group.snapshot.source.rules.can_resume:
        resume = Remedy(text=resume.text, action="resume_queue", key=group.first.key)
    start = [_start_worker(group)] if group.facts.workers == () else []
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which is paused",
        ["A job's state does not show this; only its queue does.", group.load, group.workers],
        [resume, *start],
    )


def _no_worker(group: _Group) -> _Words:
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which no worker serves",
        [group.workers, group.load],
        [_start_worker(group)],
    )


def _lost(group: _Group) -> _Words:
    return _Words(
        f"{group.they('is', 'are')} in none of the lists of {group.queue}, so will never run",
        ["The job's record exists, but no worker can find it there."],
        [
            Remedy(
                text="There is no safe way to put it back. Save this flow for the job's data, "
                "then detach or remove the job, and submit its work again."
            )
        ],
    )


def _stalled(group: _Group) -> _Words:
    beat, limit = group.first.heartbeat_at, stall_limit(group.facts, group.own)
    if beat and limit and not group.own.lease_lost:
        proof = f"Its last heartbeat was {span(group.now - beat)} ago; the limit is {span(limit)}."
    else:
        proof = "It is active, but no worker holds its lease."
    if group.needs_person:
        outlook = f"no other worker serves {group.queue}"
        remedy = _start_worker(group)
    else:
        outlook = f"another worker on {group.queue} will take over"
        remedy = Remedy(text="Wait: the stall check hands the job on, if it has attempts left.")
    return _Words(
        f"{group.they('is', 'are')} active, but the worker has gone silent, and {outlook}",
        [proof, group.workers],
        [remedy, Remedy(text="Look in the silent worker's logs for a crash or a blocked loop.")],
    )


def _unknown(group: _Group) -> _Words:
    if group.first.state == "active" and group.facts.workers == ():
        doubt = "with a lease but no connected worker: it has just died, or is shutting down"
    elif group.first.state == "active":
        doubt = "with a silent worker, and whether another will take over cannot be told"
    elif group.facts.workers == ():
        doubt = "which has active jobs but no registered worker, so may or may not be served"
    else:
        doubt = "and whether a worker serves it cannot be told"
    checked = "The queue is not paused." if group.facts.paused is False else ""
    return _Words(
        f"{group.they('is', 'are')} {group.first.state} in {group.queue}, {doubt}",
        [checked, group.load, group.workers],
        [Remedy(text=f"Check that a worker for {group.queue} is running, and look again.")],
    )


def _rate_limited(group: _Group) -> _Words:
    limit = f" of {group.facts.rate_limit}" if group.facts.rate_limit else ""
    return _Words(
        f"{group.they('waits', 'wait')} for the rate limit{limit} on {group.queue}",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's rate limit.")],
    )


def _concurrency(group: _Group) -> _Words:
    limit = f"its concurrency limit of {group.facts.concurrency}"
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which is at {limit}",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's concurrency limit.")],
    )


def _backlog(group: _Group) -> _Words:
    known = (group.snapshot.facts.jobs.get(job.key, NO_JOB_FACTS).ahead for job in group.jobs)
    ahead = min((number for number in known if number is not None), default=None)
    if ahead is None:
        place = f", among {count(group.facts.ready, 'ready job')}" if group.facts.ready else ""
    else:
        place = f", with {count(ahead, 'job')} ahead" if ahead else ", next in line"
        place = place if len(group.jobs) == 1 else f", the first{place[1:]}"
    limit = group.facts.rate_limit
    return _Words(
        f"{group.they('waits', 'wait')} for a worker in {group.queue}{place}",
        [group.load, group.workers, f"The queue's rate limit is {limit}." if limit else ""],
        [Remedy(text="Wait, or add workers.")],
    )


def _not_yet_due(group: _Group) -> _Words:
    job = group.first
    if job.retry_at:
        message = group.they("failed", "failed") + " and will be retried from the dead-letter queue"
    elif job.attempts:
        message = group.they(f"failed attempt {job.attempts} of {job.max_attempts}", "failed")
        message += " and will be tried again"
    else:
        message = group.they("is delayed", "are delayed")
    if times := [job.due_at for job in group.jobs if job.due_at]:
        which = "due" if len(group.jobs) == 1 else "the last due"
        message += f", {which} {time_left(max(times), group.now)} ({clock(max(times))})"
    evidence = [f"The last error: {error_text(job)}" if job.error else "", group.workers]
    hastened = group.jobs[: MOST_ACTIONS if group.needs_person else 1]
    remedies = [_hasten(job, group.needs_person) for job in hastened]
    if group.needs_person:
        moment, waiter = group.trace.deadline[job.key]
        message += f", but {named(waiter)} will be deleted first, {time_left(moment, group.now)}"
        evidence.insert(0, group.snapshot.source.rules.lifetime_note)
    return _Words(message, evidence, remedies)


def _hasten(job: Job, needed: bool) -> Remedy:
    action = "retry" if job.retry_at else "promote"
    verb = action.capitalize() if needed else f"Wait, or {action}"
    return Remedy(text=f"{verb} {named(job)}, so that it runs now.", action=action, key=job.key)


def _active(group: _Group) -> _Words:
    job, message = group.first, group.they("is running", "are running")
    if starts := [job.started_at for job in group.jobs if job.started_at]:
        message += f", {'' if len(group.jobs) == 1 else 'the oldest '}for "
        message += span(group.now - min(starts))
    if len(group.jobs) == 1 and job.progress:
        message += f", at {job.progress:g}%"
    beat = job.heartbeat_at and f"The last heartbeat was {span(group.now - job.heartbeat_at)} ago."
    evidence = [beat or "", group.workers]
    if group.facts.workers == () and (limit := stall_limit(group.facts, group.own)):
        evidence.append(
            "A client can take jobs without registering. If it has died instead, this reads as "
            f"stalled {span(limit)} after the last heartbeat."
        )
    return _Words(message, evidence, [Remedy(text="Wait.")])


def _start_worker(group: _Group) -> Remedy:
    return Remedy(text=f"Start a worker for {group.queue}, or check the running ones' queue name.")


_WORDS: dict[Cause, Callable[[_Group], _Words]] = {
    "paused": _paused,
    "no-worker": _no_worker,
    "lost": _lost,
    "stalled": _stalled,
    "unknown": _unknown,
    "rate-limited": _rate_limited,
    "concurrency": _concurrency,
    "backlog": _backlog,
    "delayed": _not_yet_due,
    "backoff": _not_yet_due,
    "active": _active,
}
