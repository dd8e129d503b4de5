"""The state machine of a write: preview, confirm, send, follow the outcome, or ask again."""

from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.errors import ActionRefused
from bqflow_widget.widget.runner import Observable
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.writes.sending import Sending
from bqflow_widget.widget.writes.write import PreviewedWrite, Send, Write


class WriteState(NamedTuple):
    """With nothing but `write`, its preview is being read."""

    write: Write
    previewed: PreviewedWrite | None = None
    refusal: ActionRefused | None = None
    """Why the previous preview, though confirmed, was not carried out."""
    sending: Sending | None = None
    result: object = None
    error: Exception | None = None
    """Why previewing or sending failed. Beside a result, why its jobs are no longer followed."""
    ended_at: datetime | None = None
    followed: Any = None
    """What has become of the jobs since, in the write's own terms."""

    @property
    def is_unsent(self) -> bool:
        return not (self.sending or self.result)

    @property
    def has_ended(self) -> bool:
        return bool(self.result or self.error)


class Confirmation(Observable):
    """Holds one write at a time. One that is being sent can be stopped, but not replaced."""

    state = traitlets.Instance(WriteState, allow_none=True)

    def __init__(self, session: Session, broker: Broker) -> None:
        super().__init__()
        self._session, self._broker = session, broker
        self.runner = session.resources.runner()
        session.observe(self._follow_in_flow, "flow")
        session.observe(lambda _: self.follow(), "abandoned")

    @property
    def is_sending(self) -> bool:
        return bool(self.state and self.state.sending)

    def preview(self, write: Write, refusal: ActionRefused | None = None) -> None:
        def show(previewed: PreviewedWrite) -> None:
            self.state = WriteState(write, previewed, refusal)
            write.after_preview(self._session, previewed.preview)

        if not self.is_sending:
            self.state = WriteState(write)
            self.runner.start(
                "Preparing the preview",
                partial(write.preview, self._broker),
                show,
                partial(self._fail, write),
            )

    def confirm(self, shown: WriteState, **settings: object) -> None:
        # The second click of a double click arrives after the state has moved on.
        if shown is self.state and (previewed := shown.previewed) and previewed.preview.allowed:
            self.send(shown.write, partial(previewed.send, **settings), previewed)

    def send(self, write: Write, send: Send, previewed: PreviewedWrite | None = None) -> None:
        """Called directly for a write that needs no second click."""
        if not (self.is_sending or self._session.resources.closed):
            sending = Sending(self._broker.address, write, previewed, send)
            self._session.resources.on_close(sending.stop)
            self.attach(sending)

    def attach(self, sending: Sending) -> None:
        """Shows a write until it ends. Another explorer may have started it."""
        write, previewed = sending.write, sending.previewed

        def ended(outcome: object) -> None:
            if isinstance(outcome, ActionRefused) and write.asks_again(outcome):
                self.state = WriteState(write)  # No longer sending.
                self.preview(write, outcome)
            elif isinstance(outcome, Exception):
                self._fail(write, outcome)
            else:
                now = datetime.now(UTC)
                self.state = WriteState(write, previewed, result=outcome, ended_at=now)
                self.follow()
            write.after_sending(self._session, outcome)

        self.state = WriteState(write, previewed, sending=sending)
        label = previewed.preview.title if previewed else write.title
        self.runner.start(label, sending.result, ended, ended)

    def follow(self) -> None:
        """Polls the jobs that were sent, while there is a view to show them in."""

        def report(followed: object) -> None:
            with session.lock:
                if self.state and self.state.result is result:
                    self._update(followed=followed)

        session, state = self._session, self.state
        if not (state and (result := state.result)):
            return
        if session.abandoned:
            self.runner.cancel()
        elif poll := state.write.poll(result, state.followed, report):
            self._update(error=None)
            self.runner.start(
                "Waiting for the jobs to finish",
                poll,
                lambda _: state.write.after_sending(session, result),
                lambda error: self._update(error=error),
            )

    def dismiss(self) -> None:
        if not self.is_sending:
            self.runner.cancel()
            self.state = None

    def _follow_in_flow(self, _: object) -> None:
        state, flow = self.state, self._session.flow
        if state and state.result and flow:
            self._update(followed=state.write.follow_in(flow, state.result, state.followed))

    def _fail(self, write: Write, error: Exception) -> None:
        self.state = WriteState(write, error=error, ended_at=datetime.now(UTC))

    def _update(self, **changes: Any) -> None:
        self.state = self.state and self.state._replace(**changes)
