"""The option `ttl`: a broker that has it deletes a job rather than start it too late."""

from datetime import datetime, timedelta

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot

_CENTURY = 100 * 365 * 86_400_000


def ttl_end(job: Job) -> datetime | None:
    ttl = job.options.get("ttl")
    if isinstance(ttl, int | float) and job.created_at and 0 <= ttl < _CENTURY:
        return job.created_at + timedelta(milliseconds=ttl)
    return None


def ended_ttl(job: Job, snapshot: Snapshot) -> datetime | None:
    """When the job's ttl ended, if it had by the time of the snapshot."""
    end = ttl_end(job) if snapshot.source.rules.enforces_ttl else None
    return end if end and end <= snapshot.captured_at else None


def coming_ttl_end(job: Job, snapshot: Snapshot) -> datetime | None:
    """When the job's ttl will end, if it had yet to at the time of the snapshot."""
    end = ttl_end(job) if snapshot.source.rules.enforces_ttl else None
    return end if end and end > snapshot.captured_at else None
