"""What an investigation knows of one call, apart from its answer."""

from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.flow.job import Value
from bqflow_widget.flow.wording import clock
from bqflow_widget.protocols.calls import CallKind

EntryOutcome = Literal["answered", "raised", "done", "partial", "unknown", "refused", "not-allowed"]
"""The first two are a read's. A write is `not-allowed` if the connection could make none."""


class Position(NamedTuple):
    """The numbers of the last writes that came before a call: one from a cell, one from a click."""

    write: int = 0
    click: int = 0


class Cell(Value):
    """The notebook cell that made a call. What the front end does not tell is empty."""

    id: str = ""
    execution: str = ""
    """Differs each time that the cell is run."""
    source: str = ""
    """A digest of its code."""


class Entry(Value):
    """One call that an investigation has kept."""

    number: int = 0
    """Entries are numbered in the order in which they were made."""
    at: AwareDatetime
    name: str
    arguments: str = ""
    """In short, for display. Of a write, only its target."""
    kind: CallKind
    outcome: EntryOutcome
    actions: tuple[ActionEntry, ...] = ()
    """What it added to `broker.record`."""

    key: str
    """A digest of the name and all arguments."""
    position: Position = Position()
    """For a click, that of the `explore` call."""
    explorers: int = 0
    """How many explorers the run had opened by then."""
    explorer: str = ""
    """For a click, the key of the `explore` call."""
    run: str = ""
    cell: Cell = Cell()
    writable: bool = False
    redacted: bool = False

    @property
    def call(self) -> str:
        return f"{self.name}({self.arguments})"

    @property
    def is_write(self) -> bool:
        return self.kind == "write"

    @property
    def by_click(self) -> bool:
        return bool(self.explorer)

    def __repr__(self) -> str:
        outcome = "" if self.outcome == "answered" else f": {self.outcome}"
        return f"<Entry {self.number} at {clock(self.at)}: {self.call}{outcome}>"

    __str__ = __repr__
