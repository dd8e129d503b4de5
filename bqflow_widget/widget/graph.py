"""Keeps the banner and the canvas in step with the session, and acts on their clicks."""

from collections.abc import Collection, Mapping

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import count
from bqflow_widget.view.cards import card_of
from bqflow_widget.view.folding import Folded, Node
from bqflow_widget.view.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from bqflow_widget.view.styles import STATES
from bqflow_widget.widget.banner import banner_model
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import Json, View


class GraphPanel:
    def __init__(self, session: Session, view: View) -> None:
        self._session, self._view = session, view
        self._drawn: tuple[object, object] = (None, None)
        view.commands(
            select=self._select, show=self._show, open_group=session.open_group, fold=session.fold
        )
        session.observe(self._draw, ["flow", "folded", "selected"])
        self._draw()

    def _select(self, key: str) -> None:
        flow = self._session.flow
        if flow and key in flow.jobs:  # A live flow may have lost it since it was drawn.
            self._session.selected = key

    def _show(self, key: str) -> None:
        with self._session.hold_trait_notifications():
            self._select(key)
            self._session.tool = "explore"
        self._view.tell("look", key=key)

    def _draw(self, _: object = None) -> None:
        session, view = self._session, self._view
        flow, folded = session.flow, session.folded
        if flow is None or folded is None:
            return
        analysis = analysis_of(flow)
        with view.hold_sync():
            if flow is not self._drawn[0]:
                view.banner = banner_model(analysis, session.read_at if session.broker else None)
            if flow is not self._drawn[0] or folded is not self._drawn[1]:
                state = {"opened": session.opened, "can_fold": session.can_fold}
                view.graph = graph_model(analysis, folded) | state
            view.selected = session.selected
        self._drawn = flow, folded


def graph_model(analysis: Analysis, folded: Folded) -> Json:
    jobs, layout = analysis.graph.jobs, lay_out(folded)
    blockers = analysis.verdict.blockers
    holding = {key for blocker in blockers if blocker.needs_person for key in blocker.keys}
    snapshot = analysis.snapshot
    asked = snapshot.start if snapshot.start != snapshot.root else None
    left_out = folded.links_left_out
    return {
        "nodes": [
            _node(node, jobs, holding, asked) | layout.corners[node.id]._asdict()
            for node in folded.nodes
        ],
        "links": [
            route.link._asdict() | {"points": [list(point) for point in route.points]}
            for route in layout.routes
        ],
        "node_size": [NODE_WIDTH, NODE_HEIGHT],
        "size": [layout.width, layout.height],
        "note": f"{count(left_out, 'more link')} not drawn" if left_out else "",
        "legend": [
            look._asdict() for state, look in STATES.items() if state in analysis.verdict.counts
        ],
    }


def _node(node: Node, jobs: Mapping[str, Job], holding: Collection[str], asked: str | None) -> Json:
    card = card_of(node, jobs)
    job = None if node.is_group else jobs[node.id]
    bar: list[list[object]] = []
    if len(card.counts) > 1:
        shares = [(state, 100 * n / len(node.members)) for state, n in card.counts.items()]
        bar = [[STATES[state].tone, round(share, 1)] for state, share in reversed(shares)]
    elif job and job.state == "active" and 0 < job.progress <= 100:
        bar = [[card.tone, job.progress]]
    blocks = any(key in holding for key in node.members)
    return {
        "id": node.id,
        "above": node.above,
        "group": node.is_group,
        "ghost": job is not None and job.state in ABSENT,
        "title": card.title,
        "badge": card.badge,
        "subtitle": card.subtitle,
        "status": card.status,
        "tone": card.tone,
        "description": card.description,
        "mark": "blocker" if blocks else "asked for" if node.id == asked else "",
        "bar": bar,
    }
