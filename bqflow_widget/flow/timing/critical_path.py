"""The chain of jobs that set a flow's duration."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, BLOCKED, FINISHED, Job
from bqflow_widget.flow.timing.phases import (
    PHASE_WORDS,
    PHASES,
    RELEASE_LAG,
    Phase,
    Segment,
    Timing,
    left_blocked,
)
from bqflow_widget.flow.timing.waves import waves_of
from bqflow_widget.flow.wording import count, listed, named, one_line, span

_NO_TIME = timedelta()
_STEPS_LISTED = 15
_COLUMNS: dict[Phase, str] = {
    "dependencies": "blocked",
    "delay": "delayed",
    "worker": "waiting",
    "running": "running",
    "failed": "failed",
    "unknown": "not recorded",
}


class Step(NamedTuple):
    """One job of the critical path, with its whole life split by what it was doing."""

    key: str
    name: str
    queue: str
    state: str
    share: timedelta
    """What it added to the flow's duration: from the end of the step before to its own end."""
    dependencies: timedelta
    delay: timedelta
    """A delay, or a back-off between attempts."""
    worker: timedelta
    """Ready, but not yet taken by a worker."""
    running: timedelta
    failed: timedelta
    """Out of attempts, until somebody retried it or the flow was read."""
    unknown: timedelta
    """The broker kept no record of this time."""

    def __repr__(self) -> str:
        times = ", ".join(split_words({phase: getattr(self, phase) for phase in PHASES}))
        return f"Step({self.key!r}: {times or 'no time on record'})"


class Path(NamedTuple):
    steps: tuple[Step, ...]
    totals: dict[Phase, timedelta]
    """Each moment of the flow counted once, so these add up to its duration."""
    summary: str


def find_critical_path(analysis: Analysis) -> Path:
    timing = Timing(analysis.graph)
    blockers = analysis.verdict.blockers
    chain = critical_chain(timing, blockers[0].keys[0] if blockers else None)
    lives = {job.key: timing.segments(job) for job in chain}
    shares = dict.fromkeys(lives, _NO_TIME)
    totals = dict.fromkeys(PHASES, _NO_TIME)
    cursor = min((job.created_at for job in chain if job.created_at), default=None)
    for key, until in _turns(chain):
        for segment in lives[key]:
            since, end = cursor or segment.start, min(segment.end, until or segment.end)
            if end > max(since, segment.start) or (end > since and not until):
                totals["unknown"] += max(segment.start - since, _NO_TIME)
                totals[segment.phase] += end - max(segment.start, since)
                shares[key] += end - since
                cursor = end
    steps = [
        Step(j.key, j.name, j.queue, j.state, shares[j.key], *split(lives[j.key]).values())
        for j in chain
    ]
    return Path(tuple(steps), totals, _summary(analysis, steps, totals))


def critical_chain(timing: Timing, blocker: str | None) -> list[Job]:
    """The path's jobs in order. `blocker` is the key of the first job that holds the flow up."""
    return _PathFinder(timing, blocker).chain()


def _turns(chain: Sequence[Job]) -> Iterator[tuple[str, datetime | None]]:
    """Whose time it is, and until when. Before each of its waves, it is a step job's."""
    on_path = {job.key: job for job in chain}
    entered: set[str] = set()
    for job in chain:
        above: list[tuple[str, datetime | None]] = []
        child = job
        while child.key not in entered and (parent := on_path.get(child.parent or "")):
            entered.add(child.key)
            if parent.deferrals and child.created_at:
                above.append((parent.key, child.created_at))
            child = parent
        yield from reversed(above)
        yield job.key, None


def split(segments: Iterable[Segment]) -> dict[Phase, timedelta]:
    lengths = dict.fromkeys(PHASES, _NO_TIME)
    for segment in segments:
        lengths[segment.phase] += segment.end - segment.start
    return lengths


def split_words(lengths: dict[Phase, timedelta]) -> list[str]:
    """Such as ["2.0 s running", "40 ms waiting for a worker"], longest first."""
    phases = sorted(lengths, key=lengths.__getitem__, reverse=True)
    return [f"{span(lengths[phase])} {PHASE_WORDS[phase]}" for phase in phases if lengths[phase]]


