"""Finds the rows of a history whose values cannot be decoded."""

from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import sqlalchemy as sql

from bqflow_widget.export.snapshot_errors import NewerSnapshot
from bqflow_widget.flow.pipelines import Names
from bqflow_widget.flow.snapshot import Finding, StageTimes
from bqflow_widget.flow.summary import FlowSummary
from bqflow_widget.histories import schema
from bqflow_widget.histories.packing import UNREADABLE, unpacked
from bqflow_widget.histories.pending import pending_of

DECODING_ERRORS = (*UNREADABLE, ArithmeticError, AttributeError, LookupError, RecursionError)

_ROW_IDS: dict[str, sql.ColumnElement[Any]] = {
    "sqlite": sql.literal_column("rowid"),
    "postgresql": sql.literal_column("ctid::text"),
}
_STORED_AS = ((sql.Integer, int), (sql.Boolean, int), (sql.LargeBinary, bytes))
_ROWS_AT_ONCE = 200


class DamagedRow(NamedTuple):
    table: sql.Table
    row_id: int | str
    values: Mapping[str, Any]
    """As they are stored."""

    @property
    def flow(self) -> int | None:
        flow = self.values.get("id" if self.table is schema.flows else "flow")
        return flow if isinstance(flow, int) else None


def row_id(connection: sql.Connection) -> sql.ColumnElement[Any]:
    """Names a row even if its table has no key, or the key is what is damaged."""
    return _ROW_IDS[connection.dialect.name]


def damaged_rows(
    connection: sql.Connection, table: sql.Table, *where: sql.ColumnElement[bool]
) -> Iterator[DamagedRow]:
    dialect, names = connection.dialect, table.c.keys()
    decoders = {
        column.name: column.type.dialect_impl(dialect).result_processor(dialect, None)
        for column in table.c
    }
    query = sql.select(row_id(connection), *map(sql.column, names)).select_from(table).where(*where)
    for place, *row in connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)):
        values = dict(zip(names, row, strict=True))
        if not _is_sound(table, values, decoders):
            yield DamagedRow(table, place, values)


def _is_sound(
    table: sql.Table, values: Mapping[str, Any], decoders: Mapping[str, Callable[[Any], Any] | None]
) -> bool:
    for column in table.c:
        value = values[column.name]
        kinds = (kind for sql_type, kind in _STORED_AS if isinstance(column.type, sql_type))
        if value is not None and not isinstance(value, next(kinds, object)):
            return False
    try:
        row = {
            name: decode(values[name]) if decode else values[name]
            for name, decode in decoders.items()
        }
        check = _CHECKS.get(table)
        return check is None or check(SimpleNamespace(**row))
    except NewerSnapshot:
        return True
    except DECODING_ERRORS:
        return False


def _are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(each, str) for each in values)


def _settings(row: Any) -> bool:
    return row.keep is not None and _are_texts(row.data_paths or ())


def _broker(row: Any) -> bool:
    return all([row.address, row.passed_at, *(Finding(**note) for note in row.notes)])


def _flow(row: Any) -> bool:
    FlowSummary(**row.summary, age=None, time_left=None, duration=row.duration)
    if row.shape is not None:
        Names(*row.names)
    is_whole = None not in (row.broker, row.created_at, row.changed_at, row.vanished)
    return is_whole and _are_texts(row.data_paths or ())


def _version(row: Any) -> bool:
    unpacked(row.snapshot)
    return None not in (row.at, row.vanished)


def _member(row: Any) -> bool:
    return None not in (row.key, row.queue)


def _stage(row: Any) -> bool:
    StageTimes(**{name: value for name, value in vars(row).items() if name != "flow"})
    return True


_CHECKS: dict[sql.Table, Callable[[Any], bool]] = {
    schema.settings: _settings,
    schema.brokers: _broker,
    schema.flows: _flow,
    schema.versions: _version,
    schema.members: _member,
    schema.stages: _stage,
    schema.outbox: lambda row: bool(pending_of(vars(row))),
}
