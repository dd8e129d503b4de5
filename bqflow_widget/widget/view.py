"""The anywidget that carries a screen to the browser, and the browser's commands back."""

from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from pydantic import BaseModel

from bqflow_widget.view.styles import DARK, LIGHT
from bqflow_widget.widget.messages import State
from bqflow_widget.widget.screen import Screen

STATIC = Path(__file__).with_name("static")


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
    return (STATIC / "app.js").read_bytes()


def sendable(text: str) -> str:
    """Text may hold half a surrogate pair, which a kernel's messages cannot carry."""
    return text.encode(errors="replace").decode()


def _to_json(value: Any) -> Any:
    """Named tuples and models become objects, as the generated types declare them."""
    if isinstance(value, str):
        return sendable(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | BaseModel):
        return {name: _to_json(item) for name, item in dict(value).items()}
    return list(map(_to_json, value)) if isinstance(value, list | tuple) else value


_TRAITS = {name: traitlets.Any().tag(sync=True) for name in State.__annotations__}
_WidgetWithState = type("_WidgetWithState", (anywidget.AnyWidget,), _TRAITS)


class View(_WidgetWithState):  # type: ignore[misc, valid-type]
    # The app itself is not kept in the widget's state: see js/src/loader.ts.
    _esm = (STATIC / "loader.js").read_text(encoding="utf-8")
    _css = (STATIC / "style.css").read_text(encoding="utf-8") + _tone_rules()

    def __init__(self, screen: Screen, height: int) -> None:
        screen.show(height=height, framed=True)
        super().__init__(**_to_json(screen.state))
        screen.on_show = self._show
        screen.on_tell = lambda message: self.send(_to_json(message))
        screen.commands(app=self._send_app, mounted=self._drop_app)
        self.on_msg(lambda _, message, buffers: screen.receive(message))

    def send_app_ahead(self) -> None:
        """So that it draws even if the next cell keeps the kernel from answering."""
        self._show({"app": _app()})

    def _show(self, changes: State) -> None:
        with self.hold_sync():
            for name, value in changes.items():
                self.set_trait(name, _to_json(value))

    def _send_app(self) -> None:
        self.send({"app": None}, [_app()])

    def _drop_app(self) -> None:
        self._show({"app": None})
