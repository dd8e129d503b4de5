"""A file that cannot be trusted gets a clear error, and stays byte for byte as it was."""

import os
import random
import tracemalloc
import zlib

import pytest

import bqflow_widget as bq
from bqflow_widget.api.investigation import answer_of
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.errors import InvestigationError
from bqflow_widget.investigations import database, file
from bqflow_widget.investigations.codec import Body
from bqflow_widget.investigations.file import InvestigationFile
from tests.investigations.files import READ, SOURCE, answers, keep, sql
from tests.support.flows import stuck

ANSWERS = ["first", random.Random(1).randbytes(6000), "last"]
JOB = b'[{"key":"a","id":"a","state":"failed"}]'


@pytest.fixture
def path(tmp_path):
    return keep(tmp_path / "case.bqflow", *ANSWERS)


def assert_refused(path, reason):
    before = path.read_bytes()
    with pytest.raises(InvestigationError, match=f"{path.name}.*{reason}"):
        bq.investigation(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def crafted(path, body):
    """The answer of a file whose checksums are in order."""
    opened = InvestigationFile(path)
    with opened.writing(SOURCE):
        entry = opened.store(READ, body)
    return answer_of(bq.investigation(path), entry)


def test_a_file_that_is_cut_short(path):
    whole = path.read_bytes()
    for size in [16, 99, 100, *range(512, len(whole), 1792), len(whole) - 4096, len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert_refused(path, "cut short")


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    whole, entries, refused = path.read_bytes(), bq.investigation(path).entries, 0
    used = [place for place, byte in enumerate(whole) if byte]
    for place in random.Random(2).sample(used, 600):
        changed = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        path.write_bytes(changed)
        try:
            case = bq.investigation(path)
        except InvestigationError:
            refused += 1
        else:
            assert (case.entries, answers(path)) == (entries, ANSWERS)
        assert path.read_bytes() == changed
    assert refused > 500


@pytest.mark.parametrize("kind", ["snapshot", "database", "text"])
def test_a_foreign_file(tmp_path, kind):
    path = tmp_path / "case.bqflow"
    if kind == "snapshot":
        stuck().save(path)
    elif kind == "database":
        sql(path, "CREATE TABLE entries (number)")
    else:
        path.write_text("notes\n")
    assert_refused(path, "other kind of file")


def test_a_newer_file(path):
    sql(path, f"PRAGMA user_version = {database.VERSION + 1}")
    assert_refused(path, "newer bqflow.*pip install")


def test_an_oversized_file_is_refused_unread(path):
    os.truncate(path, database.MAX_BYTES + 1)
    before = path.stat()
    with pytest.raises(InvestigationError, match="2,048 MiB"):
        bq.investigation(path)
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (database, "MAX_BYTES", 60_000),
        (file, "ANSWER_LIMIT", (10**4, 9)),
        (file, "HEADS_LIMIT", (450, 99)),
    ],
)
def test_nothing_is_stored_that_could_not_be_opened(path, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InvestigationError, match="too large"):
        keep(
            path,
            random.Random(3).randbytes(60_000),
            entry=READ.model_copy(update={"key": "k" * 200}),
        )
    monkeypatch.undo()
    assert answers(path) == ANSWERS


def test_a_file_that_is_replaced_while_in_use(path):
    case = bq.investigation(path)
    path.unlink()
    for _ in ("deleted", "replaced"):
        with pytest.raises(InvestigationError, match="deleted or replaced"):
            repr(case)
        keep(path, "another")


@pytest.mark.parametrize(
    "change",
    [
        "CREATE TRIGGER again AFTER INSERT ON entries BEGIN DELETE FROM blobs; END",
        "CREATE VIEW endless AS WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT 1",
        "DELETE FROM about",
        "DELETE FROM blobs",
        "UPDATE blobs SET content = 'text'",
        "UPDATE entries SET head = 7",
        "UPDATE entries SET body = x'ff'",
        f"UPDATE entries SET head = x'{zlib.compress(b'[' * 9999).hex()}'",
    ],
    ids=lambda change: change[:24],
)
def test_tables_that_were_edited(path, change):
    sql(path, change)
    assert_refused(path, "damaged")


@pytest.mark.parametrize(
    "text",
    [
        b'{"$":"os.system","command":"true"}',
        b'{"$":"Popen","args":"true"}',
        b'{"$":"Source","kind":1}',
        b'{"$":"Match","field":"a","excerpt":"b","__class__":"c"}',
        b'{"$":"Flow","snapshot":"text"}',
        b'["eval","1"]',
        b'["duration",1e400]',
        b'["same",0]',
        b'["list",["job"],["job"]]',
        b'["list",["jobs",1],["jobs",1]]',
        b'["tuple",' * 5000,
        b"\xff",
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_crafted_answer_makes_only_listed_types_and_each_job_once(path, text):
    with pytest.raises(InvestigationError, match="damaged"):
        crafted(path, Body(text, [JOB]))


def test_a_crafted_error_takes_no_other_attributes():
    error = CODEC.decode(Body(b'{"$":"JobNotFound","message":"m","add_note":1,"__class__":2}'))
    assert (type(error), set(vars(error))) == (bq.JobNotFound, {"plain"})


@pytest.mark.parametrize(
    ("content", "repeats"),
    [(b" " * 2**25, 1), (b" " * 2**19, 500), (b"[" + b"{}," * 2**17 + b"{}]", 1)],
    ids=["one blob", "one blob many times", "many small values"],
)
def test_a_small_file_cannot_ask_for_much_memory(path, monkeypatch, content, repeats):
    packed = zlib.compress(content)
    sql(path, "INSERT INTO blobs VALUES ('big', ?, ?)", zlib.crc32(packed), packed)
    sql(path, "UPDATE entries SET body = ?", " ".join(["big"] * repeats))
    for limit in ("ANSWER_LIMIT", "HEADS_LIMIT"):
        monkeypatch.setattr(file, limit, (2**20, 10**4))
    tracemalloc.start()
    try:
        with pytest.raises(InvestigationError, match="more than the limit"):
            answers(path)
        sql(
            path,
            "UPDATE entries SET head = ?",
            packed if repeats == 1 else zlib.compress(b"{}," * 10**5),
        )
        assert_refused(path, "more than the limit")
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()
