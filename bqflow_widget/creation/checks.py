"""Checks of single values. Each gives the value as plain JSON data, or raises a `Problem`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeGuard

from bqflow_widget.creation.problems import Problem, closest, expected, unknown_key
from bqflow_widget.flow.wording import span

Check = Callable[[Any], Any]

MAX_SAFE_INTEGER = 2**53 - 1
"""JavaScript rounds integers beyond this."""


def checked(check: Check, value: object, *path: str | int) -> Any:
    try:
        return check(value)
    except Problem as problem:
        raise problem.within(*path) from None


def boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise expected("true or false", value)


def unicode(value: str) -> str:
    """Plain text that UTF-8 can carry."""
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise Problem("this text holds half of a surrogate pair, so is not Unicode") from None
    return str.__str__(value)


def js_length(value: str) -> int:
    """The length that JavaScript, and so the broker, gives this text."""
    return len(value) if value.isascii() else len(value.encode("utf-16-le")) // 2


def text(longest: int) -> Callable[[object], str]:
    def check(value: object) -> str:
        if not isinstance(value, str):
            raise expected("text", value)
        plain = unicode(value)
        if not plain:
            raise Problem("cannot be empty")
        if (length := js_length(plain)) > longest:
            raise Problem(f"has {length:,} characters; the limit is {longest:,}")
        return plain

    return check


def integer(least: int, most: int = MAX_SAFE_INTEGER) -> Callable[[object], int]:
    wanted = f"a whole number from {least:,}" + (f" to {most:,}" * (most < MAX_SAFE_INTEGER))

    def check(value: object) -> int:
        if not is_number(value, least, most) or value != int(value):
            raise expected(wanted, value)
        return int(value)

    return check


def milliseconds(most: int = MAX_SAFE_INTEGER, least: int = 0) -> Callable[[object], float]:
    """A length of time: a number of milliseconds, or a `timedelta`."""
    wanted = f"milliseconds from {least:,}"
    if most < MAX_SAFE_INTEGER:
        wanted += f" to {most:,} ({span(timedelta(milliseconds=most))})"

    def check(value: object) -> float:
        if isinstance(value, timedelta):
            value = round(value / timedelta(milliseconds=1))
        if not is_number(value, least, most):
            raise expected(wanted, value)
        return int(value) if isinstance(value, Integral) else float(value)

    return check


def one_of(*choices: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if isinstance(value, str):
            if value in choices:
                return unicode(value)
            if meant := closest(value, choices):
                raise Problem(f"did you mean {meant}?")
        raise expected(" or ".join(f'"{choice}"' for choice in choices), value)

    return check


def fields(
    checks: Mapping[str, Check],
    required: Collection[str] = (),
    refused: Mapping[str, str] | None = None,
    options: Collection[str] = (),
) -> Callable[[object], dict[str, Any]]:
    """An object with known keys. A null counts as unset; `refused` gives reasons by key.

    `options` are the keys of its `opts`, for a hint when one is written outside.
    """
    reasons = refused or {}

    def check(value: object) -> dict[str, Any]:
        if not isinstance(value, dict | Mapping):
            raise expected("an object", value)
        clean = {}
        for key, item in value.items():
            if key in checks:
                if item is not None:
                    clean[key] = checked(checks[key], item, key)
            elif key not in reasons:
                raise unknown_key(key, checks, options)
            elif item is not None:
                raise Problem(reasons[key], key)
        for key in required:
            if key not in clean:
                raise Problem("is required", key)
        return clean

    return check


def number_or_object(number: Check, whole: Check) -> Check:
    """For options such as `backoff`, which have a short and a long form."""
    return lambda value: whole(value) if isinstance(value, Mapping) else number(value)


def items(value: object, most: int, noun: str = "jobs") -> list[Any]:
    """A list, or what a generator yields, without reading much past the limit."""
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(
        value, Iterable
    ):
        raise expected(f"a list of {noun}", value)
    found = list(islice(value, most + 1))
    if len(found) > most:
        raise Problem(f"more than {most:,} {noun}, which is the limit for one call")
    return found


def is_integer(value: object) -> TypeGuard[Integral]:
    """NumPy's integers count. Its `timedelta64` does not, since its unit would be lost."""
    return isinstance(value, Integral) and hasattr(value, "__index__")


def is_number(value: Any, least: float, most: float) -> TypeGuard[float]:
    """A real number in this range, of Python's or NumPy's types. Neither NaN nor a bool is one."""
    real = is_integer(value) if isinstance(value, Integral) else isinstance(value, Real)
    return real and not isinstance(value, bool) and bool(least <= value <= most)
