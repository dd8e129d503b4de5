"""Causes for a job that is ready, in a queue that a worker serves."""

from datetime import timedelta

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import count, listed, one_line, span

CAUSES = Causes()


@CAUSES.add("concurrency", lambda seen: seen.facts.concurrency == 0, stuck=True)
def _no_concurrency(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('waits', 'wait')} in {group.queue}, whose concurrency limit is 0",
        [group.load, group.workers],
        [Remedy(text="Raise or remove the queue's concurrency limit, if whoever set it agrees.")],
    )


@CAUSES.add("unknown", lambda seen: seen.movement.is_idle and seen.movement.may_move_unseen)
def _idle_or_slow(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.has_waited}, and its workers are idle or only slow",
        [
            "Nothing was seen to move, but the queue removes its jobs as they complete, and HTTP "
            "does not tell when the last one did.",
            group.load,
            group.workers,
        ],
        [
            Remedy(
                text=advise("Connect with {tcp}, ")
                + f"or watch the flow for {span(group.movement.patience)}. "
                "If the queue stays still, restart its workers."
            )
        ],
    )


@CAUSES.add("idle-worker", lambda seen: seen.movement.is_idle, stuck=True)
def _idle_worker(group: PendingGroup) -> Explanation:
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
    return Explanation(
        f"{group.has_waited}, and {idle} nothing",
        [
            group.last_move,
            *hung[:3],
            group.load,
            f"This is inferred from {span(movement.patience)} without movement (patience).",
        ],
        [Remedy(text="Restart the workers that hold the hung jobs." if hung else advice)],
    )


@CAUSES.add("rate-limited", lambda seen: seen.facts.rate_limited)
def _rate_limited(group: PendingGroup) -> Explanation:
    limit = f" of {group.rate_limit}" if group.rate_limit else ""
    own_limiter = group.facts.rate_limit and group.facts.rate_limit.limiter == "worker"
    doubt = "A worker's limit is not stored: it is at least that, and may not be reached yet."
    return Explanation(
        f"{group.they('waits', 'wait')} for the rate limit{limit} on {group.queue}",
        [doubt if own_limiter and group.facts.active else "", group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's rate limit.")],
    )


@CAUSES.add("concurrency", Evidence.is_at_concurrency_limit)
def _concurrency(group: PendingGroup) -> Explanation:
    limit = f"its concurrency limit of {group.facts.concurrency}"
    return Explanation(
        f"{group.they('waits', 'wait')} in {group.queue}, which is at {limit}",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's concurrency limit.")],
    )


@CAUSES.add("backlog", lambda _: True)
def _backlog(group: PendingGroup) -> Explanation:
    known = (group.snapshot.facts.of(job)[1].ahead for job in group.jobs)
    ahead = min((number for number in known if number is not None), default=None)
    if ahead is None:
        place = f", among {count(group.facts.ready, 'ready job')}" if group.facts.ready else ""
    else:
        place = f", with {count(ahead, 'job')} ahead" if ahead else ", next in line"
        place = place if len(group.jobs) == 1 else f", the first{place[1:]}"
    limit, pace = group.rate_limit, _pace(group, ahead)
    return Explanation(
        f"{group.they('waits', 'wait')} for a worker in {group.queue}{place}{pace}",
        [
            group.load,
            group.workers,
            group.last_move,
            f"The queue's rate limit is {limit}." if limit else "",
        ],
        [Remedy(text="Wait, or add workers.")],
    )


def _pace(group: PendingGroup, ahead: int | None) -> str:
    activity = group.movement.activity
    if not (activity and activity.per_minute and group.facts.ready):
        return ""
    rate = activity.per_minute
    left = group.facts.ready if ahead is None else min(ahead + len(group.jobs), group.facts.ready)
    to_go = span(timedelta(minutes=min(left / rate, 10**8)))
    return f"; at {rate:,.{0 if rate >= 10 else 1}f} jobs a minute, roughly {to_go} to go"
