"""Opens the form or the preview of an action on the selected job, and keeps what is typed."""

import traitlets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.editing import UpdateData
from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import parts
from bqflow_widget.widget.methods.edit_form import Edit, EditForm
from bqflow_widget.widget.methods.job_write import EditAndRetry, JobWrite, JobWriteCard
from bqflow_widget.widget.session import Session


class JobEditor(parts.Form):
    """What is typed is kept for each job and action, until it is sent or discarded."""

    _write = JobWrite

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
        self._reader = session.resources.runner()
        self._edits: dict[tuple[str, str], Edit] = {}
        self._slot = parts.stack().add_class("bqf-card").add_class("bqf-form")
        self._card = JobWriteCard(session, broker, of_selection=True)
        self.confirmation = self._card.confirmation
        status = parts.runner_status(self._reader).add_class("bqf-opens")
        self.children = [status, self._slot.add_class("bqf-opens"), self._card]
        session.watch(["opened", "selected"], self._follow_selection)
        self.confirmation.watch(["state"], self._state_changed)

    def begin(self, action: str) -> None:
        if (job := self._session.job) is None:
            return
        self._put_away()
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
                lambda fresh: self._show(Edit(fresh, action, self._write)),
            )

    def _put_away(self) -> None:
        self.confirmation.dismiss()
        self._show(None)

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


class Correction:
    """As `Session.requested_write`, it asks to edit the selected job's data and retry the job."""


class CorrectionEditor(JobEditor):
    """Stands under the verdict."""

    _write = EditAndRetry

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker)
        self.add_class("bqf-correction")
        session.observe(self._requested, "requested_write")

    def _requested(self, change: traitlets.Bunch) -> None:
        if isinstance(change.new, Correction):
            self.begin(UpdateData.name)
        else:
            self._put_away()
