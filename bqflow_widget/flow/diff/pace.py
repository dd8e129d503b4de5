"""Whether a job took notably more or less time than its counterpart, and in which phase."""

from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.timing.own_time import (
    OwnPhase,
    OwnTime,
    grew_most,
    is_notably_longer,
    own_time,
    whole,
)
from bqflow_widget.flow.timing.phases import Timing

_NO_TIME = timedelta()


class Pace(NamedTuple):
    phase: OwnPhase
    """The one that changed the most."""
    before: timedelta
    after: timedelta
    """The job's whole time, or that of its last attempt if only the running time changed."""


class RunTimes:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._timing = graph, Timing(graph)

    def phases(self, job: Job) -> OwnTime:
        return own_time(self._timing, job)

    def is_long_wait(self, wait: timedelta, queue: str) -> bool:
        """The place in line is chance, so a wait must outlast every one of this run."""
        return is_notably_longer(wait, self._longest_waits.get(queue, _NO_TIME))

    @cached_property
    def plain_waits(self) -> dict[str, timedelta]:
        """By key. Most jobs of a large flow are leaves that waited once and ran once."""
        waits = ((key, self._plain_wait(job)) for key, job in self._graph.jobs.items())
        return {key: wait for key, wait in waits if wait is not None}

    @cached_property
    def _longest_waits(self) -> dict[str, timedelta]:
        longest: dict[str, timedelta] = {}
        for key, job in self._graph.jobs.items():
            if (wait := self.plain_waits.get(key)) is None:
                wait = self.phases(job).get("worker", _NO_TIME)
            if wait > longest.get(job.queue, _NO_TIME):
                longest[job.queue] = wait
        return longest

    def _plain_wait(self, job: Job) -> timedelta | None:
        created, started = job.created_at, job.started_at
        if job.state != "completed" or not (created and started) or len(job.timeline) > 3:
            return None
        is_held = (job.due_at and job.due_at > created) or job.options.get("delay")
        if is_held or job.attempts or job.deferrals or self._graph.before(job.key):
            return None
        return max(started - created, _NO_TIME)


def running_pace(old: Job, new: Job) -> Pace | None:
    before, after = old.duration, new.duration
    if before is None or after is None or not _differ(before, after):
        return None
    return Pace("running", before, after)


def whole_pace(old: Job, new: Job, earlier: RunTimes, later: RunTimes) -> Pace | None:
    """Of two completed jobs. Losing time anywhere is more news than gaining it elsewhere."""
    ran = running_pace(old, new)
    waited, waits = earlier.plain_waits.get(old.key), later.plain_waits.get(new.key)
    if (
        waited is not None
        and waits is not None
        and not (earlier.is_long_wait(waits, old.queue) or later.is_long_wait(waited, new.queue))
    ):
        return ran
    before, after = earlier.phases(old), later.phases(new)
    was, now = whole(before), whole(after)
    only_ran_slower = ran and ran.after > ran.before and now < was
    if only_ran_slower or not (before and after and _differ(was, now)):
        return ran
    phase = grew_most(before, after) if now > was else grew_most(after, before)
    if phase == "running" and ran:
        return ran
    longer, other, queue = (after, earlier, old.queue) if now > was else (before, later, new.queue)
    if phase == "worker" and not other.is_long_wait(longer[phase], queue):
        return ran
    return Pace(phase, was, now)


def _differ(one: timedelta, other: timedelta) -> bool:
    return is_notably_longer(max(one, other), min(one, other))
