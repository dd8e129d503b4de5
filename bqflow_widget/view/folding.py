"""Folds a flow of any size into a few nodes, and opens it again in pages."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from typing import NamedTuple

from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.graph import Edge, Graph
from bqflow_widget.flow.job import Job
from bqflow_widget.view.outline import Outline, outline_of
from bqflow_widget.view.styles import STATES, shown_state

SMALL = 30
"""A flow of up to this many jobs shows them all."""
PAGE = 20
MOST_OPENED = 200
"""Past this many opened jobs, the pages that were opened first fold again."""
MOST_CROSS_LINKS = 400

_AT_A_GLANCE = 10
_FEW_SIBLINGS = 4
_LONGEST_OPEN_PATH = 5
_MOST_KINDS = 3
_MOST_FOCUSED = 12
_URGENCY = {state: rank for rank, state in enumerate(STATES)}
_NUMBERS = re.compile(r"\d+")


@dataclass
class Node:
    """One job, whose key is the node's id, or a group of jobs."""

    id: str
    above: str | None
    """The node that it hangs from."""
    is_group: bool = False
    heads: list[str] = field(default_factory=list)
    """The job, or the siblings that a group stands for. Its other members hang from them."""
    members: list[str] = field(default_factory=list)


class Folded(NamedTuple):
    nodes: Sequence[Node]
    """Depth first, top to bottom. Every job is a member of exactly one."""
    links: Sequence[Edge]
    links_left_out: int

    def shows(self, key: str) -> bool:
        """Whether the job has a node of its own."""
        return any(node.id == key and not node.is_group for node in self.nodes)


def first_focus(analysis: Analysis) -> list[str]:
    """The jobs that a first view must show: the worst blockers, and the one asked for."""
    blockers = analysis.verdict.blockers
    alike = blockers[0].keys[1:3] if blockers and blockers[0].needs_person else ()
    return [*[blocker.keys[0] for blocker in blockers[:4]], *alike, analysis.snapshot.start]


