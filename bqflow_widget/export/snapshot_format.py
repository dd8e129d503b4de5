"""A snapshot as a JSON document, and back. `docs/formats.md` describes it.

The document has the fields of the models in `flow/`, but for those at their defaults.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from bqflow_widget.export.snapshot_errors import BadSnapshot, NewerSnapshot, damaged
from bqflow_widget.export.snapshot_jobs import job_line, jobs_from
from bqflow_widget.export.snapshot_upgrades import UPGRADES, Document
from bqflow_widget.flow.findings import is_complete
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.flow.wording import named, one_line

FORMAT = "bqflow-snapshot"
VERSION = 4
MAX_JOBS = 1_000_000
MAX_NESTING = 500
TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep, which is the limit"

_encode = json.JSONEncoder(
    separators=(",", ":"), default=to_jsonable_python, allow_nan=False
).encode


def to_lines(snapshot: Snapshot) -> Iterator[str]:
    """Strict JSON in ASCII, with a line for each job, so that grep and diff are of use."""
    _check_count(len(snapshot.jobs))
    _check_nesting(snapshot.jobs.values())
    head = _head(snapshot)
    yield "{\n"
    yield from (f"{_encode(name)}:{_encode(value)},\n" for name, value in head.items())
    for place, job in enumerate(snapshot.jobs.values()):
        yield (",\n" if place else '"jobs":[\n') + job_line(job)
    yield "\n]\n}\n"


def from_document(document: Any) -> Snapshot:
    """Changes the parsed document as it reads it."""
    version = _checked_version(document)
    if isinstance(entries := document.pop("jobs", None), list):
        _check_count(len(entries))
    _upgrade(document, version)
    jobs = jobs_from(entries)
    _check_nesting(jobs)
    return _snapshot(document, jobs)


def _head(snapshot: Snapshot) -> Document:
    _check_references(snapshot)
    fields = snapshot.model_dump(exclude={"jobs"}, exclude_defaults=True)
    return {"format": FORMAT, "version": VERSION, **fields}


def _snapshot(head: Document, jobs: Iterable[Job]) -> Snapshot:
    by_key: dict[str, Job] = {}
    for job in jobs:
        if job.key in by_key:
            raise damaged(f"it holds the job {one_line(job.key, 60)} twice")
        by_key[job.key] = job
    try:
        snapshot = Snapshot.model_validate({**head, "jobs": by_key})
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        # Not chained: pydantic's own message quotes the input, which may be a payload.
        raise damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    _check_references(snapshot)
    return snapshot


def _upgrade(document: Document, version: int) -> None:
    for older in range(version, VERSION):
        try:
            UPGRADES[older](document)
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise damaged(f"its fields are not those of format {older}") from None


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
        orphans = {
            key for note in snapshot.notes if note.code == ReadGap.ROOT_GONE for key in note.keys
        }
        parents = (job.parent for job in jobs.values() if job.key not in orphans)
        references["a parent link"] = filter(None, parents)
        references["a link"] = (key for j in jobs.values() for key in j.children + j.depends_on)
    for where, keys in references.items():
        for key in keys:
            if key not in jobs:
                raise damaged(f"{where} names the job {one_line(key, 60)}, which it does not hold")


def _checked_version(document: Any) -> int:
    """Takes `format` and `version` out of the document."""
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise BadSnapshot(
            f'it is JSON, but has no "format": "{FORMAT}". Use a file from flow.save()'
        )
    version = document.pop("version", None)
    if type(version) not in (int, float) or not version >= 1:
        raise damaged('"version" is not a number from 1 up')
    if version not in range(1, VERSION + 1):
        raise NewerSnapshot(
            f"a newer bqflow saved it in format {one_line(str(version), 20)}, and this one reads "
            f"up to format {VERSION}. Upgrade with: pip install --upgrade bqflow-widget"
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
