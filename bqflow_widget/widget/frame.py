"""Puts the ipywidgets forms around the view, and builds each tab when it is first shown."""

import ipywidgets

from bqflow_widget.widget.create.tab import CreateTab
from bqflow_widget.widget.methods.bars import ActionBar, RemedyBar
from bqflow_widget.widget.methods.editor import CorrectionEditor
from bqflow_widget.widget.methods.tab import MethodsTab
from bqflow_widget.widget.parts import set_visible
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import View
from bqflow_widget.widget.whole_flow.card import FlowWriteCard

_FORMS = {"create": CreateTab, "operations": MethodsTab}


def framed(session: Session, view: View) -> ipywidgets.Box:
    """The style sheet places each child by its class. A recording has no forms."""
    grid = ipywidgets.Box([view], _dom_classes=["bqf-grid"])
    if (broker := session.broker) is None:
        return grid

    def add(form: ipywidgets.DOMWidget, place: str) -> ipywidgets.Box:
        grid.children += (ipywidgets.VBox([form], _dom_classes=[place]),)
        return grid.children[-1]

    def show_tool() -> None:
        for tool, slot in slots.items():
            set_visible(slot, tool == session.tool)
        if session.tool in _FORMS and session.tool not in slots:
            slots[session.tool] = add(_FORMS[session.tool](session, broker), "bqf-pane")

    slots: dict[str, ipywidgets.Box] = {}
    if not session.is_offline:
        remedies, card = RemedyBar(session, broker), FlowWriteCard(session, broker)
        card.confirmation.watch(["state"], lambda: remedies.leave_to_card(card.copy))
        add(remedies, "bqf-remedies")
        add(card, "bqf-whole-flow").children += (CorrectionEditor(session, broker),)
        slots["explore"] = add(ActionBar(session, broker), "bqf-actions")
    session.watch(["tool"], show_tool)
    return grid
