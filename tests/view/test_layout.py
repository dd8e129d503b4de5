from itertools import combinations, pairwise

from hypothesis import given

from bqflow_widget.flow.graph import Graph
from bqflow_widget.view.folding import Folding
from bqflow_widget.view.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from tests.support.shapes import graphs, snapshot_of


def opened(graph):
    folding = Folding(graph, [graph.snapshot.start])
    for node in folding.view.nodes[:4]:
        folding.open(node.id)
    return folding.view


def boxes_of(route):
    return [
        (min(a.x, b.x), min(a.y, b.y), max(a.x, b.x), max(a.y, b.y))
        for a, b in pairwise(route.points)
    ]


def touch(one, other):
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]


@given(graphs())
def test_the_layout_is_deterministic_and_nothing_covers_a_node(graph):
    layout = lay_out(opened(graph))
    assert layout == lay_out(opened(Graph(graph.snapshot.model_copy(deep=True))))
    nodes = [
        (x + 1, y + 1, x + NODE_WIDTH - 1, y + NODE_HEIGHT - 1) for x, y in layout.corners.values()
    ]
    assert not any(touch(*pair) for pair in combinations(nodes, 2))
    lines = {box for route in layout.routes for box in boxes_of(route)}
    assert not any(touch(line, node) for line in lines for node in nodes)


@given(graphs(trees=True))
def test_a_tree_runs_left_to_right_with_no_crossing(graph):
    layout = lay_out(opened(graph))
    assert layout.corners[next(iter(graph.jobs))] == (0, 0)
    assert all(route.points[0].x < route.points[-1].x for route in layout.routes)
    for one, other in combinations(layout.routes, 2):
        if one.link.source != other.link.source:
            assert not any(touch(a, b) for a in boxes_of(one) for b in boxes_of(other))


def test_a_job_stands_right_of_the_sibling_that_it_waits_for():
    parents = {"order": None, "charge": "order", "ship": "order", "notify": "order"}
    corners = lay_out(opened(Graph(snapshot_of(parents, {"notify": ["charge"]})))).corners
    assert corners["order"].x < corners["charge"].x == corners["ship"].x < corners["notify"].x


def test_a_root_that_waits_for_its_grandchild_stays_on_the_left():
    graph = Graph(snapshot_of({"top": None, "mid": "top", "leaf": "mid"}, {"top": ["leaf"]}))
    corners = lay_out(opened(graph)).corners
    assert corners["top"].x < corners["mid"].x < corners["leaf"].x
