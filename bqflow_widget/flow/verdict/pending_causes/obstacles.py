"""Causes that keep a job from any worker, or leave it in doubt whether it has one."""

from datetime import timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Gap
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.expired_blockers import TTL_RULE
from bqflow_widget.flow.verdict.expiry import time_left
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup, near_miss_words, resume_remedy
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Remedy
from bqflow_widget.flow.wording import clock, named, one_line, span

CAUSES = Causes()


@CAUSES.add(
    "lost", lambda seen: seen.own.lost and seen.active and seen.rules.active_lifetime, stuck=True
)
def _dropped(group: PendingGroup) -> Explanation:
    limit = span(group.rules.active_lifetime or timedelta())
    return Explanation(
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


@CAUSES.add("lost", lambda seen: seen.own.lost, stuck=True)
def _lost(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('is', 'are')} in none of the lists of {group.queue}, so will never run",
        ["The job's record exists, but no worker can find it there."],
        [
            Remedy(
                text="There is no safe way to put it back. Save this flow for the job's data, "
                "then detach or remove the job, and submit its work again."
            )
        ],
    )


@CAUSES.add("paused", lambda seen: seen.paused and not seen.active, stuck=True)
def _paused(group: PendingGroup) -> Explanation:
    if not group.facts.paused:
        name = one_line(str(group.job.options.get("groupId", "")), 60)
        return Explanation(
            f"{group.they('waits', 'wait')} in a paused group of {group.queue}",
            [f"The group {name!r} is paused; the queue is not.", group.workers],
            [Remedy(text="Resume the group with the broker's own client.")],
        )
    start = [group.start_worker] if group.facts.workers == () else []
    return Explanation(
        f"{group.they('waits', 'wait')} in {group.queue}, which is paused",
        ["A job's state does not show this; only its queue does.", group.load, group.workers],
        [resume_remedy(group.job, group.rules), *start],
    )


@CAUSES.add("backoff", lambda seen: seen.not_due and seen.retrying, stuck=Evidence.is_due_too_late)
@CAUSES.add(
    "delayed", lambda seen: seen.not_due and not seen.retrying, stuck=Evidence.is_due_too_late
)
def _not_yet_due(group: PendingGroup) -> Explanation:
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
    if group.needs_person and (deadline := group.trace.deadline(job)):
        doomed, left = named(deadline.job), time_left(deadline.at, group.now)
        if deadline.by_ttl:
            message += f", but the ttl of {doomed} ends first, {left}"
            evidence.insert(0, TTL_RULE)
        else:
            message += f", but {doomed} will be deleted first, {left}"
            evidence.insert(0, group.snapshot.source.rules.lifetime_note)
    return Explanation(message, evidence, remedies)


@CAUSES.add("unknown", Evidence.may_await_reconnection)
def _just_restarted(group: PendingGroup) -> Explanation:
    ago = span(group.now - (group.facts.restarted_at or group.now))
    return Explanation(
        f"{group.they('is', 'are')} {group.job.state} in {group.queue}, whose workers may still "
        "be reconnecting",
        [f"The broker restarted {ago} ago.", group.workers, group.load],
        [Remedy(text=f"Look again in a minute, or check that a worker for {group.queue} runs.")],
    )


@CAUSES.add("no-worker", Evidence.has_no_worker, stuck=True)
def _no_worker(group: PendingGroup) -> Explanation:
    message = f"{group.they('waits', 'wait')} in {group.queue}, which no worker serves"
    evidence, remedies = [group.workers, group.load], [group.start_worker]
    if group.movement.is_idle and not group.unserved:
        message = f"{group.has_waited}, and nothing takes jobs from it"
        evidence.append(group.last_move)
    if slips := list(near_miss_words(group.facts)):
        message += f": {slips[0][0].lower()}{slips[0][1:-1]}"
        evidence += slips[1:]
        text = f"Make the worker and the producer agree, or start a worker for {group.queue}."
        remedies = [Remedy(text=text)]
    return Explanation(message, evidence, remedies)


@CAUSES.add("unknown", Evidence.is_inconclusive)
def _unknown(group: PendingGroup) -> Explanation:
    if group.job.state == "active" and Gap(kind="workers-busy") in group.facts.unseen:
        doubt = "with a lease but no listed worker: it has just died, or is busy and not listed"
    elif group.job.state == "active" and group.facts.workers == ():
        doubt = "with a lease but no connected worker: it has just died, or is shutting down"
    elif group.job.state == "active":
        doubt = "with a silent worker, and whether another will take over cannot be told"
    elif group.facts.workers == ():
        doubt = "which has active jobs but no registered worker, so may or may not be served"
    else:
        doubt = "and whether a worker serves it cannot be told"
    checked = "The queue is not paused." if group.facts.paused is False else ""
    return Explanation(
        f"{group.they('is', 'are')} {group.job.state} in {group.queue}, {doubt}",
        [checked, group.load, group.workers, group.last_move],
        [Remedy(text=f"Check that a worker for {group.queue} is running, and look again.")],
    )


def _run_now(job: Job, needed: bool) -> Remedy:
    action = "retry" if job.retry_at else "promote"
    verb = action.capitalize() if needed else f"Wait, or {action}"
    return Remedy(text=f"{verb} {named(job)}, so that it runs now.", action=action, key=job.key)
