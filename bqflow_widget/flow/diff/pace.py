"""Whether a job took notably more or less time than its counterpart, and in which phase."""

from collections import defaultdict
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
        if plain := self._plain_wait(job):
            return {"worker": plain, "running": job.duration or _NO_TIME}
        return own_time(self._timing, job)

    @cached_property
    def longest_wait(self) -> dict[str, timedelta]:
        """For a worker, by queue."""
        longest: defaultdict[str, timedelta] = defaultdict(timedelta)
        for job in self._graph.jobs.values():
            longest[job.queue] = max(longest[job.queue], self.phases(job).get("worker", _NO_TIME))
        return longest

    def _plain_wait(self, job: Job) -> timedelta | None:
        """Most jobs of a large flow are leaves that waited once and ran once."""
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
    before, after = earlier.phases(old), later.phases(new)
    was, now = whole(before), whole(after)
    only_ran_slower = ran and ran.after > ran.before and now < was
    if only_ran_slower or not (before and after and _differ(was, now)):
        return ran
    phase = grew_most(before, after) if now > was else grew_most(after, before)
    if phase == "running" and ran:
        return ran
    # Which of many siblings is last in line is chance, unless the whole line was shorter.
    if phase == "worker":
        wait, line = (after, earlier) if now > was else (before, later)
        queue = old.queue if now > was else new.queue
        if not is_notably_longer(wait.get("worker", _NO_TIME), line.longest_wait[queue]):
            return ran
    return Pace(phase, was, now)


def _differ(one: timedelta, other: timedelta) -> bool:
    return is_notably_longer(max(one, other), min(one, other))
