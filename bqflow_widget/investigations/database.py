"""Opens an investigation's SQLite file, and refuses one that is not sound without changing it."""

import os
import shutil
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from bqflow_widget.errors import InvestigationError
from bqflow_widget.export.disk import os_reason, shown

VERSION = 1
MAX_BYTES = 2 * 2**30
# One for all files: closing any handle on a file drops every lock that this process has on it.
LOCK = threading.RLock()

_SQLITE, _APPLICATION = b"SQLite format 3\0", b"bqfl"
_HEADER_BYTES = 100
_LOCK_SECONDS = 30
_TABLES = (
    "CREATE TABLE about (id TEXT NOT NULL, source BLOB NOT NULL)",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, crc INTEGER NOT NULL, content BLOB NOT NULL)",
    "CREATE TABLE entries"
    " (number INTEGER PRIMARY KEY AUTOINCREMENT, head BLOB NOT NULL, body TEXT NOT NULL)",
)
# Any other failure of SQLite is about what the file holds.
_REASONS = {
    sqlite3.SQLITE_BUSY: f"another program has kept it locked for {_LOCK_SECONDS} s",
    sqlite3.SQLITE_CANTOPEN: "it or its folder may not be written. Copy it to another folder",
    sqlite3.SQLITE_READONLY: "it or its folder is read-only. Copy it to another folder",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk failed, or is full",
}


class Database:
    """It is open only for the length of a transaction."""

    def __init__(self, path: Path) -> None:
        self._given = path
        self._recovered: dict[int, Path] = {}
        """Copies without a killed kernel's last write, by the time of its journal."""

    def error(self, verb: str, reason: str) -> InvestigationError:
        return InvestigationError(
            f"Could not {verb} the investigation {shown(self._given)}: {reason}."
        )

    def damaged(self) -> InvestigationError:
        return self.error("open", "it is damaged or cut short. Use another copy")

    def exists(self) -> bool:
        """Refuses a foreign file by its first bytes, before SQLite can change it."""
        try:
            if self._path.exists() and not self._path.is_file():
                raise self.error("open", "it is a folder or a device, not a file")
            with LOCK, self._path.open("rb") as file:
                header, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
        except FileNotFoundError:
            return False
        except (OSError, ValueError) as error:
            raise self.error("open", os_reason(error)) from None
        if not header:
            return False
        if size < _HEADER_BYTES and header.startswith(_SQLITE):
            raise self.damaged()
        if not header.startswith(_SQLITE) or header[68:72] != _APPLICATION:
            raise self.error("open", "it is some other kind of file. Choose another name")
        if (version := int.from_bytes(header[60:64])) > VERSION:
            raise self.error(
                "open",
                f"a newer bqflow wrote it in format {version}, and this one reads up to format "
                f"{VERSION}. Upgrade with: pip install --upgrade bqflow-widget",
            )
        if size > MAX_BYTES:
            raise self.error("open", f"it is over the limit of {MAX_BYTES // 2**20:,} MiB")
        return True

    def create(self, about: tuple[str, bytes]) -> None:
        """Unless another kernel has. Apart from any entry, so that the header is written first."""
        with self._explained("write"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
        with self.writing() as connection:
            if is_empty(connection):
                with suppress(OSError):  # It may have been there, empty. Some disks have no modes.
                    self._path.chmod(0o600)
                connection.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}")
                for table in _TABLES:
                    connection.execute(table)
                connection.execute("INSERT INTO about VALUES (?, ?)", about)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained("write"), closing(_begin(self._path, "IMMEDIATE")) as connection:
            yield connection
            if _size(connection) > MAX_BYTES:
                raise self.full()
            # Also in an older file, whose own release may not know what was added.
            connection.execute(f"PRAGMA user_version = {VERSION}")
            connection.execute("COMMIT")

    def full(self) -> InvestigationError:
        return self.error("write", "it would be too large to open. Start another")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._explained("read"):
            try:
                connection = _begin(self._path)
            except sqlite3.OperationalError as error:
                if _code(error) == sqlite3.SQLITE_BUSY or not _journal(self._path).exists():
                    raise
                connection = _begin(self._recovered_copy())
            with closing(connection):
                yield connection

    def check(self, connection: sqlite3.Connection) -> None:
        """The tables come first: a view or a trigger in their place would run its own SQL."""
        schema = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        if {sql for (sql,) in schema} != {*_TABLES, "CREATE TABLE sqlite_sequence(name,seq)"}:
            raise self.damaged()
        if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise self.damaged()
        misnumbered = "SELECT 1 FROM entries WHERE number > (SELECT seq FROM sqlite_sequence)"
        if connection.execute(misnumbered).fetchone():
            raise self.damaged()
        digests = set()
        for digest, crc, content in connection.execute("SELECT * FROM blobs"):
            if not isinstance(content, bytes) or zlib.crc32(content) != crc:
                raise self.damaged()
            digests.add(digest)
        for (body,) in connection.execute("SELECT body FROM entries"):
            if not isinstance(body, str) or not digests.issuperset(body.split()):
                raise self.damaged()

    @property
    def _path(self) -> Path:
        """SQLite keeps its journal beside the file that a link leads to."""
        return Path(os.path.realpath(self._given))

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            with LOCK:
                yield
        except OSError as error:
            raise self.error(verb, os_reason(error)) from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            reason = _REASONS.get(_code(error))
            raise (self.error(verb, reason) if reason else self.damaged()) from None

    def _recovered_copy(self) -> Path:
        """SQLite undoes a killed write from its journal, which it cannot in a read-only folder."""
        killed_at = _journal(self._path).stat().st_mtime_ns
        if killed_at not in self._recovered:
            copy = Path(mkdtemp(), "recovered.bqflow")
            weakref.finalize(self, shutil.rmtree, copy.parent, ignore_errors=True)
            shutil.copyfile(_journal(self._path), _journal(copy))
            self._recovered[killed_at] = shutil.copyfile(self._path, copy)
        return self._recovered[killed_at]


def is_empty(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master").fetchone()


def _begin(path: Path, mode: str = "") -> sqlite3.Connection:
    """SQLite opens a file that it may not write for reading alone."""
    uri = f"{path.as_uri()}?mode=rw"
    connection = sqlite3.connect(uri, timeout=_LOCK_SECONDS, isolation_level=None, uri=True)
    try:
        connection.execute(f"BEGIN {mode}")
        connection.execute("PRAGMA schema_version")  # The first read takes the lock.
    except BaseException:
        connection.close()
        raise
    return connection


def _size(connection: sqlite3.Connection) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(connection.execute(query).fetchone()[0])


def _journal(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def _code(error: Exception) -> int:
    """The primary result code. An error of Python's own has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
