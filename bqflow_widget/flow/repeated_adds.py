"""What a flow's jobs and links show of adds that were repeated."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.snapshot import DroppedAdds

ONE_ADD = timedelta(milliseconds=250)
"""A client stamps the jobs of one add far less than this apart."""
# FlowProducer makes up such ids. `Queue.add` numbers its jobs, also when it gives them a parent.
is_uuid = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").fullmatch


class Deduplication(NamedTuple):
    id: str
    has_ttl: bool
    replaces: bool
    keeps_last: bool


class Doubling(NamedTuple):
    """A parent that kept its id through several adds, while its children got new ids each time."""

    parent: Job
    adds: int
    extra: Sequence[Job]
    """The children of the later adds, oldest first."""
    is_inferred: bool


def deduplication_of(job: Job) -> Deduplication | None:
    options = job.options
    if key := options.get("uniqueKey"):
        ttl, replace = options.get("deduplicationTtl"), options.get("deduplicationReplace")
        return Deduplication(str(key), bool(ttl), bool(replace), False)
    own = options.get("deduplication") or options.get("debounce")
    if not (isinstance(own, dict) and own.get("id")):
        return None
    ttl, replace, keep_last = (bool(own.get(n)) for n in ("ttl", "replace", "keepLastIfActive"))
    return Deduplication(str(own["id"]), ttl, replace, keep_last)


def doublings(graph: Graph) -> Iterator[Doubling]:
    snapshot = graph.snapshot
    repeats = {each.key: each for each in snapshot.dropped_adds if each.by == "job-id"}
    for parent in _parents(graph):
        repeat = repeats.get(parent.key) or repeats.get(snapshot.root)
        # An id that the client made up is never added twice, but a root's UUID may be chosen.
        is_made_up = parent.key != snapshot.root and is_uuid(parent.id)
        if not is_made_up and (found := _doubling(parent, _children(parent, graph), repeat)):
            yield found


def reused_children(graph: Graph) -> list[Job]:
    """Children that had finished before their parent was added: their own add was dropped."""
    return [
        child
        for parent in _parents(graph)
        if parent.created_at and not parent.deferrals
        for child in map(graph.jobs.get, parent.children)
        if child and child.finished_at and child.finished_at < parent.created_at
        if child.state in FINISHED and child.parent == parent.key and not child.id.isdecimal()
        if child.created_at and child.created_at < parent.created_at - ONE_ADD
    ]


def may_be_doubled(graph: Graph) -> bool:
    """For a reading without the finished jobs, which are needed to tell."""
    root = graph.jobs[graph.snapshot.root]
    if any(each.by == "job-id" for each in graph.snapshot.dropped_adds) or any(doublings(graph)):
        return True
    if not (root.created_at and not root.deferrals and _keeps_first_add(graph)):
        return False
    if root.succeeded:
        return any(map(is_uuid, (key.rpartition(":")[2] for key in root.depends_on)))
    own = _from_flow_producer(root, _children(root, graph))
    return any(_created(child) - root.created_at > 4 * ONE_ADD for child in own)


def _keeps_first_add(graph: Graph) -> bool:
    """Other brokers refuse a flow that repeats an id."""
    return graph.snapshot.source.rules.strands_jobs_by == "reused-id"


def _parents(graph: Graph) -> list[Job]:
    jobs = graph.jobs_to_check if _keeps_first_add(graph) else ()
    return [job for job in jobs if job.children and job.created_at]


def _children(parent: Job, graph: Graph) -> list[Job]:
    return [job for job in map(graph.jobs.get, parent.children) if job and job.created_at]


def _created(job: Job) -> datetime:
    assert job.created_at
    return job.created_at


def _doubling(parent: Job, children: Sequence[Job], repeat: DroppedAdds | None) -> Doubling | None:
    """`repeat` is the broker's record of later adds, if it has one."""
    if parent.deferrals or not children:  # A step job adds children as it goes.
        return None
    if not repeat and max(map(_created, children)) - _created(parent) <= ONE_ADD:
        return None
    own = sorted(_from_flow_producer(parent, children), key=_created)
    first, *later = _by_add(parent, own)
    extra = own[len(first) :]
    if repeat:
        return (
            Doubling(parent, repeat.times + 1, extra, False)
            if later
            else _burst(parent, own, repeat)
        )
    if not (first and later) or any(_shape(each) != _shape(first) for each in later):
        return None
    # One more child, for a parent that still waits, is as likely to be meant.
    is_too_late = parent.ended_at and parent.ended_at < _created(extra[0])
    return Doubling(parent, len(later) + 1, extra, True) if first[1:] or is_too_late else None


def _burst(parent: Job, children: Sequence[Job], repeat: DroppedAdds) -> Doubling | None:
    """Adds in quick succession, as after a double click, show as children that repeat in turn."""
    adds = repeat.times + 1
    size, rest = divmod(len(children), adds)
    if rest or not size or repeat.last_at - _created(parent) > 4 * ONE_ADD:
        return None
    is_in_turn = _created(children[size - 1]) < _created(children[size])
    is_repeated = _shape([*children[:size]] * adds) == _shape(children)
    return Doubling(parent, adds, children[size:], True) if is_in_turn and is_repeated else None


def _from_flow_producer(parent: Job, children: Sequence[Job]) -> list[Job]:
    """Without those that the parent's own handler added."""
    began, ended = parent.started_at, parent.ended_at
    return [
        job
        for job in children
        if is_uuid(job.id)
        if not (began and began <= _created(job) and (not ended or _created(job) <= ended))
    ]


def _by_add(parent: Job, children: Sequence[Job]) -> list[list[Job]]:
    """`children` come oldest first. The first list has those that were added with the parent."""
    adds: list[list[Job]] = [[]]
    for before, job in pairwise([parent, *children]):
        if _created(job) - _created(before) > ONE_ADD:
            adds.append([])
        adds[-1].append(job)
    return adds


def _shape(jobs: Sequence[Job]) -> Counter[tuple[str, str]]:
    return Counter((job.queue, job.name) for job in jobs)
