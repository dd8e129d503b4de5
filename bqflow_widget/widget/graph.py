"""Keeps the banner and the canvas in step with the session, and acts on their clicks."""

from collections.abc import Collection

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import ABSENT
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.view.cards import card_of
from bqflow_widget.view.folding import Folded, Node
from bqflow_widget.view.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from bqflow_widget.view.styles import STATES, Tone
from bqflow_widget.widget.banner import banner_model, early_banner
from bqflow_widget.widget.messages import Graph, GraphLink, GraphNode, Highlight, State
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session


class GraphPanel:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._drawn: tuple[object, object, object] = (None, None, None)
        self._folds = 0
        screen.on(
            select=self._select, show=self._show, open_group=session.open_group, fold=self._fold
        )
        session.watch(["flow", "folded", "selected", "outdated"], self._draw)
        session.loader.early.observe(self._draw_early, "verdict")

    def _draw_early(self, _: object) -> None:
        session, verdict = self._session, self._session.loader.early.verdict
        if session.flow is None:
            self._screen.show(banner=early_banner(verdict) if verdict else None)
        elif verdict:  # The banner and its buttons still belong to the flow on screen.
            session.loader.runner.label += f" ({verdict.status}: {one_line(verdict.headline, 120)})"

    def _select(self, key: str) -> None:
        flow = self._session.flow
        if flow and key in flow.jobs:  # A live flow may have lost it since it was drawn.
            self._session.selected = key

    def _fold(self) -> None:
        self._folds += 1
        self._session.fold()

    def _show(self, key: str) -> None:
        with self._session.hold_trait_notifications():
            self._select(key)
            self._session.tool = "explore"
        self._screen.tell(reveal=key)

    def _draw(self) -> None:
        session = self._session
        flow, folded = session.flow, session.folded
        if flow is None or folded is None:
            return
        analysis = analysis_of(flow)
        changes: State = {"selected": session.selected}
        if flow is not self._drawn[0] or session.outdated != self._drawn[2]:
            is_present = session.broker and not (session.history_flow or session.entry)
            read_at, recorded = session.read_at if is_present else None, session.when(session.entry)
            changes["banner"] = banner_model(analysis, read_at, session.outdated, recorded)
        if flow is not self._drawn[0] or folded is not self._drawn[1]:
            changes["graph"] = _graph(analysis, folded, session, self._folds)
        self._screen.show(**changes)
        self._drawn = flow, folded, session.outdated


def _graph(analysis: Analysis, folded: Folded, session: Session, folds: int) -> Graph:
    layout = lay_out(folded)
    blockers = analysis.verdict.blockers
    blocking = {key for blocker in blockers if blocker.needs_person for key in blocker.keys}
    snapshot = analysis.snapshot
    asked = snapshot.start if snapshot.start != snapshot.root else None
    left_out = folded.links_left_out
    return {
        "opened": session.opened,
        "folds": folds,
        "can_fold": session.can_fold,
        "nodes": [
            _node(node, layout.corners[node.id], analysis, blocking, asked) for node in folded.nodes
        ],
        "links": [
            GraphLink(
                source=link.source,
                target=link.target,
                kind=link.kind,
                points=[(x, y) for x, y in points],
            )
            for link, points in layout.routes
        ],
        "node_size": (NODE_WIDTH, NODE_HEIGHT),
        "size": (layout.width, layout.height),
        "note": f"{count(left_out, 'more link')} not drawn" if left_out else "",
        "legend": [look for state, look in STATES.items() if state in analysis.verdict.counts],
    }


def _node(
    node: Node,
    corner: tuple[float, float],
    analysis: Analysis,
    blocking: Collection[str],
    asked: str | None,
) -> GraphNode:
    jobs = analysis.graph.jobs
    card = card_of(node, jobs)
    job = None if node.is_group else jobs[node.id]
    bar: list[tuple[Tone, float]] = []
    if len(card.counts) > 1:
        shares = [(state, 100 * n / len(node.members)) for state, n in card.counts.items()]
        bar = [(STATES[state].tone, round(share, 1)) for state, share in reversed(shares)]
    elif job and job.state == "active" and 0 < job.progress <= 100:
        bar = [(card.tone, job.progress)]
    highlight: Highlight = "asked for" if node.id == asked else ""
    if any(key in blocking for key in node.members):
        highlight = "blocker"
    elif analysis.tolerated and {
        key in analysis.tolerated for key in node.members if jobs[key].has_failed
    } == {True}:
        highlight = "tolerated"
    return {
        "id": node.id,
        "above": node.above,
        "group": node.is_group,
        "absent": job is not None and job.state in ABSENT,
        "x": corner[0],
        "y": corner[1],
        "title": card.title,
        "badge": card.badge,
        "subtitle": card.subtitle,
        "status": card.status,
        "tone": card.tone,
        "description": card.description,
        "highlight": highlight,
        "bar": bar,
    }
