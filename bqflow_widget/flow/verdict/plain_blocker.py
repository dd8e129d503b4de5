"""A blocker whose words do not depend on a queue or an error."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.values import Blocker, Cause, Remedy
from bqflow_widget.flow.wording import subject


def blocker(
    cause: Cause,
    jobs: Sequence[Job],
    predicate: str,
    explanation: str,
    steps: Sequence[str | Remedy],
    evidence: Sequence[str] = (),
    prevention: Sequence[str] = (),
) -> Iterator[Blocker]:
    """Yields nothing if there are no jobs. A remedy that is a replay gets the first job's key."""
    if jobs:
        remedies = [step if isinstance(step, Remedy) else Remedy(text=step) for step in steps]
        yield Blocker(
            cause=cause,
            keys=tuple(job.key for job in jobs),
            message=f"{subject(jobs)} {predicate}",
            explanation=explanation,
            needs_person=cause != "unknown",
            evidence=tuple(evidence),
            remedies=tuple(
                each.model_copy(update={"key": jobs[0].key}) if each.replay else each
                for each in remedies
            ),
            prevention=tuple(prevention),
        )


def replay(text: str) -> Remedy:
    return Remedy(text=text, replay=True)


def is_or_are(jobs: Sequence[Job]) -> str:
    return "is" if len(jobs) == 1 else "are"
