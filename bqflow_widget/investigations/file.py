"""An investigation's entries on disk, as `docs/formats.md` describes them."""

import json
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from bqflow_widget.errors import InvestigationError
from bqflow_widget.export import snapshot_file
from bqflow_widget.export.disk import shown
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.flow.wording import one_line
from bqflow_widget.investigations.codec import Body
from bqflow_widget.investigations.database import LOCK as LOCK
from bqflow_widget.investigations.database import Database, is_empty
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.keys import digest

Model = TypeVar("Model", bound=BaseModel)

# Bytes and JSON values, once unpacked. They bound the memory that a small file can ask for.
ANSWER_LIMIT = snapshot_file.MAX_BYTES, snapshot_file.MAX_VALUES
HEADS_LIMIT = 128 * 2**20, 5_000_000


class _Allowance:
    def __init__(self, limit: tuple[int, int]) -> None:
        self.size, self.values = limit

    def take(self, content: bytes) -> bool:
        """Whether it fits."""
        self.size -= len(content)
        self.values -= snapshot_file.count_values(content)
        return self.size >= 0 and self.values >= 0


class InvestigationFile:
    """It is open only while it is used, and made at its first entry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.source: Source | None = None
        """The broker that it belongs to, once it has been made."""
        self.entries: dict[int, Entry] = {}
        self._database = Database(path)
        self._id = ""
        self._heads = _Allowance(HEADS_LIMIT)
        self._unsettled: set[int] = set()
        """Writes whose outcome another kernel may yet store."""
        self._writing: sqlite3.Connection | None = None
        self.load()

    def load(self) -> None:
        """Takes in what other kernels have added."""
        if self._exists():
            with self._database.reading() as connection:
                self._load(connection)

    def body(self, entry: Entry) -> Body | None:
        """None for a write that has no outcome."""
        allowance, blobs = _Allowance(ANSWER_LIMIT), []
        with self._database.reading() as connection:
            query = "SELECT body FROM entries WHERE number = ?"
            (digests,) = connection.execute(query, [entry.number]).fetchone() or ("",)
            for name in digests.split():
                found = connection.execute("SELECT content FROM blobs WHERE digest = ?", [name])
                (packed,) = found.fetchone() or (b"",)
                blobs.append(self._unpacked(packed, allowance))
        return Body(blobs[0], blobs[1:]) if blobs else None

    @contextmanager
    def writing(self, source: Source) -> Iterator[None]:
        """Holds the file's lock, with its entries up to date. All is stored, or nothing."""
        with LOCK:
            self.load()
            if not self._id:
                self._database.create((secrets.token_hex(8), zlib.compress(_as_json(source))))
            before = None
            try:
                with self._database.writing() as connection:
                    self._load(connection)
                    self.require_broker(source.address)
                    before = dict(self.entries), self._heads.size, self._heads.values
                    self._writing = connection
                    yield
            except BaseException:
                if before:
                    self.entries, self._heads.size, self._heads.values = before
                raise
            finally:
                self._writing = None

    def store(self, entry: Entry, body: Body | None) -> Entry:
        """Adds an entry, or replaces the one of its number. Call it inside `writing`."""
        assert self._writing is not None
        blobs, head = [body.text, *body.job_chunks] if body else [], _as_json(entry)
        if not all(map(_Allowance(ANSWER_LIMIT).take, blobs)):
            raise self._database.error("write", "the answer is too large for it")
        if not self._heads.take(head):
            raise self._database.full()
        digests = " ".join(_store_blob(self._writing, blob) for blob in blobs)
        row = entry.number or None, zlib.compress(head), digests
        number = self._writing.execute("REPLACE INTO entries VALUES (?, ?, ?)", row).lastrowid
        stored = self.entries[number or 0] = entry.model_copy(update={"number": number})
        return stored

    def drop(self, entry: Entry) -> None:
        """For a write that turns out not to have been sent. Call it inside `writing`."""
        assert self._writing is not None
        self._writing.execute("DELETE FROM entries WHERE number = ?", [entry.number])
        del self.entries[entry.number]

    def require_broker(self, address: str) -> None:
        if self.source and self.source.address != address:
            raise InvestigationError(
                f"{shown(self.path)} is an investigation of {one_line(self.source.address, 300)}, "
                f"not of {address}. Name another file for this broker. To read this one with no "
                "broker, use bq.investigation(path).connect()."
            )

    def damaged(self) -> InvestigationError:
        return self._database.damaged()

    def _exists(self) -> bool:
        exists = self._database.exists()
        if self._id and not exists:
            raise self._replaced()
        return exists

    def _replaced(self) -> InvestigationError:
        return self._database.error(
            "use", "it has been deleted or replaced. Run the cell that names it again"
        )

    def _load(self, connection: sqlite3.Connection) -> None:
        if not self._id:
            if is_empty(connection):  # Its making was killed, and SQLite has undone it.
                return
            self._database.check(connection)
        file_id, source = connection.execute("SELECT * FROM about").fetchone() or ("", b"")
        if self._id not in ("", file_id):
            raise self._replaced()
        self.source = self.source or self._model(Source, source)
        heads = "SELECT number, head, body != '' FROM entries WHERE number"
        for number in list(self._unsettled):
            row = connection.execute(f"{heads} = ?", [number]).fetchone()
            if not row:
                self._unsettled.remove(number)
                self.entries.pop(number, None)
            elif row[2]:
                self._add(*row)
        last = next(reversed(self.entries), 0)
        for row in connection.execute(f"{heads} > ? ORDER BY number", [last]):
            self._add(*row)
        self._id = file_id

    def _add(self, number: int, head: bytes, has_answer: bool) -> None:
        self.entries[number] = self._model(Entry, head, number=number)
        if has_answer:
            self._unsettled.discard(number)
        else:
            self._unsettled.add(number)

    def _model(self, kind: type[Model], packed: bytes, **more: Any) -> Model:
        content = self._unpacked(packed, self._heads)
        try:
            return kind.model_validate(json.loads(content) | more)
        except (RecursionError, TypeError, ValueError):
            raise self.damaged() from None

    def _unpacked(self, packed: bytes, allowance: _Allowance) -> bytes:
        unpacker = zlib.decompressobj()
        try:
            content = unpacker.decompress(packed, max(allowance.size, 0) + 1)
        except (TypeError, zlib.error):
            raise self.damaged() from None
        if not allowance.take(content):
            raise self._database.error("read", "it unpacks to more than the limit")
        if not unpacker.eof:
            raise self.damaged()
        return content


def _as_json(model: BaseModel) -> bytes:
    """By the standard library, since pydantic refuses a lone surrogate."""
    fields = model.model_dump(exclude={"number"}, exclude_defaults=True)
    return json.dumps(fields, separators=(",", ":"), default=to_jsonable_python).encode()


def _store_blob(connection: sqlite3.Connection, content: bytes) -> str:
    name = digest(content)
    if not connection.execute("SELECT 1 FROM blobs WHERE digest = ?", [name]).fetchone():
        packed = zlib.compress(content, 1)
        connection.execute("INSERT INTO blobs VALUES (?, ?, ?)", [name, zlib.crc32(packed), packed])
    return name
