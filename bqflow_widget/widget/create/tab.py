"""Shows a `Draft`: an editor, its preview, and a button that adds what the preview shows."""

import ipywidgets

from bqflow_widget.actions.guard import READ_ONLY
from bqflow_widget.api.broker import Broker
from bqflow_widget.creation.created import Created
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.widget import markup
from bqflow_widget.widget.create.draft import Draft
from bqflow_widget.widget.create.editor import JsonEditor
from bqflow_widget.widget.create.from_flow import prefill_from
from bqflow_widget.widget.create.review import Accepted, Rejected, result_html
from bqflow_widget.widget.parts import (
    Form,
    row,
    runner_status,
    saved_html,
    set_class,
    set_visible,
    stack,
)
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html

_FLOWS_OFFERED = 200


class CreateTab(Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self.add_class("bqf-create")
        self.draft = draft = Draft(session, broker)
        self._replacing = False
        choices = [(f"{name} · {one.title}", name) for name, one in draft.templates.items()]
        self.method = ipywidgets.Dropdown(options=choices, description="Method")
        self.method.style.description_width = "initial"
        self.show_python = ipywidgets.Checkbox(description="Show as Python", indent=False)
        self.method.layout.width = self.show_python.layout.width = "auto"
        self.editor = JsonEditor(value=draft.text)
        self.explanation, self.problem, self.preview = (Html() for _ in range(3))
        self.python, self.result, self.note = (Html() for _ in range(3))
        self.roots = ipywidgets.Dropdown(tooltip="The flow to open")
        self.go_to_problem = self.button("Go to the line", self.editor.go_to_fault)
        self.create = self.button("Create", draft.create, button_style="primary")
        self.reset = self.button("Reset to the template", self._reset)
        self.from_flow = self.button("Start from the open flow", lambda: self._copy_flow(broker))
        self.open = self.button("Open the new flow", self._open, button_style="primary")
        self.again = self.button("Prepare another", draft.prepare_another)
        self._problem_row = stack(self.problem, row(self.go_to_problem))
        self._outcome = stack(self.result, row(self.roots, self.open, self.again))
        columns = ipywidgets.HBox([stack(self.editor), stack(self._problem_row, self.preview)])
        self.children = [
            row(self.method, self.explanation),
            self.note,
            columns.add_class("bqf-columns"),
            row(self.create, self.reset, self.from_flow, self.show_python),
            saved_html("" if broker.writable else markup.note(READ_ONLY)),
            runner_status(draft.writer, can_cancel=False),
            self._outcome.add_class("bqf-card").add_class("bqf-opens"),
            self.python,
        ]
        self.editor.observe(self.handler(self._edited), ["value", "too_long"])
        self.method.observe(self.handler(self._choose), "value")
        self.show_python.observe(self.handler(self._draw), "value")
        draft.watch(["outcome"], self._draw_outcome)
        draft.watch(["review", "sent", "before_reset", "note"], self._draw)
        draft.writer.watch(["label"], self._draw)
        session.watch(["prefill"], self._apply_prefill)
        session.watch(["flow"], lambda: set_visible(self.from_flow, session.flow is not None))

    def _copy_flow(self, broker: Broker) -> None:
        if flow := self._session.flow:
            self._session.open_create(prefill_from(flow, broker))

    def _apply_prefill(self) -> None:
        if prefill := self._session.prefill:
            self.method.value = prefill.method
            self.draft.prefill(prefill)
            self._replace_text()

    def _edited(self) -> None:
        if self._replacing:
            return
        if self.editor.too_long:
            self.draft.reject(
                f"The text is longer than the limit of {self.editor.longest:,} characters. "
                f"Save the text to a file, and pass it to broker.{self.draft.method} in a cell."
            )
        else:
            self.draft.edit(self.editor.value)

    def _choose(self) -> None:
        self.draft.choose(self.method.value)
        self._replace_text()

    def _reset(self) -> None:
        self.draft.reset()
        self._replace_text()

    def _replace_text(self) -> None:
        self._replacing = True
        with self.editor.hold_sync():
            self.editor.too_long, self.editor.value = False, self.draft.text
        self._replacing = False

    def _open(self) -> None:
        if self.roots.value is not None:
            self._session.loader.open(self.roots.value)

    def _draw_outcome(self) -> None:
        outcome, roots = self.draft.outcome, []
        if isinstance(outcome, Created):
            names = {job.key: one_line(job.name, 40) for job in outcome.jobs}
            offered = enumerate(outcome.roots[:_FLOWS_OFFERED], 1)
            roots = [(f"{number}. {names[key]}", key) for number, key in offered]
            self.open.description = (
                "Open the existing flow" if outcome.deduplicated else "Open the new flow"
            )
            self.result.value = result_html(outcome, self.draft.sent_at)
        else:
            self.result.value = markup.error(outcome) if outcome else ""
        self.roots.options, self.roots.index = roots, 0 if roots else None
        set_visible(self._outcome, outcome is not None)
        set_visible(self.roots, len(roots) > 1)
        set_visible(self.open, bool(roots))

    def _draw(self) -> None:
        draft, review = self.draft, self.draft.review
        if isinstance(review, Accepted):
            self.preview.value = review.preview
            self.python.value = review.python if self.show_python.value else ""
            self.create.description = f"Create {count(review.jobs, 'job')}"
            self.problem.value, self.editor.fault = "", []
        elif isinstance(review, Rejected):
            self.python.value, self.create.description = "", "Create"
            self.problem.value = markup.note(review.message, kind="error")
            self.editor.fault = list(review.position or ())
        self.explanation.value = markup.muted(draft.templates[draft.method].explanation)
        self.note.value = draft.note and markup.note(draft.note)
        self.create.disabled = not draft.can_create
        was_reset = draft.before_reset is not None
        undo = "Restore my text" if draft.note else "Undo the reset"
        self.reset.description = undo if was_reset else "Reset to the template"
        # The last good picture stays, faded, so that the page does not jump while one types.
        set_class(self.preview, "bqf-create-stale", bool(self.problem.value))
        set_visible(self._problem_row, bool(self.problem.value))
        set_visible(self.go_to_problem, bool(self.editor.fault))
        set_visible(self.again, draft.sent and not draft.writer.busy)
