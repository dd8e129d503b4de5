"""What has become of jobs since a repair saw them, even if the broker has removed them."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bqflow_widget.actions.job_changes import has_run_since, is_another
from bqflow_widget.flow.identity import ID_REUSED
from bqflow_widget.flow.job import Job, missing_job
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task

_FIRST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.05, 1.0, 10.0


Kind = Literal["succeeded", "failed", "pending", "unknown"]


class TrackedJob(NamedTuple):
    kind: Kind
    """A job with attempts left is `pending`. An `unknown` one is gone, with no sign of why."""
    job: Job
    """The job as it is now or, if it is gone, what is known about it."""


class JobTracker:
    def __init__(self, backend: Backend, task: Task) -> None:
        self._backend, self._task = backend, task

    def of(self, seen: Mapping[str, Job], sent: Collection[str]) -> dict[str, TrackedJob]:
        """`seen` has each job as it was. Those in `sent` were then retried or promoted."""
        found = self._read(seen)
        # The events under a reused id are the newer job's.
        gone = [key for key, now in found.items() if now.reason != ID_REUSED]
        unexplained = [seen[key] for key in gone if _is_unexplained(found[key])]
        queries = self._backend.reader(self._task).job_queries()
        for key, ending in queries.endings(unexplained).items():
            known = {"completed_before_removal": ending.succeeded, "error": ending.error}
            found[key] = replace(found[key], **known)
        return {
            key: TrackedJob(_kind(seen[key], now, key in sent), now) for key, now in found.items()
        }

    def polls(self, timeout: float, progress: Callable[[], int]) -> Iterator[None]:
        """Yields now, then until the time-out. It backs off while `progress` is unchanged."""
        start, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            began, spent, before = time.monotonic(), self._backend.budget_spent, progress()
            yield
            now = time.monotonic()
            if (left := start + timeout - now) <= 0:
                return
            longest = min(max(_USUAL_PAUSE, (now - start) / 30), _LONGEST_PAUSE)
            pause = _FIRST_PAUSE if progress() != before else min(1.5 * pause, longest)
            # Pause for as long as the poll took, to leave half of the broker's capacity to others.
            cost = max(now - began, self._backend.budget_spent - spent)
            self._task.sleep(min(left, max(pause, cost)))

    def _read(self, seen: Mapping[str, Job]) -> dict[str, Job]:
        if not seen:
            return {}
        reader = self._backend.reader(self._task, payloads=False)
        found = reader.read(dict.fromkeys(seen))
        # A parent keeps the result of a child that was removed, or its tolerated error.
        gone = {key: seen[key].parent for key, now in found.items() if _is_unexplained(now)}
        if parent_keys := dict.fromkeys(filter(None, gone.values())):
            parents = reader.read(parent_keys)
            found |= reader.read({key: parents[parent] for key, parent in gone.items() if parent})
        return {key: _same_job_or_missing(job, found[key]) for key, job in seen.items()}


def _same_job_or_missing(seen: Job, now: Job) -> Job:
    if is_another(seen, now) and now.created_at:
        now = replace(missing_job(seen.key, seen.id), reason=ID_REUSED)
    if now.state != "missing":
        return now
    return replace(now, name=seen.name, policies=seen.policies)


def _is_unexplained(job: Job) -> bool:
    return job.state == "missing" and not (job.succeeded or job.has_failed)


def _kind(seen: Job, now: Job, sent: bool) -> Kind:
    if now.succeeded or seen.succeeded:
        return "succeeded"
    if now.state == "failed" and sent and seen.state == "failed" and not has_run_since(seen, now):
        return "pending"  # Another broker on the same database may not show our write yet.
    if now.has_failed:
        return "failed"
    if now.state != "missing":
        return "pending"
    on_complete = _removes(seen, "removeOnComplete") and now.problem is None
    # A job that was kept when it failed before is kept again, unless a count or an age evicts it.
    was_kept = seen.state == "failed" and seen.attempts and seen.options.get("removeOnFail") is True
    on_fail = _removes(seen, "removeOnFail") and not was_kept
    if on_complete == on_fail or now.problem == "restart":
        return "unknown"
    return "succeeded" if on_complete else "failed"


def _removes(job: Job, option: str) -> bool:
    """A count of 0 keeps no job."""
    return job.options.get(option, False) is not False and job.options[option] is not None
