"""The card of a repair, a replay or a flow's removal. It stands above the tabs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.repair import RepairResult
from bqflow_widget.creation.created import Created
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.whole_flow.flow_writes import (
    FlowWrite,
    RemovalWrite,
    RepairWrite,
    ReplayWrite,
)
from bqflow_widget.widget.whole_flow.forms import Drafts, RepairForm, ReplayForm
from bqflow_widget.widget.writes.card import ConfirmationCard, meter, state_words
from bqflow_widget.widget.writes.confirmation import WriteState
from bqflow_widget.widget.writes.sending import UNDER_WAY
from bqflow_widget.widget.writes.write import Write

OPENS_CARD = "bqf-for-whole-flow"
"""The class of a button whose click is to bring the card into view."""
FLOW_WRITES: dict[str, Callable[[Flow, str | None], FlowWrite]] = {
    "repair": lambda flow, key: RepairWrite(flow),
    "replay": ReplayWrite,
    "remove_flow": lambda flow, key: RemovalWrite(flow),
}
_LABELS = {
    "repair": "Retry all failed jobs",
    "replay": "Replay as a new flow",
    "remove_flow": "Remove flow",
}


class FlowWriteCard(ConfirmationCard):
    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session, broker)
        self._form: RepairForm | ReplayForm | None = None
        self._drafts: Drafts = {}
        self._taken_over: Write | None = None
        self._title, self._progress, self._settings = Html(), Html(), parts.stack()
        self.add_class("bqf-card")
        with session.lock:
            self._set_form(None)
            self._start_drawing()
            session.observe(lambda change: self._requested(change.new), "requested_write")
            session.observe(lambda _: self._flow_opened(), "opened")
            self._attach_other_sending()

    @property
    def copy(self) -> str | None:
        """The key of the new flow, while the card shows a replay's outcome."""
        state = self.confirmation.state
        return state.result.root if state and isinstance(state.result, Created) else None

    def _requested(self, request: object) -> None:
        if isinstance(request, Write):
            self._open(request)
        else:
            self.confirmation.dismiss()

    def _open(self, write: Write) -> None:
        self._refuse_if_sending()
        self._lay_out(write)
        self._preview(write)

    def _preview(self, write: Write) -> None:
        if isinstance(write, ReplayWrite) and isinstance(self._form, ReplayForm):
            write = self._form.apply_to(write)
        self.confirmation.preview(write)

    def _form_changed(self) -> None:
        if (state := self.confirmation.state) and state.is_unsent:
            self._preview(state.write)

    def _confirm(self, state: WriteState) -> None:
        if state is self.confirmation.state:
            self._refuse_if_sending()
            settings = self._form.settings if isinstance(self._form, RepairForm) else {}
            self.confirmation.confirm(state, **settings)

    def _refuse_if_sending(self) -> None:
        if self.confirmation.is_sending or self._attach_other_sending():
            raise ActionRefused("Another change is still being sent. Wait for it, or stop it.")

    def _attach_other_sending(self) -> bool:
        if sending := UNDER_WAY.get(self.broker.address):
            self._taken_over = sending.write
            self._lay_out(sending.write)
            self.confirmation.attach(sending)
        return sending is not None

    def _flow_opened(self) -> None:
        """Only an outcome stays, and only if its own flow or that flow's copy is opened."""
        state, opened = self.confirmation.state, self._session.flow
        if not (state and opened and isinstance(state.write, FlowWrite)):
            return
        target = state.write.target
        own = (target.root.key, self.copy) if isinstance(target, Flow) else ()
        # A cell that is run again takes over a write before it has opened its first flow.
        if state.write is self._taken_over and self._session.opened == 1:
            return
        if state.result and opened.root.key in own:
            self._draw_buttons()
        else:
            self.confirmation.dismiss()

    def _lay_out(self, write: Write) -> None:
        """An open form that fits the new write stays, with what was typed in it."""
        state = self.confirmation.state
        form = self._form if state and state.is_unsent else None
        self._title.value = self._words.value = ""
        if isinstance(write, ReplayWrite):
            self._title.value = markup.heading(f"Replay: {named(write.target.root)}")
            if not (isinstance(form, ReplayForm) and form.subject == write.subject):
                self._set_form(ReplayForm(self._session, write, self._drafts, self._form_changed))
        elif not isinstance(write, RepairWrite):
            self._set_form(None)
        elif not isinstance(form, RepairForm):
            self._set_form(RepairForm(self._session))

    def _set_form(self, form: RepairForm | ReplayForm | None) -> None:
        self._form = form
        parts.replace_children(self._settings, filter(None, [form]))
        middle = [self._words, self._settings]
        if isinstance(form, ReplayForm):
            middle.reverse()  # Above its preview, the editor does not move while one types.
        self.children = [self._title, *middle, self._progress, self._buttons]

    def _draw_body(self, state: WriteState | None) -> None:
        if state is None:
            self._title.value = self._words.value = ""
            self._set_form(None)
            return
        self._draw_form(state)
        # A replay's last preview stays until the next is ready, so that the buttons do not jump.
        if not (isinstance(self._form, ReplayForm) and state == WriteState(state.write)):
            self._say(state_words(state, with_title=False))
        if state.previewed:
            self._title.value = markup.heading(state.previewed.preview.title)

    def _draw_form(self, state: WriteState) -> None:
        form, previewed = self._form, state.previewed
        is_needed = isinstance(form, ReplayForm) or bool(previewed and previewed.label)
        parts.set_visible(self._settings, bool(form) and state.is_unsent and is_needed)
        if isinstance(form, ReplayForm):
            if state.result:
                form.forget_draft()
            elif previewed and previewed.was_replayed:
                form.show_again_choice()
        elif form and state.is_unsent and previewed and previewed.repair:
            if isinstance(state.write, RepairWrite) and state.write.earlier:
                form.fill(previewed.repair.settings)
            else:
                form.suggest(len(previewed.repair.steps))

    def _draw_progress(self) -> None:
        runner, words = self.confirmation.runner, Markup()
        if runner.label and self.confirmation.is_sending:
            words = meter(runner.progress)
        elif runner.label and not isinstance(self._form, ReplayForm):
            words = markup.busy(runner.status["label"])
        self._progress.value = words

    def _confirm_label(self, state: WriteState) -> str | None:
        """A replay keeps its button, disabled, while what is typed has no preview."""
        is_replay = isinstance(state.write, ReplayWrite)
        return super()._confirm_label(state) or ("Yes, replay" if is_replay else None)

    def _other_buttons(self, state: WriteState) -> Iterator[ipywidgets.Button]:
        write, result = state.write, state.result
        if isinstance(write, ReplayWrite) and isinstance(result, Created) and (root := result.root):
            show, removal = partial(self._session.loader.open, root), RemovalWrite(write.target)
            if not (self._session.flow and self._session.flow.root.key == root):
                yield self.button("Open the new flow", show, button_style="primary")
            yield self.button("Remove the old flow…", partial(self._open, removal))
        if isinstance(write, RepairWrite) and isinstance(result, RepairResult):
            rest = replace(write, earlier=(*write.earlier, result))
            # After "failed-again", all that is left are the parents of jobs that failed.
            if result.unsent and result.stopped_by != "failed-again" and self.broker.writable:
                yield self.button("Continue…", lambda: self._open(rest))
        if state.error and result:
            yield self.button("Check again", self.confirmation.follow)
        elif state.error:
            yield self.button("Preview again", lambda: self._preview(write))


class FlowButtons(parts.Form):
    """For the open flow, whatever its verdict. Their previews need no writable connection."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        only_preview = " (preview only)" if broker.why_not_writable else "…"
        buttons = [
            self.button(label + only_preview, partial(self._request, kind)).add_class(OPENS_CARD)
            for kind, label in _LABELS.items()
        ]
        self.children = [parts.row(*buttons)]

    def _request(self, kind: str) -> None:
        if flow := self._session.flow:
            self._session.requested_write = FLOW_WRITES[kind](flow, self._session.selected)
