"""When a problem began, and whether it is still happening."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.overview.affected import Blocked
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.ttl import ttl_end
from bqflow_widget.flow.verdict.values import Cause

_LATEST_FAILURES = 10
_QUIET_GAPS = 4
_STOPS_A_QUEUE: tuple[Cause, ...] = ("server", "paused", "no-worker", "idle-worker", "concurrency")


def keeps_failing(times: Sequence[datetime], now: datetime, patience: timedelta) -> bool:
    """Whether it is too early to say that these failures, oldest first, have stopped.

    That depends on their pace: a job that fails every hour is quiet for most of each hour.
    """
    gaps = sorted(later - earlier for earlier, later in pairwise(times[-_LATEST_FAILURES:]))
    usual = gaps[(len(gaps) - 1) // 2] if len(gaps) > 1 else timedelta()
    return bool(times) and now - times[-1] <= max(patience, _QUIET_GAPS * usual)


def held_since(cause: Cause, jobs: Sequence[Blocked]) -> datetime | None:
    """For causes other than failures. None where the broker keeps no time for it."""
    if cause in ("missing", "lost"):
        return None
    times = (_held_since(cause, each.job, each.analysis.snapshot) for each in jobs)
    return min(filter(None, times), default=None)


def _held_since(cause: Cause, job: Job, snapshot: Snapshot) -> datetime | None:
    if cause == "expired":
        return ttl_end(job)
    times = [job.created_at, job.due_at, job.started_at]
    times += [entry.at for entry in job.timeline[-1:]]
    times += [snapshot.jobs[key].ended_at for key in job.depends_on if key in snapshot.jobs]
    if cause == "stalled":
        times.append(job.heartbeat_at)
    # Until its queue last moved, the job only waited for its turn.
    if cause in _STOPS_A_QUEUE and (activity := snapshot.facts.of(job)[0].activity):
        times.append(activity.moved_at)
    return max((time for time in times if time and time <= snapshot.captured_at), default=None)
