"""Puts the ipywidgets forms around the view, and builds each tab when it is first shown."""

import ipywidgets

from bqflow_widget.api.links import Tool
from bqflow_widget.widget.create.tab import CreateTab
from bqflow_widget.widget.methods.bars import ActionBar, RemedyBar
from bqflow_widget.widget.methods.tab import MethodsTab
from bqflow_widget.widget.parts import set_visible
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import View

_FORMS = {"create": CreateTab, "operations": MethodsTab}


class Frame:
    """The style sheet places each child of `grid` by its class."""

    def __init__(self, session: Session, view: View) -> None:
        self._session = session
        self._slots: dict[Tool, ipywidgets.Box] = {}
        self.grid = ipywidgets.Box([view], _dom_classes=["bqf-grid"])
        if session.broker:
            self._add(RemedyBar(session, session.broker), "bqf-remedies")
            self._slots["explore"] = self._add(ActionBar(session, session.broker), "bqf-actions")
        session.watch(["tool"], self._show_tool)

    def _add(self, form: ipywidgets.DOMWidget, place: str) -> ipywidgets.Box:
        slot = ipywidgets.VBox([form], _dom_classes=[place])
        self.grid.children = (*self.grid.children, slot)
        return slot

    def _show_tool(self) -> None:
        tool, broker = self._session.tool, self._session.broker
        for other, slot in self._slots.items():
            set_visible(slot, other == tool)
        if broker and tool in _FORMS and tool not in self._slots:
            self._slots[tool] = self._add(_FORMS[tool](self._session, broker), "bqf-pane")
