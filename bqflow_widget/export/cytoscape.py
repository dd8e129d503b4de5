"""Flows in the JSON that cytoscape.js, Cytoscape Desktop and NetworkX read."""

from collections.abc import Iterable
from typing import Any

from bqflow_widget.export.optional import require
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.graph import Edge
from bqflow_widget.flow.wording import one_line
from bqflow_widget.view.cards import card_of
from bqflow_widget.view.folding import Folded, Folding, Node, first_focus
from bqflow_widget.view.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from bqflow_widget.view.styles import LIGHT

_Json = dict[str, Any]

_STYLE: list[_Json] = [
    {
        "selector": "node",
        "style": {
            "shape": "round-rectangle",
            "width": NODE_WIDTH,
            "height": NODE_HEIGHT,
            "border-width": 1,
            "label": "data(label)",
            "font-size": 13,
            "text-valign": "center",
            "text-wrap": "wrap",
            "text-max-width": NODE_WIDTH - 12,
        },
    },
    {"selector": "node[jobs > 1]", "style": {"border-style": "double", "border-width": 4}},
    {
        "selector": "edge",
        "style": {"width": 1.5, "curve-style": "bezier", "target-arrow-shape": "triangle"},
    },
    {"selector": 'edge[kind = "dependency"]', "style": {"line-style": "dashed"}},
    *[
        {
            "selector": f'node[tone = "{tone}"]',
            "style": {"background-color": wash, "border-color": ink, "color": ink},
        }
        for tone, (ink, wash) in LIGHT.items()
    ],
]


def cytoscape_json(analysis: Analysis, *, folded: bool) -> _Json:
    """Every job, or else the folded view with its positions. Neither holds payloads."""
    if folded:
        return _folded(analysis, Folding(analysis.graph, first_focus(analysis)).view)
    nodes = [Node(key, None, members=[key]) for key in analysis.graph.jobs]
    return _document([{"data": _data(node, analysis)} for node in nodes], analysis.graph.edges)


def cytoscape_widget(analysis: Analysis) -> Any:
    package = require("ipycytoscape", extra="cytoscape", needed_by="to_ipycytoscape()")
    widget = package.CytoscapeWidget()
    widget.graph.add_graph_from_json(cytoscape_json(analysis, folded=True)["elements"], True)
    widget.set_style(_STYLE)
    widget.set_layout(name="preset")
    return widget


def _folded(analysis: Analysis, view: Folded) -> _Json:
    corners = lay_out(view).corners
    nodes = [
        {
            "data": _data(node, analysis),
            "position": {
                "x": corners[node.id].x + NODE_WIDTH // 2,
                "y": corners[node.id].y + NODE_HEIGHT // 2,
            },
        }
        for node in view.nodes
    ]
    return _document(nodes, view.links)


def _data(node: Node, analysis: Analysis) -> _Json:
    jobs = analysis.graph.jobs
    card = card_of(node, jobs)
    title = f"{one_line(card.title, 22)} {card.badge}".strip()
    data = {"id": node.id, "value": node.id, "label": f"{title}\n{card.status}", "tone": card.tone}
    if node.is_group:
        return {**data, "name": card.title, "jobs": len(node.members), "counts": dict(card.counts)}
    job = jobs[node.id]
    return {**data, "name": job.label, "jobs": 1, "queue": job.queue, "state": job.state}


def _document(nodes: list[_Json], links: Iterable[Edge]) -> _Json:
    # Edges get no id: any that we chose could be the id of a job.
    edges = [{"data": link._asdict()} for link in links]
    about = {"data": {}, "directed": True, "multigraph": False}
    return {**about, "elements": {"nodes": nodes, "edges": edges}}
