"""What each job was doing between its creation and its end. What is not on record is unknown."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise, zip_longest
from typing import Literal, NamedTuple, get_args

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, READY, Job, Transition
from bqflow_widget.flow.timing.waves import ONE_BATCH, Wave, waves_of

Phase = Literal["dependencies", "delay", "worker", "running", "failed", "unknown"]
PHASES: tuple[Phase, ...] = get_args(Phase)
PHASE_WORDS: dict[Phase, str] = {
    "dependencies": "waiting for dependencies",
    "delay": "in a delay or backoff",
    "worker": "waiting for a worker",
    "running": "running",
    "failed": "waiting for a manual retry",
    "unknown": "not recorded",
}

RELEASE_LAG = timedelta(milliseconds=250)
"""A broker frees a waiter this soon after the last job that it waited for."""

_CUT = "the broker kept only part of this job's timeline"
_EARLIER_WAIT = "a delay or back-off, then a wait for a worker; only the last due time is kept"
_EARLIER_ATTEMPTS = "the broker keeps the times of the last attempt only"
_NO_RELEASE = "the broker did not record when this job stopped waiting for its dependencies"
_NO_RECORD = "the broker did not record this change of state"
_EARLIER_STEPS = "earlier steps, and the waits before them; only the last run's start is kept"
_RAN_BEFORE = "its children were added later, so it may have run already"

_QUEUED = {*READY, "delayed"}
_STARTED = {*FINISHED, "active"}
_DECISIVE = {"failParentOnFailure", "continueParentOnFailure"}
_MILLISECOND = timedelta(milliseconds=1)


class Segment(NamedTuple):
    phase: Phase
    start: datetime
    end: datetime
    attempt: int | None = None
    """For `running`: which run this is, counting from 1."""
    failed: bool = False
    note: str = ""
    """The error of a failed run, or why a time is unknown."""


class Release(NamedTuple):
    """The prerequisite that a job waited for longest, as far as the times tell."""

    key: str
    at: datetime
    certain: bool
    """False if another one, whose end is not on record, may have been later."""


class _PhaseStart(NamedTuple):
    """The job was in this phase from `at` until the next phase starts."""

    at: datetime
    phase: Phase
    attempt: int | None = None
    failed: bool = False
    note: str = ""


class Timing:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.now = graph.snapshot.captured_at

    def segments(self, job: Job) -> list[Segment]:
        """The job's life in order, with no gaps. Runs are kept even if they took no time."""
        if job.state in ABSENT:
            return []
        starts = list(self._from_timeline(job) if job.timeline else self._from_times(job))
        if not starts:
            return []
        ended = self.end(job)
        if job.state == "failed" and ended and self._is_awaited(job):
            starts.append(_PhaseStart(ended, "failed"))
            ended = None
        elif job.state in FINISHED and not ended:
            # Nothing says when it ended, so nothing can be drawn after its last known change.
            ended = starts[-1].at
        return _joined(starts, ended or self.now)

    def end(self, job: Job) -> datetime | None:
        """When the job finished. A parent that its child's policy failed ended with the child."""
        if ended := _recorded_end(job):
            return ended
        if job.state == "failed" and not job.started_at and (release := self.release(job)):
            return release.at if self.graph.jobs[release.key].state == "failed" else None
        return None

    def release(self, job: Job) -> Release | None:
        """None for a job that is still blocked, or none of whose prerequisites has an end."""
        keys = self.graph.before(job.key)
        if not keys or job.state == BLOCKED:
            return None
        jobs, needed = self.graph.jobs, set(job.depends_on)
        limit = left_blocked(job) or job.started_at
        ends: list[tuple[datetime, str]] = []
        decisive: list[tuple[datetime, str]] = []
        for key in keys:
            earlier = jobs[key]
            ended = _recorded_end(earlier)
            # Workers' clocks differ, so a met dependency counts even if it seems to end later.
            if ended and (not limit or ended <= limit or (earlier.succeeded and key in needed)):
                ends.append((ended, key))
                if earlier.state == "failed" and not _DECISIVE.isdisjoint(earlier.policies):
                    decisive.append((ended, key))
        if not ends:
            return None
        at, key = min(decisive) if decisive else max(ends)
        return Release(key, at, bool(decisive) or len(ends) == len(keys))

    def _is_awaited(self, job: Job) -> bool:
        jobs = self.graph.jobs
        # A failure with a policy has been dealt with; without one, it holds its waiters up.
        return any(
            jobs[key].state == BLOCKED and not (job.policies and key == job.parent)
            for key in self.graph.after(job.key)
        )

    def _from_timeline(self, job: Job) -> Iterator[_PhaseStart]:
        runs = 0
        entries = _without_gaps(job.timeline)
        for entry, following in zip_longest(entries, entries[1:]):
            if following is None and not job.timeline_complete:
                yield from self._after_cut(job, entry, runs)
            elif entry.state == "active":
                runs += 1
                yield _run(job, entry, following, runs)
            elif entry.state == BLOCKED:
                yield from self._blocked(job, entry, following)
            elif entry.state in FINISHED:
                yield from _after_run(job, entry, following)
            elif entry.state in _QUEUED and (following or job.state in _QUEUED):
                yield from self._queued(job, entry, following)
            else:
                yield _PhaseStart(entry.at, "unknown", note=_NO_RECORD)

    def _blocked(
        self, job: Job, entry: Transition, then: Transition | None
    ) -> Iterator[_PhaseStart]:
        yield _PhaseStart(entry.at, "dependencies")
        # A policy or a detach lets a parent go with no entry in its timeline.
        if then.state == "active" if then else job.state in _QUEUED:
            yield from self._released(job, entry.at, then.at if then else self.now)

    def _released(self, job: Job, since: datetime, until: datetime) -> Iterator[_PhaseStart]:
        """From the end of the job's prerequisites until a worker took it."""
        release = self.release(job)
        at = min(max(release.at, since), until) if release else since
        if release and release.certain:
            # A release by a policy or a detach sets the due time to its own time.
            if job.timeline and job.due_at and at < job.due_at <= min(at + RELEASE_LAG, until):
                at = job.due_at
            yield from self._delay_then_worker(job, at, until)
            return
        yield _PhaseStart(at, "unknown", note=_NO_RELEASE)
        if job.due_at and at < job.due_at <= until:
            yield _PhaseStart(job.due_at, "worker")

    def _queued(
        self, job: Job, entry: Transition, then: Transition | None
    ) -> Iterator[_PhaseStart]:
        until = then.at if then else self.now
        held_back = entry.state == "delayed" or (entry.attempt or 0) > 1
        if then and then.state in READY and entry.state == "delayed":
            yield _PhaseStart(entry.at, "delay")
        elif not then or not job.due_at or job.due_at <= until:
            yield from self._delay_then_worker(job, entry.at, until)
        elif held_back:
            yield _PhaseStart(entry.at, "unknown", note=_EARLIER_WAIT)
        else:
            yield _PhaseStart(entry.at, "worker")

    def _delay_then_worker(
        self, job: Job, since: datetime, until: datetime
    ) -> Iterator[_PhaseStart]:
        due = job.due_at or _due_by_option(job, since, until)
        if due and due > since:
            yield _PhaseStart(since, "delay")
            if due < until:
                yield _PhaseStart(due, "worker")
        else:
            yield _PhaseStart(
                since, "delay" if job.state == "delayed" and until == self.now else "worker"
            )

    def _after_cut(self, job: Job, last: Transition, runs: int) -> Iterator[_PhaseStart]:
        if last.state == "active" and last.at == job.started_at and job.state in _STARTED:
            yield from _last_run(job, runs + 1)
            return
        yield _PhaseStart(last.at, "unknown", note=_CUT)
        yield from self._last_attempt(job, last.at, runs + (last.state == "active") + 1)

    def _last_attempt(self, job: Job, since: datetime, least: int) -> Iterator[_PhaseStart]:
        """What the job's own times tell, after a stretch of which nothing is known."""
        started = job.started_at if job.state in _STARTED else None
        waited_until = self.now if job.state in READY else started
        if job.due_at and waited_until and since < job.due_at <= waited_until:
            yield _PhaseStart(job.due_at, "worker")
        if started and started >= since:
            yield from _last_run(job, least)

    def _from_times(self, job: Job) -> Iterator[_PhaseStart]:
        """For a broker that keeps no timeline: only when a job was made, started and finished."""
        if job.created_at is None:
            yield from _last_run(job, 1)
            return
        since = job.created_at
        if job.deferrals:
            yield from _steps(job, since, waves_of(job, self.graph))
            return
        jobs = self.graph.jobs
        if earlier := self.graph.before(job.key):
            first = min(filter(None, (jobs[key].created_at for key in earlier)), default=since)
            if first - since > ONE_BATCH:
                yield _PhaseStart(since, "unknown", note=_RAN_BEFORE)
                since = first
        if earlier or job.state == BLOCKED:
            yield _PhaseStart(since, "dependencies")
        if job.state == BLOCKED:
            return
        if _runs_so_far(job) > (job.state in _STARTED):
            release = self.release(job)
            since = max(since, release.at) if release else since
            yield _PhaseStart(since, "unknown", note=_EARLIER_ATTEMPTS)
            yield from self._last_attempt(job, since, 2)
            return
        until = (job.started_at or job.finished_at if job.state in _STARTED else None) or self.now
        yield from (self._released if earlier else self._delay_then_worker)(job, since, until)
        yield from _last_run(job, 1)


