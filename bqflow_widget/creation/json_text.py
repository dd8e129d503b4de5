"""JSON as people type and paste it, with faults given by line and column."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from bqflow_widget.creation.problems import Path, Problem, quoted

MAX_TEXT_LENGTH = 128 * 1024 * 1024

# Web pages and chat tools indent with these; some editors begin a file with the last.
_ODD_SPACES = "\xa0\u2002\u2003\u2009\u200b\u202f\ufeff"
_STRING_OR_ODD_SPACE = re.compile(rf'("(?:[^"\\]++|\\.)*+"?)|[{_ODD_SPACES}]', re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_HINTS = {
    re.compile(r"['‘“”]"): 'JSON quotes text with plain double quotes (")',  # noqa: RUF001
    re.compile(r"(True|False|None|undefined)\b"): "JSON has true, false and null",
    re.compile(r"//|/\*|#"): "JSON has no comments",
    re.compile(r"[A-Za-z_]\w*\s*:"): "JSON puts keys in double quotes",
}


class Position(NamedTuple):
    line: int
    column: int


class TextProblem(Problem):
    """The text is not JSON."""

    def __init__(self, text: str, position: Position | None = None) -> None:
        where = f"line {position.line}, column {position.column}: " if position else ""
        super().__init__(where + text)
        self.position = position


def parse_json(text: str) -> Any:
    if len(text) > MAX_TEXT_LENGTH:
        raise TextProblem(f"The JSON text is over the limit of {MAX_TEXT_LENGTH >> 20} MiB.")
    text = _with_plain_spaces(text)
    if not text or text.isspace():
        raise TextProblem("The JSON text is empty.")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise _explained(error) from None
    except RecursionError:
        raise TextProblem("The JSON text is nested too deeply.") from None
    except _RepeatedKey as repeat:
        problem = f"{quoted(repeat.args[0])} is given twice in one object; keep one"
        raise TextProblem(problem, _first_repeat(text)) from None
    except ValueError:
        raise TextProblem("A number has too many digits; send it as text.") from None


def locate(text: str, path: Path) -> Position:
    """Where valid JSON has this path, or as much of the path as it has."""
    text = _with_plain_spaces(text)
    found = value = _skip(text, 0)
    for part in path:
        member = next((each for each in _members(text, value) if each[0] == part), None)
        if member is None:
            break
        _, found, value = member
    return _position(text, found)


def member_texts(text: str) -> Iterator[tuple[str | int, str]]:
    """Of a valid object or list: each key or index, and its value as it is written."""
    decode = json.JSONDecoder().raw_decode
    return ((key, text[at : decode(text, at)[1]]) for key, _, at in _members(text, 0))


class _RepeatedKey(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    whole = dict(pairs)
    if len(whole) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        raise _RepeatedKey(next(key for key in whole if counts[key] > 1))
    return whole


def _first_repeat(text: str) -> Position | None:
    """The repeated key of the first object to end that has one, as the parser finds it."""
    open_objects: list[dict[str, list[int]]] = []
    for token in re.finditer(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]', text):
        if token[0] == "{":
            open_objects.append({})
        elif token[0] == "}":
            for places in open_objects.pop().values():
                if len(places) > 1:
                    return _position(text, places[1])
        elif token[2]:
            open_objects[-1].setdefault(json.loads(token[1]), []).append(token.start())
    return None


def _with_plain_spaces(text: str) -> str:
    if text.isascii() or not any(space in text for space in _ODD_SPACES):
        return text
    return _STRING_OR_ODD_SPACE.sub(lambda found: found[1] or " ", text)


def _explained(error: json.JSONDecodeError) -> TextProblem:
    text, at = error.doc, error.pos
    before = text[:at].rstrip()
    if "trailing comma" in error.msg:
        return TextProblem("remove this comma: nothing follows it", _position(text, at))
    if before.endswith(",") and text[at : at + 1] in ("]", "}"):
        comma = _position(text, len(before) - 1)
        return TextProblem("remove this comma: nothing follows it", comma)
    if not text[at:].strip():
        return TextProblem("the text ends before its brackets close", _position(text, len(before)))
    hint = next((hint for start, hint in _HINTS.items() if start.match(text, at)), None)
    words = error.msg.removesuffix(" at").removesuffix(" starting")
    return TextProblem(hint or words[0].lower() + words[1:], _position(text, at))


def _members(text: str, start: int) -> Iterator[tuple[str | int, int, int]]:
    """Of the object or list at `start`: each key or index, where it is, and where its value is."""
    if text[start] not in "{[":
        return
    decode = json.JSONDecoder().raw_decode
    at, index = _skip(text, start + 1), 0
    while text[at] not in "}]":
        key, value = index, at
        if text[start] == "{":
            key, end = decode(text, at)
            value = _skip(text, end)
        yield key, at, value
        at, index = _skip(text, decode(text, value)[1]), index + 1


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def _position(text: str, at: int) -> Position:
    return Position(text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at))
