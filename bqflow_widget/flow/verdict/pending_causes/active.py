"""Causes for a job that a worker has taken."""

from bqflow_widget.flow.snapshot import UsualDuration
from bqflow_widget.flow.verdict.evidence import Evidence
from bqflow_widget.flow.verdict.pending_causes.causes import Causes, Explanation
from bqflow_widget.flow.verdict.pending_causes.doubts import may_be_progressing, progress_remedies
from bqflow_widget.flow.verdict.queue_wording import PendingGroup
from bqflow_widget.flow.verdict.values import Remedy
from bqflow_widget.flow.wording import count, sentences, span

CAUSES = Causes()


@CAUSES.add("stalled", lambda seen: seen.silent, stuck=lambda seen: not seen.will_be_taken_over())
def _stalled(group: PendingGroup) -> Explanation:
    beat, limit = group.job.heartbeat_at, group.stall_limit
    if beat and not group.own.lease_lost:
        sign = f"The worker's last heartbeat was {span(group.now - beat)} ago"
        sign += f", and the limit is {span(limit)}." if limit else "."
    else:
        sign = "The job is still active, but its lock has expired."
    if group.is_stall_check_off and group.facts.checks_stalls is None:
        outlook = f"Stall detection is off for {group.queue}, so no other worker will take over."
        remedy = Remedy(text="Restart the worker, or turn stall detection on for the queue.")
    elif group.is_stall_check_off and group.facts.workers != ():
        outlook = f"No worker of {group.queue} checks for stalled jobs, so none will take over."
        remedy = Remedy(
            text="Restart the workers if they are frozen, or start one without skipStalledCheck."
        )
    elif group.needs_person and group.has_live_worker():
        outlook = "A stall counts as a failed attempt, and this attempt is the last."
        remedy = Remedy(text=f"Wait until {group.broker} fails the job, then retry the job.")
    elif group.needs_person:
        outlook = f"There is no other worker for {group.queue} to take over."
        remedy = group.start_worker
    else:
        outlook = f"Another worker of {group.queue} will take over, if the job has attempts left."
        remedy = Remedy(text="Wait for the next check for stalled jobs.")
    logs = "Look in the old worker's logs for a crash or a blocked event loop."
    return Explanation(
        f"{group.they('has', 'have')} stalled",
        sentences(sign, outlook),
        [group.workers],
        [remedy, Remedy(text=logs)],
    )


def _may_be_slow(seen: Evidence) -> bool:
    return seen.is_hung() and may_be_progressing(seen.movement, seen.movement.runs[seen.job.key])


@CAUSES.add("unknown", _may_be_slow)
def _hung_or_slow(group: PendingGroup) -> Explanation:
    run = group.movement.runs[group.job.key]
    usual = group.movement.usual(run.name)
    return Explanation(
        f"{group.they('is', 'are')} either hung or slow",
        sentences(
            f"{'The job' if len(group.jobs) == 1 else 'One job'} has been running for "
            f"{span(group.now - run.started_at)}.",
            _usually(usual) if usual else "",
        ),
        [f"The job has reported progress, but {group.broker} does not say when.", group.workers],
        progress_remedies(group, run),
    )


@CAUSES.add("hung", Evidence.is_hung, stuck=True)
def _hung(group: PendingGroup) -> Explanation:
    movement = group.movement
    run = min((movement.runs[job.key] for job in group.jobs), key=lambda run: run.started_at)
    age, usual = span(group.now - run.started_at), movement.usual(run.name)
    if run.progressed_at:
        progress = f"The job's progress last changed {span(group.now - run.progressed_at)} ago."
    elif run.progress_mark is None:
        progress = "The job has reported no progress."
    else:
        progress = "The job's progress did not change between two readings."
    which = "The job" if len(group.jobs) == 1 else "The oldest"
    return Explanation(
        f"{group.they('is', 'are')} probably hung",
        sentences(f"{which} has been running for {age}.", _usually(usual) if usual else ""),
        [
            progress,
            "The job's timeout will fail it, and this attempt is the last."
            if group.will_time_out
            else f"The worker is alive, so {group.broker} will not treat the job as stalled.",
            "This is inferred from running times: the job may only have far more work to do.",
            group.workers,
        ],
        [Remedy(text="Find out what the handler is waiting for, then restart that worker.")],
        ["Give every call from a handler to another service a timeout."],
    )


@CAUSES.add("active", lambda seen: seen.active)
def _active(group: PendingGroup) -> Explanation:
    job, message, since = group.job, group.they("is running", "are running"), ""
    if starts := [job.started_at for job in group.jobs if job.started_at]:
        which = "The job" if len(group.jobs) == 1 else "The oldest"
        since = f"{which} started {span(group.now - min(starts))} ago in {group.queue}."
    if len(group.jobs) == 1 and job.progress:
        message += f", {job.progress:g}% done"
    beat = job.heartbeat_at and f"The last heartbeat was {span(group.now - job.heartbeat_at)} ago."
    evidence = [beat or "", group.workers]
    if group.will_time_out:
        evidence.append(f"{group.broker} fails the attempt if it runs past the job's timeout.")
    if group.facts.workers == () and (limit := group.stall_limit):
        evidence.append(
            "A worker can take jobs without registering. If the worker has died, the job will "
            f"show as stalled {span(limit)} after its last heartbeat."
        )
    usual = group.movement.usual(job.name)
    return Explanation(
        message,
        sentences(since, _usually(usual) if usual else ""),
        evidence,
        [Remedy(text="Wait for the flow to finish.")],
    )


def _usually(usual: UsualDuration) -> str:
    return f"The slowest of {count(usual.jobs, 'similar job')} took {span(usual.slowest)}."
