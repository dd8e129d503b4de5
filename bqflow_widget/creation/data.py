"""A job's data, checked to be JSON that reaches a worker unchanged."""

import json
import math
from collections.abc import Mapping
from datetime import date, time
from typing import Any

from bqflow_widget.creation.checks import MAX_SAFE_INTEGER, is_integer, js_length, unicode
from bqflow_widget.creation.problems import Problem, described, expected

MAX_NESTING = 100
_MIB = 1024 * 1024
# JSON spends at most this many characters for each one that the walk counts.
_WORST_GROWTH = 24


class DataReader:
    """Copies the data of one call's jobs, and stops as soon as a size limit is passed."""

    def __init__(self, most_each: int, most_in_all: int, *, any_integer: bool = False) -> None:
        self._most_each = most_each
        self._most_in_all = most_in_all
        self._any_integer = any_integer
        self._total = 0
        self._size = 0

    def __call__(self, value: object) -> Any:
        self._size = 0
        copy = self._copy(value, 0)
        if self._size * _WORST_GROWTH > self._most_each:
            self._size = json_length(copy)
            if self._size > self._most_each:
                raise self._too_large()
        self._total += self._size
        if self._total > self._most_in_all:
            raise Problem(
                f"the jobs' data passes {self._most_in_all // _MIB} MiB in all here, which is "
                "the limit for one call"
            )
        return copy

    def _copy(self, value: object, depth: int) -> Any:
        self._size += len(value) + 2 if isinstance(value, str) else 1
        if self._size > self._most_each:
            raise self._too_large()
        if isinstance(value, str):
            return unicode(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return self._integer(int(value))
        if isinstance(value, float):
            if not math.isfinite(value):
                raise Problem(f"JSON has no {value}; use null or text")
            return float(value)
        if isinstance(value, dict | list | tuple | Mapping):
            return self._container(value, depth + 1)
        if is_integer(value):
            return self._integer(int(value))
        advice = "use its isoformat()" if isinstance(value, date | time) else "convert it first"
        raise Problem(f"{described(value)} is not JSON; {advice}")

    def _container(self, value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise Problem(f"is nested more than {MAX_NESTING} levels deep, or contains itself")
        # Each member takes a comma and at least one character of its own.
        self._size += len(value)
        if self._size + len(value) > self._most_each + 1:
            raise self._too_large()
        is_list = isinstance(value, list | tuple)
        if not is_list:
            for key in value:
                if not isinstance(key, str):
                    raise expected("keys that are text", key)
        key = 0
        try:
            if is_list:
                copies = []
                for key, item in enumerate(value):  # noqa: B007 - the handler reads it
                    copies.append(self._copy(item, depth))
                return copies
            copy = {}
            for key, item in value.items():
                self._size += len(key) + 3
                copy[unicode(key)] = self._copy(item, depth)
        except _TooLarge:
            raise
        except Problem as problem:
            raise problem.within(key) from None
        return copy

    def _integer(self, value: int) -> int:
        if abs(value) > (10**300 if self._any_integer else MAX_SAFE_INTEGER):
            raise Problem(
                f"{described(value)} is beyond 2**53 - 1, where JavaScript rounds integers; "
                "send it as text"
            )
        return value

    def _too_large(self) -> Problem:
        return _TooLarge(
            f"is over the limit of {self._most_each // _MIB} MiB as JSON; "
            "store it elsewhere and pass a reference"
        )


class _TooLarge(Problem):
    """The fault of the whole value, so its path names no part."""


def json_length(value: object) -> int:
    return js_length(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
