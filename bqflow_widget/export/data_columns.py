"""Chosen paths of the jobs' data, as columns with the type that their values share."""

import warnings
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from bqflow_widget.flow.data_paths import spellings, value_at
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.masking import mask_payload
from bqflow_widget.flow.wording import one_line

# Kept in Python, because Arrow, which pandas prefers, refuses text with a lone surrogate.
TEXT = "string[python]"
_DTYPES = {
    frozenset({str}): TEXT,
    frozenset({bool}): "boolean",
    frozenset({int}): "Int64",
    frozenset({float}): "Float64",
    frozenset({int, float}): "Float64",
}
_JOBS_SAMPLED = 100
_USERS_FRAME = 4


def data_columns(jobs: Sequence[Job], paths: Sequence[str]) -> Iterator[tuple[str, list[Any], str]]:
    """Each column's name, values and dtype."""
    for given in paths:
        for path in spellings(given):
            values = [value_at(path, job.data) for job in jobs]
            if is_found := any(value is not None for value in values):
                break
        if jobs and not is_found:
            warnings.warn(_nothing_at(path, jobs), stacklevel=_USERS_FRAME)
        # A tuple can be grouped by.
        values = [tuple(v) if isinstance(v, list) else v for v in mask_payload(values, path)]
        yield f"data.{path}", values, _dtype(values)


def _dtype(values: Sequence[Any]) -> str:
    dtype = _DTYPES.get(frozenset(type(value) for value in values if value is not None), "object")
    exact_below = 2**63 if dtype == "Int64" else 2**53
    return "object" if any(type(v) is int and abs(v) >= exact_below for v in values) else dtype


def _nothing_at(path: str, jobs: Sequence[Job]) -> str:
    message = f"No job has data at {one_line(path, 80)!r}, so that column is empty."
    names = {
        str(name) for job in jobs[:_JOBS_SAMPLED] if isinstance(job.data, dict) for name in job.data
    }
    if near := get_close_matches(path, sorted(names), 1, 0.75):
        return f"{message} Did you mean {one_line(near[0], 80)!r}?"
    if not any(job.has_payloads for job in jobs if job.state != "missing"):
        return (
            f"{message} Their data was not captured in full. A history keeps only the paths that "
            "were given to bq.history(data=...)."
        )
    return message
