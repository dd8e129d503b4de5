"""Causes for a job that is ready, in a queue that a worker serves."""

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.verdict.backlogs import jobs_a_minute, time_left
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import capitalised, count, one_line, sentences, span

CAUSES = Causes()


@CAUSES.add("concurrency", lambda seen: seen.facts.concurrency == 0, stuck=True)
def _no_concurrency(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{capitalised(group.queue)} has a concurrency limit of 0",
        f"{group.waiting} there, and no worker may take a job.",
        [group.load, group.workers],
        [Remedy(text="Raise or remove the queue's concurrency limit, unless it is 0 on purpose.")],
    )


@CAUSES.add("unknown", lambda seen: seen.movement.is_idle and seen.movement.may_move_unseen)
def _idle_or_slow(group: PendingGroup) -> Explanation:
    watch = f"or watch the flow for {span(group.movement.patience)}, to find out which."
    return Explanation(
        f"The workers of {group.queue} are either idle or slow",
        group.has_waited,
        [
            "No job was seen to start or finish. But this queue removes completed jobs, and the "
            "HTTP API does not say when the last job completed.",
            group.load,
            group.workers,
        ],
        [
            Remedy(text=advise("Connect with {tcp}, ") + watch),
            Remedy(text="If no job starts or finishes, restart the workers."),
        ],
    )


@CAUSES.add("idle-worker", lambda seen: seen.movement.is_idle, stuck=True)
def _idle_worker(group: PendingGroup) -> Explanation:
    movement, is_one = group.movement, len(group.facts.workers or ()) == 1
    workers, are = ("worker", "is") if is_one else ("workers", "are")
    hung = [
        f"An active job{f' named {one_line(run.name, 60)}' if run.name else ''} has held a worker "
        f"for {span(group.now - run.started_at)}, and is probably hung."
        for run in movement.runs.values()
        if movement.is_hung(run)
    ]
    guess = f"The {workers} may be frozen, paused with worker.pause(), or never started with run()."
    restart = "the workers that hold the hung jobs" if hung else f"the {workers} of {group.queue}"
    return Explanation(
        f"The {workers} of {group.queue} {are} connected, but {are} taking no jobs",
        sentences(group.has_waited, hung[0] if hung else guess),
        [
            group.last_move,
            *hung[1:3],
            group.load,
            group.workers,
            f"This is inferred: no job started or finished within {span(movement.patience)} "
            "(the patience).",
        ],
        [Remedy(text=f"Restart {restart}.")],
    )


@CAUSES.add("rate-limited", lambda seen: seen.facts.rate_limited)
def _rate_limited(group: PendingGroup) -> Explanation:
    limiter = group.facts.rate_limit and group.facts.rate_limit.limiter
    remedy = "Wait, or raise the queue's rate limit."
    if limiter == "manual":
        remedy = (
            "Check that every worker has a limiter, since BullMQ enforces rateLimit() only then. "
            "If so, wait until the limit ends."
        )
    doubt = "BullMQ does not store a worker's limit: it may be higher, and not reached yet."
    return Explanation(
        f"{capitalised(group.queue)} has reached its rate limit",
        sentences(f"{group.waiting} there.", group.rate_limit),
        [doubt if limiter == "worker" and group.facts.active else "", group.load, group.workers],
        [Remedy(text=remedy)],
    )


@CAUSES.add("concurrency", Evidence.is_at_concurrency_limit)
def _concurrency(group: PendingGroup) -> Explanation:
    limit = group.facts.concurrency
    return Explanation(
        f"{capitalised(group.queue)} has reached its concurrency limit of {limit}",
        f"{group.waiting} there until an active job finishes.",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the queue's concurrency limit.")],
    )


@CAUSES.add("backlog", lambda _: True)
def _backlog(group: PendingGroup) -> Explanation:
    known = (group.snapshot.facts.of(job)[1].ahead for job in group.jobs)
    places = [number for number in known if number is not None]
    ahead = min(places, default=None)
    ready, activity = group.facts.ready, group.movement.activity
    message = f"{group.they('is', 'are')} waiting for a free worker"
    if ahead is None:
        explanation = f"{group.waiting} in {group.queue}."
    elif ahead:
        explanation = f"{capitalised(group.queue)} has {count(ahead, 'other job')} ahead."
    else:
        explanation = f"No other job is ahead in {group.queue}."
    # Groups take turns, so a grouped job's place in the queue says little about its wait.
    takes_turns = any("groupId" in job.options for job in group.jobs)
    if activity and (rate := activity.per_minute) and ready and not takes_turns:
        overtaking = max(group.movement.headway(job).per_minute for job in group.jobs)
        left = time_left(places, len(group.jobs), ready, rate - overtaking)
        message = f"{left} in {group.queue}"
        behind = f", behind {count(ahead, 'other job')}" if ahead else ""
        explanation = sentences(
            f"{group.waiting} there{behind}.",
            f"The queue finishes {jobs_a_minute(rate)}.",
            f"Newer jobs that go first arrive at {jobs_a_minute(overtaking)}." * bool(overtaking),
        )
    return Explanation(
        message,
        explanation,
        [group.load, group.workers, group.last_move, group.rate_limit],
        [Remedy(text=f"Wait, or add workers to {group.queue}.")],
    )
