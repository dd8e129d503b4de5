"""Causes that keep a job from any worker, or leave it in doubt whether it has one."""

from datetime import timedelta

from bqflow_widget.flow.job import BLOCKED
from bqflow_widget.flow.snapshot import Gap
from bqflow_widget.flow.verdict.error_groups import error_text
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.expired_blockers import TTL_RULE
from bqflow_widget.flow.verdict.expiry import lifetime_words, time_left
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup, near_miss_words, resume_remedy
from bqflow_widget.flow.verdict.tracing import Deadline
from bqflow_widget.flow.verdict.values import MOST_ACTIONS, Remedy
from bqflow_widget.flow.wording import called, capitalised, clock, named, one_line, sentences, span

CAUSES = Causes()


@CAUSES.add(
    "lost", lambda seen: seen.own.lost and seen.active and seen.rules.active_lifetime, stuck=True
)
def _dropped(group: PendingGroup) -> Explanation:
    limit = span(group.rules.active_lifetime or timedelta())
    return Explanation(
        f"{group.they('was', 'were')} dropped after running for {limit}",
        f"The job still shows as active, but {group.broker} will no longer accept its result.",
        ["Heartbeats do not extend that limit."],
        [
            Remedy(text="Check whether the job's work was done."),
            Remedy(
                text=f"To get the job back, restart {group.broker}. "
                "The dropped run then counts as a failed attempt."
            ),
        ],
        [f"Split work that takes {limit} or more into several jobs."],
    )


@CAUSES.add("lost", lambda seen: seen.own.lost, stuck=True)
def _lost(group: PendingGroup) -> Explanation:
    return Explanation(
        f"{group.they('is', 'are')} lost, and will never run",
        f"The job's record exists, but it is in none of the lists of {group.queue}, so no worker "
        "can find it. There is no safe way to put it back.",
        [],
        [
            Remedy(
                text="Save this flow to keep the job's data. Then detach or remove the job, "
                "and add its work again."
            )
        ],
    )


@CAUSES.add("paused", lambda seen: seen.paused and not seen.active, stuck=True)
def _paused(group: PendingGroup) -> Explanation:
    waiting = f"{group.waiting} there, and no worker will take a job until it is resumed."
    if not group.facts.paused:
        name = one_line(str(group.job.options.get("groupId", "")), 60)
        return Explanation(
            f"Group {name!r} of {group.queue} is paused",
            waiting,
            ["The queue itself is not paused.", group.workers],
            [Remedy(text=f"Resume the group with {group.broker}'s own client.")],
        )
    start = [group.start_worker] if group.facts.workers == () else []
    return Explanation(
        f"{capitalised(group.queue)} is paused",
        waiting,
        [group.load, group.workers],
        [resume_remedy(group.job, group.rules), *start],
    )


