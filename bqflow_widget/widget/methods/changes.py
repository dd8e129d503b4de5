"""Every method that changes the selected job, with the reason beside those that cannot now."""

import ipywidgets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, state_word
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import advice
from bqflow_widget.widget.methods.edit_form import Edit, EditForm
from bqflow_widget.widget.methods.job_write import JobWrite, JobWriteCard
from bqflow_widget.widget.session import Session


class ChangePanel(parts.Form):
    """What is typed is kept for each job and action, until it is sent or discarded."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._reader = session.resources.runner()
        self._edits: dict[tuple[str, str], Edit] = {}
        self._rows = {action: self._row(action) for action in ACTIONS}
        self._slot = parts.stack().add_class("bqf-card").add_class("bqf-form")
        self._card = card = JobWriteCard(session, broker, of_selection=True)
        self.confirmation = card.confirmation
        status = parts.runner_status(self._reader)
        side = parts.stack(*[part.add_class("bqf-opens") for part in (status, self._slot)], card)
        self.children = [parts.stack(*self._rows.values()), side.add_class("bqf-side")]
        self.add_class("bqf-columns").add_class("bqf-changes")
        session.watch(["opened", "selected"], self._follow_selection)
        self.confirmation.watch(["state"], self._state_changed)

    def draw(self, job: Job | None) -> None:
        handle = self._broker.job(job) if job else None
        state_said = f"The job is {state_word(job)}. " if job else ""
        for action, row in self._rows.items():
            button, reason = row.children
            why_not = (handle.why_not(action) or "") if handle else "No job is selected."
            of_flow = advice.ruled_out(self._session.flow, action)
            why_not = of_flow or why_not
            button.disabled, button.tooltip = bool(why_not), why_not
            # A reason that holds for every action, such as read-only, is shown once in the header.
            is_valid = not of_flow and (handle is None or action in handle.valid_actions)
            own = ACTIONS[action].summary if is_valid else why_not
            reason.value = markup.muted(own.removeprefix(state_said))

    def _row(self, action: str) -> ipywidgets.HBox:
        button = self.button(f"{ACTIONS[action].label}…", lambda: self._open(action))
        button.layout.flex = "0 0 19em"
        row = parts.row(button, parts.saved_html(layout={"flex": "1 1 12em"}))
        return row.add_class("bqf-method")

    def _open(self, action: str) -> None:
        if (job := self._session.job) is None:
            return
        self.confirmation.dismiss()
        self._show(None)
        edit = self._edits.get((job.key, action))
        if not ACTIONS[action].fields:
            self._card.preview(job, action)
        elif edit and edit.typed:
            self._show(edit)
        else:
            # The graph's copy may be old or have no data, so an edit starts from a fresh read.
            self._reader.start(
                f"Reading {named(job)}",
                lambda progress, cancel: self._broker.job(job).refresh(),
                lambda fresh: self._show(Edit(fresh, action)),
            )

    def _show(self, edit: Edit | None) -> None:
        self._reader.cancel()
        self._reader.error = None
        self._edits = {name: one for name, one in self._edits.items() if one.typed}
        forms = []
        if edit:
            self._edits.pop((edit.job.key, edit.action), None)  # So that it becomes the latest.
            self._edits[edit.job.key, edit.action] = edit
            forms = [EditForm(self._session, self._card, edit, lambda: self._discard(edit))]
        parts.replace_children(self._slot, forms)
        parts.set_visible(self._slot, bool(forms))

    def _discard(self, edit: Edit) -> None:
        self.confirmation.dismiss()
        self._forget(edit)

    def _forget(self, edit: Edit) -> None:
        self._edits.pop((edit.job.key, edit.action), None)
        if any(form.edit is edit for form in self._slot.children):
            self._show(None)

    def _follow_selection(self) -> None:
        """What was typed for a job that has left the flow stays, so that it can be copied."""
        job = self._session.job or self._session.removed_job
        typed = [one for one in self._edits.values() if job and one.job.key == job.key]
        self._show(next((one for one in reversed(typed) if one.typed), None))

    def _state_changed(self) -> None:
        state = self.confirmation.state
        if state and state.result and not state.followed and isinstance(state.write, JobWrite):
            edit = self._edits.get((state.write.handle.key, state.write.action))
            if edit and edit.typed == edit.sent:
                self._forget(edit)
        for form in self._slot.children:
            form.draw()
