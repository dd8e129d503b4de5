"""The form for `broker.get_flow`."""

from itertools import islice
from threading import Event

from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import count, named, one_line
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.reading.tree import LARGEST_LIMIT, FlowNode, FlowTree
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.fields import number_in, text_box, with_label
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html

_NODES_SHOWN = 500
_CHARACTERS_SHOWN = 300_000
_DEEPEST_INDENT = 20


class GetFlowPanel(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self.runner = session.resources.runner()
        self._id, self._queue = text_box("Job id"), text_box("Queue", placeholder="any")
        span = f"0 to {LARGEST_LIMIT}"
        self._depth, self._children = (
            text_box("Depth", 10, span),
            text_box("Max children", 20, span),
        )
        self._depth.layout.width, self._children.layout.width = "10em", "14em"
        self._suggested = ("", "")
        self._answer = Html().add_class("bqf-opens")
        ask = self.button("Get flow", self._ask)
        fields = parts.row(self._id, self._queue, self._depth, self._children, ask)
        self.children = [fields, parts.runner_status(self.runner), self._answer]

    def suggest(self, job: Job) -> None:
        """Fills in the selected job, unless something else was typed."""
        if (self._id.value, self._queue.value) == self._suggested:
            self._id.value, self._queue.value = self._suggested = job.id, job.queue

    def _ask(self) -> None:
        job_id, queue = self._id.value, self._queue.value.strip() or None
        depth, children = self._depth.value, self._children.value
        label = f"Reading {one_line(job_id, 60)}"

        def read(progress: OnProgress, cancel: Event) -> Markup:
            limits = number_in(depth, "depth"), number_in(children, "max_children")
            tree, entry = self._session.read(
                lambda: self._broker.get_flow(
                    job_id, queue, *limits, progress=progress, cancel=cancel
                )
            )
            when = markup.muted(self._session.when(entry)) if entry else Markup()
            return when + _described(tree)

        def failed(error: Exception) -> None:
            error = with_label(error, {"depth": "Depth", "max_children": "Max children"})
            self._answer.value = markup.note(f"{label} failed. {explain(error)}", kind="error")

        self.runner.start(label, read, lambda html: setattr(self._answer, "value", html), failed)


def _described(tree: FlowTree) -> Markup:
    limits = f"depth={tree.depth}, max_children={tree.max_children}"
    line = python_line.shown(f"broker.get_flow({tree.job_id!r}, {tree.queue!r}, {limits})")
    title = markup.heading(tree.target)
    if tree.root is None:
        states = markup.note(markup.tag("b", "Not found. "), tree.reason, kind="warning")
    else:
        nodes = list(tree.walk())
        rows = [_row(depth, node) for depth, node in islice(nodes, _NODES_SHOWN)]
        if len(nodes) > _NODES_SHOWN:
            rows.append(markup.muted(f"and {count(len(nodes) - _NODES_SHOWN, 'more job')}"))
        scrolling = Markup('<div style="max-height:24em;overflow:auto" tabindex="0">{}</div>')
        states = scrolling.format(Markup().join(rows))
    raw = markup.json_block(tree.to_json(), _CHARACTERS_SHOWN)
    both = [markup.tag("div", states), markup.tag("div", raw)]
    return title + markup.tag("div", *both, classes="bqf-columns") + line


def _row(depth: int, node: FlowNode) -> Markup:
    job = node.job
    omitted = f", {node.omitted:,} of its children not read" if node.omitted else ""
    where = f" in {one_line(job.queue, 60)}" if job.queue else ""
    return Markup('<div style="padding:2px 0 2px {}em">{} {}{}</div>').format(
        1.5 * min(depth, _DEEPEST_INDENT),
        markup.state_badge(job.state),
        markup.text(named(job)),
        markup.muted(where + omitted),
    )
