"""The Timeline tab: a Gantt chart of where a flow's time went. It holds no payloads."""

from datetime import timedelta
from heapq import nlargest

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.wording import clock, count, named, one_line, span, title_of
from bqflow_widget.view.folding import Folded
from bqflow_widget.view.time_axis import Axis
from bqflow_widget.view.timing_chart import STYLES, TimingChart
from bqflow_widget.widget.messages import PathStep, Timeline
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

_STEPS_OFFERED = 6


class TimelineTab:
    """Computes nothing while another tab is shown."""

    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self._timing_chart: TimingChart | None = None
        self._zoom: Axis | None = None
        self._opened = session.opened
        self._drawn: tuple[object, ...] = ()
        screen.on(zoom=self._zoom_between, zoom_to=self._zoom_to)
        session.watch(["flow", "folded", "tool"], self._draw)

    def _zoom_between(self, left: float, right: float) -> None:
        if self._timing_chart:
            axis = self._zoom or self._timing_chart.whole
            self._zoom = Axis.between(axis.time(left), axis.time(right))
            self._draw()

    def _zoom_to(self, key: str | None) -> None:
        """Zooms to a job, or with None to the whole flow."""
        if self._timing_chart and (key is None or key in self._timing_chart.analysis.graph.jobs):
            self._zoom = None if key is None else self._timing_chart.around(key)
            self._draw()

    def _draw(self) -> None:
        session = self._session
        if session.tool != "timeline" or session.flow is None or session.folded is None:
            return
        if session.opened != self._opened:
            self._opened, self._zoom = session.opened, None
        analysis = analysis_of(session.flow)
        if self._timing_chart is None or self._timing_chart.analysis is not analysis:
            self._timing_chart = TimingChart(analysis)
        drawn = self._timing_chart, session.folded, self._zoom or self._timing_chart.whole
        if drawn != self._drawn:
            self._screen.show(timeline=_chart(*drawn))
            self._drawn = drawn


def _chart(timing_chart: TimingChart, folded: Folded, axis: Axis) -> Timeline:
    rows = timing_chart.rows(folded, axis)
    used = {bar.kind for row in rows for bar in row.bars}
    return {
        "summary": timing_chart.path.summary,
        "steps": _steps(timing_chart),
        "origin": clock(timing_chart.origin),
        "ticks": axis.ticks(),
        "squeezed": axis.squeezed,
        "zoomed": axis != timing_chart.whole,
        "rows": rows,
        "styles": {kind: style for kind, style in STYLES.items() if kind in used},
    }


def _steps(timing_chart: TimingChart) -> list[PathStep]:
    """The critical path in order. Of a long one, the steps that added the most."""
    jobs, steps = timing_chart.analysis.graph.jobs, timing_chart.path.steps
    places = nlargest(_STEPS_OFFERED, range(len(steps)), key=lambda place: steps[place].share)
    items, previous = [], -1
    for place in [*sorted(places), len(steps)]:
        if skipped := place - previous - 1:
            items.append(PathStep(key=None, label=count(skipped, "other job"), share="", tip=""))
        if place < len(steps):
            step, job = steps[place], jobs[steps[place].key]
            share = f"adds {span(step.share)}" if step.share > timedelta() else ""
            label = one_line(title_of(job), 28)
            items.append(PathStep(key=step.key, label=label, share=share, tip=named(job)))
        previous = place
    return items
