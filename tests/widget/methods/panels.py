"""Drives a form on a bare session, by the labels that a user sees."""

import html
import re
from contextlib import ExitStack, closing

import ipywidgets
import pytest
from ipywidgets.widgets.widget_description import DescriptionWidget

from bqflow_widget.widget.parts import close_tree
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html, TextBox
from tests.support.bunqueue import eventually


class Panel:
    def __init__(self, widget, session):
        self.widget, self.session = widget, session

    def shown(self, kind):
        pending = [self.widget]
        for widget in pending:
            if widget.layout is not None and widget.layout.display != "none":
                pending += getattr(widget, "children", ())
                if isinstance(widget, kind):
                    yield widget

    @property
    def markup(self):
        with self.session.lock:
            return "\n".join(part.value for part in self.shown((ipywidgets.HTML, Html)))

    @property
    def text(self):
        return html.unescape(re.sub("<[^>]*>", "", self.markup))

    @property
    def buttons(self):
        with self.session.lock:
            return {button.description: button for button in self.shown(ipywidgets.Button)}

    def click(self, label):
        button = eventually(lambda: self.buttons.get(label))
        assert not button.disabled, button.tooltip
        button.click()
        return button

    def field(self, label):
        def found():
            with self.session.lock:
                boxes = self.shown((TextBox, DescriptionWidget))
                return next((box for box in boxes if box.description == label), None)

        return eventually(found)

    def says(self, words):
        eventually(lambda: words in self.text)


@pytest.fixture
def panel():
    with ExitStack() as stack:

        def opened(kind, broker, job_id=None):
            flow = broker.flow(job_id) if job_id else None
            session = stack.enter_context(closing(Session(broker, flow)))
            session.tool = "operations"
            if job_id:
                session.selected = job_id
            widget = kind(session, broker)
            stack.callback(close_tree, widget)
            return Panel(widget, session)

        yield opened
