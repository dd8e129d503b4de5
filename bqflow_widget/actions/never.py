"""What the brokers can do, and we never offer."""

from typing import NamedTuple


class NeverOffered(NamedTuple):
    """Official methods that bqflow leaves out, and why."""

    methods: str
    reason: str


NEVER_OFFERED = (
    NeverOffered(
        "Bulk or queue-wide retry (retryDlq, retryJobs)",
        "It would run parents before their children, and jobs that nobody has looked at. "
        "Retry one job at a time, from the leaves up.",
    ),
    NeverOffered(
        "Requeue of completed jobs (retryCompleted)",
        "The jobs that waited for the first result are not run again, so the flow's order is lost.",
    ),
    NeverOffered(
        "drain, clean, obliterate, purgeDlq",
        "They delete jobs with no regard for who waits on them, which strands those jobs "
        "or lets them run without a result.",
    ),
    NeverOffered(
        "extendLock, moveToCompleted, moveToFailed, moveToWait, moveToDelayed, "
        "moveToWaitingChildren",
        "They belong to the worker that holds the job's lease. Call them in its processor.",
    ),
    NeverOffered(
        "discard",
        "It belongs to the job's worker too, and fails the job without its failure policy.",
    ),
)
