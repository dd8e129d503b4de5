"""When a broker will delete jobs that are still blocked, or still active."""

from datetime import datetime, timedelta

from bqflow_widget.flow.job import BLOCKED, Job, State
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.steps import is_parked
from bqflow_widget.flow.wording import broker_name, called, clock, count, sentences, span

# The sweep runs every few seconds, so a job that outlives this is on storage with no sweep.
_SWEEP_OVERDUE = timedelta(minutes=5)


def expires_at(job: Job, snapshot: Snapshot) -> datetime | None:
    if job.state == "active":
        return _dropped_at(job, snapshot)
    lifetime = snapshot.source.rules.blocked_lifetime
    if lifetime is None or job.state != BLOCKED or job.created_at is None:
        return None
    if is_parked(job, snapshot):
        return None
    left = lifetime - (snapshot.captured_at - job.created_at)
    return snapshot.captured_at + left if -_SWEEP_OVERDUE < left < 2 * lifetime else None


def _dropped_at(job: Job, snapshot: Snapshot) -> datetime | None:
    """Only in the second half of its time, since nearly every job ends long before."""
    lifetime = snapshot.source.rules.active_lifetime
    if lifetime is None or job.started_at is None or snapshot.facts.of(job)[1].lost:
        return None
    left = lifetime - (snapshot.captured_at - job.started_at)
    return snapshot.captured_at + left if -_SWEEP_OVERDUE < left < lifetime / 2 else None


def expiring(snapshot: Snapshot) -> list[tuple[datetime, str]]:
    """The jobs that will be deleted, the first to go first."""
    if snapshot.source.rules.blocked_lifetime is None:
        return []
    at_risk = [job for job in snapshot.jobs.values() if job.state in (BLOCKED, "active")]
    times = ((expires_at(job, snapshot), job.key) for job in at_risk)
    return sorted(
        ((moment, key) for moment, key in times if moment),
        key=lambda entry: (entry[0], entry[1] != snapshot.root, entry[1]),
    )


def time_left(moment: datetime, now: datetime) -> str:
    return f"in {span(moment - now)}" if moment > now else "at any moment"


def deletion_words(snapshot: Snapshot, moment: datetime, key: str) -> str:
    left = time_left(moment, snapshot.captured_at)
    return f"{broker_name(snapshot)} deletes {called(snapshot.jobs[key])} {left}."


def lifetime_words(snapshot: Snapshot, state: State) -> str:
    rules = snapshot.source.rules
    if state == BLOCKED:
        lifetime = span(rules.blocked_lifetime or timedelta())
        rule = f"blocked {lifetime} after it was added"
    else:
        rule = f"active {span(rules.active_lifetime or timedelta())} after it started"
    return sentences(f"The broker deletes any job that is still {rule}.", rules.lifetime_note)


def expiry_findings(snapshot: Snapshot) -> list[Finding]:
    rules, due = snapshot.source.rules, expiring(snapshot)
    return [
        *_finding(snapshot, due, rules.active_lifetime, "active"),
        *_finding(snapshot, due, rules.blocked_lifetime, BLOCKED),
    ]


def _finding(
    snapshot: Snapshot, due: list[tuple[datetime, str]], lifetime: timedelta | None, state: State
) -> list[Finding]:
    due = [entry for entry in due if snapshot.jobs[entry[1]].state == state]
    if lifetime is None or not due:
        return []
    first, key = due[0]
    message = sentences(
        f"{deletion_words(snapshot, first, key).removesuffix('.')} ({clock(first)}).",
        f"{count(len(due) - 1, 'other job')} will follow." if due[1:] else "",
        lifetime_words(snapshot, state),
    )
    soon = first - snapshot.captured_at < lifetime / 2
    keys = tuple(key for _, key in due)
    severity = "warning" if soon else "info"
    return [Finding(code="expires", severity=severity, message=message, keys=keys)]