@CAUSES.add("backoff", lambda seen: seen.not_due and seen.retrying, stuck=Evidence.is_due_too_late)
@CAUSES.add(
    "delayed", lambda seen: seen.not_due and not seen.retrying, stuck=Evidence.is_due_too_late
)
def _not_yet_due(group: PendingGroup) -> Explanation:
    job, is_one = group.job, len(group.jobs) == 1
    due = max((job.due_at for job in group.jobs if job.due_at), default=None)
    when = f" {time_left(due, group.now)}" if due else ""
    failure = ""
    if group.retrying:
        attempt = f"Attempt {job.attempts} of {max(job.attempts, job.max_attempts)}"
        failure = f"{attempt if job.attempts else 'The last attempt'} failed"
        failure += f": {error_text(job).rstrip('.')}." if job.error else "."
    evidence = [
        f"{'The job' if is_one else 'The last job'} is due at {clock(due)}." if due else "",
        f"{group.broker} will retry the job from the dead-letter queue." if job.retry_at else "",
        group.workers,
    ]
    action = "retry" if job.retry_at else "promote"
    name = called if is_one else named
    if group.needs_person and (deadline := group.trace.deadline(job)):
        rule = TTL_RULE if deadline.by_ttl else lifetime_words(group.snapshot, BLOCKED)
        runs = f"{'The job' if is_one else 'The last job'} runs{when}"
        return Explanation(
            f"{group.they('is', 'are')} due too late",
            sentences(f"{runs}, but {_what_comes_first(group, deadline)}.", failure),
            [rule, *evidence],
            [
                Remedy(
                    text=f"{action.capitalize()} {name(each)}, so that it runs now.",
                    action=action,
                    key=each.key,
                )
                for each in group.jobs[:MOST_ACTIONS]
            ],
        )
    if not is_one and due and due > group.now:
        when = f" within {span(due - group.now)}"
    if group.retrying:
        message = f"{group.they('will', 'will')} be retried{when}"
    else:
        message = f"{group.they('is', 'are')} delayed" + (f", and will run{when}" if due else "")
    text = f"Wait, or {action} {name(job)} to run it now."
    return Explanation(message, failure, evidence, [Remedy(text=text, action=action, key=job.key)])


def _what_comes_first(group: PendingGroup, deadline: Deadline) -> str:
    left, key = time_left(deadline.at, group.now), deadline.job.key
    doomed = "its parent" if key == group.job.parent else named(deadline.job)
    if not deadline.by_ttl:
        return f"{group.broker} deletes {doomed} {left}"
    return f"{'its ttl' if key == group.job.key else f'the ttl of {doomed}'} ends {left}"


@CAUSES.add("unknown", Evidence.may_await_reconnection)
def _just_restarted(group: PendingGroup) -> Explanation:
    ago = span(group.now - (group.facts.restarted_at or group.now))
    return Explanation(
        f"The workers of {group.queue} may still be reconnecting",
        f"The broker restarted {ago} ago. {group.waiting} in that queue.",
        [group.workers, group.load],
        [Remedy(text=f"Look again in a minute, or check that a worker for {group.queue} runs.")],
    )


@CAUSES.add("no-worker", Evidence.has_no_worker, stuck=True)
def _no_worker(group: PendingGroup) -> Explanation:
    message, waiting = f"{capitalised(group.queue)} has no worker", f"{group.waiting} there."
    evidence, remedies = [group.load], [group.start_worker]
    if group.movement.is_idle and not group.unserved:
        message, waiting = f"No worker is taking jobs from {group.queue}", group.has_waited
        evidence += [group.workers, group.last_move]
    if slips := list(near_miss_words(group.facts)):
        text = "Use the same queue name, prefix and database in the worker and the producer."
        remedies = [Remedy(text=text), Remedy(text=f"Or start a worker for {group.queue}.")]
    return Explanation(message, sentences(waiting, *slips[:1]), [*slips[1:], *evidence], remedies)


@CAUSES.add("unknown", Evidence.is_inconclusive)
def _unknown(group: PendingGroup) -> Explanation:
    if group.active:
        message = f"{group.they('is', 'are')} active, but the worker may have died"
        if Gap(kind="workers-busy") in group.facts.unseen:
            doubt = "The job is locked, but no worker is listed. A busy worker may not be listed."
        elif group.facts.workers == ():
            doubt = "The job is locked, but no worker is connected. It may be shutting down."
        else:
            doubt = "The job has stalled. It is not known whether another worker will take over."
    else:
        message = f"It is not known whether {group.queue} has a worker"
        doubt = f"{group.waiting} there."
        if group.facts.workers == ():
            doubt += " The queue has active jobs, but the broker lists no worker."
    checked = "The queue is not paused." if group.facts.paused is False else ""
    return Explanation(
        message,
        doubt,
        [checked, group.load, group.workers if group.facts.workers else "", group.last_move],
        [Remedy(text=f"Check that a worker for {group.queue} is running, and look again.")],
    )
