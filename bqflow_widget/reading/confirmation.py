"""Reads again the jobs that an alarm rests on, before the alarm is raised.

A job is read before its queue and may have moved on since, and a listing can be out of date.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import PENDING, READY, Job
from bqflow_widget.flow.snapshot import Facts, Snapshot
from bqflow_widget.reading.capture import blocking_jobs, pending
from bqflow_widget.reading.traversal import Traversal

_ROUNDS = 3
_SAMPLE = 6


class TracedFlow(NamedTuple):
    """A flow, and the jobs at which its unmet dependencies end."""

    analysis: Analysis
    blocking: list[Job]

    @property
    def flow(self) -> Snapshot:
        return self.analysis.snapshot


def confirmed_flows(
    traversal: Traversal,
    capture: Callable[[], Iterable[Snapshot]],
    read_facts: Callable[[list[TracedFlow]], Facts],
    *,
    sample: int | None = _SAMPLE,
) -> list[TracedFlow]:
    """The flows that `capture` makes of the traversal's jobs, with their facts.

    Alarms that nothing casts doubt on are checked on a `sample` of jobs, and on all of them
    once any job is found to have moved.
    """
    traced = _traced(capture())
    facts = read_facts(traced)
    checked: set[str] = set()
    for _ in range(_ROUNDS):
        flows = _with_facts(traced, facts)
        before = {key: traversal.jobs[key] for key in _to_check(flows, sample) - checked}
        checked.update(before)
        changes = _read_again(traversal, before)
        if not changes:
            return flows
        moved = any((old.state, old.started_at) != (j.state, j.started_at) for old, j in changes)
        if moved:
            traversal.settle()
        traced = _traced(capture())
        if moved:
            facts, sample = read_facts(traced), None
    return _with_facts(traced, facts)


def _traced(flows: Iterable[Snapshot]) -> list[TracedFlow]:
    return [TracedFlow(each, blocking_jobs(each.graph)) for each in map(Analysis, flows)]


def _with_facts(traced: list[TracedFlow], facts: Facts) -> list[TracedFlow]:
    return [TracedFlow(analysis.updated(facts=facts), jobs) for analysis, jobs in traced]


def _to_check(traced: list[TracedFlow], sample: int | None) -> set[str]:
    doubtful: set[str] = set()
    others: list[list[str]] = []
    for analysis, blocking in traced:
        for jobs in _alarms(analysis) if pending(blocking) else ():
            doubtful.update(_doubtful(jobs, analysis.snapshot.facts))
            others.append([job.key for job in jobs])
    # The first job of each alarm comes before the second of any.
    ranked = sorted((place, key) for keys in others for place, key in enumerate(keys[:sample]))
    return doubtful.union(key for _, key in islice(ranked, sample))


def _alarms(analysis: Analysis) -> Iterator[list[Job]]:
    """The jobs of each blocker that rests on both a job's state and its queue's."""
    flow = analysis.snapshot
    for blocker in analysis.verdict.blockers:
        if blocker.needs_person or blocker.cause in ("stalled", "unknown"):
            yield [job for key in blocker.keys if (job := flow.jobs[key]).state in PENDING]


def _doubtful(jobs: list[Job], facts: Facts) -> list[str]:
    """A heartbeat may be a listing's, and a queue may since have been seen with nothing ready."""
    queues = {job.queue: job for job in jobs}
    empty = {queue for queue, job in queues.items() if facts.of(job)[0].ready == 0}
    return [j.key for j in jobs if j.state == "active" or (j.state in READY and j.queue in empty)]


def _read_again(traversal: Traversal, before: dict[str, Job]) -> list[tuple[Job, Job]]:
    """Gives each job that changed, as it was and as it is."""
    traversal.reread(before)
    for key in before.keys() & traversal.unreadable.keys():
        # Past the bound on reads, a stall that could not be confirmed is not claimed.
        if before[key].state == "active" and traversal.unreadable[key].problem == "cap":
            traversal.jobs[key] = traversal.unreadable[key]
    return [(old, new) for key, old in before.items() if (new := traversal.jobs[key]) is not old]
