"""A blocker that names its jobs, and has one piece of advice."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Blocker, Cause, Remedy
from bqflow_widget.flow.wording import some_jobs


def blocker(
    cause: Cause,
    jobs: Sequence[Job],
    predicate: str,
    advice: str,
    *evidence: str,
    replay: bool = False,
) -> Iterator[Blocker]:
    """Yields nothing if there are no jobs."""
    if jobs:
        remedy = Remedy(text=advice, key=jobs[0].key if replay else None, replay=replay)
        yield Blocker(
            cause=cause,
            keys=tuple(job.key for job in jobs),
            message=f"{some_jobs(jobs)} {predicate}",
            needs_person=cause != "unknown",
            evidence=evidence,
            remedies=(remedy,) if advice else (),
        )


def is_or_are(jobs: Sequence[Job]) -> str:
    return "is" if len(jobs) == 1 else "are"
