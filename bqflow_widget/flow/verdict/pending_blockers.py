"""Why ready, delayed and active jobs have not finished.

Each cause is one function, under the test that selects it. A job gets the first cause, from the
top of this file, whose test it passes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.evidence import Evidence, Group
from bqflow_widget.flow.verdict.expiry import time_left
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Blocker, Cause, Remedy
from bqflow_widget.flow.wording import clock, count, named, one_line, span


class _Words(NamedTuple):
    message: str
    evidence: list[str]
    remedies: list[Remedy]


_Test = Callable[[Evidence], object]
_Explain = Callable[[Group], _Words]
_CAUSES: list[tuple[Cause, _Test, _Test | bool, _Explain]] = []


def _cause(name: Cause, when: _Test, stuck: _Test | bool = False) -> Callable[[_Explain], _Explain]:
    """`stuck` says whether the jobs need a person."""

    def register(explain: _Explain) -> _Explain:
        _CAUSES.append((name, when, stuck, explain))
        return explain

    return register


def pending_blockers(trace: Trace) -> Iterator[Blocker]:
    """One blocker for each cause and queue."""
    groups: defaultdict[tuple[Cause, bool, _Explain, str], list[Job]] = defaultdict(list)
    for job in trace.ends:
        if job.state in PENDING:
            seen = Evidence(trace, job)
            for cause, when, stuck, explain in _CAUSES:
                if when(seen):
                    needs_person = bool(stuck(seen)) if callable(stuck) else stuck
                    groups[cause, needs_person, explain, job.queue].append(job)
                    break
    for (cause, needs_person, explain, queue), jobs in groups.items():
        group = Group(trace, jobs, needs_person)
        message, evidence, remedies = explain(group)
        yield Blocker(
            cause=cause,
            keys=tuple(job.key for job in jobs),
            message=message,
            detail=one_line(queue),
            needs_person=needs_person,
            evidence=tuple(filter(None, [*evidence, *group.unseen])),
            remedies=tuple(remedies),
        )


@_cause("lost", lambda seen: seen.own.lost, stuck=True)
def _lost(group: Group) -> _Words:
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


@_cause("paused", lambda seen: seen.paused and not seen.active, stuck=True)
def _paused(group: Group) -> _Words:
    if not group.facts.paused:
        name = one_line(str(group.job.options.get("groupId", "")), 60)
        return _Words(
            f"{group.they('waits', 'wait')} in a paused group of {group.queue}",
            [f"The group {name!r} is paused; the queue is not.", group.workers],
            [Remedy(text="Resume the group with the broker's own client.")],
        )
    resume = Remedy(text=f"Resume {group.queue}, if whoever paused it agrees.")
    if group.snapshot.source.rules.can_resume:
        resume = Remedy(text=resume.text, action="resume_queue", key=group.job.key)
    start = [_start_worker(group)] if group.facts.workers == () else []
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which is paused",
        ["A job's state does not show this; only its queue does.", group.load, group.workers],
        [resume, *start],
    )


@_cause("backoff", lambda seen: seen.not_due and seen.retrying, stuck=Evidence.is_due_too_late)
@_cause("delayed", lambda seen: seen.not_due and not seen.retrying, stuck=Evidence.is_due_too_late)
def _not_yet_due(group: Group) -> _Words:
    job = group.job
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
    promoted = group.jobs[: MOST_ACTIONS if group.needs_person else 1]
    remedies = [_run_now(job, group.needs_person) for job in promoted]
    if group.needs_person:
        moment, waiter = group.trace.deadline[job.key]
        message += f", but {named(waiter)} will be deleted first, {time_left(moment, group.now)}"
        evidence.insert(0, group.snapshot.source.rules.lifetime_note)
    return _Words(message, evidence, remedies)


@_cause("no-worker", Evidence.has_no_worker, stuck=True)
def _no_worker(group: Group) -> _Words:
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which no worker serves",
        [group.workers, group.load],
        [_start_worker(group)],
    )


@_cause("unknown", Evidence.is_inconclusive)
def _unknown(group: Group) -> _Words:
    if group.job.state == "active" and group.facts.workers == ():
        doubt = "with a lease but no connected worker: it has just died, or is shutting down"
    elif group.job.state == "active":
        doubt = "with a silent worker, and whether another will take over cannot be told"
    elif group.facts.workers == ():
        doubt = "which has active jobs but no registered worker, so may or may not be served"
    else:
        doubt = "and whether a worker serves it cannot be told"
    checked = "The queue is not paused." if group.facts.paused is False else ""
    return _Words(
        f"{group.they('is', 'are')} {group.job.state} in {group.queue}, {doubt}",
        [checked, group.load, group.workers],
        [Remedy(text=f"Check that a worker for {group.queue} is running, and look again.")],
    )


@_cause("stalled", lambda seen: seen.silent, stuck=lambda seen: not seen.has_live_worker())
def _stalled(group: Group) -> _Words:
    beat, limit = group.job.heartbeat_at, group.stall_limit
    if beat and limit and not group.own.lease_lost:
        sign = f"Its last heartbeat was {span(group.now - beat)} ago; the limit is {span(limit)}."
    else:
        sign = "It is active, but no worker holds its lease."
    if group.needs_person:
        outlook = f"no other worker serves {group.queue}"
        remedy = _start_worker(group)
    else:
        outlook = f"another worker on {group.queue} will take over"
        remedy = Remedy(text="Wait: the stall check hands the job on, if it has attempts left.")
    return _Words(
        f"{group.they('is', 'are')} active, but the worker has gone silent, and {outlook}",
        [sign, group.workers],
        [remedy, Remedy(text="Look in the silent worker's logs for a crash or a blocked loop.")],
    )


@_cause("active", lambda seen: seen.active)
def _active(group: Group) -> _Words:
    job, message = group.job, group.they("is running", "are running")
    if starts := [job.started_at for job in group.jobs if job.started_at]:
        message += f", {'' if len(group.jobs) == 1 else 'the oldest '}for "
        message += span(group.now - min(starts))
    if len(group.jobs) == 1 and job.progress:
        message += f", at {job.progress:g}%"
    beat = job.heartbeat_at and f"The last heartbeat was {span(group.now - job.heartbeat_at)} ago."
    evidence = [beat or "", group.workers]
    if group.facts.workers == () and (limit := group.stall_limit):
        evidence.append(
            "A client can take jobs without registering. If it has died instead, this reads as "
            f"stalled {span(limit)} after the last heartbeat."
        )
    return _Words(message, evidence, [Remedy(text="Wait.")])


@_cause("rate-limited", lambda seen: seen.facts.rate_limited)
def _rate_limited(group: Group) -> _Words:
    limit = f" of {group.rate_limit}" if group.rate_limit else ""
    return _Words(
        f"{group.they('waits', 'wait')} for the rate limit{limit} on {group.queue}",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's rate limit.")],
    )


@_cause("concurrency", Evidence.is_at_concurrency_limit)
def _concurrency(group: Group) -> _Words:
    limit = f"its concurrency limit of {group.facts.concurrency}"
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which is at {limit}",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's concurrency limit.")],
    )


@_cause("backlog", lambda _: True)
def _backlog(group: Group) -> _Words:
    known = (group.snapshot.facts.of(job)[1].ahead for job in group.jobs)
    ahead = min((number for number in known if number is not None), default=None)
    if ahead is None:
        place = f", among {count(group.facts.ready, 'ready job')}" if group.facts.ready else ""
    else:
        place = f", with {count(ahead, 'job')} ahead" if ahead else ", next in line"
        place = place if len(group.jobs) == 1 else f", the first{place[1:]}"
    limit = group.rate_limit
    return _Words(
        f"{group.they('waits', 'wait')} for a worker in {group.queue}{place}",
        [group.load, group.workers, f"The queue's rate limit is {limit}." if limit else ""],
        [Remedy(text="Wait, or add workers.")],
    )


def _run_now(job: Job, needed: bool) -> Remedy:
    action = "retry" if job.retry_at else "promote"
    verb = action.capitalize() if needed else f"Wait, or {action}"
    return Remedy(text=f"{verb} {named(job)}, so that it runs now.", action=action, key=job.key)


def _start_worker(group: Group) -> Remedy:
    return Remedy(text=f"Start a worker for {group.queue}, or check the running ones' queue name.")
