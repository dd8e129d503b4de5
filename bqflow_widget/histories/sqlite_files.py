"""The files of a SQLite history, which a service and its readers use as different users."""

import os
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

# Closing a file drops the locks that any thread of the process has taken on it.
_CREATING = threading.Lock()


def create_if_absent(path: Path) -> None:
    """With the mode that the umask allows. SQLite would never let the group write."""
    with _CREATING, suppress(OSError, ValueError):  # SQLite reports a path that it cannot use.
        path.touch(0o666, exist_ok=False)


def clear_leftovers(path: Path, wait_seconds: float) -> None:
    """A user who may only read leaves a -wal and a -shm file that nobody else can write to."""
    real = os.path.realpath(path)
    wal, shm = Path(f"{real}-wal"), Path(f"{real}-shm")
    if not (_is_read_only(wal) or _is_read_only(shm)) or not os.access(real, os.W_OK):
        return
    # If this fails, so does the write, which then says why.
    with (
        suppress(OSError, sqlite3.Error),
        closing(sqlite3.connect(real, timeout=wait_seconds)) as connection,
    ):
        # It waits for every reader to leave, keeps new readers out, and does not use the -shm file.
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        connection.execute("PRAGMA schema_version").fetchall()
        shm.unlink(missing_ok=True)
        if wal.stat().st_size == 0:  # Otherwise it holds changes.
            wal.unlink()


def _is_read_only(path: Path) -> bool:
    return os.access(path, os.F_OK) and not os.access(path, os.W_OK)
