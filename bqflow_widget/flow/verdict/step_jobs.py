"""What the verdict says of jobs that give themselves back to their queue between steps."""

from collections.abc import Iterator, Sequence

from bqflow_widget.flow.job import PENDING
from bqflow_widget.flow.verdict.tracing import DependencyTrace
from bqflow_widget.flow.verdict.values import Blocker
from bqflow_widget.flow.wording import count, subject


def set_aside_polling(
    trace: DependencyTrace, blockers: Sequence[Blocker]
) -> tuple[list[Blocker], list[Blocker]]:
    """The blockers proper, then those of parents that only pass the time until their children end.

    Such parents are left out altogether when a person is needed elsewhere.
    """
    proper: list[Blocker] = []
    polling: list[Blocker] = []
    for blocker in blockers:
        is_sound = not blocker.needs_person and blocker.cause in ("active", "delayed", "backlog")
        only_polls = is_sound and trace.between_steps.issuperset(blocker.keys)
        (polling if only_polls else proper).append(blocker)
    if not proper:
        return polling, []
    return proper, [] if any(blocker.needs_person for blocker in proper) else polling


def step_remarks(trace: DependencyTrace) -> Iterator[str]:
    deferred = [job for job in trace.ends if job.deferrals and job.state in PENDING]
    if deferred:
        most = max(deferred, key=lambda job: job.deferrals)
        times = "once" if most.deferrals == 1 else count(most.deferrals, "time")
        at_least = "" if most.timeline_complete else "at least "
        yield f"{subject([most])} has delayed itself {at_least}{times}."
