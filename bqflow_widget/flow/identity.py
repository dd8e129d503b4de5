"""Tells the job that a link meant from a later one that has taken its id."""

from collections.abc import Mapping

from msgspec.structs import replace

from bqflow_widget.flow.job import BLOCKED, Job, missing_job

ID_REUSED = "it was removed, and its id now belongs to another job"


def has_taken_id(job: Job, referrer: Job) -> bool:
    """Whether `referrer`, which links to this job's key, meant an earlier job."""
    if job.parent == referrer.key or not (job.created_at and referrer.created_at):
        return False
    if job.created_at <= referrer.created_at:
        return False
    if referrer.parent == job.key:
        return referrer.key not in job.children and referrer.key not in job.depends_on
    if job.parent and job.key in referrer.children:
        return True
    # A job that is added under an awaited id may stand in for the one that was lost.
    if referrer.started_at:
        return referrer.state != BLOCKED and job.created_at > referrer.started_at
    return referrer.state not in (BLOCKED, "failed") and not job.succeeded


def predecessor(job: Job, referrer: Job) -> Job:
    """What is known of the job that `referrer` meant by this key."""
    gone = missing_job(job.key, job.id)
    released = referrer.state not in (BLOCKED, "failed") and not referrer.pending_failure
    known = {"reason": ID_REUSED, "has_payloads": job.has_payloads}
    if released and job.key in referrer.depends_on:
        known["completed_before_removal"] = True
    return replace(gone, **known)


def as_linked(found: dict[str, Job], referrers: Mapping[str, Job | None]) -> dict[str, Job]:
    """The jobs that were read, each as the job that links to it meant it."""
    return found | {
        key: predecessor(found[key], referrer)
        for key, referrer in referrers.items()
        if referrer and found[key].parent != referrer.key and has_taken_id(found[key], referrer)
    }
