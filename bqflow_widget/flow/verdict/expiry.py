"""When a broker will delete jobs that are still blocked."""

from datetime import datetime, timedelta

from bqflow_widget.flow.job import BLOCKED, Job
from bqflow_widget.flow.snapshot import Finding, Snapshot
from bqflow_widget.flow.wording import clock, count, named, span

# The sweep runs every few seconds, so a job that outlives this is on storage with no sweep.
_SWEEP_OVERDUE = timedelta(minutes=5)


def expires_at(job: Job, snapshot: Snapshot) -> datetime | None:
    lifetime = snapshot.source.rules.blocked_lifetime
    if lifetime is None or job.state != BLOCKED or job.created_at is None:
        return None
    left = lifetime - (snapshot.captured_at - job.created_at)
    return snapshot.captured_at + left if -_SWEEP_OVERDUE < left < 2 * lifetime else None


def expiring(snapshot: Snapshot) -> list[tuple[datetime, str]]:
    """The blocked jobs that will be deleted, the first to go first."""
    if snapshot.source.rules.blocked_lifetime is None:
        return []
    times = ((expires_at(job, snapshot), key) for key, job in snapshot.jobs.items())
    return sorted(
        ((moment, key) for moment, key in times if moment),
        key=lambda entry: (entry[0], entry[1] != snapshot.root, entry[1]),
    )


def time_left(moment: datetime, now: datetime) -> str:
    return f"in {span(moment - now)}" if moment > now else "at any moment"


def expiry_findings(snapshot: Snapshot) -> list[Finding]:
    lifetime = snapshot.source.rules.blocked_lifetime
    if lifetime is None or not (due := expiring(snapshot)):
        return []
    first, key = due[0]
    others = f" and {count(len(due) - 1, 'other blocked job')}" if len(due) > 1 else ""
    message = (
        f"{snapshot.source.kind} deletes a job that is still blocked {span(lifetime)} after its "
        f"creation: {named(snapshot.jobs[key])}{others}, "
        f"{time_left(first, snapshot.captured_at)} ({clock(first)}). "
        f"{snapshot.source.rules.lifetime_note}"
    )
    soon = first - snapshot.captured_at < lifetime / 2
    keys = tuple(key for _, key in due)
    severity = "warning" if soon else "info"
    return [Finding(code="expires", severity=severity, message=message.strip(), keys=keys)]
