"""Whether failures fall on one worker, or one deploy, while others succeed at the same work."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, one_line

_BY_CHANCE = 0.05
_REPLICA = re.compile(r"(?<=[-_.:#@/])[^-_.:#@/]+$")


class SuspectWorker(NamedTuple):
    name: str
    """A worker's, or what the names of a deploy's workers begin with."""
    is_deploy: bool
    failed: int
    completed: int
    completed_elsewhere: int

    @property
    def words(self) -> str:
        name = one_line(self.name, 60)
        return f"workers {name + '*'!r}" if self.is_deploy else f"worker {name!r}"

    @property
    def evidence(self) -> str:
        own = f"{self.completed:,}" if self.completed else "none"
        return (
            f"In this flow and queue, {self.words} failed {count(self.failed, 'job')} and "
            f"completed {own}. Other workers completed {self.completed_elsewhere:,}."
        )


class WorkerResults:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def suspect(self, failed: Sequence[Job]) -> SuspectWorker | None:
        """None unless chance would seldom have put all these failures there."""
        names = {job.worker or "" for job in failed}
        if len(failed) < 2 or "" in names or len({job.queue for job in failed}) > 1:
            return None
        is_deploy = len(names) > 1

        def unit(worker: str) -> str:
            return _REPLICA.sub("", worker) if is_deploy else worker

        name, *others = {unit(worker) for worker in names}
        if others:
            return None
        completed: Counter[str] = Counter()
        for worker, number in self._completed[failed[0].queue].items():
            completed[unit(worker)] += number
        here = completed.pop(name, 0)
        elsewhere = completed.total()
        ran_here = here + len(failed)
        chance = prod((ran_here - n) / (ran_here + elsewhere - n) for n in range(len(failed)))
        # Any of the others could as well have been the one.
        if not elsewhere or chance * len(completed) > _BY_CHANCE:
            return None
        return SuspectWorker(name, is_deploy, len(failed), here, elsewhere)

    @cached_property
    def _completed(self) -> defaultdict[str, Counter[str]]:
        by_queue: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for job in self._graph.jobs.values():
            if job.worker and job.state == "completed":
                by_queue[job.queue][job.worker] += 1
        return by_queue
