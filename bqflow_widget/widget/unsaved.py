"""Stand-ins for ipywidgets' HTML, Text and Textarea, whose text no notebook saves.

A notebook may save any synced trait. So `value` is not synced: it travels as messages.
The browser's side is js/src/unsaved.ts.
"""

import threading
from typing import Any, TypedDict

import anywidget
import ipywidgets
import traitlets

from bqflow_widget.widget.view import STATIC, sendable


class ValueMessage(TypedDict):
    """From a page, it carries an edit, or None to ask for the value. The kernel answers each."""

    value: str | None
    edit: str | None  # A random id, which the answer to an edit repeats.


class Unsaved(anywidget.AnyWidget, ipywidgets.ValueWidget):  # type: ignore[misc]
    value = traitlets.Unicode("")

    def __init__(self, value: str = "", **traits: Any) -> None:
        self._sending = threading.Lock()
        self._typed: str | None = None
        super().__init__(value=value, **traits)
        self.observe(self._changed, "value")
        self.on_msg(lambda _, message, buffers: self._receive(message))

    def _changed(self, change: traitlets.Bunch) -> None:
        if change.new is not self._typed:  # An edit goes out with its answer.
            self._send_value(None)

    def _receive(self, message: ValueMessage) -> None:
        try:
            if message["value"] is not None:
                self._typed = self.value = message["value"]
        finally:
            self._typed = None
            self._send_value(message["edit"])

    def _send_value(self, edit: str | None) -> None:
        with self._sending:  # Or another thread's newer value could be sent before this one.
            self.send(ValueMessage(value=sendable(self.value), edit=edit))


class Html(Unsaved):
    _esm = (STATIC / "html.js").read_text(encoding="utf-8")


class TextBox(Unsaved):
    _esm = (STATIC / "textbox.js").read_text(encoding="utf-8")

    description = traitlets.Unicode("").tag(sync=True)
    placeholder = traitlets.Unicode("").tag(sync=True)
    rows = traitlets.Int(0, help="With none, the box takes one line only.").tag(sync=True)
