"""A snapshot as a JSON document in the form of `snapshot_schema`, and back."""

import json
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import chain, starmap
from typing import Any, TypeVar

from msgspec.structs import asdict
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from bqflow_widget.export import snapshot_schema as schema
from bqflow_widget.export.snapshot_upgrades import UPGRADES, Document
from bqflow_widget.flow.findings import is_complete
from bqflow_widget.flow.job import Job, Transition, Value
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import named, one_line

FORMAT = "bqflow-snapshot"
MAX_JOBS = 1_000_000
MAX_NESTING = 500
TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep, which is the limit"

_Model = TypeVar("_Model", bound=Value)


class BadSnapshot(Exception):
    """Why a file cannot be opened or saved. The message follows the file's name."""


def to_lines(snapshot: Snapshot) -> Iterator[str]:
    """Strict JSON in ASCII, with a line for each job, so that grep and diff are of use."""
    _check_count(len(snapshot.jobs))
    _check_nesting(snapshot.jobs.values())
    _check_references(snapshot)
    head = {"format": FORMAT, "version": schema.VERSION, **_stored(snapshot)}
    yield "{\n"
    yield from (f"{_encode(name)}:{_encode(value)},\n" for name, value in head.items())
    for place, job in enumerate(snapshot.jobs.values()):
        yield (",\n" if place else '"jobs":[\n') + _job_text(job)
    yield "\n]\n}\n"


def from_document(document: Any) -> Snapshot:
    """Changes the parsed document as it reads it."""
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise BadSnapshot(
            f'it is JSON, but has no "format": "{FORMAT}". Use a file from flow.save()'
        )
    version = _checked_version(document.pop("version", None))
    entries = document.get("jobs")
    if not isinstance(entries, list):
        raise _damaged('"jobs" is not a list')
    _check_count(len(entries))
    _upgrade(document, version)
    jobs: dict[str, Job] = {}
    for place, entry in enumerate(document.pop("jobs")):
        job = _job(entry, place)
        if jobs.setdefault(job.key, job) is not job:
            raise _damaged(f"it holds the job {one_line(job.key, 60)} twice")
    _check_nesting(jobs.values())
    head = _validated(schema.Snapshot, document)
    snapshot = Snapshot.model_validate({**vars(head), "jobs": jobs}, from_attributes=True)
    _check_references(snapshot)
    return snapshot


def _upgrade(document: Document, version: int) -> None:
    for older in range(version, schema.VERSION):
        try:
            UPGRADES[older](document)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise _damaged(f"its fields are not those of format {older}") from None


def _plain(value: Any) -> Any:
    if type(value) is datetime:  # Several for each job, so it is tested first.
        return to_jsonable_python(value)
    if isinstance(value, Value):
        return _stored(value)
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)


_encode = json.JSONEncoder(separators=(",", ":"), default=_plain, allow_nan=False).encode
_encode_loosely = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


@cache
def _defaults(model: type[Value | Job]) -> dict[str, Any]:
    fields = getattr(schema, model.__name__).model_fields
    return {name: field.get_default(call_default_factory=True) for name, field in fields.items()}


def _stored(value: Value | Job) -> dict[str, Any]:
    """The fields that the schema has for this model, but for those at their defaults."""
    own = asdict(value) if isinstance(value, Job) else vars(value)
    return {name: own[name] for name, blank in _defaults(type(value)).items() if own[name] != blank}


def _job_text(job: Job) -> str:
    fields = _stored(job)
    if job.timeline:
        fields["timeline"] = [_trimmed(transition) for transition in job.timeline]
    try:
        try:
            return _encode(fields)
        except ValueError:
            return _encode(_with_verbatim(fields))
    except (TypeError, ValueError) as error:
        raise BadSnapshot(
            f"{named(job)} holds a value that JSON cannot ({one_line(str(error), 80)}). "
            "Save flow.redact() instead"
        ) from error


