"""The card that shows a `Confirmation`. It takes no room while that holds no write."""

from collections.abc import Iterator

import ipywidgets
from markupsafe import Markup

from bqflow_widget.api.broker import Broker
from bqflow_widget.widget import parts
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html
from bqflow_widget.widget.writes.confirmation import Confirmation, WriteState


class ConfirmationCard(parts.Form):
    """A subclass places `_words` and `_buttons` among its children, then calls `_start_drawing`."""

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__(session)
        self._broker = broker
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
        raise NotImplementedError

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
            parts.replace_children(self._buttons, self._buttons_for(state) if state else [])
        parts.set_visible(self, state is not None)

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
