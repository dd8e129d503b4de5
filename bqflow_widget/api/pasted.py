"""Cleans what people paste, and checks the numbers that they pass."""

import math
import re

from bqflow_widget.errors import InvalidInput

_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"
_EDGES = re.compile(rf"\A[\s{_INVISIBLE}]+|(?<![\s{_INVISIBLE}])[\s{_INVISIBLE}]+\Z")
_QUOTES = {'"': '"', "'": "'", "`": "`", "“": "”", "\u2018": "’", "«": "»", "<": ">"}
_MOST_CHARACTERS = 8192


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
    is_number = isinstance(job_id, int) and not isinstance(job_id, bool) and abs(job_id) < 2**64
    return clean_text(str(job_id) if is_number else job_id, "The job id")


def whole_number(value: object, name: str, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise InvalidInput(f"{name} must be a whole number from 1 to {most:,}.")
    return value


def seconds(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InvalidInput(f"{name} must be a number of seconds above 0.")
    return float(min(value, 10**6))
