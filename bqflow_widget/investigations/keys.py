"""Tells calls apart by their arguments, and writes those for display."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Set
from datetime import timedelta
from itertools import islice
from numbers import Integral, Real
from typing import Any

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.masking import mask_payload
from bqflow_widget.flow.wording import count, one_line
from bqflow_widget.protocols.calls import Call

_MOST_ITEMS = 1_000_001
_TARGETS = ("key", "flow", "queue")
_POSITIONAL = ("job_id", "key", "flow", "text")


def call_key(call: Call) -> str:
    """The same for equal arguments, in any process and any release."""
    given = {name: value for name, value in call.arguments.items() if value is not None}
    try:
        text = json.dumps([call.name, given], sort_keys=True, default=_as_json, skipkeys=True)
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"The arguments of {call.name}() cannot be written as JSON: {one_line(str(error))}."
        ) from None
    return digest(text.encode())


def target_key(name: str, shown: str) -> str:
    """In a redacted copy, replaces the key of a call that was given job data."""
    return call_key(Call(name, {"target": shown}))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _as_json(value: object) -> Any:
    match value:
        case timedelta():
            return {"seconds": value.total_seconds()}
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case Mapping():
            return dict(value)
        case Set():
            return sorted(map(str, value))
        case bytes() | bytearray():
            return value.hex()
        case Iterable():
            return list(islice(value, _MOST_ITEMS))
    return str(value)


def shown_arguments(call: Call) -> str:
    """Of a write only its target, since any other argument may be a job's data or a secret."""
    shown = []
    is_private = call.kind == "write" or call.name.endswith("preview")
    for name, value in call.arguments.items():
        if name in ("jobs", "flows") and isinstance(value, list):
            shown.append(count(len(value), name[:-1]))
        elif value is not None and (not is_private or name in (*_TARGETS, "action")):
            label = "" if name in _POSITIONAL else f"{name}="
            shown.append(label + one_line(repr(mask_payload(_plain(name, value), name)), 100))
    return ", ".join(shown)


def _plain(name: str, value: Any) -> Any:
    if name == "data" and isinstance(value, tuple):
        return dict(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return sorted(value) if isinstance(value, Set) else value
