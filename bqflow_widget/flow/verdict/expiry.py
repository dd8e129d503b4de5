"""When a broker will delete jobs that are still blocked, or still active."""

from datetime import datetime, timedelta

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.steps import is_parked
from bqflow_widget.flow.wording import clock, count, named, span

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


def expiry_findings(snapshot: Snapshot) -> list[Finding]:
    rules, due = snapshot.source.rules, expiring(snapshot)
    active = [entry for entry in due if snapshot.jobs[entry[1]].state == "active"]
    blocked = [entry for entry in due if snapshot.jobs[entry[1]].state == BLOCKED]
    return [
        *_finding(snapshot, active, rules.active_lifetime, "active", "it started"),
        *_finding(snapshot, blocked, rules.blocked_lifetime, "blocked", "its creation"),
    ]


def _finding(
    snapshot: Snapshot,
    due: list[tuple[datetime, str]],
    lifetime: timedelta | None,
    state: str,
    start: str,
) -> list[Finding]:
    if lifetime is None or not due:
        return []
    first, key = due[0]
    others = f" and {count(len(due) - 1, f'other {state} job')}" if len(due) > 1 else ""
    message = (
        f"{snapshot.source.kind} deletes a job that is still {state} {span(lifetime)} after "
        f"{start}: {named(snapshot.jobs[key])}{others}, "
        f"{time_left(first, snapshot.captured_at)} ({clock(first)}). "
        f"{snapshot.source.rules.lifetime_note}"
    )
    soon = first - snapshot.captured_at < lifetime / 2
    keys = tuple(key for _, key in due)
    severity = "warning" if soon else "info"
    return [Finding(code="expires", severity=severity, message=message.strip(), keys=keys)]
