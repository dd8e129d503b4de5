"""Messages that tell the user what to set, with each setting kept as a value.

A `Message` is the text that Python shows. The command line and the widget word its `parts` for
their own controls (`api/advice.py`). Join messages with `+`: an f-string keeps only the text.
"""

import re
from collections.abc import Callable
from string import Formatter
from typing import Annotated, Any, NamedTuple, Self

from pydantic import PlainSerializer, WrapValidator

_STORED_SETTING = re.compile(
    r"(?<= )(tcp|tcp_tls|token|timeout|ca|cert|key|prefix|schema|limit|max_jobs)="
    r"(\d+(?:,\d{3})*|)(?=[\s,.]|$)"
)


class Setting(NamedTuple):
    """An argument, by its name in Python."""

    name: str
    value: str = ""
    """As the user would type it. Empty if only they know it."""

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


class Phrase(NamedTuple):
    """Words for what Python does by a call, and the command line in some other way."""

    in_python: str
    in_a_terminal: str
    in_the_widget: str = ""
    """Empty where the widget has no control for it."""

    def __str__(self) -> str:
        return self.in_python


Part = str | Setting | Phrase


class Message(str):
    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(each for part in parts for each in parts_of(part))
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)


def parts_of(message: Part) -> tuple[Part, ...]:
    return message.parts if isinstance(message, Message) else (message,)


def advise(template: str, **values: str) -> Message:
    """Each `{name}` is a setting. The template must be our own words, and quote nobody's."""
    parts: list[Part] = []
    for words, name, _, _ in Formatter().parse(template):
        parts += [words, Setting(name, values.get(name, ""))] if name else [words]
    return Message(*parts)


def with_settings(text: str) -> str:
    """Finds the settings again in our own words after a file has kept only their text."""
    if isinstance(text, Message) or not (pieces := _STORED_SETTING.split(text))[1:]:
        return text
    parts: list[Part] = [pieces[0]]
    for name, value, words in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts += [Setting(name, value), words]
    return Message(*parts)


def _keep_parts(text: object, as_str: Callable[[object], Any]) -> Any:
    return text if isinstance(text, Message) else as_str(text)


MessageText = Annotated[str, WrapValidator(_keep_parts), PlainSerializer(str, return_type=str)]
"""A model's field that keeps a `Message` whole, where pydantic would keep only its text."""
