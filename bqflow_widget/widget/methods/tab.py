"""The Job methods tab."""

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line, title_of
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods.changes import ChangePanel
from bqflow_widget.widget.methods.get_flow import GetFlowPanel
from bqflow_widget.widget.methods.reads import ReadPanel
from bqflow_widget.widget.methods.record import RecordPanel
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.whole_flow.card import FlowButtons

_NO_JOB = "Open a flow and click one of its jobs, to read or change that job here."


class MethodsTab(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._header = Html()
        self.record = RecordPanel(session, broker.record)
        self.reads = ReadPanel(session, broker)
        self.changes = ChangePanel(session, broker)
        self.get_flow = GetFlowPanel(session, broker)
        self._reading = _section("Read this job", self.reads)
        self._changing = _section("Change this job", self.changes)
        self._whole_flow = parts.row(
            parts.saved_html(markup.heading("The whole flow")), FlowButtons(session, broker)
        )
        never = markup.table(
            ["The broker's methods", "Why they are left out"], broker.never_offered
        )
        self.children = [
            self._whole_flow,
            self._header,
            self._reading,
            self._changing,
            _section("Changes made so far", self.record),
            _section("Read a job and its children, as getFlow does", self.get_flow),
            parts.saved_html(markup.folded("Methods that bqflow leaves out, and why", never)),
        ]
        self.changes.confirmation.watch(["state"], self.record.draw)
        session.observe(lambda _: self.record.draw(), "flow_writes")
        session.watch(["flow", "selected", "tool", "outdated"], self._draw)

    def _draw(self) -> None:
        if self._session.tool != "operations":
            return
        job, removed = self._session.job, self._session.removed_job
        parts.set_visible(self._reading, bool(job or removed))
        has_broker = not self._session.is_offline
        parts.set_visible(self._changing, bool(job or removed) and has_broker)
        parts.set_visible(self._whole_flow, self._session.flow is not None and has_broker)
        self.changes.draw(None if self._session.is_gone else job)
        if job:
            self._header.value = _header(job, self._broker)
            self.get_flow.suggest(job)
        else:
            left = removed and f"{named(removed)} has left this flow. Select another job."
            self._header.value = markup.note(left or _NO_JOB)
        self.record.draw()


def _section(title: str, body: ipywidgets.Widget) -> ipywidgets.VBox:
    ruled = {"border_top": "1px solid var(--bqf-border)", "padding": "8px 0 6px"}
    section = ipywidgets.VBox([parts.saved_html(markup.heading(title)), body], layout=ruled)
    return section.add_class("bqf-stack")


def _header(job: Job, broker: Broker) -> Markup:
    where = f" in {one_line(job.queue, 80)} " if job.queue not in ("", title_of(job)) else " "
    name = Markup('<b style="font-size:1.15em">{}</b>').format(markup.text(named(job)))
    obstacle = broker.why_not_writable
    title = markup.tag("p", name, markup.muted(where), markup.state_badge(job.state))
    return title + (markup.note(for_the_widget(obstacle)) if obstacle else Markup())