def _steps(job: Job, since: datetime, waves: Sequence[Wave]) -> Iterator[_PhaseStart]:
    """A step job's life, from the times of its children and the start of its last run."""
    started = job.started_at
    waited = [wave for wave in waves if not started or wave.start < started]
    later = waves[len(waited) :]
    ran_last = job.state in _STARTED
    yield _PhaseStart(since, "unknown", note=_EARLIER_STEPS)
    for wave in waited:
        yield _PhaseStart(wave.added, "dependencies")
        if wave.end is None or (started and wave.end > started):
            break
        # If each earlier run ended in a wave, none is unaccounted for after the last.
        if wave is waited[-1] and job.deferrals + job.attempts <= len(waited) + (not ran_last):
            yield _PhaseStart(wave.end, "worker")
        else:
            yield _PhaseStart(wave.end, "unknown", note=_EARLIER_STEPS)
    if ran_last:
        yield from _last_run(job, 1)
    elif started and later:
        yield _PhaseStart(started, "running", _runs_so_far(job) + 1)
        yield _PhaseStart(later[-1].added, "dependencies")
        if later[-1].end and job.state != BLOCKED:
            yield _PhaseStart(later[-1].end, "delay" if job.state == "delayed" else "worker")
    elif started and job.state == "delayed" and all(wave.end for wave in waves):
        yield _PhaseStart(started, "delay")


