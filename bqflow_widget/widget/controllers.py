"""An explorer without its widgets: the controller of each panel, on one session and one screen."""

from typing import Any

from bqflow_widget.widget.after_writes import AfterWrites
from bqflow_widget.widget.copying import MarkdownCopy
from bqflow_widget.widget.entries_panel import EntriesPanel
from bqflow_widget.widget.factors.panel import FactorsPanel
from bqflow_widget.widget.fallback import Fallback
from bqflow_widget.widget.flows_tab import FlowsTab
from bqflow_widget.widget.graph import GraphPanel
from bqflow_widget.widget.graph_search import answer_searches
from bqflow_widget.widget.history_panel import HistoryPanel
from bqflow_widget.widget.inspector import Inspector
from bqflow_widget.widget.live import Live
from bqflow_widget.widget.matches import Matches
from bqflow_widget.widget.overview.tab import OverviewTab
from bqflow_widget.widget.scanning import ScanningTab
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.timeline import TimelineTab
from bqflow_widget.widget.toolbar import Toolbar


class Controllers:
    def __init__(self, session: Session) -> None:
        self.screen = screen = Screen(session)
        TimelineTab(session, screen)  # First, so that its chart arrives before its tab opens.
        self.toolbar = Toolbar(session, screen)
        self.matches = Matches(session, screen, self.toolbar)
        GraphPanel(session, screen)
        answer_searches(session, screen)
        Inspector(session, screen)
        Live(session, screen)
        self.after_writes = AfterWrites(session)
        source = session.broker or session.history
        self.flows = FlowsTab(session, screen, source) if source else None
        broker = session.broker
        self.overview = OverviewTab(session, screen, broker) if broker else None
        FactorsPanel(session, screen, self.overview)
        self.history = HistoryPanel(session, screen, session.history) if session.history else None
        self.entries: EntriesPanel | None = None
        if session.plays_back and session.recorder and self.flows and self.overview:
            self.entries = EntriesPanel(
                session, screen, session.recorder, self.matches, self.flows, self.overview
            )
        self.scans: list[ScanningTab[Any]] = [tab for tab in (self.overview, self.flows) if tab]
        self.fallback = Fallback(session, screen, self.scans)
        MarkdownCopy(session, screen)
