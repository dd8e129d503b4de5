"""A text box with line numbers, since errors name lines."""

from typing import Literal, TypedDict

import traitlets

from bqflow_widget.widget.unsaved import Unsaved
from bqflow_widget.widget.view import STATIC


class EditorMessage(TypedDict):
    type: Literal["go_to_fault"]


class JsonEditor(Unsaved):
    _esm = (STATIC / "editor.js").read_text(encoding="utf-8")

    fault = traitlets.List(traitlets.Int(), help="The line and column to mark.").tag(sync=True)
    # Jupyter drops the kernel's connection over a message of 10 MiB.
    longest = traitlets.Int(2_000_000, help="Longer text stays in the browser.").tag(sync=True)
    too_long = traitlets.Bool(False).tag(sync=True)

    def go_to_fault(self) -> None:
        self.send(EditorMessage(type="go_to_fault"))
