"""The messages that wait for one channel.

They are in the history, so that they survive a restart and two monitors send each once. While the
history cannot be written, changes wait in memory.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sql

from bqflow_widget.errors import HistoryError
from bqflow_widget.histories.damage import despite_damage
from bqflow_widget.histories.database import Database
from bqflow_widget.histories.messages import Message
from bqflow_widget.histories.pending import Pending, pending_of
from bqflow_widget.histories.schema import outbox

# If a monitor is killed while it sends, another may send the message after this long.
_LEASE = timedelta(minutes=2)


class Outbox:
    def __init__(self, database: Database, channel_id: int) -> None:
        self.database, self._channel_id = database, channel_id
        self._stored: dict[int, Pending] = {}
        self._unsaved: dict[int, Pending | None] = {}  # None is a removal.
        self._new_ids = itertools.count(-(2**62))
        self._is_writable = True

    def add(
        self, messages: Sequence[Message], now: datetime, connection: sql.Connection | None
    ) -> None:
        for alarm, kind, title, lines, opens, resolves in messages:
            new_id, body = next(self._new_ids), "\n".join(lines)
            pending = Pending(new_id, alarm, kind, title, body, opens, resolves, now, now)
            if connection is None:
                self._unsaved[new_id] = pending
            else:
                self._write(connection, new_id, pending)

    def refresh(self) -> None:
        """Stores what waits in memory, and reads the rest."""
        self._is_writable = True
        self._save()
        with suppress(HistoryError):
            self._stored = self._read()

    def waiting(self) -> list[Pending]:
        """Oldest first."""
        waiting = filter(None, (self._stored | self._unsaved).values())
        return sorted(waiting, key=lambda pending: (pending.posted_at, pending.id))

    def lease(self, pending: Pending, now: datetime) -> bool:
        """False if another monitor is sending it, or has tried to since it was read."""
        if not self._is_writable:
            return True
        untouched = outbox.update().where(
            outbox.c.id == pending.id,
            outbox.c.channel == self._channel_id,
            # SQLite gives the id of a sent message to the next.
            outbox.c.posted_at.is_(None) | (outbox.c.posted_at == pending.posted_at),
            sql.func.coalesce(outbox.c.attempts, 0) == pending.attempts,
            outbox.c.leased_until.is_(None) | (outbox.c.leased_until <= now),
        )
        try:
            with self.database.writing() as connection:
                return connection.execute(untouched.values(leased_until=now + _LEASE)).rowcount > 0
        except HistoryError:
            self._is_writable = False
            return True

    def update(self, changed: Sequence[Pending]) -> None:
        self._unsaved |= {pending.id: pending for pending in changed}
        self._save()

    def remove(self, finished: Sequence[Pending]) -> None:
        self._unsaved |= dict.fromkeys(pending.id for pending in finished)
        self._save()

    @despite_damage
    def _read(self) -> dict[int, Pending]:
        query = outbox.select().where(outbox.c.channel == self._channel_id)
        with self.database.reading() as connection:
            return {row.id: pending_of(row._asdict()) for row in connection.execute(query)}

    def _save(self) -> None:
        """After one failure it waits for `refresh`, since a try may take long."""
        if not self._unsaved or not self._is_writable:
            return
        try:
            with self.database.writing() as connection:
                for row_id, pending in self._unsaved.items():
                    self._write(connection, row_id, pending)
        except HistoryError:
            self._is_writable = False
            return
        changed = (self._stored | self._unsaved).items()
        self._stored = {row_id: each for row_id, each in changed if each and row_id >= 0}
        self._unsaved = {}

    def _write(self, connection: sql.Connection, row_id: int, pending: Pending | None) -> None:
        this = (outbox.c.id == row_id) & (outbox.c.channel == self._channel_id)
        if pending is None:
            if row_id >= 0:
                connection.execute(outbox.delete().where(this))
            return
        row = msgspec.structs.asdict(pending) | {"channel": self._channel_id}
        del row["id"]
        statement = outbox.insert() if row_id < 0 else outbox.update().where(this)
        connection.execute(statement.values(row))
