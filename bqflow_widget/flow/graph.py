"""The links of a snapshot, indexed both ways."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from enum import Enum, auto
from functools import cached_property
from types import MappingProxyType
from typing import Literal, NamedTuple

from bqflow_widget.flow.cycles import find_cycles
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.snapshot import Snapshot

LinkKind = Literal["child", "dependency"]


class Edge(NamedTuple):
    """`child` points from parent to child; `dependency` from prerequisite to waiter."""

    source: str
    target: str
    kind: LinkKind


class SuccessChance(Enum):
    NONE = auto()
    POSSIBLE = auto()
    LIKELY = auto()


class _SuccessEvidence(NamedTuple):
    held_by_others: bool
    likely: bool
    children: frozenset[str]


class Graph:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.jobs: Mapping[str, Job] = snapshot.jobs
        self._success_evidence: dict[str, _SuccessEvidence] = {}

    def over(self, snapshot: Snapshot) -> "Graph":
        """For a snapshot of the same jobs and root, with the indexes that were built so far."""
        graph = copy(self)
        graph.snapshot = snapshot
        return graph

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """One edge for each linked pair, however many times the broker records the link."""
        jobs = self.jobs
        listed = {key: dict.fromkeys(job.children) for key, job in jobs.items() if job.children}
        family = [Edge(key, c, "child") for key, own in listed.items() for c in own if c in jobs]
        others: list[Edge] = []
        for key, job in jobs.items():
            if job.parent and key not in listed.get(job.parent, ()) and job.parent in jobs:
                family.append(Edge(job.parent, key, "child"))
            if job.depends_on and job.depends_on != job.children:
                own = listed.get(key, ())
                others += [
                    Edge(needed, key, "dependency")
                    for needed in dict.fromkeys(job.depends_on)
                    if needed not in own and needed in jobs and jobs[needed].parent != key
                ]
        return (*family, *others)

    @cached_property
    def tree(self) -> Mapping[str, list[str]] | None:
        """Each parent's children, if those are all the links and they lead down from the root.

        Most flows are such trees, and then need no index of their links.
        """
        jobs, root = self.jobs, self.jobs[self.snapshot.root]
        if root.parent in jobs:
            return None
        below: dict[str, list[str]] = {}
        parents = [root]
        for job in parents:
            if job.depends_on != job.children and not set(job.depends_on) <= set(job.children):
                return None
            if job.children:
                keys = below[job.key] = [key for key in dict.fromkeys(job.children) if key in jobs]
                children = [jobs[key] for key in keys]
                if {child.parent for child in children} - {job.key}:
                    return None
                parents += [child for child in children if child.children or child.depends_on]
        return below if 1 + sum(map(len, below.values())) == len(jobs) else None

    @cached_property
    def jobs_to_check(self) -> Sequence[Job]:
        """All but the plain completed leaves, which are most of a large flow and have no fault."""
        return [
            job
            for job in self.jobs.values()
            if job.state != "completed" or job.children or job.depends_on or len(job.policies) > 1
        ]

    def before(self, key: str) -> Sequence[str]:
        """The job's children and its other prerequisites."""
        return (self._before if self.tree is None else self.tree).get(key, ())

    def after(self, key: str) -> Sequence[str]:
        """The job's parent and its other waiters."""
        if self.tree is None:
            return self._after.get(key, ())
        job = self.jobs.get(key)
        return (job.parent,) if job and job.parent and job.parent in self.jobs else ()

    @cached_property
    def last_jobs(self) -> tuple[Job, ...]:
        """The jobs that nothing runs after. Where a cycle leaves none, the root."""
        root = (self.jobs[self.snapshot.root],)
        if self.tree is not None:
            return root
        return tuple(job for key, job in self.jobs.items() if key not in self._after) or root

    @cached_property
    def cycles(self) -> list[tuple[str, ...]]:
        """Groups of jobs that wait for each other."""
        return find_cycles(self._before, self._after) if self.tree is None else []

    def chance_of_success(self, gone: Job, waiter: Job) -> SuccessChance:
        """That a missing job which left no result was removed because it completed."""
        if not self.snapshot.source.rules.removal_hides_success or gone.problem == "not-completed":
            return SuccessChance.NONE
        if waiter.key not in self._success_evidence:
            needed = [self.jobs[key] for key in waiter.depends_on if key in self.jobs]
            self._success_evidence[waiter.key] = _SuccessEvidence(
                held_by_others=any(not j.succeeded and j.state != "missing" for j in needed),
                # Its siblings are being run, or are removed when they complete.
                likely=any(
                    j.state == "active"
                    or j.completed_before_removal
                    or j.options.get("removeOnComplete")
                    for j in (waiter, *needed)
                ),
                children=frozenset(waiter.children),
            )
        evidence = self._success_evidence[waiter.key]
        if not evidence.held_by_others:  # A success would have released the waiter.
            return SuccessChance.NONE
        # Only a child leaves its result behind, and only if it returned one.
        # A restart forgets the results of jobs that were removed.
        if evidence.likely or gone.problem == "restart" or gone.key not in evidence.children:
            return SuccessChance.LIKELY
        return SuccessChance.POSSIBLE

    def unmet(self, job: Job) -> list[str]:
        """What the job depends on that has not succeeded, or was not read."""
        jobs = self.jobs
        return [
            key
            for key in dict.fromkeys(job.depends_on)
            if key not in jobs or not jobs[key].succeeded
        ]

    @cached_property
    def _before(self) -> Mapping[str, list[str]]:
        return _index((later, earlier) for earlier, later in self._in_running_order())

    @cached_property
    def _after(self) -> Mapping[str, list[str]]:
        return _index(self._in_running_order())

    def _in_running_order(self) -> Iterator[tuple[str, str]]:
        for source, target, kind in self.edges:
            yield (target, source) if kind == "child" else (source, target)


def choose_root(jobs: Mapping[str, Job]) -> str:
    """The top parent, or the first step of a chain: the same from whichever member."""

    readable = {key: job for key, job in jobs.items() if job.state not in ABSENT}

    def rank(job: Job) -> tuple[bool, bool, bool, str]:
        follows = any(key in readable for key in job.depends_on)
        return job.parent in jobs, not job.children, follows, job.key

    tops = [job for job in readable.values() if job.parent not in readable]
    return min(tops or readable.values() or jobs.values(), key=rank).key


def connected(
    jobs: Mapping[str, Job], ignoring: Mapping[str, Container[str]] = MappingProxyType({})
) -> Iterator[dict[str, Job]]:
    """The separate flows among these jobs. `ignoring` has, by job, the links that do not count."""
    neighbours: defaultdict[str, list[str]] = defaultdict(list)
    for key, job in jobs.items():
        ignored = ignoring.get(key, ())
        needed = () if job.depends_on == job.children else job.depends_on
        for other in (job.parent, *job.children, *needed):
            if other and other in jobs and other not in ignored:
                neighbours[key].append(other)
                neighbours[other].append(key)
    placed: set[str] = set()
    for first, job in jobs.items():
        if first in placed or job.state in ABSENT:
            continue
        placed.add(first)
        members = [first]
        for key in members:
            for other in neighbours[key]:
                if other not in placed:
                    placed.add(other)
                    members.append(other)
        yield {key: jobs[key] for key in members}


def _index(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    index: defaultdict[str, list[str]] = defaultdict(list)
    for key, value in pairs:
        index[key].append(value)
    return dict(index)
