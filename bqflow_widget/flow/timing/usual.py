"""What earlier runs of a flow say about this one: which stages are slow, and when it will end."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import FINISHED, UNFINISHED, Job
from bqflow_widget.flow.snapshot import Snapshot, StageTimes
from bqflow_widget.flow.timing.own_time import (
    OWN_PHASES,
    OwnPhase,
    OwnTime,
    grew_most,
    is_notably_longer,
)
from bqflow_widget.flow.timing.stages import (
    ENOUGH_RUNS,
    Baseline,
    StageKey,
    median_of,
    phases_of,
    stage_times,
    total_of,
)
from bqflow_widget.flow.verdict.values import Eta

RUNS_COMPARED = 20

_NO_TIME, _MILLISECOND = timedelta(), timedelta(milliseconds=1)


class Stage(NamedTuple):
    """The jobs of one queue and name. Each time is the longest among them.

    A usual time is the median over `runs` earlier runs.
    """

    queue: str
    name: str
    """With `#` for a number, and `*` for words that differ from run to run."""
    runs: int
    now: timedelta
    """From the end of a job's dependencies to its own end, with every delay and retry."""
    usual: timedelta
    phases: OwnTime
    usual_phases: OwnTime
    slower: bool
    """Well above the usual time, and above that of every earlier run."""

    @property
    def phase(self) -> OwnPhase:
        """The one that grew the most."""
        return grew_most(self.usual_phases, self.phases)

    @property
    def waiting(self) -> timedelta:
        """Ready, but not yet taken by a worker."""
        return self.phases["worker"]

    @property
    def running(self) -> timedelta:
        return self.phases["running"]

    @property
    def usual_waiting(self) -> timedelta:
        return self.usual_phases["worker"]

    @property
    def usual_running(self) -> timedelta:
        return self.usual_phases["running"]

    @property
    def ratio(self) -> float:
        return max(self.now, _MILLISECOND) / max(self.usual, _MILLISECOND)


def duration_of(snapshot: Snapshot) -> timedelta | None:
    """From the first job's creation to the last one's end, or to the reading if it goes on."""
    jobs = snapshot.jobs.values()
    start = min((job.created_at for job in jobs if job.created_at), default=None)
    end = max(filter(None, (job.ended_at for job in jobs)), default=None)
    if any(job.state in UNFINISHED for job in jobs):
        end = snapshot.captured_at
    return max(end - start, _NO_TIME) if start and end else None


def is_unusual(length: timedelta, earlier: Sequence[timedelta]) -> bool:
    return length > max(earlier) and is_notably_longer(length, median_of(earlier))


def compare_stages(graph: Graph) -> tuple[list[Stage], list[StageTimes]]:
    """Those that earlier runs had too, by how much time they lost; and the new, longest first."""
    baseline, stages, new = Baseline(graph.snapshot), [], []
    for key, own in baseline.regrouped(stage_times(graph)).items():
        if runs := baseline.earlier(key):
            stages.append(_compared(own, runs))
        else:
            new.append(own)
    stages.sort(key=lambda stage: (not stage.slower, stage.usual - stage.now))
    return stages, sorted(new, key=total_of, reverse=True)


def usual_times(snapshot: Snapshot) -> dict[str, tuple[timedelta, timedelta]]:
    """By key, how long such a job usually runs, and how long its stage takes once it is ready."""
    if not snapshot.earlier_runs:
        return {}
    baseline = Baseline(snapshot)
    usual = {
        key: (median_of(r.typical for r in runs), median_of(r.waiting + r.typical for r in runs))
        for key in set(baseline.stages.values())
        if (runs := baseline.earlier(key))
    }
    return {key: usual[stage] for key, stage in baseline.stages.items() if stage in usual}


def estimate(graph: Graph) -> Eta | None:
    """Plays the rest of the flow out with the times of each earlier run."""
    snapshot = graph.snapshot
    if len(snapshot.earlier_runs) < ENOUGH_RUNS:
        return None
    baseline = Baseline(snapshot)
    stages, sizes = baseline.stages, Counter(baseline.stages.values())
    needs = {key: graph.before(key) for key, job in graph.jobs.items() if job.state in UNFINISHED}
    try:
        order = [graph.jobs[key] for key in TopologicalSorter(needs).static_order() if key in needs]
    except CycleError:
        return None
    ends = []
    for run in baseline.runs:
        times = {key: _resized(stage, sizes) for key, stage in run.items()}
        if order and all(stages[key] in times for key in needs):
            ends.append(_end(graph, order, {key: times[stages[key]] for key in needs}))
    if len(ends) < ENOUGH_RUNS:
        return None
    now = snapshot.captured_at
    left = median_of(end - now for end in ends)
    return Eta(at=now + left, left=left, earliest=min(ends), latest=max(ends), runs=len(ends))


def _compared(own: StageTimes, runs: Sequence[StageTimes]) -> Stage:
    now, totals, phases = total_of(own), list(map(total_of, runs)), list(map(phases_of, runs))
    return Stage(
        queue=own.queue,
        name=own.name,
        runs=len(runs),
        now=now,
        usual=median_of(totals),
        phases=phases_of(own),
        usual_phases={phase: median_of(run[phase] for run in phases) for phase in OWN_PHASES},
        slower=is_unusual(now, totals),
    )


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
