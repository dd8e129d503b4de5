"""A database, and the transactions in which all reads are made.

Every setting lasts for one transaction and no statement is prepared, as a pooler requires.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.pool import Pool
from bqflow_widget.brokers.bullmq.postgres import schema
from bqflow_widget.brokers.bullmq.postgres.address import Address
from bqflow_widget.brokers.bullmq.postgres.connection import Connection, Rows, Statement
from bqflow_widget.brokers.bullmq.postgres.failures import NO_SUCH_TABLE, Refusal
from bqflow_widget.errors import BqflowError
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.task import Task

COMMIT = Statement("COMMIT")

_LONGEST_PAUSE_MS = 60_000
"""The server ends a transaction that we leave open, which would hold up its vacuuming."""
_LONGEST_SETTING_MS = 2**31 - 1
_BEGIN = Statement("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
# Every read has its index. A queue's table grows too fast for the planner's statistics.
_SETTINGS = """
    SELECT set_config('search_path', $1, true), set_config('statement_timeout', $2, true),
        set_config('idle_in_transaction_session_timeout', $3, true),
        set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)
"""
_SERVER = Statement(f"""
    SELECT versions.*, extract(epoch FROM clock_timestamp())::float8, pg_is_in_recovery(),
        CASE WHEN pg_is_in_recovery()
            THEN pg_is_wal_replay_paused() OR NOT EXISTS (SELECT FROM pg_stat_wal_receiver)
            ELSE false END,
        pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())::float8
    FROM ({schema.VERSIONS}) versions
""")
# BullMQ locks the table of versions whenever it starts with migrate: true. The rollback gives up
# our lock on that table, so that a long read does not hold up a deployment.
_ASK_SERVER = (Statement("SAVEPOINT server"), _SERVER, Statement("ROLLBACK TO server"))
# The server keeps this list for the rest of the transaction, so it is as old as the jobs.
_NOTE_CONNECTIONS = Statement("SELECT FROM pg_stat_activity LIMIT 1")


class Server(NamedTuple):
    """What a transaction learns as it begins."""

    schema_version: int
    time: datetime
    seen_at: float
    """By `time.monotonic`."""
    is_replica: bool
    is_cut_off: bool
    """It is a replica that does not follow its primary."""
    is_pooled: bool
    is_encrypted: bool
    started_at: datetime

    def replica_notes(self) -> list[Finding]:
        if self.is_cut_off:
            message = (
                "This PostgreSQL is a replica that does not follow its primary, so what it shows "
                "may be out of date."
            )
            return [ReadGap.STALE_REPLICA.note(message)]
        message = "This PostgreSQL is a replica, so it may be a moment behind its primary."
        return [Finding(code="replica", severity="info", message=message)] * self.is_replica


class Database:
    """Threads may share it."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        # libpq chooses among the URL's hosts, so the pool is told of no server.
        self.pool: Pool[None, Connection] = Pool(
            lambda _, task: Connection(address, timeout, task), most_idle=2
        )

    def settings(self) -> Statement:
        limit = min(max(1, round(self.timeout * 1000)), _LONGEST_SETTING_MS)
        return Statement(_SETTINGS, [f'"{self.address.schema}"', limit, _LONGEST_PAUSE_MS])

    def take(self, task: Task) -> Connection:
        return self.pool.take(None, task)

    def ask(self, statements: Sequence[Statement], task: Task) -> list[Rows]:
        """On any connection. The statements must leave no transaction open."""
        with self.pool.lend(None, task) as connection:
            return connection.ask(statements, task)

    def close(self) -> None:
        self.pool.close()


class Reads:
    """One operation's reads. Each call is a read-only transaction, unless an instant is open."""

    def __init__(self, database: Database, task: Task | None = None) -> None:
        self.database = database
        self.task = task or Task()
        self._server: Server | None = None
        self._open: Connection | None = None
        self._holding = False

    @property
    def server(self) -> Server:
        if self._server is None:
            self.ask([])
        assert self._server
        return self._server

    def now(self) -> datetime:
        server = self.server
        passed = 0 if self._open else time.monotonic() - server.seen_at
        return server.time + timedelta(seconds=passed)

    @contextmanager
    def instant(self) -> Iterator[None]:
        if self._holding:
            yield
            return
        self._holding = True
        try:
            yield
        except BaseException:
            self._drop()
            raise
        finally:
            self.end_instant()

    def end_instant(self) -> None:
        self._holding = False
        if self._open:
            try:
                self._open.ask([COMMIT], Task())
            except (BqflowError, Refusal):
                self._drop()  # All has been read, and there was nothing to commit.
            else:
                self._release()

    def rows(self, sql: str, *values: object) -> Rows:
        return self.ask([Statement(sql, values)])[0]

    def ask(self, statements: Sequence[Statement]) -> list[Rows]:
        """The rows of each statement, in one round trip."""
        opening = [] if self._open else [_BEGIN, self.database.settings(), *_ASK_SERVER]
        opening += [_NOTE_CONNECTIONS] if opening and self._holding else []
        closing = [] if self._holding else [COMMIT]
        self._open = connection = self._open or self.database.take(self.task)
        try:
            answers = connection.ask([*opening, *statements, *closing], self.task)
            if opening:
                self._note_server(answers[opening.index(_SERVER)], connection)
        except BaseException as error:
            self._drop()
            if isinstance(error, Refusal):
                raise self._explained(error) from None
            raise
        if closing:
            self._release()
        return answers[len(opening) :][: len(statements)]

    def _note_server(self, rows: Rows, connection: Connection) -> None:
        ((version, oldest_client, seconds, is_replica, is_cut_off, pid, started),) = rows
        schema.check_version(self.database.address.schema, version, oldest_client)
        now, is_pooled = datetime.fromtimestamp(seconds, UTC), pid != connection.announced_pid
        self._server = Server(
            version,
            now,
            time.monotonic(),
            is_replica,
            is_cut_off,
            is_pooled,
            connection.is_encrypted,
            datetime.fromtimestamp(started, UTC),
        )

    def _explained(self, refusal: Refusal) -> BqflowError:
        """A table or a column that is not there is a sign of the wrong schema, or version."""
        database, address = self.database, self.database.address
        if refusal.code.startswith("42"):
            try:
                if refusal.code == NO_SUCH_TABLE:
                    (candidates,) = database.ask([schema.CANDIDATES], self.task)
                    if error := schema.why_missing(address, candidates):
                        return error
                asked = [_BEGIN, database.settings(), Statement(schema.VERSIONS), COMMIT]
                schema.check_version(address.schema, *database.ask(asked, self.task)[2][0])
            except Refusal as other:
                refusal = other
        return refusal.as_error(address)

    def _release(self) -> None:
        if self._open:
            self.database.pool.give_back(self._open)
        self._open = None

    def _drop(self) -> None:
        if self._open:
            self._open.close()
        self._open = None
