"""Causes for a ready job that newer jobs keep overtaking."""

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.backlogs import jobs_a_minute, rounded
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.headway import STARVED_AFTER_PATIENCES, Headway
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Remedy
from bqflow_widget.flow.wording import called, named, sentences, span

CAUSES = Causes()

_HIGHEST_PRIORITY = 1_000_000


def _headway(seen: Evidence) -> Headway:
    """Overtaking explains a wait only while the workers take jobs."""
    is_held = seen.active or seen.movement.is_idle or seen.facts.concurrency == 0
    return Headway() if is_held else seen.movement.headway(seen.job)


@CAUSES.add("starved", lambda seen: _headway(seen).outlook == "starved", stuck=True)
def _starved(group: PendingGroup) -> Explanation:
    limit = span(group.movement.patience * STARVED_AFTER_PATIENCES)
    return Explanation(
        f"{group.they('is', 'are')} probably starved: newer jobs keep going first",
        sentences(_has_waited(group), _who_goes_first(group), _rates(group)),
        [
            f"This is inferred: the wait is longer than {limit} ({STARVED_AFTER_PATIENCES} times "
            "the patience), and the line ahead is not shrinking. The wait ends if the newer jobs "
            "stop coming.",
            group.load,
            group.workers,
            group.rate_limit,
        ],
        _remedies(group),
        ["Give urgent jobs a queue of their own, so that they cannot starve the others."],
    )


@CAUSES.add("unknown", lambda seen: _headway(seen).outlook == "unmeasured")
def _maybe_starved(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('may', 'may')} be starved: newer jobs are going first",
        sentences(_has_waited(group), _who_goes_first(group)),
        ["Too few jobs were seen to finish to tell whether the line ahead shrinks.", group.load],
        [Remedy(text="Watch the flow until a few more jobs have finished."), *_remedies(group)],
    )


@CAUSES.add("backlog", lambda seen: _headway(seen).outlook == "overtaken")
def _overtaken(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('is', 'are')} waiting while newer jobs go first",
        sentences(
            _who_goes_first(group),
            _rates(group),
            f"The wait in {group.queue} cannot be estimated while they keep coming.",
        ),
        [group.load, group.workers, group.last_move, group.rate_limit],
        _remedies(group),
    )


def _has_waited(group: PendingGroup) -> str:
    since = min(map(group.movement.in_line_since, group.jobs))
    which = "The job" if len(group.jobs) == 1 else "The oldest"
    return f"{which} has waited {span(group.now - since)} in {group.queue}."


def _who_goes_first(group: PendingGroup) -> str:
    job = group.job
    most = max(_headway(group).overtakers, key=lambda each: each.earlier + each.later)
    if "groupId" in job.options:
        return "Jobs with no group run before jobs in a group."
    if most.priority is None or most.grouped:
        return "The workers are taking jobs that were added later."
    if most.priority == job.priority:
        return "Jobs that are added with lifo go to the front of the line."
    return f"Jobs with {_priority(most.priority)} run before jobs with {_priority(job.priority)}."


def _priority(number: int) -> str:
    return f"priority {number:,}" if number else "no priority"


def _rates(group: PendingGroup) -> str:
    rate, activity = _headway(group).per_minute, group.movement.activity
    if not (rate and activity and activity.per_minute):
        return ""
    return (
        f"They arrive at {jobs_a_minute(rate)}, and the queue finishes "
        f"{rounded(activity.per_minute)}."
    )


def _remedies(group: PendingGroup) -> list[Remedy]:
    name = called if len(group.jobs) == 1 else named
    changes = [
        Remedy(
            text=f"Change the priority of {name(job)} to {priority:,}, so that newer jobs no "
            "longer go first.",
            action="change_priority",
            key=job.key,
            arguments={"priority": priority},
        )
        for job in group.jobs[:MOST_ACTIONS]
        if (priority := _safe_priority(group, job)) is not None
    ]
    is_limited = group.facts.rate_limited or group.is_at_concurrency_limit()
    more = f"raise the limit of {group.queue}" if is_limited else f"add workers to {group.queue}"
    if changes:
        return [*changes, Remedy(text=f"Or {more}.", alternative=True)]
    is_lifo = any(each.lifo for each in _headway(group).overtakers)
    fewer = "stop adding jobs with lifo" if is_lifo else "slow its producers down"
    return [Remedy(text=f"{more[0].upper()}{more[1:]}, or {fewer}.")]


def _safe_priority(group: PendingGroup, job: Job) -> int | None:
    """One that none of the overtaking jobs would go before, if there is one."""
    overtakers = group.movement.headway(job).overtakers
    if "groupId" in job.options:
        return None
    if group.rules.priority_order == "lowest-first":
        is_unbeatable = any(each.lifo and not each.priority for each in overtakers)
        return None if is_unbeatable or not job.priority else 0
    above = max((each.priority or 0 for each in overtakers), default=0) + 1
    return above if group.rules.priority_order and above <= _HIGHEST_PRIORITY else None