def left_blocked(job: Job) -> datetime | None:
    """The first change in the timeline after the job's last wait for its dependencies."""
    after = [then.at for entry, then in pairwise(job.timeline) if entry.state == BLOCKED]
    return after[-1] if after else None


def _recorded_end(job: Job) -> datetime | None:
    if job.state not in FINISHED:
        return None
    last = job.timeline[-1] if job.timeline and job.timeline_complete else None
    return job.finished_at or (last.at if last and last.state == job.state else None)


def _due_by_option(job: Job, since: datetime, until: datetime) -> datetime | None:
    """A broker that forgets a due time once it has passed still has the delay that was asked."""
    delay = job.options.get("delay")
    if not isinstance(delay, int | float) or not delay > 0:
        return None
    return since + _MILLISECOND * min(delay, (until - since) / _MILLISECOND)


def _runs_so_far(job: Job) -> int:
    return job.attempts + (job.state in ("active", "completed"))


def _run(job: Job, entry: Transition, then: Transition | None, number: int) -> _PhaseStart:
    if then.state == "active" if then else job.state not in _STARTED:
        # It stalled at an unknown time, and the broker queued it again with no entry.
        return _PhaseStart(entry.at, "unknown", note=_NO_RECORD)
    outcome, error = (then.state, then.error) if then else (job.state, job.error)
    failed = outcome == "failed"
    return _PhaseStart(entry.at, "running", number, failed, error or "" if failed else "")


def _last_run(job: Job, least: int) -> Iterator[_PhaseStart]:
    if job.started_at and job.state in _STARTED:
        failed = job.state == "failed"
        note = job.error or "" if failed else ""
        yield _PhaseStart(job.started_at, "running", max(least, _runs_so_far(job)), failed, note)


def _after_run(job: Job, entry: Transition, then: Transition | None) -> Iterator[_PhaseStart]:
    if then is None:
        if job.state != entry.state:
            yield _PhaseStart(entry.at, "unknown", note=_NO_RECORD)
    elif entry.state == "completed" or then.state == "active":
        yield _PhaseStart(entry.at, "unknown", note=_NO_RECORD)
    else:
        yield _PhaseStart(entry.at, "failed")


def _without_gaps(timeline: Sequence[Transition]) -> list[Transition]:
    """A back-off starts at the failure. Only an automatic retry has an attempt number."""
    return [timeline[0]] + [
        entry._replace(at=earlier.at) if entry.attempt and earlier.state == "failed" else entry
        for earlier, entry in pairwise(timeline)
    ]


def _joined(starts: Sequence[_PhaseStart], end: datetime) -> list[Segment]:
    segments = []
    start = starts[0].at
    for each, until in zip(starts, [*(each.at for each in starts[1:]), end], strict=True):
        until = max(start, until)
        if until > start or each.phase == "running":
            segments.append(Segment(each.phase, start, until, *each[2:]))
        start = until
    return segments
