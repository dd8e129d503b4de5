"""The steps from each older version of a history's tables."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sql

from bqflow_widget.flow.graph import Graph
from bqflow_widget.flow.grouping import slices
from bqflow_widget.histories.packing import UNREADABLE, unpacked
from bqflow_widget.histories.pipeline_runs import pipeline_columns, stage_rows
from bqflow_widget.histories.schema import flows, last_versions, metadata, stages, versions

_BATCH = 200


def _from_version_1(connection: sql.Connection) -> None:
    _add_what_is_missing(connection)
    _describe_runs_again(connection)


UPGRADES: dict[int, Callable[[sql.Connection], object]] = {1: _from_version_1}
"""By the version that each starts from. They run in one transaction."""


def _add_what_is_missing(connection: sql.Connection) -> None:
    metadata.create_all(connection)
    for table in metadata.sorted_tables:
        present = {column["name"] for column in sql.inspect(connection).get_columns(table.name)}
        for column in table.columns:
            if column.name not in present:
                definition = sql.schema.CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD {definition}")
        for index in table.indexes:
            index.create(connection, checkfirst=True)


def _describe_runs_again(connection: sql.Connection) -> None:
    """Their shapes and whole stage times. A flow that cannot be read keeps what it has."""
    for batch in slices(connection.scalars(sql.select(flows.c.id)).all(), _BATCH):
        rows: defaultdict[sql.Table, list[dict[str, Any]]] = defaultdict(list)
        for version in connection.execute(last_versions.where(versions.c.flow.in_(batch))).all():
            with suppress(*UNREADABLE):
                graph = Graph(unpacked(version.snapshot))
                rows[flows].append({"flow": version.flow, **pipeline_columns(graph)})
                rows[stages] += stage_rows(version.flow, graph) if version.status == "done" else []
        if rows[flows]:
            connection.execute(
                flows.update().where(flows.c.id == sql.bindparam("flow")), rows[flows]
            )
        if rows[stages]:
            timed = {row["flow"] for row in rows[stages]}
            connection.execute(stages.delete().where(stages.c.flow.in_(timed)))
            connection.execute(stages.insert(), rows[stages])
