"""The parts of a job's data whose JSON may stand for a Date, binary data or a BigInt."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from bqflow_widget.creation.checks import MAX_SAFE_INTEGER
from bqflow_widget.creation.problems import Path, Problem

Kind = Literal["a Date", "binary data", "a BigInt"]

_AS_JAVASCRIPT_WRITES_A_DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def kind_of(value: Any) -> Kind | None:
    if isinstance(value, str):
        return "a Date" if _AS_JAVASCRIPT_WRITES_A_DATE.fullmatch(value) else None
    if type(value) is int:
        return "a BigInt" if abs(value) > MAX_SAFE_INTEGER else None
    items = bytes_in(value)
    is_binary = items and all(type(item) is int and 0 <= item < 256 for item in items)
    return "binary data" if is_binary or (items == [] and value) else None


def typed_parts(data: Any) -> Iterator[tuple[Path, Kind]]:
    pending: list[tuple[Any, Path]] = [(data, ("data",))]
    for value, path in pending:
        if value is not data and (kind := kind_of(value)):
            yield path, kind
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(member, (*path, key)) for key, member in members]


def type_in_doubt(path: Path, kind: Kind, why: str, *, can_keep: bool) -> Problem:
    keep = f"typed=True to send it as {kind}, or " * can_keep
    return Problem(
        f"this may have been {kind}, and {why}. Pass {keep}typed=False to send plain JSON", *path
    )


def bytes_in(value: Any) -> list[Any] | None:
    """JSON shows binary data as a Buffer, or as a Uint8Array: `{"0": 104, "1": 105}`."""
    if is_buffer(value):
        return list(value["data"])
    if isinstance(value, dict) and all(str(index) in value for index in range(len(value))):
        return [value[str(index)] for index in range(len(value))]
    return None


def is_buffer(value: Any) -> bool:
    shaped = isinstance(value, dict) and len(value) == 2 and value.get("type") == "Buffer"
    return shaped and isinstance(value.get("data"), list)
