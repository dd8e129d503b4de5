"""An editor, a preview that follows it, and a button that adds what the preview shows."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets

from bqflow_widget.actions.guard import READ_ONLY
from bqflow_widget.creation.created import Created
from bqflow_widget.creation.document import as_json
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.templates import TEMPLATES
from bqflow_widget.errors import ActionRefused, AuthError, BrokerUnavailable, InvalidInput
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.task import Task
from bqflow_widget.widget import markup
from bqflow_widget.widget.create.editor import JsonEditor
from bqflow_widget.widget.create.review import Accepted, Rejected, result_html, review
from bqflow_widget.widget.parts import RunnerStatus, set_visible
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session

if TYPE_CHECKING:
    from bqflow_widget.api.broker import Broker

_TYPING_PAUSE = 0.25
_FLOWS_OFFERED = 200
_RECORDING = "This is a recording, with no broker to add flows to. Use bq.explore(broker)."


class CreateTab(ipywidgets.VBox):  # type: ignore[misc]
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.add_class("bqf-create")
        self.add_class("bqf-stack")
        if session.broker is None:
            self.children = [ipywidgets.HTML(markup.note(_RECORDING))]
            return
        self._session = session
        self._broker: Broker = session.broker
        self.checker, self.writer = session.runner(), session.runner()
        self._drafts: dict[Method, str] = {}
        self._replaced: str | None = None
        """What was typed before the template took its place."""
        self._accepted: Accepted | None = None
        """The text now in the editor, once its preview is on show."""
        self._spent = False
        """This text was sent. A second click must not add it twice."""
        self._build()
        self.editor.observe(self._handler(self._edited), ["value", "too_long"])
        self.method.observe(self._switch, "value")
        self.show_python.observe(self._handler(self._draw), "value")
        self.writer.observe(lambda _: self._draw(), "label")
        self._explain_method()
        self._check(pause=0)

    def _build(self) -> None:
        choices = [(f"{name} · {template.title}", name) for name, template in TEMPLATES.items()]
        self.method = ipywidgets.Dropdown(options=choices, description="Method")
        self.method.style.description_width = "initial"
        self.method.layout.width = "auto"
        self.explanation = ipywidgets.HTML()
        self.editor = JsonEditor(value=self._template)
        self.problem = ipywidgets.HTML()
        self.go_to_problem = self._button("Go to the line", self.editor.go_to_fault)
        self.create = self._button("Create", self._create, "primary")
        self.reset = self._button("Reset to the template", self._reset)
        self.show_python = ipywidgets.Checkbox(description="Show as Python", indent=False)
        self.show_python.layout.width = "auto"
        self.python = ipywidgets.HTML()
        self.preview = ipywidgets.HTML()
        self.result = ipywidgets.HTML()
        self.roots = ipywidgets.Dropdown(tooltip="The flow to open")
        self.open = self._button("Open the new flow", self._open, "primary")
        self.again = self._button("Prepare another", self._rearm)
        self._problem_row = _box("bqf-stack", self.problem, _box("bqf-row", self.go_to_problem))
        self._outcome = _box(
            "bqf-stack", self.result, _box("bqf-row", self.roots, self.open, self.again)
        )
        self._outcome.add_class("bqf-card")
        notice = [] if self._broker.writable else [ipywidgets.HTML(markup.note(READ_ONLY))]
        self.children = [
            _box("bqf-row", self.method, self.explanation),
            _box(
                "bqf-columns",
                _box("bqf-stack", self.editor),
                _box("bqf-stack", self._problem_row, self.preview),
            ),
            _box("bqf-row", self.create, self.reset, self.show_python),
            *notice,
            RunnerStatus(self.writer, can_cancel=False),
            self._outcome,
            self.python,
        ]

    @property
    def _template(self) -> str:
        return as_json(TEMPLATES[self.method.value].document)

    def _switch(self, change: Any) -> None:
        with self._session.handling():
            self._drafts[change.old] = self.editor.value
            self._explain_method()
            self._replace_text(self._drafts.get(change.new, self._template))

    def _explain_method(self) -> None:
        self.explanation.value = markup.muted(TEMPLATES[self.method.value].explanation)

    def _reset(self) -> None:
        typed, undone = self.editor.value, self._replaced
        self._replace_text(self._template if undone is None else undone)
        self._replaced = typed if undone is None else None
        self._draw()

    def _replace_text(self, text: str) -> None:
        with self.editor.hold_sync():
            self.editor.too_long, self.editor.value = False, text
        self._edited(pause=0)

    def _edited(self, pause: float = _TYPING_PAUSE) -> None:
        self._replaced, self._spent = None, False
        self._check(pause)

    def _check(self, pause: float) -> None:
        """The pause also lets keystrokes that queued behind a busy kernel overtake a click."""
        method, text, too_long = self.method.value, self.editor.value, self.editor.too_long

        def work(_: object, cancel: threading.Event) -> Accepted | Rejected:
            Task(cancel=cancel).sleep(pause)
            if too_long:
                return Rejected(
                    f"The editor takes {self.editor.longest:,} characters at most. "
                    f"Save the text to a file, and pass it to broker.{method} in a cell."
                )
            return review(self._broker, method, text)

        self._accepted = None
        self._draw()
        self.checker.start(
            "Checking", work, self._checked, lambda error: self._checked(Rejected(explain(error)))
        )

    def _checked(self, outcome: Accepted | Rejected) -> None:
        if isinstance(outcome, Accepted):
            self._accepted = outcome
            self.preview.value = outcome.preview
            self.create.description = f"Create {count(outcome.jobs, 'job')}"
            self.problem.value, self.editor.fault = "", []
        else:
            self.create.description = "Create"
            self.problem.value = markup.note(outcome.message, kind="error")
            self.editor.fault = list(outcome.position or ())
            self.python.value = ""
        self._draw()

    def _create(self) -> None:
        accepted = self._accepted
        if accepted is None or self._spent or self.writer.busy:
            return
        add = getattr(self._broker, accepted.method)
        self._spent = True
        self.result.value, self.roots.options = "", ()
        self.writer.start(
            f"Creating {count(accepted.jobs, 'job')}",
            lambda progress, cancel: add(*accepted.arguments),
            self._created,
            self._failed,
        )

    def _created(self, created: Created) -> None:
        names = {job.key: job.name for job in created.jobs}
        self.roots.options = [
            (f"{number}. {one_line(names[key], 40)}", key)
            for number, key in enumerate(created.roots[:_FLOWS_OFFERED], 1)
        ]
        self.roots.index = 0
        self.result.value = result_html(created)

    def _failed(self, error: Exception) -> None:
        if isinstance(error, ActionRefused | InvalidInput | BrokerUnavailable | AuthError):
            self._spent = False
        self.result.value = markup.note(explain(error), kind="error")

    def _rearm(self) -> None:
        self._spent = False
        self.result.value, self.roots.options = "", ()
        self._draw()

    def _open(self) -> None:
        if self.roots.value is not None:
            self._session.open(self.roots.value)

    def _draw(self) -> None:
        busy, faulty = self.writer.busy, bool(self.problem.value)
        ready = self._accepted is not None and self._broker.writable
        self.create.disabled = not ready or busy or self._spent
        self.reset.description = (
            "Reset to the template" if self._replaced is None else "Undo the reset"
        )
        if self._accepted and self.show_python.value:
            self.python.value = self._accepted.python
        # The last good picture stays, faded, so that the page does not jump while one types.
        (self.preview.add_class if faulty else self.preview.remove_class)("bqf-create-stale")
        set_visible(self._problem_row, faulty)
        set_visible(self.go_to_problem, bool(self.editor.fault))
        set_visible(self.python, self.show_python.value and not faulty)
        set_visible(self._outcome, bool(self.result.value))
        set_visible(self.roots, len(self.roots.options) > 1)
        set_visible(self.open, bool(self.roots.options))
        set_visible(self.again, self._spent and not busy)

    def _button(self, words: str, act: Callable[[], None], style: str = "") -> ipywidgets.Button:
        button = ipywidgets.Button(description=words, button_style=style)
        button.on_click(self._handler(act))
        return button

    def _handler(self, act: Callable[[], None]) -> Callable[[Any], None]:
        def handle(_: Any) -> None:
            with self._session.handling():
                act()

        return handle


def _box(kind: str, *children: ipywidgets.Widget) -> ipywidgets.Box:
    box = ipywidgets.VBox(children) if kind == "bqf-stack" else ipywidgets.HBox(children)
    box.add_class(kind)
    return box
