"""Every method that changes the selected job, with the reason beside those that cannot now."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.confirmation import Confirmation
from bqflow_widget.widget.methods.fields import input_for
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session


class ChangePanel(ipywidgets.HBox):  # type: ignore[misc]
    def __init__(self, session: Session, settled: Callable[[], object]) -> None:
        self._session = session
        self._reader = session.runner()
        self._rows = {action: self._row(action) for action in ACTIONS}
        self._form = ipywidgets.VBox().add_class("bqf-stack").add_class("bqf-card")
        self.confirmation = Confirmation(session, settled)
        listing = ipywidgets.VBox(list(self._rows.values())).add_class("bqf-stack")
        side = [parts.RunnerStatus(self._reader), self._form, self.confirmation]
        super().__init__([listing, ipywidgets.VBox(side).add_class("bqf-stack")])
        self.add_class("bqf-columns").add_class("bqf-changes")
        self.reset()

    def reset(self) -> None:
        """Drops the open form, which belongs to a job that is no longer selected."""
        self._reader.cancel()
        self._reader.error = None
        self.confirmation.dismiss()
        parts.replace_children(self._form, [])
        parts.set_visible(self._form, False)

    def draw(self, job: Job) -> None:
        assert self._session.broker
        handle = self._session.broker.job(job)
        for action, row in self._rows.items():
            button, reason = row.children
            why_not = handle.why_not(action) or ""
            button.disabled, button.tooltip = bool(why_not), why_not
            # What holds for the whole connection is said once, above.
            own = ACTIONS[action].summary if action in handle.valid_actions else why_not
            reason.value = markup.muted(own.removeprefix(f"The job is {job.state}. "))

    def _row(self, action: str) -> ipywidgets.HBox:
        button = ipywidgets.Button(description=f"{ACTIONS[action].label}…")
        button.layout.flex = "0 0 19em"
        button.on_click(lambda _: self._open(action))
        reason = ipywidgets.HTML()
        reason.layout.flex = "1 1 12em"
        return ipywidgets.HBox([button, reason]).add_class("bqf-row")

    def _open(self, action: str) -> None:
        with self._session.handling():
            broker, job = self._session.broker, self._session.job
            if broker is None or job is None:
                return
            self.reset()
            if not ACTIONS[action].fields:
                self.confirmation.preview(job, action)
                return
            # The graph's copy may be old or have no data, and an edit must start from the job.
            self._reader.start(
                f"Reading {named(job)}",
                lambda progress, cancel: broker.job(job).refresh(),
                lambda fresh: self._show_form(job, action, fresh),
            )

    def _show_form(self, job: Job, action: str, fresh: Job) -> None:
        kind = ACTIONS[action]
        confirmed_later = kind.needs_confirmation
        inputs = {field.name: input_for(field, fresh) for field in kind.fields}
        widgets = [widget for each in inputs.values() for widget in each.widgets]
        hint = " ".join([kind.hint, *[each.hint for each in inputs.values()]]).strip()
        line, problem = ipywidgets.HTML(), ipywidgets.HTML()

        def arguments() -> dict[str, Any] | InvalidInput:
            try:
                return {name: each.value() for name, each in inputs.items()}
            except InvalidInput as error:
                return error

        def edited(_: Any = None) -> None:
            with self._session.handling():
                # A preview is of the values that it was asked with.
                self.confirmation.dismiss()
                parts.set_visible(problem, False)
                if not confirmed_later and isinstance(given := arguments(), dict):
                    line.value = python_line.shown(python_line.job_call(job.key, action, given))

        def submit(_: object) -> None:
            with self._session.handling():
                if isinstance(given := arguments(), dict):
                    self.confirmation.apply(self._as_drawn(job), action, given)
                else:
                    problem.value = markup.note(explain(given), kind="error")
                    parts.set_visible(problem, True)

        button = ipywidgets.Button(
            description="Preview" if confirmed_later else "Apply", button_style="primary"
        )
        button.on_click(submit)
        parts.set_visible(line, not confirmed_later)
        for widget in widgets:
            widget.style.description_width = "5em"
            widget.observe(edited, "value")
        title = ipywidgets.HTML(markup.heading(f"{kind.label}: {named(job)}") + markup.muted(hint))
        buttons = ipywidgets.HBox([button]).add_class("bqf-row")
        parts.replace_children(self._form, [title, *widgets, problem, line, buttons])
        parts.set_visible(self._form, True)
        edited()

    def _as_drawn(self, job: Job) -> Job:
        """The state on screen now, unless another job has taken the id since the form opened."""
        drawn = self._session.job
        same = drawn and (drawn.key, drawn.created_at) == (job.key, job.created_at)
        return drawn if drawn and same else job
