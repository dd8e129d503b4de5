"""A text for the Create tab to start from."""

from dataclasses import dataclass

from bqflow_widget.creation.plan import Method


@dataclass(eq=False)
class Prefill:
    text: str
    note: str
    method: Method = "add"
