"""Keeps an action on a replayed flow from repeating the work of its copy."""

import time
from collections.abc import Callable, Sequence

from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.replays import replayed_as
from bqflow_widget.flow.snapshot import Replacement
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.action import ActionPlan
from bqflow_widget.protocols.reading import Reader

_FRESH_SECONDS = 1.0
_JOBS_AT_ONCE = 1000


def refusals_for_replays(plans: Sequence[ActionPlan], reader: Reader) -> list[ActionRefused | None]:
    """A retry is refused. A plan that hastens or releases a job gets a warning."""
    running = [p for p in plans if isinstance(p.action, Retry | Promote) or p.releases]
    found = reader.replays([plan.job for plan in running]) if running else {}
    refusals = {}
    for plan in running:
        if replays := found.get(plan.job.key):
            if isinstance(plan.action, Retry):
                refusals[id(plan)] = retry_refusal(plan.job, replays)
            else:
                said = _was_replayed(plan.job, replays)
                plan.warnings.append(f"{said} If the old flow runs too, its work is done twice.")
    return [refusals.get(id(plan)) for plan in plans]


def retry_refusal(job: Job, replays: Sequence[Replacement]) -> ActionRefused:
    said = _was_replayed(job, replays)
    return ActionRefused(f"{said} A retry would repeat the new flow's work.")


def _was_replayed(job: Job, replays: Sequence[Replacement]) -> str:
    return f"The flow of {named(job)} was {replayed_as(replays)}."


class RecentReplays:
    """For a repair, whose plan may be old. It asks in bulk, and again each second."""

    def __init__(self, jobs: Sequence[Job], reader: Callable[[], Reader]) -> None:
        self._jobs, self._reader = jobs, reader
        self._places = {job.key: place for place, job in enumerate(jobs)}
        self._known: dict[str, tuple[Replacement, ...]] = {}
        self._stale_at = 0.0

    def of(self, job: Job) -> tuple[Replacement, ...]:
        if job.key not in self._known or time.monotonic() >= self._stale_at:
            place = self._places[job.key]
            ahead = self._jobs[place : place + _JOBS_AT_ONCE]
            found = self._reader().replays(ahead)
            self._known = {each.key: found.get(each.key, ()) for each in ahead}
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._known[job.key]
