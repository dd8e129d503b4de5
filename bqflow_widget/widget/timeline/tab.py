"""Keeps the Gantt chart in step with the session, and acts on its clicks."""

from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import Charting
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.timeline.model import chart_model


class Gantt(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("timeline.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("timeline.css").read_text(encoding="utf-8")

    chart = traitlets.Dict().tag(sync=True)
    selected = traitlets.Unicode(None, allow_none=True).tag(sync=True)


class TimelineTab(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        self._session = session
        self._charting: Charting | None = None
        self._zoom: Axis | None = None
        self._opened = session.opened
        self._drawn: tuple[object, ...] = ()
        self._gantt = Gantt()
        super().__init__([self._gantt])
        self._gantt.on_msg(self._receive)
        session.observe(self._follow, ["flow", "folded", "selected", "tool"])
        with session.lock:
            self._draw()

    def _follow(self, _: Any) -> None:
        with self._session.handling():
            if self._session.tool == "timeline":
                self._draw()

    def _draw(self) -> None:
        session = self._session
        if session.flow is None or session.folded is None:
            return
        analysis, view = analysis_of(session.flow), session.folded
        if session.opened != self._opened:
            self._opened, self._zoom = session.opened, None
        if self._charting is None or self._charting.analysis is not analysis:
            self._charting = Charting(analysis)
        drawn = (self._charting, view, self._zoom)
        with self._gantt.hold_sync():
            if not self._drawn or any(a is not b for a, b in zip(drawn, self._drawn, strict=True)):
                axis = self._zoom or self._charting.whole
                model = chart_model(self._charting, view, axis)
                self._gantt.chart = {**model, "can_fold": session.can_fold}
                self._drawn = drawn
            self._gantt.selected = session.selected

    def _receive(self, _: Gantt, message: Any, buffers: Any) -> None:
        session = self._session
        with session.handling():
            charting = self._charting
            if charting is None or session.flow is None:
                return
            match message:
                # A live flow may have lost the job since the row was drawn.
                case {"select": str(key)} if key in session.flow.jobs:
                    session.selected = key
                case {"open": str(group_id)}:
                    session.open_group(group_id)
                case {"fold": True}:
                    session.fold()
                case {"zoom": [int() | float() as left, int() | float() as right]}:
                    axis = self._zoom or charting.whole
                    self._zoom = Axis.between(axis.time(left), axis.time(right))
                case {"zoom": "selected"} if session.selected:
                    self._zoom = charting.around(session.selected)
                case {"zoom": "whole"}:
                    self._zoom = None
            self._draw()
