"""A spanning forest of the graph, which folding and layout follow."""

from collections.abc import Container, Iterable, Iterator
from weakref import WeakKeyDictionary

from bqflow_widget.flow.graph import Edge, Graph, LinkKind


class Outline:
    """Each job hangs from its parent, or else from its first prerequisite, or else from None."""

    def __init__(self, graph: Graph) -> None:
        self.cross_links: list[Edge] = []
        self.below: dict[str | None, list[str]] = {}
        self._jobs = graph.jobs
        self._is_tree = graph.tree is not None
        self._link_to: dict[str, Edge] = {}
        if graph.tree is None:
            self._span(graph)
        else:
            self.below.update([*graph.tree.items(), (None, [graph.snapshot.root])])

    def above(self, key: str) -> str | None:
        if self._is_tree:
            parent = self._jobs[key].parent
            return parent if parent in self._jobs else None
        link = self._link_to.get(key)
        return link.source if link else None

    def hangs_by(self, key: str) -> LinkKind:
        return "child" if self._is_tree else self._link_to[key].kind

    def ancestors(self, key: str) -> Iterator[str]:
        """Nearest first."""
        while (upper := self.above(key)) is not None:
            yield (key := upper)

    def descend(self, tops: Iterable[str], avoid: Container[str] = ()) -> list[str]:
        """These jobs and all that hang from them, level by level."""
        keys, below = list(tops), self.below
        for key in keys:
            if lower := below.get(key):
                keys += [one for one in lower if one not in avoid] if avoid else lower
        return keys

    def _span(self, graph: Graph) -> None:
        below, link_to = self.below, self._link_to
        for edge in graph.edges:  # Child edges come first.
            if edge.source != edge.target and link_to.setdefault(edge.target, edge) is edge:
                below.setdefault(edge.source, []).append(edge.target)
            else:
                self.cross_links.append(edge)
        below[None] = [key for key in graph.jobs if key not in link_to]
        reached = self.descend(below[None])
        if len(reached) < len(graph.jobs):
            self._cut_loops(graph, set(reached))

    def _cut_loops(self, graph: Graph, reached: set[str]) -> None:
        """Arrows may run in a circle, even in a healthy flow: a root can wait for a grandchild."""

        def cut_order(link: Edge) -> tuple[bool, bool, str]:
            return link.kind == "child", link.target != graph.snapshot.root, link.target

        for key in graph.jobs:
            if key in reached:
                continue
            climbed: dict[str, Edge] = {}
            while key not in climbed:
                climbed[key] = self._link_to[key]
                key = climbed[key].source
            loop = list(climbed.values())[list(climbed).index(key) :]
            cut = self._link_to.pop(min(loop, key=cut_order).target)
            self.cross_links.append(cut)
            self.below[cut.source].remove(cut.target)
            self.below[None].append(cut.target)
            reached.update(self.descend([cut.target]))


_outlines: WeakKeyDictionary[Graph, Outline] = WeakKeyDictionary()


def outline_of(graph: Graph) -> Outline:
    """Made once for each graph, since the canvas and its picture both fold it."""
    if graph not in _outlines:
        _outlines[graph] = Outline(graph)
    return _outlines[graph]
