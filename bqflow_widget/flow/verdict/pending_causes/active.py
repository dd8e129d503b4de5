"""Causes for a job that a worker has taken."""

from bqflow_widget.flow.snapshot import UsualDuration
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import count, span

CAUSES = Causes()


@CAUSES.add("stalled", lambda seen: seen.silent, stuck=lambda seen: not seen.will_be_taken_over())
def _stalled(group: PendingGroup) -> Explanation:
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
        remedy = group.start_worker
    else:
        outlook = f"another worker on {group.queue} will take over"
        remedy = Remedy(text="Wait: the stall check hands the job on, if it has attempts left.")
    return Explanation(
        f"{group.they('is', 'are')} active, but the worker has gone silent, and {outlook}",
        [sign, group.workers],
        [remedy, Remedy(text="Look in the silent worker's logs for a crash or a blocked loop.")],
    )


@CAUSES.add("hung", Evidence.is_hung, stuck=True)
def _hung(group: PendingGroup) -> Explanation:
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
    return Explanation(
        f"{group.they('is', 'are')} probably hung: {which} has run for {age}, and {like}",
        [
            progress,
            "Its option timeout will fail it, on its last attempt."
            if group.will_time_out
            else "Its worker keeps the job alive, so the broker will not hand it on.",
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


@CAUSES.add("active", lambda seen: seen.active)
def _active(group: PendingGroup) -> Explanation:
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
    if group.will_time_out:
        evidence.append("The broker ends the attempt if it outruns the job's option timeout.")
    if group.facts.workers == () and (limit := group.stall_limit):
        evidence.append(
            "A client can take jobs without registering. If it has died instead, this reads as "
            f"stalled {span(limit)} after the last heartbeat."
        )
    return Explanation(message, evidence, [Remedy(text="Wait.")])


def _usually(usual: UsualDuration) -> str:
    return f"{count(usual.jobs, 'job')} like it took {span(usual.slowest)} at most"
