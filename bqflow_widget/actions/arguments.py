"""The arguments of the Job methods, checked before the broker is asked anything."""

import inspect
from collections.abc import Callable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

from bqflow_widget.actions.gates import ACTIONS
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.creation import checks
from bqflow_widget.creation.checks import checked
from bqflow_widget.creation.data import DataReader
from bqflow_widget.creation.problems import Path, Problem, closest, described, expected
from bqflow_widget.errors import InvalidInput

LOG_LEVELS = ("info", "warn", "error")

_MOST_DATA = 10 * 2**20
_MOST_LOG_CHARACTERS = 65_536
_MOST_PROGRESS_BYTES = 65_536
_MOST_PROGRESS_VALUES = 10_000
_DEEPEST_PROGRESS = 32
_UNSAFE_KEYS = ("__proto__", "constructor", "prototype")
_LONGEST_DELAY = 365 * 24 * 3_600_000
_LONGEST_WAIT = 3_600


def checked_arguments(action: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments in the form that `writer.py` describes."""
    check = _CHECKS.get(known_action(action), lambda: {})
    signature = inspect.signature(check)
    try:
        signature.bind(**given)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "no arguments"
        raise InvalidInput(f"{action} takes {takes}: {error}.") from None
    return check(**given)


def known_action(action: object) -> str:
    if isinstance(action, str) and action in ACTIONS:
        return action
    meant = closest(action, ACTIONS) if isinstance(action, str) else None
    hint = f"Did you mean {meant}?" if meant else f"The actions are {', '.join(ACTIONS)}."
    raise InvalidInput(f"Expected the name of an action, got {described(action)}. {hint}")


def wait_seconds(timeout: object) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    return _number(seconds, _LONGEST_WAIT, f"seconds from 0 to {_LONGEST_WAIT:,}", "timeout")


def for_record(arguments: Mapping[str, Any]) -> str:
    """The arguments as they would be typed, with only the size of what may be private."""

    def shown(name: str, value: Any) -> str:
        private = name in ("data", "message") or isinstance(value, dict)
        return f"<{len(stringify(value).encode()):,} bytes>" if private else repr(value)

    return ", ".join(
        f"{name}={shown(name, value)}" for name, value in arguments.items() if value is not None
    )


def _update_data(data: object) -> dict[str, Any]:
    return {"data": checked(DataReader(_MOST_DATA, _MOST_DATA), data, "data")}


def _update_progress(progress: object, message: object = None) -> dict[str, Any]:
    if isinstance(progress, Mapping):
        if message is not None:
            why = "cannot go with progress that is a dict, which takes its place. Put it inside"
            raise Problem(why, "message")
        _refuse_unless_plain(progress)
        progress = checked(DataReader(_MOST_DATA, _MOST_DATA), progress, "progress")
        _limit_bytes(stringify(progress), "progress")
        return {"progress": progress, "message": None}
    value = _number(progress, 100, "a number from 0 to 100, or a dict", "progress")
    if message is not None:
        if not isinstance(message, str):
            raise expected("text", message, "message")
        _limit_bytes(checked(checks.unicode, message, "message"), "message")
    return {"progress": int(value) if value.is_integer() else value, "message": message}


def _refuse_unless_plain(progress: object) -> None:
    """Progress has tighter bounds than data. A cycle ends at the bound on nesting."""
    pending: list[tuple[Any, Path]] = [(progress, ("progress",))]
    values = 1
    while pending:
        part, path = pending.pop()
        if not isinstance(part, Mapping | list | tuple):
            continue
        if type(part) not in (dict, list, tuple):
            raise Problem(f"is a {type(part).__name__}; use a plain dict or list", *path)
        if len(path) > _DEEPEST_PROGRESS:
            why = f"is nested more than {_DEEPEST_PROGRESS} levels deep, or contains itself"
            raise Problem(why, "progress")
        if (values := values + len(part)) > _MOST_PROGRESS_VALUES:
            why = f"holds more than {_MOST_PROGRESS_VALUES:,} values, or contains itself"
            raise Problem(why, "progress")
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            if key in _UNSAFE_KEYS:
                raise Problem("this key is unsafe in JavaScript; rename it", *path, key)
            pending.append((item, (*path, key if isinstance(key, int) else str(key))))


def _log(message: object, level: object = "info") -> dict[str, Any]:
    return {
        "message": checked(checks.text(_MOST_LOG_CHARACTERS), message, "message"),
        "level": checked(checks.one_of(*LOG_LEVELS), level, "level"),
    }


def _clear_logs(keep: object = 0) -> dict[str, Any]:
    return {"keep": checked(checks.integer(0, 1_000_000), keep, "keep")}


def _change_delay(delay: object) -> dict[str, Any]:
    return {"delay": round(checked(checks.milliseconds(_LONGEST_DELAY), delay, "delay"))}


def _change_priority(priority: object, lifo: object = None) -> dict[str, Any]:
    """The range is the broker's to check."""
    if lifo is not None:
        checked(checks.boolean, lifo, "lifo")
    try:
        return {"priority": checks.integer(-checks.MAX_SAFE_INTEGER)(priority), "lifo": lifo}
    except Problem:
        raise expected("a whole number", priority, "priority") from None


def _number(value: Any, most: float, wanted: str, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not (0 <= value <= most):  # type: ignore[operator]
        raise expected(wanted, value, name)
    return float(value)


def _limit_bytes(text: str, name: str) -> None:
    if (size := len(text.encode())) > _MOST_PROGRESS_BYTES:
        raise Problem(f"takes {size:,} bytes as UTF-8; the limit is {_MOST_PROGRESS_BYTES:,}", name)


_CHECKS: Mapping[str, Callable[..., dict[str, Any]]] = {
    "update_data": _update_data,
    "update_progress": _update_progress,
    "log": _log,
    "clear_logs": _clear_logs,
    "change_delay": _change_delay,
    "change_priority": _change_priority,
}
