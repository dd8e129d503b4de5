"""An investigation on disk: a SQLite file, as `docs/investigation-format.md` describes it."""

import os
import secrets
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from bqflow_widget.errors import InvestigationError
from bqflow_widget.export.disk import os_reason, shown
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.investigations.codec import Body
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.keys import digest

VERSION = 1
MAX_BYTES = 2 * 2**30
MAX_BLOB_BYTES = 512 * 2**20

_SQLITE, _APPLICATION = b"SQLite format 3\0", b"bqfl"
_LOCK_SECONDS = 30
_TABLES = (
    f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE about (id TEXT NOT NULL, source BLOB NOT NULL)",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, content BLOB NOT NULL)",
    "CREATE TABLE entries"
    " (number INTEGER PRIMARY KEY AUTOINCREMENT, head BLOB NOT NULL, body TEXT NOT NULL)",
)
# One for all files: closing any handle on a file drops every lock that this process has on it.
LOCK = threading.RLock()


class InvestigationFile:
    """It is open only while it is used, and made at its first entry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.source: Source | None = None
        """The broker that it belongs to, once it has an entry."""
        self.entries: dict[int, Entry] = {}
        self._id = ""
        self._unsettled: set[int] = set()
        """Writes whose outcome another kernel may yet store."""
        self._writing: sqlite3.Connection | None = None
        if self._exists():
            with self._opened("open") as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise self.damaged()
                self._load(database)

    def load(self) -> None:
        """Takes in what other kernels have added."""
        if self._exists():
            with self._opened("read") as database:
                self._load(database)

    def body(self, entry: Entry) -> Body | None:
        """None for a write that has no outcome."""
        with self._opened("read") as database:
            query = "SELECT body FROM entries WHERE number = ?"
            (digests,) = database.execute(query, [entry.number]).fetchone() or ("",)
            blobs = [self._blob(database, each) for each in digests.split()]
        return Body(blobs[0], blobs[1:]) if blobs else None

    @contextmanager
    def writing(self, source: Source) -> Iterator[None]:
        """Holds the file's lock, with its entries up to date. All is stored, or nothing."""
        with LOCK:
            if not self._exists():
                self._create()
            with self._opened("write") as database:
                database.execute("BEGIN IMMEDIATE")
                if not _is_started(database):
                    self._start(database, source)
                self._load(database)
                self.require_broker(source.address)
                before, self._writing = dict(self.entries), database
                try:
                    yield
                    database.execute("COMMIT")
                except BaseException:
                    self.entries = before
                    if not before:
                        self._id, self.source = "", None
                    raise
                finally:
                    self._writing = None

    def store(self, entry: Entry, body: Body | None) -> Entry:
        """Adds an entry, or replaces the one of its number. Call it inside `writing`."""
        assert self._writing is not None
        blobs = [body.text, *body.job_chunks] if body else []
        digests = " ".join(self._store_blob(self._writing, blob) for blob in blobs)
        head = entry.model_dump_json(exclude={"number"}, exclude_defaults=True)
        row = entry.number or None, zlib.compress(head.encode()), digests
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
                f"{shown(self.path)} is an investigation of {self.source.address}, not of "
                f"{address}. Name another file for this broker. To read this one with no broker, "
                "use bq.investigation(path).connect()."
            )

    def damaged(self) -> InvestigationError:
        return self._error("open", "it is damaged. Use another copy")

    def _error(self, verb: str, reason: str) -> InvestigationError:
        return InvestigationError(
            f"Could not {verb} the investigation {shown(self.path)}: {reason}."
        )

    def _exists(self) -> bool:
        """Refuses a foreign file by its first bytes, before SQLite can change it."""
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._error("open", "it is a folder or a device, not a file")
            with LOCK, self.path.open("rb") as file:
                header, size = file.read(100), os.fstat(file.fileno()).st_size
        except FileNotFoundError:
            header, size = b"", 0
        except (OSError, ValueError) as error:
            raise self._error("open", os_reason(error)) from None
        if not header:
            if self._id:
                raise self._replaced()
            return False
        if not header.startswith(_SQLITE) or header[68:72] != _APPLICATION:
            raise self._error("open", "it is some other kind of file. Choose another name")
        if (version := int.from_bytes(header[60:64])) > VERSION:
            raise self._error(
                "open",
                f"a newer bqflow wrote it in format {version}, and this one reads up to format "
                f"{VERSION}. Upgrade with: pip install --upgrade bqflow-widget",
            )
        if size > MAX_BYTES:
            raise self._error("open", f"it is over the limit of {MAX_BYTES // 2**20:,} MiB")
        return True

    def _replaced(self) -> InvestigationError:
        return self._error(
            "use", "it has been deleted or replaced. Run the cell that names it again"
        )

    def _create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise self._error("write", os_reason(error)) from None

    @contextmanager
    def _opened(self, verb: str) -> Iterator[sqlite3.Connection]:
        """SQLite opens a file that it may not write for reading alone."""
        uri = f"{self.path.as_uri()}?mode=rw"
        try:
            with (
                LOCK,
                closing(
                    sqlite3.connect(uri, _LOCK_SECONDS, isolation_level=None, uri=True)
                ) as base,
            ):
                yield base
        except sqlite3.Error as error:
            if not isinstance(error, sqlite3.OperationalError):
                raise self.damaged() from None
            raise self._error(verb, str(error)) from None

    def _start(self, database: sqlite3.Connection, source: Source) -> None:
        for statement in _TABLES:
            database.execute(statement)
        about = secrets.token_hex(8), zlib.compress(source.model_dump_json().encode())
        database.execute("INSERT INTO about VALUES (?, ?)", about)

    def _load(self, database: sqlite3.Connection) -> None:
        if not _is_started(database):
            return
        file_id, source = database.execute("SELECT id, source FROM about").fetchone() or ("", b"")
        if self._id not in ("", file_id):
            raise self._replaced()
        first = min(self._unsettled, default=next(reversed(self.entries), 0) + 1)
        query = "SELECT number, head FROM entries WHERE number >= ? ORDER BY number"
        try:
            self.source = self.source or Source.model_validate_json(self._unpacked(source))
            read = {
                number: Entry.model_validate_json(self._unpacked(head)).model_copy(
                    update={"number": number}
                )
                for number, head in database.execute(query, [first])
            }
        except ValidationError:
            raise self.damaged() from None
        self._id = file_id
        if read or self._unsettled:
            self.entries = {n: entry for n, entry in self.entries.items() if n < first} | read
        self._unsettled = {n for n, e in read.items() if e.outcome == "unknown" and not e.actions}

    def _blob(self, database: sqlite3.Connection, name: str) -> bytes:
        row = database.execute("SELECT content FROM blobs WHERE digest = ?", [name]).fetchone()
        return self._unpacked(row[0] if row else b"")

    def _store_blob(self, database: sqlite3.Connection, content: bytes) -> str:
        name = digest(content)
        if not database.execute("SELECT 1 FROM blobs WHERE digest = ?", [name]).fetchone():
            packed = zlib.compress(content, 1)
            if len(content) > MAX_BLOB_BYTES or self.path.stat().st_size + len(packed) > MAX_BYTES:
                raise self._error("write", "it would be too large to open. Start another")
            database.execute("INSERT INTO blobs VALUES (?, ?)", [name, packed])
        return name

    def _unpacked(self, packed: bytes) -> bytes:
        unpacker = zlib.decompressobj()
        with suppress(TypeError, zlib.error):
            content = unpacker.decompress(packed, MAX_BLOB_BYTES + 1)
            if unpacker.eof:
                return content
        raise self.damaged()


def _is_started(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA user_version").fetchone()[0])
