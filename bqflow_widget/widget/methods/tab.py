"""The Job methods tab."""

from typing import Any

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods.changes import ChangePanel
from bqflow_widget.widget.methods.get_flow import GetFlowPanel
from bqflow_widget.widget.methods.reads import ReadPanel
from bqflow_widget.widget.methods.record import RecordPanel
from bqflow_widget.widget.session import Session

_RECORDING = (
    "This is a recording, with no broker to call. To act on its jobs, open the flow with "
    "bq.explore(broker, job_id)."
)
_NO_JOB = "Open a flow and click one of its jobs, to read or change that job here."


class MethodsTab(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.add_class("bqf-stack")
        if session.broker is None:
            self.children = [ipywidgets.HTML(markup.note(_RECORDING))]
            return
        self._session, self._broker = session, session.broker
        self._header = ipywidgets.HTML()
        self.record = RecordPanel(session.broker.record)
        self.reads = ReadPanel(session)
        self.changes = ChangePanel(session, self.record.draw)
        self.get_flow = GetFlowPanel(session)
        self._for_job = [_section("Read", self.reads), _section("Change", self.changes)]
        self.children = [
            self._header,
            *self._for_job,
            _section("Record", self.record),
            _section("Get flow", self.get_flow),
            _section("Never offered", ipywidgets.HTML(_never_offered(session.broker))),
        ]
        session.observe(self._reset, ["opened", "selected"])
        session.observe(self._draw_if_shown, ["flow", "selected", "tool"])
        self._draw()

    def _reset(self, _: Any) -> None:
        self.reads.reset()
        self.changes.reset()

    def _draw_if_shown(self, _: Any) -> None:
        if self._session.tool == "operations":
            self._draw()

    def _draw(self) -> None:
        job = self._session.job
        for section in self._for_job:
            parts.set_visible(section, job is not None)
        self._header.value = _header(job, self._broker) if job else markup.note(_NO_JOB)
        if job:
            self.changes.draw(job)
            self.get_flow.suggest(job)
        self.record.draw()


def _section(title: str, body: ipywidgets.Widget) -> ipywidgets.VBox:
    ruled = {"border_top": "1px solid var(--bqf-border)", "padding": "8px 0 6px"}
    section = ipywidgets.VBox([ipywidgets.HTML(markup.heading(title)), body], layout=ruled)
    return section.add_class("bqf-stack")


def _header(job: Job, broker: Broker) -> Markup:
    where = f" in {one_line(job.queue, 80)} " if job.queue else " "
    name = Markup('<b style="font-size:1.15em">{}</b>').format(markup.text(named(job)))
    obstacle = broker.why_not_writable
    title = markup.tag("p", name, markup.muted(where), markup.state_badge(job.state))
    return title + (markup.note(obstacle) if obstacle else Markup())


def _never_offered(broker: Broker) -> Markup:
    return markup.table(["Official methods", "Why not"], broker.never_offered)
