"""The times of a run's stages, and which stage of an earlier run each one is."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from statistics import median

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.pipelines import ANY, by_first_word, by_last_word
from bqflow_widget.flow.snapshot import LONGEST_DURATION, Snapshot, StageTimes
from bqflow_widget.flow.timing.own_time import OwnPhase, OwnTime, own_time, whole
from bqflow_widget.flow.timing.phases import Timing

ENOUGH_RUNS = 5
"""To know what is usual."""

StageKey = tuple[str, str]

_ID = re.compile(r"(?=[a-f-]*\d)[0-9a-f-]{8,}\b|\d{3,}", re.IGNORECASE)
_LONGEST_NAME = 100
_NO_TIME = timedelta()
_FIELDS: dict[OwnPhase, str] = {
    "running": "running",
    "worker": "waiting",
    "retries": "retries",
    "delay": "delay",
    "failed": "failed",
    "unknown": "unknown",
}
_EVER_WIDER: tuple[Callable[[str], str], ...] = (str, by_first_word, by_last_word, lambda _: ANY)


class Baseline:
    """A flow's earlier runs, with their stages and its own under the same names.

    A name that few runs have, such as `fetch:acme`, counts under the narrowest pattern that
    enough runs have, such as `fetch:*`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        own = {key: stage_of(job, snapshot.root) for key, job in snapshot.jobs.items()}
        earlier = [{_key(stage) for stage in run.stages} for run in snapshot.earlier_runs]
        self._renamed = _common_names(set(own.values()), earlier)
        self.stages = {key: self._renamed[stage] for key, stage in own.items()}
        """By the key of each job of this run."""
        self.runs = [self.regrouped(run.stages) for run in snapshot.earlier_runs]

    def regrouped(self, stages: Iterable[StageTimes]) -> dict[StageKey, StageTimes]:
        return _merged(stages, lambda stage: self._renamed[_key(stage)])

    def earlier(self, stage: StageKey) -> list[StageTimes]:
        return [run[stage] for run in self.runs if stage in run]


def stage_of(job: Job, root: str = "") -> StageKey:
    """Ids in a name are masked. In the root's, which names the run, every number is."""
    name = _ID.sub("#", job.name[:_LONGEST_NAME])
    return job.queue[:_LONGEST_NAME], re.sub(r"[\d#]+", "#", name) if job.key == root else name


def stage_times(graph: Graph) -> list[StageTimes]:
    """Of the jobs that have taken any time of their own so far."""
    timing, root = Timing(graph), graph.snapshot.root
    timed = [(job, spent) for job in graph.jobs.values() if (spent := own_time(timing, job))]
    stages = grouped(timed, lambda pair: stage_of(pair[0], root))
    return [_times_of(key, [spent for _, spent in own]) for key, own in stages.items()]


def at_most(most: int, stages: Iterable[StageTimes]) -> list[StageTimes]:
    """The longest, and the rest merged: a flow may give each of its jobs another name."""
    longest = sorted(stages, key=total_of, reverse=True)
    rest = _merged(longest[most:], lambda stage: (stage.queue, by_first_word(stage.name)))
    if len(rest) > most:
        rest = _merged(rest.values(), lambda stage: (stage.queue, ANY))
    return [*longest[:most], *list(rest.values())[:most]]


def phases_of(stage: StageTimes) -> OwnTime:
    return {phase: getattr(stage, field) or _NO_TIME for phase, field in _FIELDS.items()}


def total_of(stage: StageTimes) -> timedelta:
    """An older snapshot has only the waiting and running times."""
    return whole(phases_of(stage)) if stage.total is None else stage.total


def median_of(lengths: Iterable[timedelta]) -> timedelta:
    return timedelta(seconds=median(length.total_seconds() for length in lengths))


def _key(stage: StageTimes) -> StageKey:
    return stage.queue, stage.name


def _times_of(key: StageKey, jobs: Sequence[OwnTime]) -> StageTimes:
    typical = median_of(spent.get("running", _NO_TIME) for spent in jobs)
    return _stage(key, len(jobs), jobs, max(map(whole, jobs)), typical)


def _merged(
    stages: Iterable[StageTimes], key_of: Callable[[StageTimes], StageKey]
) -> dict[StageKey, StageTimes]:
    def merge(key: StageKey, own: Sequence[StageTimes]) -> StageTimes:
        if len(own) == 1 and _key(own[0]) == key:
            return own[0]
        jobs = sum(stage.jobs for stage in own)
        typical = _weighted_median(own, jobs)
        return _stage(key, jobs, list(map(phases_of, own)), max(map(total_of, own)), typical)

    return {key: merge(key, own) for key, own in grouped(stages, key_of).items()}


def _weighted_median(stages: Iterable[StageTimes], jobs: int) -> timedelta:
    passed = 0
    for stage in sorted(stages, key=lambda stage: stage.typical):
        passed += stage.jobs
        if 2 * passed >= jobs:
            break
    return stage.typical


def _stage(
    key: StageKey, jobs: int, parts: Sequence[OwnTime], total: timedelta, typical: timedelta
) -> StageTimes:
    longest = {
        field: min(max(part.get(phase, _NO_TIME) for part in parts), LONGEST_DURATION)
        for phase, field in _FIELDS.items()
    }
    typical = min(typical, LONGEST_DURATION)
    return StageTimes(queue=key[0], name=key[1], jobs=jobs, total=total, typical=typical, **longest)


def _common_names(
    own: set[StageKey], earlier: Sequence[set[StageKey]]
) -> Mapping[StageKey, StageKey]:
    left = own.union(*earlier)
    renamed = {key: key for key in left}
    for widen in _EVER_WIDER:
        wider = {key: (key[0], widen(key[1])) for key in left}
        runs = Counter(name for run in earlier for name in {wider[key] for key in run & left})
        in_this_run = {wider[key] for key in own & left}
        common = {name for name, found in runs.items() if found >= ENOUGH_RUNS}
        common |= {name for name in in_this_run if runs[name] == len(earlier)}
        renamed |= {key: name for key, name in wider.items() if name in common}
        left = {key for key, name in wider.items() if name not in common}
    return renamed
