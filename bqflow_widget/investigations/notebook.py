"""What an investigation needs from IPython, where there is one: the cell, and a line below it."""

import sys
from typing import Any

from markupsafe import Markup

from bqflow_widget.investigations.entries import Cell
from bqflow_widget.investigations.keys import digest
from bqflow_widget.view.html import cell_output

_MOST_LINES = 5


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


class Notices:
    """Small print: one output for each run of a cell, or lines on stderr in a script."""

    def __init__(self) -> None:
        self._execution = ""
        self._lines: dict[str, None] = {}
        self._output: Any = None

    def say(self, line: str) -> None:
        execution = current_cell().execution
        if execution != self._execution:
            self._execution, self._lines, self._output = execution, {}, None
        if not execution:
            print(line, file=sys.stderr)
        elif line not in self._lines:
            self._lines[line] = None
            self._show()

    def _show(self) -> None:
        from IPython.display import DisplayHandle

        lines = list(self._lines)
        if (more := len(lines) - _MOST_LINES) > 0:
            lines = [*lines[: _MOST_LINES - 1], f"… and {more:,} more …", lines[-1]]
        text = Markup('<div style="font-size:.85em;opacity:.75">{}</div>')
        html = cell_output([], text.format(Markup("<br>").join(lines)))
        bundle = {"text/plain": "\n".join(lines), "text/html": html}
        if self._output is None:
            self._output = DisplayHandle()  # type: ignore[no-untyped-call]
            self._output.display(bundle, raw=True)
        else:
            self._output.update(bundle, raw=True)
