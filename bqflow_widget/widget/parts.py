"""ipywidgets pieces that the panels share."""

from collections.abc import Iterable
from typing import Any

import ipywidgets

from bqflow_widget.protocols.task import Progress
from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import Runner, explain


def close_tree(widget: ipywidgets.Widget) -> None:
    """ipywidgets keeps every widget, layout and style alive until it is closed itself."""
    owned = [getattr(widget, name, None) for name in ("layout", "style")]
    for part in [*getattr(widget, "children", ()), *owned]:
        if isinstance(part, ipywidgets.Widget):
            close_tree(part)
    widget.close()


def replace_children(box: ipywidgets.Box, children: Iterable[ipywidgets.Widget]) -> None:
    """Closes the children that do not stay."""
    before, box.children = box.children, tuple(children)
    for child in before:
        if child not in box.children:
            close_tree(child)


def set_visible(widget: ipywidgets.DOMWidget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def progress_words(label: str, progress: Progress | None) -> str:
    if progress is None:
        return f"{label}…"
    total = f" of {progress.total:,}" if progress.total else ""
    return f"{label}: {progress.stage}, {progress.done:,}{total}"


class RunnerStatus(ipywidgets.HBox):  # type: ignore[misc]
    """A runner's progress with a Cancel button, or its error. Takes no room otherwise."""

    def __init__(self, runner: Runner, *, can_cancel: bool = True) -> None:
        self._runner = runner
        self._can_cancel = can_cancel
        self._words = ipywidgets.HTML()
        self._cancel = ipywidgets.Button(description="Cancel")
        self._cancel.on_click(lambda _: runner.cancel())
        super().__init__([self._words, self._cancel])
        self.add_class("bqf-row")
        runner.observe(self._draw, ["label", "progress", "error"])
        self._draw()

    def _draw(self, _: Any = None) -> None:
        runner = self._runner
        if runner.label:
            words = progress_words(runner.label, runner.progress)
            self._words.value = markup.tag("span", words, classes="bqf-busy")
        else:
            error = runner.error
            self._words.value = markup.note(explain(error), kind="error") if error else ""
        set_visible(self._cancel, self._can_cancel and bool(runner.label))
        set_visible(self, bool(self._words.value))
