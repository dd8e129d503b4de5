"""The anywidget that carries a screen to the browser, and the browser's events back."""

import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from pydantic import BaseModel

from bqflow_widget.flow.masking import mask_credentials
from bqflow_widget.view.styles import DARK, LIGHT
from bqflow_widget.widget.messages import FirstScreen, State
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


def _to_json(value: Any, text: Callable[[str], str] = sendable) -> Any:
    """Named tuples and models become objects, as the generated types declare them."""
    if isinstance(value, str):
        return text(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | BaseModel):
        return {name: _to_json(item, text) for name, item in dict(value).items()}
    return [_to_json(item, text) for item in value] if isinstance(value, list | tuple) else value


def _savable(name: str, value: Any) -> Any:
    """A part of the state with no job's data, result or log, and with credentials masked."""
    if name in ("entries", "factors"):
        return None
    if name == "inspector" and value:
        value = value | {"sections": []}
    return _to_json(value, mask_credentials)


_TRAITS = {
    name: traitlets.Any().tag(sync=True)
    for name in FirstScreen.__annotations__ | State.__annotations__
}
_WidgetWithTraits = type("_WidgetWithTraits", (anywidget.AnyWidget,), _TRAITS)


class View(_WidgetWithTraits):  # type: ignore[misc, valid-type]
    """A notebook may save traits, so the app and the state travel as messages.

    The traits are empty, except from `send_ahead` until a view has drawn.
    """

    _esm = (STATIC / "loader.js").read_text(encoding="utf-8")
    _css = (STATIC / "style.css").read_text(encoding="utf-8") + _tone_rules()

    def __init__(self, screen: Screen, height: int) -> None:
        screen.show(height=height, framed=True)
        super().__init__()
        self._sending = threading.Lock()
        self._sent: dict[str, Any] = _to_json(screen.state)
        screen.on_show = self._show
        screen.on_tell = lambda message: self.send(_to_json(message))
        screen.on(app=self._send_app, mounted=self._replace_ahead)
        self.on_msg(lambda _, message, buffers: screen.receive(message))

    def send_ahead(self) -> None:
        """Puts the first screen in traits, so that it draws even while the kernel is busy."""
        with self._sending, self.hold_sync():
            self.set_trait("app", _app())
            self.set_trait("names", list(State.__annotations__))
            self._keep_ahead(self._sent)

    def _show(self, state: State) -> None:
        with self._sending:
            changes = {
                name: value
                for name, value in _to_json(state).items()
                if value != self._sent.get(name)
            }
            self._sent = self._sent | changes
            if self.app:
                self._keep_ahead(changes)
            if changes:
                self.send({"changes": changes})

    def _keep_ahead(self, changes: dict[str, Any]) -> None:
        with self.hold_sync():
            for name, value in changes.items():
                self.set_trait(name, _savable(name, value))

    def _send_app(self) -> None:
        with self._sending:
            self.send({"app": None, "changes": self._sent}, [_app()])

    def _replace_ahead(self) -> None:
        with self._sending:
            with self.hold_sync():
                for name in _TRAITS:
                    self.set_trait(name, None)
            self.send({"changes": self._sent})
