"""What the controllers show and the browser's events that they handle, with no widget involved."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from bqflow_widget.widget.messages import Messages, State
from bqflow_widget.widget.session import Session


class Screen:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.state: State = {}
        self.handlers: dict[str, Callable[..., object]] = {}
        self.on_show: Callable[[State], object] = lambda changes: None
        self.on_tell: Callable[[Messages], object] = lambda message: None
        session.resources.on_close(self.handlers.clear)

    def on(self, **handlers: Callable[..., object]) -> None:
        """Each is called with the fields of an event of that type, under the session's lock."""
        self.handlers |= handlers

    def show(self, **changes: Unpack[State]) -> None:
        """The changes of one call reach the browser together."""
        self.state.update(changes)
        self.on_show(changes)

    def tell(self, **message: Unpack[Messages]) -> None:
        self.on_tell(message)

    def receive(self, message: Mapping[str, Any]) -> None:
        fields = dict(message)
        with self._session.handling():
            if handler := self.handlers.get(fields.pop("type", "")):
                handler(**fields)
        self.tell(answered=time.time())
