"""The anywidget model: what the browser is shown, and the commands that it sends back."""

import json
import secrets
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from bqflow_widget.view.styles import DARK, LIGHT
from bqflow_widget.widget.parts import progress_words
from bqflow_widget.widget.runner import Runner
from bqflow_widget.widget.session import Session

Json = dict[str, Any]
"""The shapes are declared in js/src/state.ts."""

_STATIC = Path(__file__).with_name("static")


def _tone_rules() -> str:
    return "".join(
        f".bqflow{{--bqf-{tone}:light-dark({light.ink},{DARK[tone].ink});"
        f"--bqf-{tone}-wash:light-dark({light.wash},{DARK[tone].wash})}}"
        f".bqflow .bqf-{tone}{{--bqf-ink:var(--bqf-{tone});--bqf-wash:var(--bqf-{tone}-wash)}}"
        f".bqf-grid:has(.bqf-banner.bqf-{tone}){{--bqf-status-wash:var(--bqf-{tone}-wash)}}"
        for tone, light in LIGHT.items()
    )


@cache
def _app() -> bytes:
    return (_STATIC / "app.js").read_bytes()


def _sendable(value: object, _widget: object = None) -> Any:
    """A key may hold half a surrogate pair, which a kernel's messages cannot carry."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class View(anywidget.AnyWidget):
    """Its traits may be saved in the notebook, so no credential or unselected payload is one."""

    # The app itself is no lasting part of the state: see js/src/loader.ts.
    _esm = (_STATIC / "loader.js").read_text(encoding="utf-8")
    _css = (_STATIC / "style.css").read_text(encoding="utf-8") + _tone_rules()

    app = traitlets.Any().tag(sync=True)
    token = traitlets.Unicode().tag(sync=True)
    framed = traitlets.Bool(True).tag(sync=True)
    height = traitlets.Int().tag(sync=True)
    tool = traitlets.Unicode().tag(sync=True)
    tabs = traitlets.Tuple().tag(sync=True)
    selected = traitlets.Unicode(None, allow_none=True).tag(sync=True, to_json=_sendable)
    toolbar = traitlets.Dict().tag(sync=True, to_json=_sendable)
    work = traitlets.Dict().tag(sync=True, to_json=_sendable)
    live = traitlets.Dict().tag(sync=True, to_json=_sendable)
    banner = traitlets.Any().tag(sync=True, to_json=_sendable)
    graph = traitlets.Any().tag(sync=True, to_json=_sendable)
    inspector = traitlets.Any().tag(sync=True, to_json=_sendable)
    flows = traitlets.Any().tag(sync=True, to_json=_sendable)

    def __init__(self, session: Session, height: int) -> None:
        super().__init__(token=secrets.token_hex(6), height=height)
        self._session = session
        self._commands: dict[str, Callable[..., object]] = {}
        self.commands(app=self._send_app, mounted=self._mounted)
        self.on_msg(self._receive)
        session.on_close(self._commands.clear)

    def commands(self, **handlers: Callable[..., object]) -> None:
        """Each is called with the fields of a message of that type, under the session's lock."""
        self._commands |= handlers

    def send_app_ahead(self) -> None:
        """So that it draws even if the next cell keeps the kernel from answering."""
        self.app = _app()

    def tell(self, kind: str, **fields: object) -> None:
        self.send(_sendable({"type": kind, **fields}))

    def _receive(self, _: object, message: Json, buffers: object) -> None:
        fields = dict(message)
        with self._session.handling():
            if handler := self._commands.get(fields.pop("type", "")):
                handler(**fields)
        self.tell("answered", now=time.time())

    def _send_app(self) -> None:
        self.send({"type": "app"}, [_app()])

    def _mounted(self) -> None:
        self.app = None


def work_model(runner: Runner, error: str) -> Json:
    progress = runner.progress
    return {
        "label": runner.label and progress_words(runner.label, progress),
        "fraction": min(1, progress.done / progress.total) if progress and progress.total else None,
        "error": error,
    }
