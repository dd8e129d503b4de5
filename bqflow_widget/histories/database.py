"""Opens a history on SQLite or PostgreSQL, and gives transactions on it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from bqflow_widget.errors import HistoryError, InvalidInput
from bqflow_widget.export.disk import os_reason
from bqflow_widget.flow.wording import one_line
from bqflow_widget.histories import schema, sqlite_files
from bqflow_widget.histories.upgrades import UPGRADES

KEEP = timedelta(days=30)

_WAIT_SECONDS = 30
_WRITE_LOCKS = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('bqflow_history'))",
}
_NOT_A_HISTORY = "it is not a bqflow history, and was left as it is. Choose another path"
_SQLITE_REASONS = {
    "SQLITE_NOTADB": _NOT_A_HISTORY,
    "SQLITE_FULL": "the disk is full. What was stored before is safe. Free some space",
    "SQLITE_IOERR_WRITE": "the disk is full or failing. What was stored before is safe",
    "SQLITE_CORRUPT": "the file is damaged. Use a backup, or another path",
    "SQLITE_READONLY": "this user may not write to it, or to the -wal and -shm files beside it",
    "SQLITE_READONLY_DIRECTORY": "this user may not write to its folder, as even a reader must",
    "SQLITE_CANTOPEN": "it cannot be opened as a file. Check the path and its permissions",
}


class Database:
    """It holds no connection between uses, so it needs no closing and outlives a restart."""

    def __init__(self, location: Path | str) -> None:
        """A string is a PostgreSQL URL. Nothing is touched yet."""
        self._file = location if isinstance(location, Path) else None
        if isinstance(location, Path):
            self.location, self._engine = str(location), _sqlite(location)
        else:
            self.location, self._engine = _postgres(location)
        self._is_open = False
        self._silence = ("", 0.0)
        """Why it did not answer, and until when that is believed."""

    def open_if_started(self) -> bool:
        """Upgrades the tables, but makes none: a path that is only read may be mistyped."""
        if not self._is_open and not self._is_absent():
            with self._connected() as connection:
                is_started = self._version(connection) is not None
            if is_started:
                self.start()
        return self._is_open

    def start(self) -> None:
        """Makes or upgrades the tables. Each write does this, until it has succeeded."""
        if self._is_open:
            return
        if self._file:
            _make_folder(self._file)
            sqlite_files.create_if_absent(self._file)
        with self._connected() as connection:
            version = self._version(connection)
            if version is None and self._file:
                # Lets a notebook read during a write. Of two that start together, one succeeds.
                with suppress(OperationalError):
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        if version != schema.VERSION:
            with self._connected() as connection, _locked(connection):
                self._set_up(connection)
        self._is_open = True

    def retention_if_started(self) -> timedelta | None:
        """Unlike any other use, this makes and upgrades nothing."""
        if self._is_absent():
            return None
        with self._connected() as connection:
            started = self._version(connection)
            return connection.scalar(sql.select(schema.settings.c.keep)) if started else None

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        if not self.open_if_started():
            raise HistoryError(
                f"There is no history at {one_line(self.location, 300)}. Check the spelling, or "
                "start one there with `bqflow monitor`."
            )
        with self._connected() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sql.Connection]:
        """One writer at a time, and all of its changes or none."""
        self.start()
        with self.reading() as connection, _locked(connection):
            yield connection

    @contextmanager
    def _connected(self) -> Iterator[sql.Connection]:
        reason, until = self._silence
        if time.monotonic() < until:
            raise self.error(reason)
        try:
            with self._connect() as connection:
                yield connection
        except DBAPIError as error:
            known = _SQLITE_REASONS.get(getattr(error.orig, "sqlite_errorname", ""))
            reason = known or one_line(str(error.orig), 300).rstrip(".")
            # By name, since psycopg is optional. One load would wait for it several times.
            if type(error.orig).__name__ == "ConnectionTimeout":
                self._silence = (reason, time.monotonic() + _WAIT_SECONDS)
            # Not chained: SQLAlchemy's own message quotes the statement and its values.
            raise self.error(reason) from None

    def _is_absent(self) -> bool:
        return self._file is not None and not os.path.lexists(self._file)

    def _connect(self) -> sql.Connection:
        if self._file:
            sqlite_files.clear_leftovers(self._file, _WAIT_SECONDS)
        try:
            return self._engine.connect()
        except UnicodeError:
            raise self.error("its host's name is not valid") from None

    def error(self, reason: str) -> HistoryError:
        return HistoryError(f"Could not use the history {one_line(self.location, 300)}: {reason}.")

    def _version(self, connection: sql.Connection) -> int | None:
        tables = sql.inspect(connection).get_table_names()
        if schema.settings.name not in tables:
            # A PostgreSQL database may be shared; a file is somebody else's.
            if tables and connection.dialect.name == "sqlite":
                raise self.error(_NOT_A_HISTORY)
            return None
        version = connection.scalar(sql.select(schema.settings.c.version))
        if not isinstance(version, int) or version < 1:
            raise self.error("it is damaged, as it names no version. Use a backup")
        if version > schema.VERSION:
            raise self.error(
                f"a newer bqflow wrote it in version {version}, and this one reads up to "
                f"{schema.VERSION}. Upgrade with: pip install --upgrade bqflow-widget"
            )
        return version

    def _set_up(self, connection: sql.Connection) -> None:
        if (version := self._version(connection)) is None:
            schema.metadata.create_all(connection)
            connection.execute(schema.settings.insert().values(keep=KEEP))
        for older in range(version or schema.VERSION, schema.VERSION):
            UPGRADES[older](connection)
        connection.execute(schema.settings.update().values(version=schema.VERSION))


@contextmanager
def _locked(connection: sql.Connection) -> Iterator[None]:
    connection.exec_driver_sql(_WRITE_LOCKS[connection.dialect.name])
    yield
    connection.commit()


def _make_folder(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        reason = os_reason(error)
        raise HistoryError(
            f"Could not make the folder of {one_line(str(path))}: {reason}."
        ) from None


def _sqlite(path: Path) -> sql.Engine:
    url = sql.URL.create("sqlite", database=str(path))
    engine = sql.create_engine(url, poolclass=sql.NullPool, connect_args={"timeout": _WAIT_SECONDS})

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA foreign_keys=ON")
        # By default, one damaged character fails the whole query.
        connection.text_factory = partial(str, encoding="utf-8", errors="replace")

    return engine


def _postgres(text: str) -> tuple[str, sql.Engine]:
    """Gives the URL without credentials too."""
    with suppress(ArgumentError, ValueError):
        url = sql.make_url(text)
        if "@" not in f"{url.host}{url.database}":
            shown = sql.URL.create(
                "postgresql", url.username, None, url.host, url.port, url.database
            )
            query = {"connect_timeout": "10", **url.query}
            url = url.set(drivername="postgresql+psycopg", query=query)
            return str(shown), sql.create_engine(url, poolclass=sql.NullPool)
    raise InvalidInput(
        "The history's URL is not valid. Write it like postgresql://user@host:5432/database, "
        "and percent-encode any / ? # or @ in a password."
    )
