"""Tells the error that a broker writes on a parent, when its child fails, from a job's own."""

import re
from typing import NamedTuple

from bqflow_widget.flow.job import Job

_BULLMQ = re.compile(r"child (\S+:.+) failed", re.DOTALL)
_BUNQUEUE = re.compile(r"Child job (.+?) failed: (.*)", re.DOTALL)


class ChildFailure(NamedTuple):
    key: str
    error: str = ""
    """The child's own, if the broker quotes it."""


def child_failure(job: Job, error: str | None) -> ChildFailure | None:
    """What one of the job's errors says about a child, if the broker wrote it."""
    if not error:
        return None
    if written := _BULLMQ.fullmatch(error):
        return ChildFailure(written[1])
    # A child that has been detached since is no longer listed, but the job never ran.
    if (written := _BUNQUEUE.fullmatch(error)) and (written[1] in job.children or not job.attempts):
        return ChildFailure(written[1], written[2])
    return None


def failed_child(job: Job) -> ChildFailure | None:
    """The child that failed this job, or marked it to fail. It may have been retried since."""
    return child_failure(job, job.error or job.pending_failure)
