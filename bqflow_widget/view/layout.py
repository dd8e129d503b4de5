"""Places a folded view: columns by dependency depth, and a band of rows for each subtree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bqflow_widget.flow.graph import Edge
from bqflow_widget.view.folding import Folded

NODE_WIDTH, NODE_HEIGHT = 172, 62
COLUMN_GAP, ROW_GAP = 40, 18

# Links that are not part of the tree keep to their own lane, so that they never hide behind it.
_TREE_LANE, _CROSS_LANE, _CROSS_DROP = 13, 24, 16


class Point(NamedTuple):
    x: int
    y: int


class Route(NamedTuple):
    """A link's corners, from the side of its source to the side of its target."""

    link: Edge
    points: Sequence[Point]


class Layout(NamedTuple):
    corners: Mapping[str, Point]
    """The top left corner of each node."""
    routes: Sequence[Route]
    width: int
    height: int


def lay_out(view: Folded) -> Layout:
    columns, rows = _columns(view), _rows(view)
    corners = {
        node.id: Point(
            columns[node.id] * (NODE_WIDTH + COLUMN_GAP), rows[node.id] * (NODE_HEIGHT + ROW_GAP)
        )
        for node in view.nodes
    }
    above = {node.id: node.above for node in view.nodes}
    routes = []
    for link in view.links:
        route = _tree_route if above[link.target] == link.source else _cross_route
        routes.append(Route(link, route(corners[link.source], corners[link.target])))
    width = max(corner.x for corner in corners.values()) + NODE_WIDTH
    height = max(corner.y for corner in corners.values()) + NODE_HEIGHT
    return Layout(corners, routes, width, height)


def _rows(view: Folded) -> dict[str, int]:
    """A node shares its row with the first that hangs from it, so a path reads straight across."""
    rows: dict[str, int] = {}
    row, previous = -1, None
    for node in view.nodes:
        if node.above is None or node.above != previous:
            row += 1
        rows[node.id], previous = row, node.id
    return rows


def _columns(view: Folded) -> dict[str, int]:
    """The longest path to each node. Where arrows run in a circle, the tree's order wins."""
    targets = defaultdict(list)
    awaited = {node.id: 0 for node in view.nodes}
    for source, target, _ in view.links:
        if source != target:
            targets[source].append(target)
            awaited[target] += 1
    columns = dict.fromkeys(awaited, 0)
    placed: set[str] = set()
    ready = [node_id for node_id, number in awaited.items() if not number]
    unplaced = (node.id for node in view.nodes if node.id not in placed)
    while len(placed) < len(columns):
        node_id = ready.pop() if ready else next(unplaced)
        placed.add(node_id)
        for target in targets[node_id]:
            if target not in placed:
                columns[target] = max(columns[target], columns[node_id] + 1)
                awaited[target] -= 1
                if not awaited[target]:
                    ready.append(target)
    return columns


def _tree_route(source: Point, target: Point) -> list[Point]:
    start = Point(source.x + NODE_WIDTH, source.y + NODE_HEIGHT // 2)
    end = Point(target.x, target.y + NODE_HEIGHT // 2)
    if start.y == end.y:
        return [start, end]
    lane = start.x + _TREE_LANE
    return [start, Point(lane, start.y), Point(lane, end.y), end]


def _cross_route(source: Point, target: Point) -> list[Point]:
    """Runs only in the gaps between columns and rows, where no node can be."""
    start = Point(source.x + NODE_WIDTH, source.y + NODE_HEIGHT // 2 + _CROSS_DROP)
    end = Point(target.x, target.y + NODE_HEIGHT // 2 - _CROSS_DROP)
    leaving, arriving = start.x + _CROSS_LANE, end.x - COLUMN_GAP + _CROSS_LANE
    gap = target.y - ROW_GAP // 2
    detour = [] if leaving == arriving else [Point(leaving, gap), Point(arriving, gap)]
    return [start, Point(leaving, start.y), *detour, Point(arriving, end.y), end]
