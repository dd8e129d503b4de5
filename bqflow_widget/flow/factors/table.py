"""Two lists of jobs as one table, with a row for each job and a column for each field."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import compress
from typing import Any

from bqflow_widget.flow.factors.fields import (
    MISSING,
    ROOT,
    UNKNOWN,
    Column,
    Field,
    inside,
    measured,
    names_inside,
    with_json_opened,
)
from bqflow_widget.flow.factors.privacy import is_private_text
from bqflow_widget.flow.factors.statistics import Counts
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.masking import MASKED

Rows = int
"""A set of rows, with a bit for each, so that a pair of conditions is counted in two steps."""

_MOST_FIELDS = 300
_MOST_LEVELS = 6
_DIGITS = bytes.maketrans(b"\0\1", b"01")
_FLAGS = bytes.maketrans(b"01", b"\0\1")


def rows_where(flags: Iterable[bool] | bytearray) -> Rows:
    return int(bytes(flags).translate(_DIGITS), 2)


class Table:
    """The affected jobs come first. Neither list is empty."""

    def __init__(
        self, affected: Sequence[Job], others: Sequence[Job], ancestors: Mapping[str, Job]
    ) -> None:
        self.jobs = [*affected, *others]
        self.split = len(affected)
        self.everyone: Rows = (1 << len(self.jobs)) - 1
        self.affected: Rows = self.everyone >> len(others) << len(others)
        self._ancestors = ancestors
        self._columns: dict[Field, Column] = {}
        self._generations: list[Sequence[Job | None]] = [self.jobs]
        self._partial_rows: dict[int, list[int]] = {}

    def flags(self, rows: Rows) -> bytes:
        return f"{rows:0{len(self.jobs)}b}".encode().translate(_FLAGS)

    def counts(self, rows: Rows, scope: Rows) -> Counts:
        rows &= scope
        hits, affected = (rows & self.affected).bit_count(), (scope & self.affected).bit_count()
        return Counts(hits, affected, rows.bit_count() - hits, scope.bit_count() - affected)

    def known(self, field: Field) -> Rows:
        return rows_where([value is not UNKNOWN for value in self.column(field)])

    def fields(self, fewest: int) -> Iterator[Field]:
        """Those that `fewest` jobs have, the nearest first, up to a limit."""
        found = [Field(name) for name in ("data", "options", "name", "queue", "priority", "worker")]
        found += [Field(name, level=n) for n in self._levels() for name in ("data", "name")]
        for field in found:
            yield field
            if field.attribute in ("data", "options"):
                names = names_inside(self.column(field)).items()
                usable = [(-number, name) for name, number in names if number >= fewest]
                found += [
                    field._replace(path=(*field.path, name))
                    for _, name in sorted(usable)[: max(_MOST_FIELDS - len(found), 0)]
                    if not is_private_text(name)  # As in an object by email address.
                ]

    def column(self, field: Field) -> Column:
        if field not in self._columns:
            whole = field._replace(measure="value")
            for depth in range(len(field.path) + 1):
                step = whole._replace(path=field.path[:depth])
                if step not in self._columns:
                    self._columns[step] = self._read(step)
            if field != whole:
                self._columns[field] = measured(self._columns[whole], field.measure)
        return self._columns[field]

    def _read(self, field: Field) -> Column:
        owners = self._owners(field.level)
        if field.path:
            outer = self._columns[field._replace(path=field.path[:-1])]
            column = inside(outer, field.path[-1])
        else:
            column = [_attribute(job, field.attribute) if job else UNKNOWN for job in owners]
        if field.attribute != "data":
            return column
        return _without_cuts(with_json_opened(column), self._partial(field.level))

    def has_partial_data(self, level: int) -> bool:
        return bool(self._partial(level))

    def _partial(self, level: int) -> list[int]:
        if level not in self._partial_rows:
            is_partial = (job and not job.has_payloads for job in self._owners(level))
            self._partial_rows[level] = list(compress(range(len(self.jobs)), is_partial))
        return self._partial_rows[level]

    def _levels(self) -> list[int]:
        """The root is left out if it is always the parent."""
        levels: list[int] = []
        for level in (1, ROOT, *range(2, _MOST_LEVELS)):
            owners = self._owners(level)
            is_new = all(_keys(owners) != _keys(self._owners(other)) for other in levels)
            levels += [level] * (any(owners) and is_new)
        return levels

    def _owners(self, level: int) -> Sequence[Job | None]:
        if level == ROOT:
            return self._roots
        while len(self._generations) <= level:
            last, find = self._generations[-1], self._ancestors.get
            self._generations.append(
                [find(job.parent) if job and job.parent else None for job in last]
            )
        return self._generations[level]

    @cached_property
    def _roots(self) -> list[Job | None]:
        tops = [self._ancestors.get(key) if key else None for key in self.flows]
        return [top if top and not top.parent else None for top in tops]

    @cached_property
    def flows(self) -> list[str | None]:
        """For each job, the key of its highest known ancestor."""
        tops: dict[str | None, str | None] = {None: None}
        for job in self.jobs:
            key, top, climbed = job.parent, job.parent, {}
            while key not in tops and key and key not in climbed:
                climbed[key], top = True, key
                above = self._ancestors.get(key)
                key = above.parent if above else None
            tops |= dict.fromkeys(climbed, tops.get(key) or top)
        return [tops.get(job.parent) for job in self.jobs]


def has_data(job: Job) -> bool:
    return job.data is not None or (job.has_payloads and job.state not in ABSENT)


def _attribute(job: Job, name: str) -> Any:
    if name == "data":
        return job.data if has_data(job) else UNKNOWN
    if job.state in ABSENT and not job.failed_before_removal:
        return UNKNOWN
    value = _first_start(job) if name == "started_at" else getattr(job, name)
    if isinstance(value, datetime):
        return value.timestamp()
    return UNKNOWN if value is None else value


def _first_start(job: Job) -> datetime | None:
    """A failed job's last attempt is later than other jobs' only because of its back-off."""
    if job.attempts <= (job.state == "failed"):
        return job.started_at
    starts = (entry.at for entry in job.timeline if entry.state == "active")
    return next(starts, None) if job.timeline_complete else None


def _without_cuts(column: Column, partial: list[int]) -> Column:
    """A field that no redacted job has was cut from them, and is not missing."""
    was_kept = any(column[row] not in (MISSING, UNKNOWN, MASKED) for row in partial)
    for row in partial:
        if not was_kept or column[row] == MASKED:
            column[row] = UNKNOWN
    return column


def _keys(jobs: Sequence[Job | None]) -> list[str | None]:
    return [job.key if job else None for job in jobs]
