"""ipywidgets pieces that the panels share."""

from collections.abc import Iterable

import ipywidgets

from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import Runner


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
        runner.watch(["label", "progress", "error"], self._draw)

    def _draw(self) -> None:
        label, error = self._runner.status["label"], self._runner.status["error"]
        if label:
            self._words.value = markup.tag("span", label, classes="bqf-busy")
        else:
            self._words.value = markup.note(error, kind="error") if error else ""
        set_visible(self._cancel, self._can_cancel and bool(label))
        set_visible(self, bool(self._words.value))
