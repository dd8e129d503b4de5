"""One JSON text that holds all the arguments of a method, as the Create tab edits it."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from bqflow_widget.creation import checks
from bqflow_widget.creation.json_text import Position, TextProblem, locate, parse_json
from bqflow_widget.creation.plan import Method
from bqflow_widget.creation.problems import Problem, expected

_INDENT = "  "


def arguments_in(text: str, method: Method) -> list[Any]:
    document = _not_text(parse_json(text))
    if method == "add_bulk_then":
        names = ("parallel", "final")
        if not isinstance(document, dict):
            raise expected('an object with "parallel" and "final"', document)
        parts = checks.fields(dict.fromkeys(names, _not_text), required=names)(document)
        return [parts[name] for name in names]
    if method == "add" and isinstance(document, dict) and "queuesOptions" in document:
        options = {"queuesOptions": document.pop("queuesOptions")}
        return [document, options]
    return [document]


def position_of(problem: Problem, text: str, method: Method) -> Position | None:
    """Where the text has the fault."""
    if isinstance(problem, TextProblem):
        return problem.position
    # A path into a list begins with the argument's name, which the text does not have.
    path = problem.path[1:] if method in ("add_bulk", "add_chain") else problem.path
    return locate(text, path) if path else None


def as_json(document: object) -> str:
    return _laid_out(document, lambda value: json.dumps(value, ensure_ascii=False), 0, 52)


def as_python(method: Method, arguments: Sequence[object]) -> str:
    """The call that adds the same jobs."""
    written = (_laid_out(argument, _python_literal, 0, 84) for argument in arguments)
    return f"broker.{method}({', '.join(written)})"


def _not_text(value: object) -> object:
    """The methods would read it as JSON once more."""
    if isinstance(value, str):
        raise expected("an object or a list", value)
    return value


def _python_literal(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def _laid_out(
    value: Any, literal: Callable[[Any], str], depth: int, width: int, used: int = 0
) -> str:
    """What fits on its line stays on it; the rest gets a line for each member."""
    if isinstance(value, dict):
        (opening, closing), members = "{}", [(f"{literal(key)}: ", value[key]) for key in value]
    elif isinstance(value, list):
        (opening, closing), members = "[]", [("", item) for item in value]
    else:
        return literal(value)
    parts = [key + _laid_out(item, literal, depth + 1, width, len(key)) for key, item in members]
    line = opening + ", ".join(parts) + closing
    margin = _INDENT * depth
    if not parts or ("\n" not in line and len(margin) + used + len(line) <= width):
        return line
    body = ",\n".join(margin + _INDENT + part for part in parts)
    return f"{opening}\n{body}\n{margin}{closing}"
