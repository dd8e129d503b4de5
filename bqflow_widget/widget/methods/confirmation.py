"""One action, from its preview to its outcome."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ipywidgets
from markupsafe import Markup

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.errors import ConfirmationRequired, InvalidInput, OutcomeUnknown
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session


class _Request(NamedTuple):
    handle: JobHandle
    action: str
    arguments: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"{ACTIONS[self.action].label}: {named(self.handle.seen)}"

    def send(self) -> ActionEntry | bool:
        confirmed = {"confirm": True} if ACTIONS[self.action].needs_confirmation else {}
        outcome: ActionEntry | bool = getattr(self.handle, self.action)(
            **self.arguments, **confirmed
        )
        return outcome


class Confirmation(ipywidgets.VBox):  # type: ignore[misc]
    """Empty until it is asked for something. While a write is under way it takes no requests."""

    def __init__(self, session: Session, settled: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self.add_class("bqf-stack")
        self.runner = session.runner()
        self._session = session
        self._settled = settled
        self._writing = False
        self._offered: _Request | None = None
        parts.set_visible(self, False)

    def preview(self, job: Job, action: str, arguments: Mapping[str, Any] | None = None) -> None:
        if request := self._request(job, action, arguments or {}):
            self._show(
                _busy(f"Checking what would follow. {request.title}"), self._closer("Cancel")
            )
            self.runner.start(
                request.title,
                lambda progress, cancel: request.handle.preview(action, **request.arguments),
                lambda preview: self._offer(request, preview),
                lambda error: self._report(request, error),
            )

    def apply(self, job: Job, action: str, arguments: Mapping[str, Any]) -> None:
        """Writes at once, unless the action needs a second click."""
        if ACTIONS[action].needs_confirmation:
            self.preview(job, action, arguments)
        elif request := self._request(job, action, arguments):
            self._write(request)

    def dismiss(self) -> None:
        if not self._writing:
            self.runner.cancel()
            self._offered = None
            parts.replace_children(self, [])
            parts.set_visible(self, False)

    def _request(self, job: Job, action: str, arguments: Mapping[str, Any]) -> _Request | None:
        broker = self._session.broker
        if broker is None or self._writing:
            return None
        self._offered = None
        return _Request(broker.job(job), action, arguments)

    def _offer(self, request: _Request, preview: Preview, notice: Markup | None = None) -> None:
        line = python_line.job_call(preview.key, request.action, request.arguments)
        words = Markup().join([notice or "", _described(preview), python_line.shown(line)])
        confirm = ipywidgets.Button(
            description=f"Yes, {ACTIONS[request.action].label.lower()}",
            button_style="danger" if preview.removes or preview.releases else "primary",
            disabled=not preview.allowed,
            tooltip=preview.refusal or "",
        )
        confirm.on_click(lambda _: self._confirm(request))
        self._offered = request if preview.allowed else None
        self._show(words, confirm, self._closer("Cancel" if preview.allowed else "Close"))
        drawn = self._session.flow.jobs.get(preview.key) if self._session.flow else None
        if not preview.effects or (drawn and drawn.state != request.handle.seen.state):
            self._session.refresh()

    def _confirm(self, request: _Request) -> None:
        with self._session.handling():
            # The second click of a double click arrives after the offer is gone.
            if self._offered is request:
                self._write(request)

    def _write(self, request: _Request) -> None:
        self._offered, self._writing = None, True
        self._show(_busy(request.title))
        self.runner.start(
            request.title,
            lambda progress, cancel: request.send(),
            lambda outcome: self._done(request, outcome),
            lambda error: self._failed(request, error),
        )

    def _done(self, request: _Request, outcome: ActionEntry | bool) -> None:
        if isinstance(outcome, bool):
            has = "no longer has a" if outcome else "had no"
            words = f"{named(request.handle.seen)} {has} deduplication key."
        else:
            words = outcome.message
        self._tell(markup.note(words, kind="ok"))
        self._end_write()

    def _failed(self, request: _Request, error: Exception) -> None:
        if isinstance(error, ConfirmationRequired):
            changed = "The flow has changed since the preview. Nothing was done: read it again."
            self._offer(request, error.preview, markup.note(changed, kind="warning"))
        else:
            self._report(request, error)
        self._end_write(follow=not isinstance(error, InvalidInput))

    def _end_write(self, follow: bool = True) -> None:
        self._writing = False
        self._settled()
        if follow:
            self._session.follow()

    def _report(self, request: _Request, error: Exception) -> None:
        title = markup.tag("b", f"{request.title}. ")
        unknown = isinstance(error, OutcomeUnknown)
        note = markup.note(title, explain(error), kind="warning" if unknown else "error")
        self._tell(note)

    def _tell(self, note: Markup) -> None:
        words = _status(note)
        words.layout.flex = "1 1 14em"
        self.remove_class("bqf-card")
        self._put([ipywidgets.HBox([words, self._closer("Close")]).add_class("bqf-row")])

    def _closer(self, label: str) -> ipywidgets.Button:
        def close(_: object) -> None:
            with self._session.handling():
                self.dismiss()

        button = ipywidgets.Button(description=label)
        button.on_click(close)
        return button

    def _show(self, words: Markup, *buttons: ipywidgets.Button) -> None:
        rows = [_status(words)]
        if buttons:
            rows.append(ipywidgets.HBox(buttons).add_class("bqf-row"))
        self.add_class("bqf-card")
        self._put(rows)

    def _put(self, rows: list[ipywidgets.Widget]) -> None:
        parts.replace_children(self, rows)
        parts.set_visible(self, True)


def _status(words: Markup) -> ipywidgets.HTML:
    return ipywidgets.HTML(Markup('<div role="status">{}</div>').format(words))


def _busy(words: str) -> Markup:
    return markup.tag("span", f"{words}…", classes="bqf-busy")


def _described(preview: Preview) -> Markup:
    pieces = [markup.heading(preview.title)]
    if preview.effects:
        pieces.append(markup.tag("ul", *[markup.tag("li", effect) for effect in preview.effects]))
    pieces += [markup.note(warning, kind="warning") for warning in preview.warnings]
    if preview.refusal:
        pieces.append(markup.note(preview.refusal, kind="info" if preview.effects else "error"))
    return Markup().join(pieces)
