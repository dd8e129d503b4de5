"""What is wrong with an input, and where in it."""

import json
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Self

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import listed, one_line

Path = tuple[str | int, ...]

_LONGEST_PATH = 16
# What other tools call a key, where that is too unlike ours for a guess by spelling.
_OTHER_NAMES = {
    "queue": "queueName",
    "options": "opts",
    "payload": "data",
    "id": "jobId",
    "customid": "jobId",
    "maxattempts": "attempts",
    "retries": "attempts",
}


class Problem(InvalidInput):
    """A check raises it with no path; each caller on the way out adds its part with `within`."""

    def __init__(self, text: str, *path: str | int) -> None:
        super().__init__(text)
        self.text = text
        self.path: Path = path

    def within(self, *path: str | int) -> Self:
        self.path = (*path, *self.path)
        return self

    def __str__(self) -> str:
        return f"{written(self.path)}: {self.text}" if self.path else self.text


def written(path: Path) -> str:
    """Such as `children[2].opts.attempts`."""
    if len(path) > _LONGEST_PATH:
        half = _LONGEST_PATH // 2
        return f"{written(path[:half])} … {written(path[-half:])}"
    return "".join(map(_step, path)).removeprefix(".")


def _step(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return f".{part}" if part.isidentifier() and len(part) <= 60 else f"[{quoted(part)}]"


def quoted(text: str) -> str:
    shown = json.dumps(text[:60], ensure_ascii=False)
    return one_line(shown) if len(text) <= 60 else one_line(shown[:-1]) + '…"'


def described(value: object) -> str:
    """A value in JSON's words, short whatever its size."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str):
        return f"the text {quoted(value)}"
    if isinstance(value, int | float):
        return "a very large number" if abs(value) > 1e30 and type(value) is int else str(value)
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, list | tuple):
        return "a list"
    kind = type(value)
    return f"a value of type {kind.__module__}.{kind.__name__}".replace("builtins.", "")


def expected(what: str, value: object, *path: str | int) -> Problem:
    return Problem(f"expected {what}, got {described(value)}", *path)


def closest(word: str, known: Collection[str]) -> str | None:
    """The known word that was probably meant, whatever its case and separators."""
    by_letters = {_letters(name): name for name in known}
    letters = _letters(word[:100])
    if _OTHER_NAMES.get(letters) in known:
        return _OTHER_NAMES[letters]
    matches = get_close_matches(letters, by_letters, n=1, cutoff=0.7)
    return by_letters[matches[0]] if matches else None


def unknown_key(key: object, known: Collection[str], options: Collection[str] = ()) -> Problem:
    """`options` are the keys that belong one level down, in `opts`."""
    if not isinstance(key, str):
        return expected("keys that are text", key)
    if meant := closest(key, known):
        return Problem(f"did you mean {meant}?", key)
    if meant := closest(key, options):
        return Problem(f"did you mean opts.{meant}?", key)
    return Problem(f"unknown key; the known ones are {listed(list(known), len(known))}", key)


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
