"""Jobs that need not share a flow, in the order in which they ran, with the gaps between them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import BLOCKED, FINISHED, LAST_TIME, UNFINISHED, Job
from bqflow_widget.flow.snapshot import Finding, Snapshot, Source
from bqflow_widget.flow.timing.phases import PHASE_WORDS, Phase, Segment, Timing
from bqflow_widget.flow.verdict.values import STATUSES_WORST_FIRST, Verdict
from bqflow_widget.flow.wording import called, count, count_states, some_jobs, span, tally

GapCause = Phase | Literal["not-added"]
GAP_WORDS: dict[GapCause, str] = {"not-added": "not added yet"}
GAP_WORDS.update(PHASE_WORDS.items())

# A stretch that is not on record may hold earlier attempts, so it is never called a gap.
_MAY_HAVE_RUN = ("running", "unknown")


class TimelineStep(NamedTuple):
    job: Job
    start: datetime | None
    """When its first attempt began, or may have. None if it has not run."""
    end: datetime | None
    """When its last attempt ended. For an active job, when it was read."""
    gap: timedelta
    """From the end of all earlier jobs until it started, or else until it was read."""
    gap_cause: GapCause | None
    """What the job was doing for most of the gap."""


class _Placed(NamedTuple):
    job: Job
    flow: Analysis | None
    life: list[Segment]

    @property
    def runs(self) -> list[Segment]:
        return [part for part in self.life if part.phase in _MAY_HAVE_RUN]

    @property
    def order(self) -> tuple[datetime, bool, datetime, datetime, int, str]:
        """Quick jobs share a millisecond, and automatic ids count up."""
        job, runs = self.job, self.runs
        start, end = (runs[0].start, runs[-1].end) if runs else (LAST_TIME, LAST_TIME)
        return start, job.state == BLOCKED, end, job.created_at or LAST_TIME, len(job.id), job.key


class JobSequence:
    """`flows` has the flow of each `found` job, which may have been read after it."""

    def __init__(self, found: Sequence[Job], flows: Iterable[Analysis | None]) -> None:
        self._found = {job.key: job for job in found}
        placed = map(_place, found, flows)
        self._placed = sorted(placed, key=lambda each: each.order)
        self.lives = {each.job.key: each.life for each in self._placed}
        self.steps = _steps(self._placed)
        lives = [life for life in self.lives.values() if life]
        self.origin = min((life[0].start for life in lives), default=None)
        self.duration = max(
            (life[-1].end - self.origin for life in lives if self.origin), default=timedelta()
        )

    @cached_property
    def deciding(self) -> tuple[Job, Verdict] | None:
        """The job whose flow gives the verdict: the last, unless an earlier one is worse off."""
        added_again = {
            (each.job.queue, each.job.name): each.job.created_at
            for each in self._placed
            if each.job.succeeded
        }

        def is_made_good(job: Job) -> bool:
            again = added_again.get((job.queue, job.name))
            is_plain_failure = job.state == "failed" and not job.parent
            return bool(is_plain_failure and again and job.ended_at and again >= job.ended_at)

        judged = [
            (each.job, each.flow.verdict)
            for each in reversed(self._placed)
            if each.flow and not is_made_good(each.job)
        ]
        worst = min(judged, key=lambda pair: _rank(*pair), default=None)
        # Earlier successes say nothing about a job that was deleted before it was seen to end.
        is_open = any(not each.flow and not each.job.succeeded for each in self._placed[-1:])
        return None if worst and worst[1].status == "done" and is_open else worst

    @property
    def summary(self) -> str:
        jobs = [step.job for step in self.steps]
        if not jobs:
            return "There are no jobs to show."
        over = f" over {span(self.duration)}" if self.origin else ""
        words = f"{count(len(jobs), 'job')}{over}: {tally(count_states(jobs))}."
        return f"{words} {self._longest()}" if len(jobs) > 1 and self.duration else words

    @property
    def notes(self) -> list[Finding]:
        moved_on = [
            step.job
            for step in self.steps
            if self._found[step.job.key].state in UNFINISHED and step.job.state not in UNFINISHED
        ]
        if not moved_on:
            return []
        message = (
            f"Since the search, {some_jobs(moved_on)} ended, and may have added more jobs. "
            "Search again to see them."
        )
        return [ReadGap.CAP.note(message)]

    def _longest(self) -> str:
        waited, took = max(self.steps, key=lambda step: step.gap), max(self.steps, key=_length)
        if waited.gap_cause is None or waited.gap < _length(took):
            return f"The longest job is {called(took.job)}, at {span(_length(took))}."
        verb = "was" if waited.start else "has been"
        return (
            f"The longest gap is {span(waited.gap)}, "
            f"while {called(waited.job)} {verb} {GAP_WORDS[waited.gap_cause]}."
        )


def _place(found: Job, flow: Analysis | None) -> _Placed:
    job = flow.snapshot.jobs[found.key] if flow else None
    if flow and job and job.state != "missing":
        return _Placed(job, flow, Timing(flow.graph).segments(job))
    if found.state not in FINISHED or not found.finished_at:
        return _Placed(job or replace(found, state="missing"), flow, [])
    # It was deleted after the search, whose reading still has all its times.
    alone = Snapshot(
        source=Source(kind="", address=""),
        captured_at=found.finished_at,
        root=found.key,
        start=found.key,
        jobs={found.key: replace(found, parent=None, children=(), depends_on=())},
    )
    return _Placed(found, flow, Timing(Analysis(alone).graph).segments(found))


def _steps(placed: Sequence[_Placed]) -> tuple[TimelineStep, ...]:
    steps = []
    idle_from: datetime | None = None
    for each in placed:
        runs, life = each.runs, each.life
        start, end = (runs[0].start, runs[-1].end) if runs else (None, None)
        until = start or (life[-1].end if life else None)
        if idle_from and until and until > idle_from:
            cause = _gap_cause(life, idle_from, until)
            steps.append(TimelineStep(each.job, start, end, until - idle_from, cause))
        else:
            steps.append(TimelineStep(each.job, start, end, timedelta(), None))
        idle_from = max(filter(None, [idle_from, end]), default=None)
    return tuple(steps)


def _gap_cause(life: Sequence[Segment], since: datetime, until: datetime) -> GapCause:
    lengths: Counter[GapCause] = Counter()
    lengths["not-added"] = (life[0].start - since) // timedelta.resolution
    for part in life:
        overlap = min(part.end, until) - max(part.start, since)
        lengths[part.phase] += max(overlap // timedelta.resolution, 0)
    return lengths.most_common(1)[0][0]


def _rank(job: Job, verdict: Verdict) -> tuple[bool, int, bool]:
    """A replay's copy speaks for the flow that it replaced, and a blocker for its own flow."""
    blocks = any(job.key in blocker.keys for blocker in verdict.blockers[:1])
    return bool(verdict.replaced_by), STATUSES_WORST_FIRST.index(verdict.status), not blocks


def _length(step: TimelineStep) -> timedelta:
    return step.end - step.start if step.start and step.end else timedelta()
