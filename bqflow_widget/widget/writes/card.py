"""The card that shows a `Confirmation`. It takes no room while that holds no write."""

from collections.abc import Iterator

import ipywidgets
from markupsafe import Markup

from bqflow_widget.actions.preview import Preview
from bqflow_widget.api.advice import for_the_widget
from bqflow_widget.api.broker import Broker
from bqflow_widget.errors import ConfirmationRequired, OutcomeUnknown
from bqflow_widget.protocols.task import Progress
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.writes.confirmation import Confirmation, WriteState

_CHANGED = "Nothing was sent, because the flow has changed. Check this new preview."


class ConfirmationCard(parts.Form):
    """A subclass places `_words` and `_buttons` among its children, then calls `_start_drawing`."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self.broker = broker
        self.confirmation = Confirmation(session, broker)
        self._words, self._buttons = Html(), parts.row()
        self._drawn: WriteState | None = None
        self.add_class("bqf-opens")

    def _start_drawing(self) -> None:
        self.confirmation.watch(["state"], self._draw)
        self.confirmation.runner.watch(["label", "progress"], self._draw_progress)

    def _draw_body(self, state: WriteState | None) -> None:
        raise NotImplementedError

    def _draw_progress(self) -> None:
        self._draw_body(self.confirmation.state)

    def _other_buttons(self, state: WriteState) -> Iterator[ipywidgets.Button]:
        """Those between the button that confirms and the one that closes."""
        yield from ()

    def _confirm_label(self, state: WriteState) -> str | None:
        return state.previewed.label if state.previewed else None

    def _confirm(self, state: WriteState) -> None:
        self.confirmation.confirm(state)

    def _say(self, words: Markup) -> None:
        self._words.value = words and Markup('<div role="status">{}</div>').format(words)

    def _draw(self) -> None:
        before, state = self._drawn, self.confirmation.state
        self._drawn = state
        self._draw_body(state)
        # While only the jobs' progress changes, no button may vanish under the pointer.
        if not (before and state and before._replace(followed=state.followed) == state):
            self._draw_buttons()
        parts.set_visible(self, state is not None)

    def _draw_buttons(self) -> None:
        state = self.confirmation.state
        parts.replace_children(self._buttons, self._buttons_for(state) if state else [])

    def _buttons_for(self, state: WriteState) -> Iterator[ipywidgets.Button]:
        if state.sending:
            if state.write.can_stop:
                yield self.button("Stop", state.sending.stop)
            return
        previewed, label = state.previewed, state.is_unsent and self._confirm_label(state)
        is_allowed = bool(label and previewed and previewed.preview.allowed)
        if label:
            yield self.button(
                label,
                lambda: self._confirm(state),
                button_style="danger" if previewed and previewed.is_dangerous else "primary",
                disabled=not is_allowed,
            )
        yield from self._other_buttons(state)
        can_go_on = is_allowed or (not previewed and (label or not state.error))
        yield self.dismiss_button("Cancel" if can_go_on else "Close", self.confirmation.dismiss)


def state_words(state: WriteState, *, with_title: bool) -> Markup:
    pieces, when = [], markup.time_of(state.ended_at)
    if state.result:
        pieces.append(state.write.outcome(state.result, state.followed, when))
    elif state.previewed and not state.sending:
        if state.refusal:
            is_change = isinstance(state.refusal, ConfirmationRequired)
            why = _CHANGED if is_change else explain(state.refusal)
            pieces.append(markup.note(why, kind="warning"))
        if with_title:
            pieces.append(markup.heading(state.previewed.preview.title))
        pieces.append(_preview_words(state.previewed.preview, state.write.nothing_to_do))
    if state.error:
        said: list[object] = [explain(state.error)]
        if with_title:
            said = [markup.tag("b", f"{state.write.title}. "), *said, when]
        is_unknown = isinstance(state.error, OutcomeUnknown)
        pieces.append(markup.note(*said, kind="warning" if is_unknown else "error"))
    return Markup().join(pieces)


def meter(at: Progress | None) -> Markup:
    amount = Markup('value="{}" max="{}"').format(at.done, at.total) if at and at.total else ""
    said = f"{at.stage}: {at.done:,} of {at.total:,}" if at and at.total else "Sending…"
    bar = Markup('<progress aria-label="Progress" {}></progress>').format(amount)
    return markup.tag("div", bar, markup.muted(said), classes="bqf-meter")


def _preview_words(preview: Preview, nothing_to_do: str) -> Markup:
    pieces = [markup.bullets(preview.effects)]
    if nothing_to_do and not (preview.effects or preview.warnings or preview.refusal):
        pieces.append(markup.muted(nothing_to_do))
    if preview.changes:
        pieces.append(markup.code("\n".join(preview.changes)))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    if preview.refusal:
        refusal = for_the_widget(preview.refusal)
        pieces.append(markup.note(refusal, kind="info" if preview.effects else "error"))
    return Markup().join(pieces)
