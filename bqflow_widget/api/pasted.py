"""Cleans what people paste, and checks the numbers that they pass."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from itertools import islice

from bqflow_widget.creation.checks import is_integer, is_number
from bqflow_widget.errors import InvalidInput

Seconds = float | timedelta

_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
_EDGES = re.compile(rf"\A[\s{_INVISIBLE}]+|(?<![\s{_INVISIBLE}])[\s{_INVISIBLE}]+\Z")
_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "\u2018": "’", "«": "»", "<": ">"}
_MOST_CHARACTERS = 8192
_MOST_PATHS = 100


def clean_text(text: object, what: str) -> str:
    """Without the spaces, line ends and quotes around it."""
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be text, not {type(text).__name__}.")
    if len(text) > _MOST_CHARACTERS:
        raise InvalidInput(f"{what} is over {_MOST_CHARACTERS:,} characters long.")
    cleaned = _EDGES.sub("", text)
    # A line copied out of JSON ends in a comma.
    while (bare := cleaned.removesuffix(","))[1:] and _QUOTES.get(bare[0]) == bare[-1]:
        cleaned = _EDGES.sub("", bare[1:-1])
    if not cleaned:
        raise InvalidInput(f"{what} is empty.")
    return cleaned


def clean_id(job_id: object) -> str:
    numeric = is_integer(job_id) and is_number(job_id, 1 - 2**64, 2**64 - 1)
    return clean_text(str(job_id) if numeric else job_id, "The job id")


def whole_number(value: object, name: str, most: int) -> int:
    if not (is_integer(value) and is_number(value, 1, most)):
        raise InvalidInput(f"{name} must be a whole number from 1 to {most:,}.")
    return int(value)


def clean_queue(queue: object) -> str | None:
    return None if queue in (None, "") else clean_text(queue, "The queue")


def clean_paths(data: object) -> tuple[str, ...]:
    """The argument `data`, as one path into a job's data or several."""
    given = [data] if isinstance(data, str) else () if data is None else data
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise InvalidInput('data must be a list of paths, such as ["tenant", "customer.country"].')
    paths = [clean_text(path, "A path in data") for path in islice(given, _MOST_PATHS + 1)]
    if len(paths) > _MOST_PATHS:
        raise InvalidInput(f"data has more than {_MOST_PATHS} paths.")
    return tuple(dict.fromkeys(paths))


def seconds(value: object, name: str, *, allow_zero: bool = False, most: float = 10**6) -> float:
    """A time-out or another duration, from a number of seconds or a `timedelta`."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if not is_number(number, 0, math.inf) or number == math.inf or not (number or allow_zero):
        least = "from 0 up" if allow_zero else "above 0"
        raise InvalidInput(f"{name} must be a number of seconds {least}, or a timedelta.")
    return float(min(number, most))
