"""What an investigation needs from IPython, where there is one: the cell, and a line below it."""

import sys
from datetime import datetime
from itertools import islice
from typing import Any

from markupsafe import Markup

from bqflow_widget.flow.wording import clock, count, one_line
from bqflow_widget.investigations.entries import Cell, Entry
from bqflow_widget.investigations.keys import digest
from bqflow_widget.view.html import cell_output

_MOST_CALLS = _MOST_WARNINGS = 3
_FRESH = "`with broker.investigation.fresh():`"
_REMARKS = {
    "refused": " (refused)",
    "not-allowed": " (refused)",
    "partial": " (partly done)",
    "unknown": " (outcome unknown)",
}


def _shell() -> Any:
    # A script must not pay for importing IPython.
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def current_cell() -> Cell:
    request = getattr(_shell(), "parent_header", None) or {}
    if request.get("msg_type") != "execute_request":
        return Cell()
    return Cell(
        id=str(request["metadata"].get("cellId") or ""),
        execution=request["header"]["msg_id"],
        source=digest(request["content"]["code"].encode(errors="replace")),
    )


class _Calls:
    """The reads, or the writes, that one run of a cell took from the file."""

    def __init__(self, first: Entry) -> None:
        self._labels: dict[str, None] = {}
        self._earliest: datetime = first.at
        self._latest: datetime = first.at
        self.are_refreshes = True

    def add(self, entry: Entry, label: str) -> None:
        self._labels[label] = None
        self._earliest, self._latest = min(self._earliest, entry.at), max(self._latest, entry.at)
        self.are_refreshes &= entry.kind == "refresh"

    def __str__(self) -> str:
        earliest, latest = clock(self._earliest), clock(self._latest)
        when = f"at {earliest}" if earliest == latest else f"from {earliest} to {latest}"
        more = len(self._labels) - _MOST_CALLS
        rest = f" and {count(more, 'more call')}" if more > 0 else ""
        return f"{when}: {', '.join(islice(self._labels, _MOST_CALLS))}{rest}"


class Notices:
    """Small print: one output for each run of a cell, or lines on stderr in a script."""

    def __init__(self) -> None:
        self._start("")

    def _start(self, execution: str) -> None:
        self._execution = execution
        self._calls: dict[str, _Calls] = {}
        self._lines: dict[str, str] = {}
        """One for the reads, one for the writes, and the warnings, so that none hides another."""
        self._output: Any = None

    def played_back(self, file_name: str, entry: Entry, *, differs: bool, has_broker: bool) -> None:
        """`differs` says that the write was recorded with other arguments."""
        cell, topic = self._enter(), "writes" if entry.is_write else "reads"
        label = entry.call + _REMARKS.get(entry.outcome, "")
        calls = self._calls.setdefault(topic, _Calls(entry))
        calls.add(entry, label + (" (with other arguments)" if differs else ""))
        step = f"use {_FRESH}"
        if not has_broker:
            step = f"connect with its URL and {step}"
        elif cell.id and calls.are_refreshes:
            step = "run this cell again"
        if entry.is_write:
            where = " in a new cell" if cell.execution else ""
            line = f"Nothing was sent now. From {one_line(file_name, 60)}, as recorded {calls}."
            self._set(topic, f"{line} To write to the broker again, {step}{where}.")
        else:
            line = f"From {one_line(file_name, 60)}, as read {calls}."
            self._set(topic, f"{line} To read the broker now, {step}.")

    def say(self, message: str) -> None:
        self._enter()
        if len(self._lines) - len(self._calls) < _MOST_WARNINGS:
            self._set(message, message)

    def _enter(self) -> Cell:
        cell = current_cell()
        if not cell.execution or cell.execution != self._execution:
            self._start(cell.execution)
        return cell

    def _set(self, topic: str, line: str) -> None:
        if not self._execution:
            print(line, file=sys.stderr)
        elif self._lines.get(topic) != line:
            self._lines[topic] = line
            self._show()

    def _show(self) -> None:
        from IPython.display import DisplayHandle

        lines = list(self._lines.values())
        code = Markup('<code style="white-space:nowrap">{}</code>').format(_FRESH.strip("`"))
        text = Markup("<br>").join(lines).replace(_FRESH, code)
        small = Markup('<div style="font-size:.85em;opacity:.75">{}</div>').format(text)
        bundle = {"text/plain": "\n".join(lines), "text/html": cell_output([], small)}
        if self._output is None:
            self._output = DisplayHandle()  # type: ignore[no-untyped-call]
            self._output.display(bundle, raw=True)
        else:
            self._output.update(bundle, raw=True)