def _trimmed(transition: Transition) -> tuple[Any, ...]:
    fields: tuple[Any, ...] = transition
    while fields[-1] is None:
        fields = fields[:-1]
    return fields


def _with_verbatim(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or Infinity. Inside a string, they pass through every other tool."""
    verbatim = {}
    for name, value in fields.items():
        try:
            _encode(value)
        except ValueError:
            verbatim[name] = _encode_loosely(value)
    rest = {name: value for name, value in fields.items() if name not in verbatim}
    return {**rest, "verbatim": verbatim}


def _job(entry: Any, place: int) -> Job:
    if isinstance(entry, dict) and "verbatim" in entry:
        try:
            entry.update({name: json.loads(text) for name, text in entry.pop("verbatim").items()})
        except (AttributeError, TypeError, ValueError) as error:
            raise _damaged(f"jobs.{place}.verbatim does not hold JSON texts") from error
    stored = _validated(schema.Job, entry, "jobs", place)
    fields = {name: getattr(stored, name) for name in stored.model_fields_set}
    if stored.timeline:
        fields["timeline"] = tuple(starmap(Transition, stored.timeline))
    return Job(**fields)


def _validated(model: type[_Model], fields: Any, *place: str | int) -> _Model:
    try:
        record: _Model = model.__pydantic_validator__.validate_python(fields)
        return record
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        where = ".".join(map(str, (*place, *first["loc"])))
        # Not chained: pydantic's own message quotes the input, which may be a payload.
        raise _damaged(one_line(f"{where}: {first['msg']}", 300)) from None


def _check_references(snapshot: Snapshot) -> None:
    jobs = snapshot.jobs
    references: dict[str, Iterable[str]] = {
        '"root"': [snapshot.root],
        '"start"': [snapshot.start],
        '"facts"': snapshot.facts.jobs,
        '"logs"': snapshot.logs,
        '"notes"': (key for note in snapshot.notes for key in note.keys),
    }
    # Only a flow that says it was not read whole, or lost its root, may have links out of it.
    if is_complete(snapshot):
        orphans = {key for note in snapshot.notes if note.code == "root-gone" for key in note.keys}
        parents = (job.parent for job in jobs.values() if job.key not in orphans)
        references["a parent link"] = filter(None, parents)
        references["a link"] = (key for j in jobs.values() for key in j.children + j.depends_on)
    for where, keys in references.items():
        for key in keys:
            if key not in jobs:
                raise _damaged(f"{where} names the job {one_line(key, 60)}, which it does not hold")


def _checked_version(version: Any) -> int:
    if type(version) not in (int, float) or not version >= 1:
        raise _damaged('"version" is not a number from 1 up')
    if version not in range(1, schema.VERSION + 1):
        raise BadSnapshot(
            f"a newer bqflow saved it in format {one_line(str(version), 20)}, and this one reads "
            f"up to format {schema.VERSION}. Upgrade with: pip install --upgrade bqflow-widget"
        )
    return int(version)


def _check_count(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise BadSnapshot(f"it has {jobs:,} jobs, and the limit is {MAX_JOBS:,}")


def _check_nesting(jobs: Collection[Job]) -> None:
    if _is_too_deep(jobs):
        job = next(job for job in jobs if _is_too_deep([job]))
        raise BadSnapshot(
            f"a payload of {named(job)} {TOO_DEEP}. flow.redact() leaves payloads out"
        )


def _is_too_deep(jobs: Iterable[Job]) -> bool:
    level = [value for job in jobs for value in (job.data, job.result, *job.options.values())]
    for _ in range(MAX_NESTING + 1):
        objects = [value.values() for value in level if type(value) is dict]
        arrays = [value for value in level if type(value) is list]
        if not (objects or arrays):
            return False
        level = [*chain.from_iterable(objects), *chain.from_iterable(arrays)]
    return True


def _damaged(fault: str) -> BadSnapshot:
    return BadSnapshot(f"it is damaged ({fault}). Use another copy, or save the flow again")
