"""Sets damaged rows aside, so that one of them keeps nobody from the rest of a history."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import sqlalchemy as sql

from bqflow_widget.errors import BqflowError, HistoryError
from bqflow_widget.export.snapshot_errors import NewerSnapshot
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import clock, count, one_line
from bqflow_widget.histories import schema, writing
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.entries import Entry, run_name
from bqflow_widget.histories.packing import unpacked
from bqflow_widget.histories.row_checks import DECODING_ERRORS, DamagedRow, damaged_rows, row_id

# Apart from the other tables, since it is made only when it is first needed.
_SET_ASIDE = sql.Table(
    "bqflow_damaged",
    sql.MetaData(),
    sql.Column("at", schema.Time),
    sql.Column("source", schema.Text),
    sql.Column("flow", sql.BigInteger),
    sql.Column("message", schema.Text),
    sql.Column("content", sql.Text),  # The row as JSON, with bytes in base64.
)
_MOST_NAMED = 5
# Any shorter guess might delete flows that the lost setting would have kept.
_KEEP_ALL = timedelta(days=36_500)


class _UsesDatabase(Protocol):
    @property
    def database(self) -> Database: ...


P = ParamSpec("P")
T = TypeVar("T")
User = TypeVar("User", bound=_UsesDatabase)


def despite_damage(
    method: Callable[Concatenate[User, P], T],
) -> Callable[Concatenate[User, P], T]:
    """If the method fails on a stored value, it is called again without the damaged rows."""

    @wraps(method)
    def call(self: User, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            try:
                return method(self, *arguments, **keywords)
            except (BqflowError, NewerSnapshot):
                raise
            except DECODING_ERRORS:
                _set_damaged_rows_aside(self.database)
            # Also if none was found, since another process may have come first.
            return method(self, *arguments, **keywords)
        except NewerSnapshot as error:
            raise self.database.error(f"one of its flows cannot be read, as {error}") from None

    return call


def damage_notes(database: Database, flow: int | None = None) -> list[Finding]:
    """Names what was set aside, of this flow or of the whole history. The latest comes first."""
    query = sql.select(_SET_ASIDE.c.message).order_by(_SET_ASIDE.c.at.desc())
    with database.reading() as connection:
        if not sql.inspect(connection).has_table(_SET_ASIDE.name):
            return []
        query = query if flow is None else query.where(_SET_ASIDE.c.flow == flow)
        messages = list(dict.fromkeys(connection.scalars(query)))
    if (more := len(messages) - _MOST_NAMED) > 1:
        messages[_MOST_NAMED:] = [f"The table {_SET_ASIDE.name} has {count(more, 'more record')}."]
    return [Finding(code="damaged", severity="warning", message=message) for message in messages]


def expire_damage(database: Database) -> None:
    """What was set aside is job text too, so the retention applies."""
    with database.writing() as connection:
        keep = connection.execute(sql.select(schema.settings.c.keep)).scalar_one()
        connection.execute(_SET_ASIDE.delete().where(_SET_ASIDE.c.at < datetime.now(UTC) - keep))


def _set_damaged_rows_aside(database: Database) -> None:
    # The search decodes every row, so it must not hold up writers.
    with database.reading() as connection:
        tables = reversed(schema.metadata.sorted_tables)
        found = [row for table in tables for row in damaged_rows(connection, table)]
    by_flow: dict[int | None, list[DamagedRow]] = {}
    for row in found:
        by_flow.setdefault(row.flow, []).append(row)
    for flow, rows in by_flow.items():
        try:
            with database.writing() as connection:
                _set_aside(connection, flow, rows)
        except HistoryError as error:
            what = f"A record of {run_name(flow)}" if flow else f"A row of {rows[0].table.name}"
            raise HistoryError(f"{what} is damaged, and could not be set aside. {error}") from None


def _set_aside(connection: sql.Connection, flow: int | None, found: list[DamagedRow]) -> None:
    place = row_id(connection)
    rows = [
        still
        for row in found
        for still in list(damaged_rows(connection, row.table, place == row.row_id))
    ]
    if not rows:
        return
    name = None if flow is None else _root_of(connection, flow)
    for row in rows:
        if row.table is schema.settings:
            _reset_settings(connection)
        elif row.table is not schema.flows:  # That would delete its versions too.
            connection.execute(row.table.delete().where(place == row.row_id))
    rebuilt = None if flow is None else _rebuild(connection, flow)
    _SET_ASIDE.create(connection, checkfirst=True)
    for row in rows:
        connection.execute(
            _SET_ASIDE.insert().values(
                at=datetime.now(UTC),
                source=row.table.name,
                flow=flow,
                message=_message(row, rebuilt or name, is_kept=rebuilt is not None),
                content=json.dumps(row.values, default=lambda raw: base64.b64encode(raw).decode()),
            )
        )


def _root_of(connection: sql.Connection, flow: int) -> str | None:
    with suppress(*DECODING_ERRORS):
        query = sql.select(schema.flows.c.summary).where(schema.flows.c.id == flow)
        return str(connection.execute(query).scalars().all()[0]["root"])
    return None


def _reset_settings(connection: sql.Connection) -> None:
    settings = schema.settings
    fields: dict[str, Any] = {"keep": _KEEP_ALL, "data_paths": None}
    with suppress(*DECODING_ERRORS):
        fields["keep"] = connection.scalar(sql.select(settings.c.keep)) or _KEEP_ALL
    with suppress(*DECODING_ERRORS):
        paths = connection.scalar(sql.select(settings.c.data_paths))
        if isinstance(paths, list):
            fields["data_paths"] = [path for path in paths if isinstance(path, str)]
    connection.execute(settings.update().values(fields))


def _rebuild(connection: sql.Connection, flow: int) -> str | None:
    """A flow's other rows follow from its versions. Gives its root, unless no version is left."""
    flows, versions = schema.flows, schema.versions
    query = sql.select(versions).where(versions.c.flow == flow).order_by(versions.c.at)
    kept, left_at = connection.execute(query).mappings().all(), None
    with suppress(*DECODING_ERRORS):
        left_at = connection.scalar(sql.select(flows.c.left_at).where(flows.c.id == flow))
    entries: list[Entry] = []
    for version in kept:
        if not version["vanished"]:
            snapshot = unpacked(version["snapshot"])
            entries.append(Entry(flow, Analysis(snapshot), snapshot.jobs))
        elif entries:
            entries.append(entries[-1]._replace(vanished_at=version["at"]))
    connection.execute(flows.delete().where(flows.c.id == flow))
    if not entries:
        return None
    writing.describe_again(connection, entries)
    connection.execute(versions.insert(), [dict(version) for version in kept])
    connection.execute(flows.update().where(flows.c.id == flow).values(left_at=left_at))
    return entries[-1].analysis.snapshot.root


def _message(row: DamagedRow, root: str | None, *, is_kept: bool) -> str:
    moved = f"was damaged, and was moved to the table {_SET_ASIDE.name}."
    if row.table is schema.settings:
        return f"A setting of the history {moved} Set its retention and its data paths again."
    if row.flow is None:
        return f"A row of {row.table.name} {moved}"
    flow = f"{one_line(root, 80)} ({run_name(row.flow)})" if root else run_name(row.flow)
    if not is_kept:
        return f"The only record of {flow} {moved}"
    if row.table is not schema.versions:
        return f"A record of {flow} {moved} It was rebuilt from the flow's versions."
    when = ""
    with suppress(*DECODING_ERRORS):
        when = f" from {clock(datetime.fromtimestamp(row.values['at'] / 1e6, UTC))}"
    return f"The version of {flow}{when} {moved}"
