"""A spanning forest of the graph, which folding and layout follow."""

from collections import defaultdict
from collections.abc import Iterator

from bqflow_widget.flow.graph import Graph


class Outline:
    """Each job hangs from its parent, or else from its first prerequisite, or else from None."""

    def __init__(self, graph: Graph) -> None:
        above: dict[str, str | None] = dict.fromkeys(graph.jobs)
        family = set()
        linked = []
        for source, target, kind in graph.edges:  # Child edges come first.
            if above[target] is None and source != target:
                above[target] = source
                linked.append(target)
                if kind == "child":
                    family.add(target)
        _cut_loops(above, family, graph.snapshot.root)

        below: defaultdict[str | None, list[str]] = defaultdict(list)
        below[None] = [key for key, upper in above.items() if upper is None]
        for key in linked:
            if (upper := above[key]) is not None:
                below[upper].append(key)

        self.above = above
        self.below = dict(below)
        self.order = list(below[None])
        """Every job, after the one that it hangs from."""
        for key in self.order:
            if key in below:
                self.order += below[key]

    def ancestors(self, key: str) -> Iterator[str]:
        """Nearest first."""
        upper = self.above[key]
        while upper is not None:
            yield upper
            upper = self.above[upper]


def _cut_loops(above: dict[str, str | None], family: set[str], root: str) -> None:
    """Arrows may run in a circle, even in a healthy flow: a root can wait for a grandchild."""
    reached_from: dict[str, str] = {}
    for start in above:
        key: str | None = start
        while key is not None and key not in reached_from:
            reached_from[key] = start
            key = above[key]
        if key is not None and reached_from[key] == start:
            loop = [key]
            while (upper := above[loop[-1]]) is not None and upper != key:
                loop.append(upper)
            above[min(loop, key=lambda member: (member in family, member != root, member))] = None
