"""Causes for a ready job where the broker hides what would tell a fault from a wait."""

from datetime import timedelta

from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.snapshot import ActiveJob, GapKind
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.movement import HUNG_AFTER_PATIENCES, QueueMovement
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import capitalised, one_line, sentences, span

CAUSES = Causes()

# Quotas by the day are common, and longer windows are not.
_LONGEST_WINDOW = timedelta(days=1)


def _lacks(seen: Evidence, *kinds: GapKind) -> bool:
    return any(gap.kind in kinds for gap in seen.facts.unseen)


def _group_words(group: PendingGroup) -> str:
    return f"group {one_line(str(group.job.options.get('groupId', '')), 60)!r} of {group.queue}"


@CAUSES.add("unknown", lambda seen: seen.own.beyond_search and not seen.movement.is_idle)
def _beyond_search(group: PendingGroup) -> Explanation:
    lists = f"{group.job.key.removesuffix(group.job.id)}wait"
    return Explanation(
        f"{group.they('is', 'are')} either far back in {group.queue}, or lost",
        "The queue's wait list is too long to search, and the job is near neither end of it.",
        [group.load, group.workers],
        [
            Remedy(text="Look again when the queue is shorter."),
            Remedy(
                text=f"Or run LPOS {one_line(lists, 200)} {one_line(group.job.id, 200)}, which "
                "holds Redis up while it searches. If it answers nil, the job is lost."
            ),
        ],
    )


@CAUSES.add("rate-limited", lambda seen: seen.own.group_limited and seen.movement.is_idle)
def _group_limited(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{capitalised(_group_words(group))} has reached its rate limit",
        f"{group.waiting} there.",
        [group.load, group.workers],
        [Remedy(text="Wait, or raise the group's rate limit.")],
    )


def _group_may_be_held(seen: Evidence) -> bool:
    if "groupId" not in seen.job.options or not _lacks(seen, "groups-need-tcp", "group-failed"):
        return False
    return (seen.movement.waited or timedelta()) > seen.movement.patience


@CAUSES.add("unknown", _group_may_be_held)
def _group_unseen(group: PendingGroup) -> Explanation:
    read = advise("Connect with {tcp}") if _lacks(group, "groups-need-tcp") else "Look again"
    return Explanation(
        f"It is not known whether {_group_words(group)} is paused or rate-limited",
        group.has_waited,
        [group.last_move, group.load, group.workers],
        [Remedy(text=read + " to find out.")],
    )


def _watch_left(movement: QueueMovement, run: ActiveJob) -> timedelta:
    """How much longer the run's progress must be seen to stand still."""
    if run.progress_same_since is None:
        return timedelta()
    needed = movement.patience * (HUNG_AFTER_PATIENCES if run.progressed_at else 1)
    return needed - (movement.now - run.progress_same_since)


def may_be_progressing(movement: QueueMovement, run: ActiveJob) -> bool:
    """Whether a run seems hung only because the broker keeps no time for its progress."""
    return movement.is_hung(run) and _watch_left(movement, run) > timedelta()


def progress_remedies(group: PendingGroup, run: ActiveJob) -> list[Remedy]:
    left = span(_watch_left(group.movement, run))
    return [
        Remedy(text=f"Watch the flow for {left}, to see whether the job's progress changes."),
        Remedy(text="If not, find out what the handler is waiting for, and restart that worker."),
    ]


def _slow_runs(seen: Evidence) -> list[ActiveJob]:
    return [run for run in seen.movement.runs.values() if may_be_progressing(seen.movement, run)]


@CAUSES.add("unknown", lambda seen: seen.movement.is_idle and _slow_runs(seen))
def _behind_long_run(group: PendingGroup) -> Explanation:
    run = _slow_runs(group)[0]
    return Explanation(
        f"A worker of {group.queue} is busy with a job that is either hung or slow",
        sentences(
            group.has_waited,
            f"The active job has been running for {span(group.now - run.started_at)}.",
        ),
        [f"That job has reported progress, but {group.broker} does not say when.", group.workers],
        progress_remedies(group, run),
    )


def _workers_may_be_limited(seen: Evidence) -> bool:
    """A limiter counts the jobs of its own worker, so one that has taken none is not limited."""
    moved_at, workers = seen.movement.moved_at, seen.facts.workers or ()
    if not (seen.rules.hides_worker_limits and moved_at):
        return False
    return all(each.connected_at is None or each.connected_at <= moved_at for each in workers)


def _queue_may_be_limited(seen: Evidence) -> bool:
    return seen.rules.hides_worker_limits and _lacks(seen, "limits-need-tcp", "limits-failed")


def _idle_or_limited(seen: Evidence) -> bool:
    """Whether a rate limit that cannot be read would explain workers that take nothing."""
    movement = seen.movement
    if not movement.is_idle or movement.may_move_unseen or seen.facts.concurrency == 0:
        return False
    if any(map(movement.is_hung, movement.runs.values())):
        return False
    # A worker that waits for a limit goes on sending heartbeats.
    beats = [each.last_seen or movement.now for each in seen.facts.workers or ()]
    if not beats or movement.now - max(beats) > movement.patience:
        return False
    if movement.moved_within(_LONGEST_WINDOW):
        return _workers_may_be_limited(seen) or _queue_may_be_limited(seen)
    # Jobs that were removed as they completed may have used a limit up, at any time.
    return bool(movement.activity and movement.activity.untraced) and _queue_may_be_limited(seen)


@CAUSES.add("unknown", _idle_or_limited)
def _hidden_limit(group: PendingGroup) -> Explanation:
    is_one = len(group.facts.workers or ()) == 1
    workers, are = ("worker", "is") if is_one else ("workers", "are")
    hidden, remedies = [], []
    if _queue_may_be_limited(group):
        hidden.append("The queue's rate limit could not be read.")
        read = advise("Connect with {tcp}") if _lacks(group, "limits-need-tcp") else "Look again"
        remedies.append(Remedy(text=read + " to see whether the queue has a rate limit."))
    if _workers_may_be_limited(group):
        hidden.append(f"{group.broker} does not show a worker's own limiter.")
        text = "Look in the worker's code for a limiter, or a call of rateLimit()."
        remedies.append(Remedy(text=text))
    remedies.append(Remedy(text=f"If there is no limit, restart the {workers} of {group.queue}."))
    return Explanation(
        f"The {workers} of {group.queue} {are} either rate-limited or idle",
        sentences(group.has_waited, *hidden),
        [group.last_move, group.load, group.workers],
        remedies,
    )
