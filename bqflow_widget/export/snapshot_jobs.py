"""Jobs as JSON, and back exactly, in the form that `docs/formats.md` describes.

msgspec does the work. It refuses a lone surrogate and writes NaN as null, so the rare job that
holds one goes through the standard library instead.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from bqflow_widget.export.snapshot_errors import BadSnapshot, damaged
from bqflow_widget.flow.job import FIRST_TIME, LAST_TIME, Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.reading.gc_tuning import gc_paused

# NaN or Infinity in MessagePack. Encoding and searching is far faster than walking the payloads.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_TIMES = tuple(name for name in Job.__struct_fields__ if name.endswith("_at"))

_strict_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_loose_json = json.JSONEncoder(separators=(",", ":")).encode


def encode_jobs(jobs: Iterable[Job]) -> bytes:
    """A JSON list. Raises `BadSnapshot` for a payload that JSON cannot hold."""
    jobs = list(jobs)
    return _by_msgspec(jobs) or f"[{','.join(map(job_line, jobs))}]".encode()


@gc_paused()
def decode_jobs(content: bytes) -> list[Job]:
    """Undoes `encode_jobs`. Raises `BadSnapshot` for anything else."""
    try:
        jobs = msgspec.json.decode(content, type=list[Job])
    except (RecursionError, ValueError):
        return jobs_from(_parsed(content))
    _check_times(jobs)
    return jobs


def job_line(job: Job) -> str:
    """Strict JSON in ASCII."""
    content = _by_msgspec([job])
    if content and content.isascii():
        return content[1:-1].decode()
    try:
        fields = msgspec.to_builtins(job)
        try:
            return _strict_json(fields)
        except ValueError:
            return _strict_json(_with_verbatim(fields))
    except (RecursionError, TypeError, ValueError) as error:
        raise BadSnapshot(
            f"{named(job)} holds a value that JSON cannot ({one_line(str(error), 80)}). "
            "Save flow.redact() instead"
        ) from error


def jobs_from(entries: Any) -> list[Job]:
    """From a parsed JSON list, which it changes."""
    if not isinstance(entries, list):
        raise damaged('"jobs" is not a list')
    jobs = [_job(entry, place) for place, entry in enumerate(entries)]
    _check_times(jobs)
    return jobs


def _parsed(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (RecursionError, ValueError):
        raise damaged("its JSON is broken") from None


def _by_msgspec(jobs: list[Job]) -> bytes | None:
    """None if the result might not be exact."""
    may_hold_floats = [(job.data, job.result, job.options, job.progress) for job in jobs]
    try:
        if _NOT_FINITE.search(msgspec.msgpack.encode(may_hold_floats)):
            return None
        return msgspec.json.encode(jobs)
    except (OverflowError, RecursionError, TypeError, ValueError):
        return None


def _with_verbatim(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or Infinity. Inside a string, they pass through every other tool."""
    verbatim = {}
    for name, value in fields.items():
        try:
            _strict_json(value)
        except ValueError:
            verbatim[name] = _loose_json(value)
    rest = {name: value for name, value in fields.items() if name not in verbatim}
    return {**rest, "verbatim": verbatim}


def _job(entry: Any, place: int) -> Job:
    if isinstance(entry, dict) and "verbatim" in entry:
        try:
            entry.update({name: json.loads(text) for name, text in entry.pop("verbatim").items()})
        except (AttributeError, RecursionError, TypeError, ValueError) as error:
            raise damaged(f"jobs.{place}.verbatim does not hold JSON texts") from error
    try:
        # Not strict, since a tool that rewrites the file may turn 1 into 1.0.
        return msgspec.convert(entry, Job, strict=False)
    except (OverflowError, ValueError) as error:
        fault, _, path = str(error).partition(" - at `$")
        raise damaged(f"jobs.{place}{path.rstrip('`')}: {fault}") from None


def _check_times(jobs: Sequence[Job]) -> None:
    """msgspec can put no bounds on a time."""
    for place, job in enumerate(jobs):
        for name in _TIMES:
            if (time := getattr(job, name)) and not FIRST_TIME <= time <= LAST_TIME:
                raise damaged(f"jobs.{place}.{name}: the time is out of range")
        for entry in job.timeline:
            if not FIRST_TIME <= entry.at <= LAST_TIME:
                raise damaged(f"jobs.{place}.timeline: a time is out of range")
