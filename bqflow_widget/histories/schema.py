"""The tables of a history. A new column goes last, where an upgrade puts it.

Flows themselves are snapshot documents, which have their own version and upgrades.
"""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, Table

VERSION = 2

_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Length(sql.TypeDecorator[timedelta]):
    """Microseconds."""

    impl, cache_ok = BigInteger, True

    def process_bind_param(self, value: timedelta | None, _: sql.Dialect) -> int | None:
        return None if value is None else value // _TICK

    def process_result_value(self, value: int | None, _: sql.Dialect) -> timedelta | None:
        return None if value is None else value * _TICK


class Time(sql.TypeDecorator[datetime]):
    """Microseconds since 1970, as SQLite has no type that keeps a time zone."""

    impl, cache_ok = BigInteger, True

    def process_bind_param(self, value: datetime | None, _: sql.Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _TICK

    def process_result_value(self, value: int | None, _: sql.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _TICK


class Text(sql.TypeDecorator[str]):
    """Escaped, since job text may hold a NUL or half a surrogate pair, which databases refuse."""

    impl, cache_ok = sql.Text, True

    def process_bind_param(self, value: str | None, _: sql.Dialect) -> str | None:
        return value and value.encode("unicode_escape").decode()

    def process_result_value(self, value: str | None, _: sql.Dialect) -> str | None:
        return value and value.encode().decode("unicode_escape")


def _part_of_a_flow(*, key: bool = True) -> Column[int]:
    flow = sql.ForeignKey(flows.c.id, ondelete="CASCADE")
    return Column("flow", flow, primary_key=key, index=not key)


metadata = sql.MetaData()
settings = Table(
    "bqflow_history",
    metadata,
    Column("version", Integer),
    Column("keep", Length),
    Column("data_paths", sql.JSON),  # What is kept of each job's data.
)
brokers = Table(
    "bqflow_brokers",
    metadata,
    Column("address", Text, primary_key=True),
    Column("passed_at", Time),
    Column("notes", sql.JSON),  # What the last pass may have missed.
)
missed_jobs = Table(
    "bqflow_missed",
    metadata,
    Column("broker", Text),
    Column("at", Time),
    Column("jobs", Integer),
    Column("failed", Integer),
)
flows = Table(
    "bqflow_flows",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("broker", Text),
    Column("pipeline", BigInteger),  # Shared by runs whose roots are named alike.
    Column("created_at", Time),
    Column("changed_at", Time),
    Column("left_at", Time),  # When a pass first found none of its jobs.
    Column("digest", BigInteger),
    Column("status", Text),
    Column("vanished", Boolean),
    Column("situation", BigInteger),  # Shared by flows that wait on the same queues for one cause.
    Column("duration", Length),
    Column("summary", sql.JSON),
    Column("root_queue", BigInteger),
    Column("shape", BigInteger),  # Shared by flows whose queues are linked in the same way.
    Column("names", sql.JSON),  # The root's, and a sample of the others.
    Column("data_paths", sql.JSON),  # Those that its latest version was read with.
    sql.Index("bqflow_flows_listed", "broker", "left_at"),
    sql.Index("bqflow_flows_runs", "pipeline", "created_at"),
    sql.Index("bqflow_flows_rooted", "root_queue", "created_at"),
    sql.Index("bqflow_flows_shaped", "shape", "created_at"),
)
versions = Table(
    "bqflow_versions",
    metadata,
    _part_of_a_flow(key=False),
    Column("at", Time, index=True),
    Column("status", Text),
    Column("vanished", Boolean),
    Column("snapshot", LargeBinary),
)
members = Table(
    "bqflow_members",
    metadata,
    _part_of_a_flow(),
    Column("key", Text),
    Column("queue", Text),
    # Hashes, since an id may be longer than an index allows.
    Column("by_key", BigInteger, primary_key=True, index=True),
    Column("by_id", BigInteger, index=True),
    Column("identity", BigInteger),
    Column("mark", BigInteger),  # Its fingerprint. Null once the job has left the flow.
    Column("awaited", Boolean),
)
stages = Table(
    "bqflow_stages",
    metadata,
    _part_of_a_flow(key=False),
    Column("queue", Text),
    Column("name", Text),
    Column("jobs", Integer),
    Column("waiting", Length),
    Column("running", Length),
    Column("typical", Length),
    Column("total", Length),
    Column("retries", Length),
    Column("delay", Length),
    Column("failed", Length),
    Column("unknown", Length),
    sql.Index("bqflow_stages_alike", "queue", "name"),
)
alarm_states = Table(
    "bqflow_alarm_states",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # Of a broker and its targets.
    Column("saved_at", Time),
    Column("state", LargeBinary),
)
# The open alarms of version 1, until a monitor with their channel takes them over.
alarms = Table(
    "bqflow_alarms",
    metadata,
    Column("channel", BigInteger, primary_key=True),
    Column("reason", BigInteger, primary_key=True),
    Column("title", Text),
    Column("flows", sql.JSON),
)
outbox = Table(
    "bqflow_outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("channel", BigInteger),
    Column("kind", Text),
    Column("title", Text),
    Column("body", Text),
    Column("due_at", Time),
    Column("alarm", Text),
    Column("opens", Text),
    Column("resolves", Boolean),
    Column("posted_at", Time),
    Column("leased_until", Time),  # While a monitor is sending it.
    Column("attempts", Integer),
    Column("failure", Text),
    Column("reached", sql.JSON),  # Hashes of the URL's recipients that have it.
)

_other = versions.alias()
_last_seen_at = sql.select(sql.func.max(_other.c.at)).where(
    _other.c.flow == versions.c.flow, ~_other.c.vanished
)
last_versions = sql.select(versions).where(versions.c.at == _last_seen_at.scalar_subquery())
"""Each flow as it was last seen on its broker."""
