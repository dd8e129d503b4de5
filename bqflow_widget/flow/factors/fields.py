"""Names a field of a job, and turns a column of payloads into the column of one field."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import to_json

from bqflow_widget.flow.data_paths import embedded_json
from bqflow_widget.flow.factors.conditions import TIMES, Measure
from bqflow_widget.flow.masking import mask_credentials

Column = list[Any]
"""A value for each job."""

MISSING = object()
"""The job has no such field."""
UNKNOWN = object()
"""The field was not captured."""
ROOT = -1

_HOST = re.compile(
    r"(?:[a-z][\w+.-]{0,20}://(?:[^/?#]*@)?|[\w.+-]{1,64}@(?=[\w.-]+\Z))([\w.-]{1,100})(?![\w.-])"
)
_EXTENSION = re.compile(r"[^@\n]*[^@./\n](\.[a-z][a-z\d]{1,3})", re.IGNORECASE)
_TYPES = {str: "a string", int: "a number", float: "a number", bool: "a boolean"}
_TYPES |= {list: "a list", dict: "an object"}


class Field(NamedTuple):
    attribute: str
    """Of `Job`."""
    path: tuple[str, ...] = ()
    level: int = 0
    """0 is the job itself, 1 its parent, and so on, or `ROOT`."""
    measure: Measure = "value"

    @property
    def name(self) -> str:
        owner = ["root"] if self.level == ROOT else ["parent"] * self.level
        return ".".join([*owner, self.attribute, *self.path])

    @property
    def is_time(self) -> bool:
        return self.attribute in TIMES


class Items(list[Any]):
    """One field of each object in a list, as `items.sku` is."""


def inside(column: Column, name: str) -> Column:
    return [
        value.get(name, MISSING) if type(value) is dict else _inside_items(value, name)
        for value in column
    ]


def _inside_items(value: Any, name: str) -> Any:
    if not isinstance(value, list):
        return UNKNOWN if value is UNKNOWN else MISSING
    found = Items()
    for item in value:
        if type(item) is dict and name in item:
            found += item[name] if type(item[name]) is list else [item[name]]
    return found or MISSING


def with_json_opened(column: Column) -> Column:
    """The body of a webhook is often JSON in a string."""
    return [_opened(each) if type(each) is str and each[:1] == "{" else each for each in column]


def _opened(text: str) -> Any:
    inner = embedded_json(text)
    return text if inner is None else inner


def names_inside(column: Column) -> Counter[str]:
    """How many jobs have each field."""
    objects: list[Iterable[str]] = [value for value in column if type(value) is dict]
    for items in (value for value in column if isinstance(value, list)):
        objects.append({name for item in items if type(item) is dict for name in item})
    return Counter(chain.from_iterable(objects))


def measured(column: Column, measure: Measure) -> Column:
    """`MISSING` where the measure does not apply, as the host of a number does not."""
    of = _MEASURES[measure]
    return [value if value is UNKNOWN or value is MISSING else of(value) for value in column]


def _host(value: Any) -> Any:
    if type(value) is not str:
        return MISSING
    # A password may hold a slash, and part of it would then pass for the host.
    found = _HOST.match(mask_credentials(value) if "@" in value and ":" in value else value)
    return found[1].lower() if found else MISSING


def _extension(value: Any) -> Any:
    if type(value) is not str:
        return MISSING
    name = value.partition("?")[0]
    is_bare_host = "://" in name and name.count("/") == 2
    found = None if is_bare_host else _EXTENSION.fullmatch(name[-200:])
    return found[1].lower() if found else MISSING


def _bytes(value: Any) -> Any:
    try:
        return len(to_json(value))
    except ValueError:  # It is nested too deeply, or holds half of an emoji.
        return UNKNOWN


_MEASURES: dict[Measure, Callable[[Any], Any]] = {
    "item": lambda value: value if isinstance(value, list) else MISSING,
    "type": lambda value: _TYPES.get(type(value), MISSING),
    "host": _host,
    "extension": _extension,
    "items": lambda value: len(value) if type(value) is list else MISSING,
    "characters": lambda value: len(value) if type(value) is str else MISSING,
    "bytes": _bytes,
}
