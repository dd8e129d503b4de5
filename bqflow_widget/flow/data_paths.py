"""Dotted paths into a job's data, such as "customer.country" or "items.0.sku"."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

_INDEX = re.compile(r"[0-9]{1,9}")


def values_at(path: str, data: Any) -> Iterator[tuple[Any, bool]]:
    """Each value, and whether the path went through every item of a list to reach it.

    A key may hold dots.
    """
    places: list[tuple[str | None, Any, bool]] = [(path, data, False)]
    for rest, value, in_list in places:
        if rest is None:
            yield value, in_list
        elif isinstance(value, list):
            places += [(rest, each, True) for each in value]
            head, _, tail = rest.partition(".")
            if _INDEX.fullmatch(head) and int(head) < len(value):
                places.append((tail or None, value[int(head)], in_list))
        elif isinstance(value, dict):
            ends = [place for place, each in enumerate(f"{rest}.") if each == "."]
            places += [
                (rest[n + 1 :] or None, value[rest[:n]], in_list) for n in ends if rest[:n] in value
            ]
        elif isinstance(value, str) and (inner := embedded_json(value)):
            places.append((rest, inner, in_list))


def value_at(path: str, data: Any) -> Any:
    """None if there is none. A path through every item of a list gives a list."""
    if isinstance(data, dict) and (path in data or "." not in path):
        return data.get(path)
    found = list(values_at(path, data))
    single = [value for value, in_list in found if not in_list]
    return single[0] if single else [value for value, _ in found] or None


def spellings(path: str) -> list[str]:
    """A column and a match are named "data.tenant", but data may have a field "data" too."""
    return list(dict.fromkeys([path, path.removeprefix("data.")]))


def only_paths(paths: Iterable[str], data: Any) -> dict[str, Any] | None:
    """The values by their paths, where `value_at` finds them again. None if there is none."""
    found = {each: value_at(each, data) for path in paths for each in spellings(path)}
    return {path: value for path, value in found.items() if value is not None} or None


def embedded_json(text: str) -> Any:
    """JSON that was stored as a string, as the body of a webhook often is."""
    try:
        return from_json(text) if text.startswith(("{", "[")) else None
    except (ValueError, TypeError):
        return None
