"""What earlier runs of a flow say about this one: which stages are slow, and when it will end."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from statistics import median
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import FINISHED, UNFINISHED, Job
from bqflow_widget.flow.snapshot import LONGEST_DURATION, Snapshot, StageTimes
from bqflow_widget.flow.timing.phases import Segment, Timing
from bqflow_widget.flow.verdict.values import Eta

RUNS_COMPARED = 20
FEWEST_RUNS_FOR_ETA = 5

_ID = re.compile(r"(?=[a-f-]*\d)[0-9a-f-]{8,}\b|\d{3,}", re.IGNORECASE)
_LONGEST_NAME = 100
_SLOWER_RATIO = 1.5
_NOTICEABLE = timedelta(milliseconds=100)
_NO_TIME, _MILLISECOND = timedelta(), timedelta(milliseconds=1)

StageKey = tuple[str, str]


class Stage(NamedTuple):
    """The jobs of one queue and name. Each time is the longest among them.

    A usual time is the median over `runs` earlier runs.
    """

    queue: str
    name: str
    runs: int
    usual_waiting: timedelta
    usual_running: timedelta
    waiting: timedelta
    """Ready, but not yet taken by a worker."""
    running: timedelta
    slower: bool
    """Well above the usual time, and above that of every earlier run."""

    @property
    def usual(self) -> timedelta:
        return self.usual_waiting + self.usual_running

    @property
    def now(self) -> timedelta:
        return self.waiting + self.running

    @property
    def ratio(self) -> float:
        return max(self.now, _MILLISECOND) / max(self.usual, _MILLISECOND)


def stage_of(job: Job, root: str = "") -> StageKey:
    """Ids in a name are masked. In the root's, which names the run, every number is."""
    name = _ID.sub("#", job.name[:_LONGEST_NAME])
    return job.queue[:_LONGEST_NAME], re.sub(r"[\d#]+", "#", name) if job.key == root else name


def stage_times(graph: Graph) -> list[StageTimes]:
    """Of the jobs that have waited or run so far."""
    timing, root = Timing(graph), graph.snapshot.root
    found: defaultdict[StageKey, list[tuple[timedelta, timedelta]]] = defaultdict(list)
    for job in graph.jobs.values():
        life = timing.segments(job)
        if any(segment.phase in ("worker", "running") for segment in life):
            found[stage_of(job, root)].append((_time_in(life, "worker"), _time_in(life, "running")))
    return [
        StageTimes(
            queue=queue,
            name=name,
            jobs=len(times),
            waiting=max(waited for waited, _ in times),
            running=max(ran for _, ran in times),
            typical=_median(ran for _, ran in times),
        )
        for (queue, name), times in found.items()
    ]


def duration_of(snapshot: Snapshot) -> timedelta | None:
    """From the first job's creation to the last one's end, or to the reading if it goes on."""
    jobs = snapshot.jobs.values()
    start = min((job.created_at for job in jobs if job.created_at), default=None)
    end = max(filter(None, (job.ended_at for job in jobs)), default=None)
    if any(job.state in UNFINISHED for job in jobs):
        end = snapshot.captured_at
    return max(end - start, _NO_TIME) if start and end else None


def compare_stages(graph: Graph) -> list[Stage]:
    """Those that earlier runs had too, by how much time they lost."""
    earlier = _by_stage(graph.snapshot)
    stages = []
    for now in stage_times(graph):
        if runs := earlier.get((now.queue, now.name)):
            usual = _median(r.waiting for r in runs), _median(r.running for r in runs)
            bar = max(
                sum(usual, _NO_TIME) * _SLOWER_RATIO,
                sum(usual, _NOTICEABLE),
                *(run.waiting + run.running for run in runs),
            )
            times = (*usual, now.waiting, now.running)
            stages.append(
                Stage(now.queue, now.name, len(runs), *times, sum(times[2:], -bar) > _NO_TIME)
            )
    return sorted(stages, key=lambda stage: (not stage.slower, stage.usual - stage.now))


def usual_times(snapshot: Snapshot) -> dict[StageKey, tuple[timedelta, timedelta]]:
    """For each stage, how long one job usually runs, and how long all take once they are ready."""
    return {
        key: (_median(r.typical for r in runs), _median(r.waiting + r.typical for r in runs))
        for key, runs in _by_stage(snapshot).items()
    }


def estimate(graph: Graph) -> Eta | None:
    """Plays the rest of the flow out with the times of each earlier run."""
    snapshot = graph.snapshot
    if len(snapshot.earlier_runs) < FEWEST_RUNS_FOR_ETA:
        return None
    stages = {key: stage_of(job, snapshot.root) for key, job in graph.jobs.items()}
    sizes = Counter(stages.values())
    needs = {key: graph.before(key) for key, job in graph.jobs.items() if job.state in UNFINISHED}
    try:
        order = [graph.jobs[key] for key in TopologicalSorter(needs).static_order() if key in needs]
    except CycleError:
        return None
    ends = []
    for run in snapshot.earlier_runs:
        times = {(stage.queue, stage.name): _resized(stage, sizes) for stage in run.stages}
        if order and all(stages[key] in times for key in needs):
            ends.append(_end(graph, order, {key: times[stages[key]] for key in needs}))
    if len(ends) < FEWEST_RUNS_FOR_ETA:
        return None
    now = snapshot.captured_at
    left = _median(end - now for end in ends)
    return Eta(at=now + left, left=left, earliest=min(ends), latest=max(ends), runs=len(ends))


def _end(graph: Graph, order: Sequence[Job], times: Mapping[str, StageTimes]) -> datetime:
    now = graph.snapshot.captured_at
    ends = {key: job.finished_at for key, job in graph.jobs.items() if job.state in FINISHED}
    for job in order:
        usual = times[job.key]
        if job.state == "active" and job.started_at:
            # A job that is overdue is given as long again as it is late.
            ends[job.key] = now + abs(job.started_at + usual.typical - now)
            continue
        earlier = [job.created_at, job.due_at, *map(ends.get, graph.before(job.key))]
        ready = max(filter(None, earlier), default=now)
        ends[job.key] = max(ready + usual.waiting, now) + usual.typical
    return max(ends[job.key] or now for job in order)


def _resized(stage: StageTimes, sizes: Mapping[StageKey, int]) -> StageTimes:
    """The last of twice as many jobs waits twice as long."""
    growth = sizes.get((stage.queue, stage.name), 0) / stage.jobs
    return stage.model_copy(
        update={"waiting": min(stage.waiting, timedelta(365)) * min(growth, 100)}
    )


def _by_stage(snapshot: Snapshot) -> dict[StageKey, list[StageTimes]]:
    found: defaultdict[StageKey, list[StageTimes]] = defaultdict(list)
    for run in snapshot.earlier_runs:
        for stage in run.stages:
            found[stage.queue, stage.name].append(stage)
    return found


def _time_in(life: Iterable[Segment], phase: str) -> timedelta:
    total = sum((part.end - part.start for part in life if part.phase == phase), _NO_TIME)
    return min(total, LONGEST_DURATION)


def _median(lengths: Iterable[timedelta]) -> timedelta:
    return timedelta(seconds=median(length.total_seconds() for length in lengths))
