"""Follows links from job to job, for any kind of broker."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Set
from datetime import timedelta
from functools import cached_property
from itertools import filterfalse

from msgspec.structs import replace

from bqflow_widget.errors import MalformedReply
from bqflow_widget.flow.identity import as_linked, has_taken_id
from bqflow_widget.flow.job import ABSENT, BLOCKED, UNFINISHED, Job
from bqflow_widget.flow.links import BROKEN, odd_links
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.flow.steps import was_blocked_by_its_worker
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.reading import Reader
from bqflow_widget.protocols.task import Task

# A broker releases a waiter a moment after its last dependency, not in the same step.
_PAUSES_BEFORE_REREADS = (0, 0.03, 0.1, 0.25, 0.7)
_JUST_NOW = timedelta(seconds=1.5)


class Traversal:
    def __init__(self, reader: Reader, task: Task, source: Source, max_jobs: int) -> None:
        self._source = source
        self.jobs: dict[str, Job] = {}
        self.capped = False
        self.unsettled: set[str] = set()
        self.unreadable: dict[str, Job] = {}
        """The failed rereads of jobs, which keep their last reading in `jobs`."""
        self.seen_to_complete: Container[str] = ()
        self._before_removal: dict[str, Job] = {}
        self.reader = reader
        self.task = task
        self.max_jobs = max_jobs

    @cached_property
    def source(self) -> Source:
        return self.reader.source(self._source)

    def add_ancestors(self, job: Job) -> None:
        """Ancestors come first, so that a capped flow still has its root."""
        self.jobs[job.key] = job
        while job.parent and job.parent not in self.jobs:
            if not self._room():
                self.capped = True
                return
            job = self._read({job.parent: job})[job.parent]
            self.jobs[job.key] = job
            self.task.report("Finding the root", len(self.jobs))
            if job.problem == "malformed":
                raise MalformedReply(
                    f"The flow's root cannot be found. Its ancestor {named(job)} cannot be used: "
                    f"{job.reason}. Check the broker's version."
                )

    def expand(self, fresh: Iterable[Job]) -> None:
        """Adds these jobs, and all that their links lead to."""
        level = self._admit(fresh)
        while level:
            wanted: dict[str, Job | None] = {}
            for job in level:
                if job.children or job.depends_on or job.parent not in self.jobs:
                    unread = filterfalse(self.jobs.__contains__, self.links(job))
                    wanted.update(dict.fromkeys(unread, job))
            if len(wanted) > self._room():
                self.capped = True
                wanted = dict(list(wanted.items())[: self._room()])
            if not wanted:
                return
            self.task.report("Reading jobs", len(self.jobs), len(self.jobs) + len(wanted))
            found = self._read(wanted)
            level = self._admit(map(found.__getitem__, wanted))

    def links(self, job: Job) -> tuple[str, ...]:
        """The keys to follow from this job."""
        needed = () if job.depends_on == job.children else job.depends_on
        return (*filter(None, [job.parent]), *job.children, *needed)

    def reread(self, keys: Collection[str]) -> dict[str, Job]:
        """Gives the jobs that changed. A job that cannot be read now keeps its last reading."""
        if not keys:
            return {}
        jobs = self.jobs
        ordered = [key for key in jobs if key in keys]
        waiters = {
            key: job
            for job in jobs.values()
            for key in (*job.depends_on, *job.children)
            if key in keys and not (key in jobs and has_taken_id(jobs[key], job))
        }
        if any(jobs[key].state == "missing" and key not in waiters for key in ordered):
            # Without its child, a parent's id would be read as the job that has it now.
            waiters = {job.parent: job for job in jobs.values() if job.parent} | waiters
        found = self._read({key: waiters.get(key) for key in ordered})
        changed = {}
        for key in ordered:
            job = _merged(jobs[key], found[key], key in self.seen_to_complete)
            if job.state == "unavailable" and jobs[key].state != "unavailable":
                self.unsettled.add(key)
                self.unreadable[key] = job
            elif job != jobs[key]:
                changed[key] = job
                if job.state == "missing":
                    self._before_removal.setdefault(key, jobs[key])
        self.expand(changed.values())
        return changed

    def settle(self, near: Collection[str] | None = None) -> None:
        """Jobs are read at different instants, so those that disagree are read again.

        With `near`, only disagreements that involve one of those jobs count.
        """
        confirmed: set[frozenset[str]] = set()
        for pause in (*_PAUSES_BEFORE_REREADS, None):
            if gone := {key for key, job in self.jobs.items() if job.state == "missing"}:
                self._infer_removed_successes()
            conflicts = [
                keys
                for keys in _disagreements(self.jobs, gone)
                if keys not in confirmed and (near is None or not keys.isdisjoint(near))
            ]
            if not conflicts:
                return
            if pause is None:
                self.unsettled.update(*conflicts)
                return
            self.task.sleep(pause)
            changed = self.reread(frozenset().union(*conflicts))
            near = None if near is None else {*near, *changed}
            tries_left = pause != _PAUSES_BEFORE_REREADS[-1]
            confirmed.update(
                keys
                for keys in conflicts
                if keys.isdisjoint(changed) and not (tries_left and self._just_moved(keys))
            )

    def _just_moved(self, keys: Iterable[str]) -> bool:
        """Whether one of these jobs may be about to be released, or to be given its children."""
        now, jobs = self.reader.now(), self.jobs
        for job in (jobs[key] for key in keys):
            if job.state == BLOCKED:
                moves = [jobs[key].finished_at for key in job.depends_on if key in jobs]
                if was_blocked_by_its_worker(job):
                    moves.append(job.timeline[-1].at)
                if any(move and abs(now - move) < _JUST_NOW for move in moves):
                    return True
        return False

    def _infer_removed_successes(self) -> None:
        """A waiter that was released shows that a job which is gone had succeeded.

        Where a parent records its children's ends, that is needed only once it is gone too.
        """
        jobs, hidden = self.jobs, self.source.rules.removal_hides_success
        waiters = [
            job
            for job in jobs.values()
            if job.depends_on and (_was_released(job) if hidden else job.completed_before_removal)
        ]
        for waiter in waiters:
            for key in waiter.depends_on:
                job = jobs.get(key)
                if job and job.state == "missing" and not (job.succeeded or job.has_failed):
                    jobs[key] = _as_success(self._before_removal.get(key, job), job)
                    waiters.append(jobs[key])

    def _read(self, wanted: Mapping[str, Job | None]) -> dict[str, Job]:
        return as_linked(self.reader.read(wanted), wanted)

    def _room(self) -> int:
        return max(0, self.max_jobs - len(self.jobs))

    def _admit(self, fresh: Iterable[Job]) -> list[Job]:
        jobs = {job.key: job for job in fresh}
        if len(jobs) > self._room():
            for key in [key for key in jobs if key not in self.jobs][self._room() :]:
                del jobs[key]
                self.capped = True
        self.jobs.update(jobs)
        return list(jobs.values())


def _was_released(job: Job) -> bool:
    if job.state == "failed":
        return job.started_at is not None and job.attempts > 0
    if job.state in ABSENT:
        return job.succeeded
    return job.state != BLOCKED and not job.pending_failure


def _may_be_stale(needed: Job, waiter: Job) -> bool:
    return needed.state != "unavailable" and waiter.state != "failed" and not waiter.pending_failure


def _merged(old: Job, new: Job, seen_to_complete: bool) -> Job:
    """A job that completed keeps its success and its links after the broker removes it."""
    if new.state != "missing":
        return new
    news = new.succeeded or new.has_failed or seen_to_complete
    if old.state == "missing" and (old.succeeded or not news):
        return old
    new = replace(new, queue=old.queue, name=old.name)
    return _as_success(old, new) if old.succeeded or new.succeeded or seen_to_complete else new


def _as_success(old: Job, gone: Job) -> Job:
    kept = {name: getattr(old, name) for name in ("children", "depends_on", "has_payloads")}
    return replace(gone, **kept, parent=old.parent or gone.parent, completed_before_removal=True)


def _disagreements(jobs: Mapping[str, Job], gone: Set[str]) -> Iterator[frozenset[str]]:
    """Sets of jobs whose readings, taken together, would make an error or a blocker."""
    for link in odd_links(jobs):
        if link.kind in BROKEN:
            yield frozenset((link.parent.key, link.child.key))
    for key, job in jobs.items():
        if gone and job.parent in gone and job.state in UNFINISHED:
            yield frozenset((key,))  # It may have finished, and its parent after it.
        if not job.depends_on and job.state != BLOCKED:
            continue
        unmet = [
            needed
            for needed in map(jobs.get, job.depends_on)
            if needed is None or (needed.state != "completed" and not needed.succeeded)
        ]
        if job.state != BLOCKED:
            # It was released, so these may have finished since they were read.
            yield from (frozenset((key, n.key)) for n in unmet if n and _may_be_stale(n, job))
            continue
        if not unmet:
            yield frozenset((key,))
        for needed in filter(None, unmet):
            if needed.state == "missing" or (needed.state == "failed" and needed.policies):
                yield frozenset((key, needed.key))