class Folding:
    """Remembers which jobs are shown. States play no part in that once it is chosen."""

    def __init__(self, graph: Graph, focus: Iterable[str] = ()) -> None:
        self._graph = graph
        self._outline = outline_of(graph)
        self._first: dict[str, None] = {}
        self._pages: list[list[str]] = []
        self._opened_before: set[str] = set()
        known = (key for key in dict.fromkeys(focus) if key in graph.jobs)
        self._choose_first([*islice(known, _MOST_FOCUSED), graph.snapshot.root])
        self.view = self._fold()

    @property
    def has_opened(self) -> bool:
        return bool(self._pages)

    def update(self, graph: Graph) -> None:
        """Takes a newer reading of the flow, and shows the same jobs."""
        self._graph = graph
        self._outline = outline_of(graph)
        if len(graph.jobs) <= SMALL:
            self._first |= dict.fromkeys(graph.jobs)
        self.view = self._fold()

    def reveal(self, key: str) -> None:
        if key in self._graph.jobs and not self.view.shows(key):
            self._add_page(self._path_to(key, self._shown()))

    def open(self, group_id: str) -> list[str]:
        """Shows the next page of a group, the most urgent first, and gives its keys."""
        group = next((n for n in self.view.nodes if n.id == group_id and n.is_group), None)
        if group is None:
            return []
        page = self._most_urgent(group) if len(group.heads) > 1 else group.members[:PAGE]
        self._add_page(page)
        return page

    def close_pages(self) -> None:
        self._pages.clear()
        self._opened_before.clear()
        self.view = self._fold()

    def _choose_first(self, focus: list[str]) -> None:
        jobs, outline, first = self._graph.jobs, self._outline, self._first
        if len(jobs) > _AT_A_GLANCE:  # Otherwise siblings keep their own order.
            for key in focus:
                first |= dict.fromkeys(self._path_to(key, first))
        if len(jobs) <= SMALL:
            first |= dict.fromkeys(outline.descend(outline.below[None]))
            return
        on_the_way = {upper for key in focus for upper in outline.ancestors(key)}
        for upper in [None, *first]:
            siblings = outline.below.get(upper, ())
            if len(siblings) <= _FEW_SIBLINGS:
                first |= dict.fromkeys(key for key in siblings if key not in on_the_way)

    def _path_to(self, key: str, shown: Mapping[str, object]) -> list[str]:
        """The job and its hidden ancestors, without the middle of a long run."""
        hidden = self._ancestors_outside(shown, key)
        if len(hidden) > _LONGEST_OPEN_PATH:
            top = hidden[-1:] if self._outline.above(hidden[-1]) is None else []
            hidden = [hidden[0], *top]
        return [*reversed(hidden), key]

    def _ancestors_outside(self, keys: Mapping[str, object], key: str) -> list[str]:
        return list(takewhile(lambda upper: upper not in keys, self._outline.ancestors(key)))

    def _most_urgent(self, group: Node) -> list[str]:
        jobs, above = self._graph.jobs, self._outline.above
        urgency = {key: _URGENCY[shown_state(jobs[key])] for key in group.members}
        for key in reversed(group.members):
            if (upper := above(key)) in urgency:
                urgency[upper] = min(urgency[upper], urgency[key])
        seen = self._opened_before  # Pages that folded again must not come straight back.
        return heapq.nsmallest(PAGE, group.heads, key=lambda key: (key in seen, urgency[key]))

    def _add_page(self, keys: list[str]) -> None:
        self._pages.append(keys)
        while sum(map(len, self._pages)) > MOST_OPENED:
            self._opened_before.update(self._pages.pop(0))
        self.view = self._fold()

    def _shown(self) -> dict[str, int]:
        """Each shown job's rank among its siblings: what opens later goes below."""
        keys = dict.fromkeys(chain(self._first, *self._pages))
        return {key: rank for rank, key in enumerate(keys) if key in self._graph.jobs}

    def _fold(self) -> Folded:
        shown, outline = self._shown(), self._outline
        ranks = dict(shown)  # And for a hidden job, the rank of a shown one below it.
        for key, rank in shown.items():
            ranks |= dict.fromkeys(self._ancestors_outside(ranks, key), rank)

        nodes = [Node(key, None, heads=[key], members=[key]) for key in shown]
        for upper in [None, *shown]:
            nodes += self._groups_below(upper, shown, ranks)
        uppers = [outline.above(node.heads[0]) for node in nodes]
        linked = {*uppers, *[end for link in outline.cross_links for end in link[:2]]}
        node_of = {key: node.id for node in nodes for key in node.members if key in linked}
        for node, upper in zip(nodes, uppers, strict=True):
            node.above = None if upper is None else node_of[upper]
        ordered = _depth_first(nodes, ranks)
        links, left_out = _links(outline, node_of, ordered)
        return Folded(ordered, links, left_out)

    def _groups_below(
        self, upper: str | None, shown: Mapping[str, int], ranks: Mapping[str, int]
    ) -> Iterable[Node]:
        jobs = self._graph.jobs
        siblings = self._outline.below.get(upper, [])
        heads: defaultdict[str, list[str]] = defaultdict(list)
        for key, kind in zip(siblings, _kinds([jobs[key] for key in siblings]), strict=True):
            if key not in shown:
                heads[f"run:{key}" if key in ranks else f"group:{kind}:{upper or ''}"].append(key)
        for group_id, keys in heads.items():
            members = self._outline.descend(keys, shown if keys[0] in ranks else ())
            while group_id in jobs:
                group_id = "+" + group_id
            is_group = len(members) > 1  # A group of one would save no room.
            yield Node(group_id if is_group else keys[0], upper, is_group, keys, members)


def name_pattern(name: str) -> str:
    """What "shard-1" and "shard-2" have in common."""
    return _NUMBERS.sub("#", name)


def _kinds(siblings: Sequence[Job]) -> list[int]:
    """Numbers siblings by what they are like, coarsely enough to give only a few kinds."""
    patterns = {name: name_pattern(name) for name in {job.name for job in siblings}}
    for traits in (
        [(job.queue, patterns[job.name]) for job in siblings],
        [(job.queue, "") for job in siblings],
    ):
        numbers = {trait: number for number, trait in enumerate(dict.fromkeys(traits))}
        if len(numbers) <= _MOST_KINDS:
            return [numbers[trait] for trait in traits]
    return [0] * len(siblings)


def _depth_first(nodes: Iterable[Node], ranks: Mapping[str, int]) -> list[Node]:
    last = max(ranks.values(), default=0) + 1
    below: defaultdict[str | None, list[Node]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: ranks.get(node.members[0], last)):
        below[node.above].append(node)
    ordered, stack = [], below[None][::-1]
    while stack:
        ordered.append(node := stack.pop())
        stack += reversed(below[node.id])
    return ordered


def _links(
    outline: Outline, node_of: Mapping[str, str], nodes: Sequence[Node]
) -> tuple[list[Edge], int]:
    hanging = [
        Edge(node.above, node.id, kind)
        for node in nodes
        if node.above is not None
        for kind in dict.fromkeys(map(outline.hangs_by, node.heads))
    ]
    between = dict.fromkeys(
        (node_of[source], node_of[target], kind)
        for source, target, kind in outline.cross_links
        if source == target == node_of[source] or node_of[source] != node_of[target]
    )
    drawn = set(hanging)
    across = [link for link in between if link not in drawn]
    kept = [Edge(*link) for link in across[:MOST_CROSS_LINKS]]
    return hanging + kept, len(across) - len(kept)
