"""ipywidgets pieces that the panels share."""

from collections.abc import Callable, Iterable

import ipywidgets

from bqflow_widget.widget import markup
from bqflow_widget.widget.runner import Runner
from bqflow_widget.widget.session import Session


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


def set_class(widget: ipywidgets.DOMWidget, name: str, present: bool) -> None:
    (widget.add_class if present else widget.remove_class)(name)


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children).add_class("bqf-row")


def stack(*children: ipywidgets.Widget) -> ipywidgets.VBox:
    """An empty row or `HTML` in it takes no room."""
    return ipywidgets.VBox(children).add_class("bqf-stack")


class Form(ipywidgets.VBox):  # type: ignore[misc]
    """A stack whose handlers run under the session's lock, and have their errors shown."""

    def __init__(self, session: Session) -> None:
        super().__init__(_dom_classes=["bqf-stack"])
        self._session = session

    def handler(self, act: Callable[[], object]) -> Callable[[object], object]:
        def handle(_: object) -> None:
            with self._session.handling():
                act()

        return handle

    def button(self, label: str, act: Callable[[], object], **traits: object) -> ipywidgets.Button:
        button = ipywidgets.Button(description=label, **traits)
        button.on_click(self.handler(act))
        return button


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
            self._words.value = markup.busy(label)
        else:
            self._words.value = markup.note(error, kind="error") if error else ""
        set_visible(self._cancel, self._can_cancel and bool(label))
        set_visible(self, bool(self._words.value))
