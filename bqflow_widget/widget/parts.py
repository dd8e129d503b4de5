"""ipywidgets pieces that the panels share."""

from collections.abc import Callable, Iterable

import ipywidgets
import traitlets

from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.widget import markup
from bqflow_widget.widget.messages import Work
from bqflow_widget.widget.runner import Runner
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.unsaved import Html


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


def saved_html(words: str = "", **traits: object) -> ipywidgets.DOMWidget:
    """It draws without asking the kernel, but a notebook may save it: for our own words only."""
    return ipywidgets.HTML(words, **traits)  # noqa: TID251


class _Button(ipywidgets.Button):  # type: ignore[misc]
    """A notebook may save its words, which may quote a job."""

    @traitlets.validate("description", "tooltip")
    def _masked(self, proposal: traitlets.Bunch) -> str | None:
        return proposal.value and mask_credentials(proposal.value)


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
        button = _Button(description=label, **traits)
        button.on_click(self.handler(act))
        return button

    def dismiss_button(self, label: str, act: Callable[[], object]) -> ipywidgets.Button:
        """Escape presses it too."""
        return self.button(label, act).add_class("bqf-dismiss")


def runner_status(runner: Runner, *, can_cancel: bool = True) -> ipywidgets.HBox:
    """A runner's progress with a Cancel button, or its error. Takes no room otherwise."""
    words, cancel = Html(), ipywidgets.Button(description="Cancel")
    cancel.on_click(lambda _: runner.cancel())
    box = row(words, cancel)

    def draw(work: Work) -> None:
        error = work["error"] and markup.note(work["error"], kind="error")
        words.value = markup.busy(work["label"]) if work["label"] else error
        set_visible(cancel, can_cancel and bool(work["label"]))
        set_visible(box, bool(words.value))

    runner.watch_status(draw)
    return box
