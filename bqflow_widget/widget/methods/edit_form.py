"""The form of an action that takes arguments, and what is kept of it when it closes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from bqflow_widget.actions.catalog import ACTIONS, make_action
from bqflow_widget.api.broker import write_rules_of
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.methods.fields import input_for, with_label
from bqflow_widget.widget.methods.job_write import JobWrite, JobWriteCard
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html


@dataclass
class Edit:
    job: Job
    """The reading that the form started from."""
    action: str
    write: type[JobWrite]
    typed: list[object] | None = None
    """The value of each input, once any has been changed."""
    sent: list[object] | None = None


class EditForm(parts.Form):
    def __init__(
        self, session: Session, card: JobWriteCard, edit: Edit, discard: Callable[[], None]
    ) -> None:
        super().__init__(session)
        self.edit, self._broker, self._confirmation = edit, card.broker, card.confirmation
        kind = ACTIONS[edit.action]
        self._previewed = kind.needs_confirmation or kind.previewed
        refused = write_rules_of(card.broker).refused_fields
        fields = [field for field in kind.fields if field.name not in refused.get(kind, ())]
        self._labels = {field.name: field.label for field in fields}
        self._inputs = {field.name: input_for(field, edit.job) for field in fields}
        self._widgets = [widget for each in self._inputs.values() for widget in each.widgets]
        for widget, value in zip(self._widgets, edit.typed or (), strict=False):
            widget.value = value
        for widget in self._widgets:
            widget.observe(self.handler(self._edited), "value")
        hint = " ".join([kind.hint, *[each.hint for each in self._inputs.values()]]).strip()
        title = markup.heading(edit.write.title_for(edit.action, edit.job)) + markup.muted(hint)
        self._line, self._problem = Html(), Html()
        label = "Preview" if self._previewed else "Apply"
        self._submit = self.button(label, self._apply)
        self._compare = self.button("Compare with the new data", self._start_from_newer_data)
        buttons = parts.row(self._submit, self._compare, self.button("Discard", discard))
        self.children = [Html(title), *self._widgets, self._problem, self._line, buttons]
        self._draw_line()
        self.draw()

    def draw(self) -> None:
        # To prevent a double send, Apply stays disabled until the outcome is closed.
        is_sent = self._confirmation.state is not None and not self._previewed
        self._submit.disabled = is_sent or self._session.job is None
        self._submit.button_style = "" if self._confirmation.state else "primary"
        parts.set_visible(self._compare, self._with_newer_data() is not None)

    def _with_newer_data(self) -> Job | None:
        """The job, if a preview was refused and found other data than the form started from."""
        state, job = self._confirmation.state, self.edit.job
        if not ("data" in self._inputs and state and isinstance(state.write, JobWrite)):
            return None
        if state.is_unsent and state.previewed and not state.previewed.preview.effects:
            now = state.write.handle.seen
            if now.created_at == job.created_at and now.has_payloads and now.data != job.data:
                return now
        return None

    def _start_from_newer_data(self) -> None:
        """Keeps the typed text, so the preview shows which of the newer data it overwrites."""
        if newer := self._with_newer_data():
            self.edit.job = newer
            self._apply()

    def _arguments(self) -> dict[str, Any]:
        return {name: each.value() for name, each in self._inputs.items()}

    def _edited(self) -> None:
        self.edit.typed = [widget.value for widget in self._widgets]
        self._confirmation.dismiss()  # A preview holds only for the values that it was made of.
        self._problem.value = ""
        self._draw_line()

    def _draw_line(self) -> None:
        if not self._previewed:
            with suppress(InvalidInput):
                call = python_line.job_call(self.edit.job.key, self.edit.action, self._arguments())
                self._line.value = python_line.shown(call)

    def _apply(self) -> None:
        if self._submit.disabled or self.comm is None:  # A second click may follow its closing.
            return
        try:
            arguments = self._arguments()
            make_action(self.edit.action, arguments)
        except InvalidInput as error:
            self._problem.value = markup.error(with_label(error, self._labels))
            return
        self.edit.sent = self.edit.typed
        write = self.edit.write(self._broker.job(self._as_seen()), self.edit.action, arguments)
        if self._previewed:
            self._confirmation.preview(write)
        else:
            self._confirmation.send(write, write.send)

    def _as_seen(self) -> Job:
        """In the state that is on screen now, with the data that the form started from."""
        drawn, job = self._session.job, self.edit.job
        if drawn is None or (drawn.key, drawn.created_at) != (job.key, job.created_at):
            return job
        return replace(drawn, data=job.data, has_payloads=job.has_payloads)
