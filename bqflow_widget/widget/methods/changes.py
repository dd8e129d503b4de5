"""Every method that changes the selected job, with the reason beside those that cannot now."""

from contextlib import suppress
from typing import Any

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.api.broker import Broker
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.card import ConfirmationCard
from bqflow_widget.widget.methods.confirmation import Confirmation
from bqflow_widget.widget.methods.fields import input_for
from bqflow_widget.widget.session import Session


class ChangePanel(parts.Form):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._reader = session.runner()
        self._rows = {action: self._row(action) for action in ACTIONS}
        self._form = parts.stack().add_class("bqf-card")
        self.confirmation = Confirmation(session, of_selection=True)
        card = ConfirmationCard(session, self.confirmation)
        side = parts.stack(parts.runner_status(self._reader), self._form, card)
        self.children = [parts.stack(*self._rows.values()), side]
        self.add_class("bqf-columns").add_class("bqf-changes")
        session.watch(["opened", "selected"], self._close_form)

    def _close_form(self) -> None:
        self._reader.cancel()
        self._reader.error = None
        parts.replace_children(self._form, [])
        parts.set_visible(self._form, False)

    def draw(self, job: Job) -> None:
        handle = self._broker.job(job)
        for action, row in self._rows.items():
            button, reason = row.children
            why_not = handle.why_not(action) or ""
            button.disabled, button.tooltip = bool(why_not), why_not
            # What holds for the whole connection is said once, above.
            own = ACTIONS[action].summary if action in handle.valid_actions else why_not
            reason.value = markup.muted(own.removeprefix(f"The job is {job.state}. "))

    def _row(self, action: str) -> ipywidgets.HBox:
        button = self.button(f"{ACTIONS[action].label}…", lambda: self._open(action))
        button.layout.flex = "0 0 19em"
        return parts.row(button, ipywidgets.HTML(layout={"flex": "1 1 12em"}))

    def _open(self, action: str) -> None:
        if (job := self._session.job) is None:
            return
        self._close_form()
        self.confirmation.dismiss()
        if not ACTIONS[action].fields:
            self.confirmation.preview(job, action)
            return
        # The graph's copy may be old or have no data, so an edit starts from a fresh read.
        self._reader.start(
            f"Reading {named(job)}",
            lambda progress, cancel: self._broker.job(job).refresh(),
            lambda fresh: self._show_form(job, action, fresh),
        )

    def _show_form(self, job: Job, action: str, fresh: Job) -> None:
        kind = ACTIONS[action]
        confirmed_later = kind.needs_confirmation
        inputs = {field.name: input_for(field, fresh) for field in kind.fields}
        widgets = [widget for each in inputs.values() for widget in each.widgets]
        hint = " ".join([kind.hint, *[each.hint for each in inputs.values()]]).strip()
        line, problem = ipywidgets.HTML(), ipywidgets.HTML()

        def arguments() -> dict[str, Any]:
            return {name: each.value() for name, each in inputs.items()}

        def edited() -> None:
            self.confirmation.dismiss()  # A preview holds only for the values that it was made of.
            problem.value = ""
            if not confirmed_later:
                with suppress(InvalidInput):
                    line.value = python_line.shown(
                        python_line.job_call(job.key, action, arguments())
                    )

        def submit() -> None:
            try:
                self.confirmation.apply(self._as_drawn(job), action, arguments())
            except InvalidInput as error:
                problem.value = markup.error(error)

        button = self.button(
            "Preview" if confirmed_later else "Apply", submit, button_style="primary"
        )
        for widget in widgets:
            widget.style.description_width = "5em"
            widget.observe(self.handler(edited), "value")
        title = ipywidgets.HTML(markup.heading(f"{kind.label}: {named(job)}") + markup.muted(hint))
        parts.replace_children(self._form, [title, *widgets, problem, line, parts.row(button)])
        parts.set_visible(self._form, True)
        edited()

    def _as_drawn(self, job: Job) -> Job:
        """The state on screen now, unless another job has taken the id since the form opened."""
        drawn = self._session.job
        same = drawn and (drawn.key, drawn.created_at) == (job.key, job.created_at)
        return drawn if drawn and same else job
