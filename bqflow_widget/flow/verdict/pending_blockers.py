"""Why ready, delayed and active jobs have not finished.

Each cause is one function, under the test that selects it. A job gets the first cause, from the
top of this file, whose test it passes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

from bqflow_widget.flow.job import PENDING, Job
from bqflow_widget.flow.snapshot import Usual
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.evidence import Evidence, Group, near_miss_words, resume_remedy
from bqflow_widget.flow.verdict.expiry import time_left
from bqflow_widget.flow.verdict.movement import movements
from bqflow_widget.flow.verdict.tracing import Trace
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Blocker, Cause, Remedy
from bqflow_widget.flow.wording import clock, count, listed, named, one_line, span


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
    snapshot, pending = trace.graph.snapshot, [job for job in trace.ends if job.state in PENDING]
    queues = movements(snapshot, snapshot.facts, pending)
    for job in pending:
        seen = Evidence(trace, job, queues[job.queue])
        for cause, when, stuck, explain in _CAUSES:
            if when(seen):
                needs_person = bool(stuck(seen)) if callable(stuck) else stuck
                groups[cause, needs_person, explain, job.queue].append(job)
                break
    for (cause, needs_person, explain, queue), jobs in groups.items():
        group = Group(trace, jobs, queues[queue], needs_person)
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


@_cause(
    "lost", lambda seen: seen.own.lost and seen.active and seen.rules.active_lifetime, stuck=True
)
def _dropped(group: Group) -> _Words:
    limit = span(group.rules.active_lifetime or timedelta())
    return _Words(
        f"{group.they('was', 'were')} dropped by the broker after running for {limit}",
        [
            "It still reads as active, but only in storage: the broker will not take its result.",
            "Heartbeats do not extend that limit.",
        ],
        [
            Remedy(
                text="Check whether its work was done. Restarting the broker counts the run as "
                "a failed attempt, and brings the job back. Split work that takes this long."
            )
        ],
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
    start = [_start_worker(group)] if group.facts.workers == () else []
    return _Words(
        f"{group.they('waits', 'wait')} in {group.queue}, which is paused",
        ["A job's state does not show this; only its queue does.", group.load, group.workers],
        [resume_remedy(group.job, group.rules), *start],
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
    message = f"{group.they('waits', 'wait')} in {group.queue}, which no worker serves"
    evidence, remedies = [group.workers, group.load], [_start_worker(group)]
    if group.movement.is_idle and not group.unserved:
        message = f"{_has_waited(group)}, and nothing takes jobs from it"
        evidence.append(group.last_move)
    if slips := list(near_miss_words(group.facts)):
        message += f": {slips[0][0].lower()}{slips[0][1:-1]}"
        evidence += slips[1:]
        text = f"Make the worker and the producer agree, or start a worker for {group.queue}."
        remedies = [Remedy(text=text)]
    return _Words(message, evidence, remedies)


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
        [checked, group.load, group.workers, group.last_move],
        [Remedy(text=f"Check that a worker for {group.queue} is running, and look again.")],
    )


@_cause("stalled", lambda seen: seen.silent, stuck=lambda seen: not seen.will_be_taken_over())
def _stalled(group: Group) -> _Words:
    beat, limit = group.job.heartbeat_at, group.stall_limit
    if beat and limit and not group.own.lease_lost:
        sign = f"Its last heartbeat was {span(group.now - beat)} ago; the limit is {span(limit)}."
    elif beat and not group.own.lease_lost:
        sign = f"Its last heartbeat was {span(group.now - beat)} ago."
    else:
        sign = "It is active, but no worker holds its lease."
    if group.is_stall_check_off and group.facts.checks_stalls is None:
        outlook = f"stall detection is off for {group.queue}"
        remedy = Remedy(text="Restart the worker, or turn stall detection on for the queue.")
    elif group.is_stall_check_off and group.facts.workers != ():
        outlook = f"no worker on {group.queue} checks for stalled jobs, so none will take over"
        remedy = Remedy(
            text="Restart the workers if they are frozen, or start one without skipStalledCheck."
        )
    elif group.needs_person and group.has_live_worker():
        outlook = "a stall uses up the last attempt"
        remedy = Remedy(text="Wait for the broker to fail the job, and then retry it.")
    elif group.needs_person:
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


@_cause("hung", Evidence.is_hung, stuck=True)
def _hung(group: Group) -> _Words:
    movement = group.movement
    run = min((movement.runs[job.key] for job in group.jobs), key=lambda run: run.started_at)
    age, usual = span(group.now - run.started_at), movement.usual(run.name)
    like = _usually(usual) if usual else ""
    if run.progressed_at:
        progress = f"Its progress last moved {span(group.now - run.progressed_at)} ago."
    elif run.progress_mark is None:
        progress = "It has reported no progress."
    else:
        progress = "Its progress did not move between two looks."
    which = "it" if len(group.jobs) == 1 else "the oldest"
    return _Words(
        f"{group.they('is', 'are')} probably hung: {which} has run for {age}, and {like}",
        [
            progress,
            "Its worker keeps the job alive, so the broker will not hand it on.",
            "This is inferred from the times: the job may only have far more to do.",
            group.workers,
        ],
        [
            Remedy(
                text="See what its handler waits for, then restart that worker to free the job. "
                "Give calls to other services a time-out."
            )
        ],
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
    if usual := group.movement.usual(job.name):
        evidence.insert(0, f"{_usually(usual)}.")
    if group.facts.workers == () and (limit := group.stall_limit):
        evidence.append(
            "A client can take jobs without registering. If it has died instead, this reads as "
            f"stalled {span(limit)} after the last heartbeat."
        )
    return _Words(message, evidence, [Remedy(text="Wait.")])


@_cause("idle-worker", lambda seen: seen.movement.is_idle, stuck=True)
def _idle_worker(group: Group) -> _Words:
    movement, workers = group.movement, group.facts.workers or ()
    names = listed([one_line(worker.name or worker.id, 40) for worker in workers])
    idle = f"its worker {names} takes" if len(workers) == 1 else f"its workers {names} take"
    hung = [
        f"{one_line(run.name, 60) or 'A job'} has held a worker for "
        f"{span(group.now - run.started_at)}, and is probably hung."
        for run in movement.runs.values()
        if movement.is_hung(run)
    ]
    advice = "Restart the worker. It may be frozen, paused in its own process, or never started."
    return _Words(
        f"{_has_waited(group)}, and {idle} nothing",
        [
            group.last_move,
            *hung[:3],
            group.load,
            f"This is inferred from {span(movement.patience)} without movement (patience).",
        ],
        [Remedy(text="Restart the workers that hold the hung jobs." if hung else advice)],
    )


@_cause("rate-limited", lambda seen: seen.facts.rate_limited)
def _rate_limited(group: Group) -> _Words:
    limit = f" of {group.rate_limit}" if group.rate_limit else ""
    own_limiter = group.facts.rate_limit and group.facts.rate_limit.limiter == "worker"
    doubt = "A worker's limit is not stored: it is at least that, and may not be reached yet."
    return _Words(
        f"{group.they('waits', 'wait')} for the rate limit{limit} on {group.queue}",
        [doubt if own_limiter and group.facts.active else "", group.load, group.workers],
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
    limit, pace = group.rate_limit, _pace(group, ahead)
    return _Words(
        f"{group.they('waits', 'wait')} for a worker in {group.queue}{place}{pace}",
        [
            group.load,
            group.workers,
            group.last_move,
            f"The queue's rate limit is {limit}." if limit else "",
        ],
        [Remedy(text="Wait, or add workers.")],
    )


def _usually(usual: Usual) -> str:
    return f"{count(usual.jobs, 'job')} like it took {span(usual.slowest)} at most"


def _pace(group: Group, ahead: int | None) -> str:
    activity = group.movement.activity
    if not (activity and activity.per_minute and group.facts.ready):
        return ""
    rate = activity.per_minute
    left = group.facts.ready if ahead is None else min(ahead + len(group.jobs), group.facts.ready)
    to_go = span(timedelta(minutes=min(left / rate, 10**8)))
    return f"; at {rate:,.{0 if rate >= 10 else 1}f} jobs a minute, roughly {to_go} to go"


def _has_waited(group: Group) -> str:
    waited = span(group.movement.waited or timedelta())
    state = "overdue" if group.job.state == "delayed" else "ready"
    return f"{group.they('has', 'have')} been {state} in {group.queue} for {waited}"


def _run_now(job: Job, needed: bool) -> Remedy:
    action = "retry" if job.retry_at else "promote"
    verb = action.capitalize() if needed else f"Wait, or {action}"
    return Remedy(text=f"{verb} {named(job)}, so that it runs now.", action=action, key=job.key)


def _start_worker(group: Group) -> Remedy:
    return Remedy(text=f"Start a worker for {group.queue}, or check the running ones' queue name.")
