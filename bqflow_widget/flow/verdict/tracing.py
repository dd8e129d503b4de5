"""Follows unmet dependencies from a flow's last jobs down to the jobs that wait on nothing."""

from collections import deque
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import BLOCKED, READY, Job
from bqflow_widget.flow.links import holds_up_retry, is_tolerated_failure
from bqflow_widget.flow.steps import children_still_needed
from bqflow_widget.flow.ttl import coming_ttl_end
from bqflow_widget.flow.verdict.expiry import expires_at


class Deadline(NamedTuple):
    """When the broker gives up on a job: by its ttl, or else by deleting it for its age."""

    at: datetime
    job: Job
    by_ttl: bool


class DependencyTrace:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ends: list[Job] = []
        """The jobs that wait for no other, whatever their state: the blockers."""
        self.marked_to_fail: list[Job] = []
        """Jobs that will fail when a worker takes them."""
        self.unread: list[Job] = []
        """Jobs that wait for one that was not read."""
        self.between_steps: set[str] = set()
        """Keys of those in `ends` that can run, but cannot complete before their children do."""
        self.waiter: dict[str, Job | None] = {}
        """For each job that was reached, the job that waits for it."""
        self._deadline_above: dict[str, Deadline] = {}
        self._cycle_of = {key: n for n, keys in enumerate(graph.cycles) for key in keys}
        self._follow()

    def is_held(self, job: Job) -> bool:
        """Whether the job cannot complete until its unmet dependencies succeed."""
        return job.state == BLOCKED or job.key in self.between_steps

    def deadline(self, job: Job) -> Deadline | None:
        """The first of its own ttl, and the deadlines of its waiters, direct or not."""
        end = coming_ttl_end(job, self.graph.snapshot)
        return _first(self._deadline_above.get(job.key), Deadline(end, job, True) if end else None)

    def needed_before_retry(self, job: Job) -> list[str]:
        """A parent that was released early waits for no child, but is retried only after them."""
        jobs = self.graph.jobs
        left = [key for key in job.children if key in jobs and holds_up_retry(jobs[key])]
        return list(dict.fromkeys([*self.graph.unmet(job), *left]))

    def failed_above(self, origin: Job) -> list[Job]:
        """The jobs that failed, or will, because `origin` did: the nearest first."""
        chain = []
        job = self.waiter.get(origin.key)
        while job and (job.state == "failed" or job.pending_failure):
            chain.append(job)
            job = self.waiter[job.key]
        return chain

    def failed_below(self, job: Job) -> list[Job]:
        jobs = self.graph.jobs
        # Within a cycle, no failure began before the others.
        own_cycle = self._cycle_of.get(job.key, -1)
        keys = (key for key in self.graph.unmet(job) if self._cycle_of.get(key) != own_cycle)
        unmet = (jobs[key] for key in keys if key in jobs)
        return [needed for needed in unmet if needed.state == "failed" or needed.pending_failure]

    def _follow(self) -> None:
        graph = self.graph
        # A last job that names a parent has outlived it.
        self._start_from([j for j in graph.last_jobs if not is_tolerated_failure(j, j.parent)])
        # Nothing leads to a cycle that has no job after it.
        self._start_from([graph.jobs[key] for keys in graph.cycles for key in keys])

    def _start_from(self, starts: list[Job]) -> None:
        jobs = self.graph.jobs
        queue = deque(job for job in starts if not job.succeeded and job.key not in self.waiter)
        self.waiter.update(dict.fromkeys(job.key for job in queue))
        while queue:
            job = queue.popleft()
            if not (unmet := self._visit(job)):
                continue
            deadline = self._deadline_below(job)
            if any(key not in jobs for key in unmet):
                self.unread.append(job)
            for key in unmet:
                if key in jobs and key not in self.waiter:
                    self.waiter[key] = job
                    queue.append(jobs[key])
                    if deadline:
                        self._deadline_above[key] = deadline

    def _visit(self, job: Job) -> list[str]:
        """Adds the job to the list for its state, and returns its unmet dependencies."""
        if job.state == "failed":
            if not self.failed_below(job):
                self.ends.append(self._with_auto_retry(job))
        elif job.pending_failure and not self._will_be_tolerated(job):
            self.marked_to_fail.append(job)
        elif job.state != BLOCKED:
            self.ends.append(job)
            if needed := children_still_needed(job, self.graph) if job.depends_on else []:
                self.between_steps.add(job.key)
            return needed
        unmet = self.needed_before_retry(job) if job.state == "failed" else self.graph.unmet(job)
        if job.state == BLOCKED and not unmet and not job.pending_failure:
            self.ends.append(_as_workers_see_it(job))
        return unmet

    def _with_auto_retry(self, job: Job) -> Job:
        """A job that the broker will retry is only backing off, unless it failed its parent."""
        if job.retry_at is None or self.failed_above(job):
            return job
        return replace(job, state="delayed", due_at=job.retry_at)

    def _will_be_tolerated(self, marked: Job) -> bool:
        """Whether its failure, once passed up as far as it goes, holds nobody up."""
        job: Job | None = marked
        while job and job.policies == ("failParentOnFailure",):
            job = self.waiter[job.key]
        if job is None or self.waiter[job.key] is None:
            return False
        # A broker that marks jobs to fail also releases the parent of one that it removes.
        return bool(job.policies) or job.options.get("removeOnFail") is True

    def _deadline_below(self, job: Job) -> Deadline | None:
        deleted = expires_at(job, self.graph.snapshot)
        return _first(self.deadline(job), Deadline(deleted, job, False) if deleted else None)


def _first(one: Deadline | None, other: Deadline | None) -> Deadline | None:
    return other if other and (not one or other.at < one.at) else one


def _as_workers_see_it(job: Job) -> Job:
    """On some storage, a released job reads as blocked again after a retry, promote or delay."""
    moves = [entry.state for entry in job.timeline if entry.state != BLOCKED]
    if moves and job.timeline[0].state == BLOCKED and moves[-1] in (*READY, "delayed"):
        return replace(job, state="delayed" if job.due_at else "waiting")
    return job