class _PathFinder:
    """Goes back from the job that ends last, each time to the job that it waited for longest."""

    def __init__(self, timing: Timing, blocker: str | None) -> None:
        self._graph = timing.graph
        self._timing = timing
        self._to_blocker = self._after([] if blocker is None else [blocker])

    def chain(self) -> list[Job]:
        ahead = [self._latest(self._graph.last_jobs)]
        chain: dict[str, Job] = {}
        while ahead:
            if (job := ahead.pop()).key not in chain:
                chain[job.key] = job
                waves = [self._latest(wave.jobs) for wave in waves_of(job, self._graph)]
                ahead += waves or filter(None, [self._waited_for(job)])
        return [*reversed(chain.values())]

    def _after(self, keys: Iterable[str]) -> set[str]:
        reached = set(keys)
        queue = list(reached)
        for key in queue:
            later = [other for other in self._graph.after(key) if other not in reached]
            reached.update(later)
            queue += later
        return reached

    def _latest(self, jobs: Sequence[Job]) -> Job:
        """Of jobs that have not ended, the one that leads to the worst blocker."""
        if len(jobs) == 1:
            return jobs[0]

        def lateness(job: Job) -> tuple[bool, bool, datetime, str]:
            unfinished = job.state not in FINISHED and not job.succeeded
            ended = self._timing.end(job) or job.created_at or self._timing.now
            return not job.succeeded and job.key in self._to_blocker, unfinished, ended, job.key

        return max(jobs, key=lateness)

    def _waited_for(self, job: Job) -> Job | None:
        jobs = self._graph.jobs
        earlier = [jobs[key] for key in self._graph.before(job.key)]
        if not earlier:
            return None
        if job.state == BLOCKED or job.state in ABSENT:
            unmet = [jobs[key] for key in self._graph.unmet(job) if key in jobs]
            return self._latest(unmet or earlier)
        release, freed = self._timing.release(job), left_blocked(job)
        if release and (release.certain or not freed or freed - release.at < RELEASE_LAG):
            return jobs[release.key]
        untimed = (
            other
            for other in earlier
            if other.state in ABSENT or (other.state in FINISHED and not self._timing.end(other))
        )
        return next(untimed, jobs[release.key] if release else None)


def _summary(analysis: Analysis, steps: list[Step], totals: dict[Phase, timedelta]) -> str:
    jobs = analysis.graph.jobs
    duration = sum(totals.values(), _NO_TIME)
    if not duration:
        timed = any(jobs[step.key].created_at for step in steps)
        return (
            "No time has passed in this flow."
            if timed
            else "The broker recorded no times for these jobs."
        )
    over = jobs[steps[-1].key].state in FINISHED
    opening = f"Took {span(duration)}" if over else f"{span(duration)} so far"
    notable = {phase: length for phase, length in totals.items() if length * 100 >= duration}
    words = [f"{opening}: {listed(split_words(notable), len(PHASES))}."]
    if len(notable) == 1:
        words = [f"{opening}, all of it {PHASE_WORDS[next(iter(notable))]}."]
    if len(steps) > 1:
        longest = max(steps, key=lambda step: step.share)
        words.append(
            f"Of the {count(len(steps), 'job')} on the critical path, {named(jobs[longest.key])} "
            f"took the largest part: {span(longest.share)}."
        )
    last = jobs[steps[-1].key]
    if len(waves := waves_of(last, analysis.graph)) > 1:
        now = analysis.snapshot.captured_at
        each = [
            f"{span((w.end or now) - w.start)} for {one_line(w.jobs[0].label, 40)}" for w in waves
        ]
        words.append(
            f"{named(last)} added children in {len(waves)} steps, and waited {listed(each, 5)}."
        )
    if not analysis.complete:
        words.append("Part of the flow was not read, so another path may be longer.")
    return " ".join(words)


def step_table(path: Path, jobs: Mapping[str, Job]) -> list[list[str]]:
    """A head, then the steps in order. Of a long path, those that added the most."""
    longest = {step.key for step in nlargest(_STEPS_LISTED, path.steps, key=attrgetter("share"))}
    phases = [phase for phase in PHASES if any(getattr(step, phase) for step in path.steps)]
    rows = [["critical path", "part of total", *[_COLUMNS[phase] for phase in phases]]]

    def row(label: str, steps: list[Step]) -> list[str]:
        times = (sum(map(attrgetter(name), steps), _NO_TIME) for name in ("share", *phases))
        return [label, *[span(time) if time else "–" for time in times]]

    for is_listed, stretch in groupby(path.steps, lambda step: step.key in longest):
        steps = list(stretch)
        if is_listed:
            rows += [row(named(jobs[step.key]), [step]) for step in steps]
        else:
            rows.append(row(f"… {count(len(steps), 'job')}", steps)[:2] + [""] * len(phases))
    return rows
