"""Investigations that are written with no broker."""

import sqlite3
import zlib
from contextlib import closing

from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.file import InvestigationFile
from tests.support.flows import at, snapshot, stuck

SOURCE = snapshot(stuck()).source
READ = Entry(at=at(0), name="flow", kind="read", outcome="answered", key="k")


def keep(path, *answers, entry=READ):
    file = InvestigationFile(path)
    for answer in answers:
        with file.writing(SOURCE):
            file.store(entry, CODEC.encode(answer))
    return path


def answers(path):
    file = InvestigationFile(path)
    return [CODEC.decode(file.body(entry)) for entry in file.entries.values()]


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def unpacked(path):
    """All that the file holds, also what is compressed."""
    rows = sql(path, "SELECT source FROM about UNION SELECT head FROM entries")
    rows += sql(path, "SELECT content FROM blobs")
    return b"\n".join([path.read_bytes(), *[zlib.decompress(packed) for (packed,) in rows]])
