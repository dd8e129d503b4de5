"""The database: its versions, its retention, and what can go wrong with it."""

import gzip
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sql
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from bqflow_widget.cli import main
from bqflow_widget.histories import schema
from bqflow_widget.histories.upgrades import UPGRADES
from bqflow_widget.histories.writing import end_pass
from tests.support.bunqueue import eventually

KEPT = Path(__file__).with_name("kept")


def kept_copy(folder, version=1):
    path = folder / "old.db"
    path.write_bytes(gzip.decompress((KEPT / f"v{version}.db.gz").read_bytes()))
    return path


def columns(path):
    with closing(sqlite3.connect(path)) as database:
        tables = database.execute("SELECT name FROM sqlite_master ORDER BY 1").fetchall()
        return [(t, database.execute(f"PRAGMA table_info({t})").fetchall()) for (t,) in tables]


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_kept_history_of_each_version_opens_whole(version, history, tmp_path):
    old = bq.history(kept_copy(tmp_path, version))
    assert columns(old.location) == columns(history.location), (
        "The tables have changed. Raise VERSION, add a step to UPGRADES, and keep a sample of the "
        "new version: python -m tests.histories.regenerate"
    )
    assert [(f.status, f.vanished) for f in old.flows()] == [
        ("stuck", True),
        ("done", False),
        ("done", False),
    ]
    assert old.flow("charge-1").why().blockers[0].error.example == "card declined for order 1"
    assert [flow.why().status for flow in old.versions("order-1")] == ["stuck", "unknown"]
    assert {stage.name for stage in old.compare("order-3")} == {"order", "charge"}


@pytest.mark.parametrize(("minutes", "note", "code"), [(14, "last-pass", 0), (16, "old-pass", 6)])
def test_an_old_pass_does_not_show_that_nothing_is_stuck(history, minutes, note, code):
    passed_at = datetime.now(UTC) - timedelta(minutes=minutes)
    end_pass(queries_of(history).database, "redis://127.0.0.1:1", passed_at, [], [])
    assert [each.code for each in history.flows().notes] == [note]
    assert CliRunner().invoke(main, ["flows", "--history", history.location]).exit_code == code


def test_an_upgrade_is_whole_or_not_at_all(on_bull, location, monkeypatch):
    on_bull.stuck_orders([1])
    bq.history(location).capture(on_bull.broker)
    now, steps = schema.VERSION, ["ALTER TABLE bqflow_flows ADD note TEXT", "NONSENSE"]
    with monkeypatch.context() as later:
        later.setattr(schema, "VERSION", now + 1)
        later.setitem(UPGRADES, now, lambda db: [db.exec_driver_sql(s) for s in steps])
        with pytest.raises(bq.HistoryError, match="syntax error"):
            bq.history(location)
        steps.pop()  # Adding the column would fail now, had it stayed.
        assert bq.history(location).flow("order-1").why().status == "stuck"
    with pytest.raises(bq.HistoryError, match="newer bqflow"):
        bq.history(location)


def test_writers_side_by_side_make_no_duplicates(on_bull, location):
    on_bull.stuck_orders(range(20))
    with ThreadPoolExecutor(4) as pool:
        stored = pool.map(lambda _: len(bq.history(location).capture(on_bull.broker)), range(4))
        assert sum(stored) == 20
    history = bq.history(location)
    assert [len(history.versions(flow)) for flow in history.flows()] == [1] * 20


def test_a_reader_is_not_held_up_by_a_writer(on_bull, location):
    on_bull.stuck_orders([1])
    history = bq.history(location)
    history.capture(on_bull.broker)
    with queries_of(history).database.writing() as connection:
        connection.execute(schema.flows.delete())
        assert bq.history(location).flow("order-1").why().status == "stuck"


def test_text_that_databases_refuse_is_kept(on_bunqueue, location):
    odd = "a\x00'; DROP TABLE bqflow_flows; --é\\" + "x" * 150
    on_bunqueue.add(on_bunqueue.node("P", on_bunqueue.node("A", name=odd), name=odd))
    on_bunqueue.finish()
    on_bunqueue.finish()
    history = bq.history(location)
    history.capture(on_bunqueue.broker)
    assert history.flows()[0].name == history.flow("A").root.name == odd


def test_retention_spares_what_is_still_on_the_broker(on_bull, location):
    history = bq.history(location)
    assert history.keep == timedelta(days=30)
    on_bull.stuck_orders([1])
    history.capture(on_bull.broker)
    on_bull.wipe("q", "pay")
    on_bull.stuck_orders([2])
    bq.history(location, keep=timedelta(milliseconds=1))
    eventually(lambda: (history.capture(on_bull.broker), len(history.flows()) == 1)[1])
    assert history.flow("order-2").why().status == "stuck"
    with queries_of(history).database.reading() as connection:
        assert connection.scalar(sql.select(sql.func.count()).select_from(schema.members)) == 2


def test_a_full_disk_harms_nothing(on_bull, history):
    on_bull.stuck_orders([1])
    history.capture(on_bull.broker)
    on_bull.stuck_orders(range(2, 40))
    engine = queries_of(history).database._engine

    def no_room(connection, _):
        connection.execute("PRAGMA max_page_count=1")

    sql.event.listen(engine, "connect", no_room)
    with pytest.raises(bq.HistoryError, match="disk is full"):
        history.capture(on_bull.broker)
    assert len(history.flows()) == 1
    sql.event.remove(engine, "connect", no_room)
    assert len(history.capture(on_bull.broker)) == 38


def test_a_file_that_is_not_a_history_is_left_alone(tmp_path):
    (tmp_path / "flow.json").write_text('{"format": "bqflow-snapshot"}' * 10)
    with closing(sqlite3.connect(tmp_path / "bunqueue.db")) as database:
        database.execute("CREATE TABLE jobs (id)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        with pytest.raises(bq.HistoryError, match="not a bqflow history"):
            bq.history(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(bq.HistoryError, match="cannot be opened"):
        bq.history(tmp_path)


def test_the_default_is_in_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Path(bq.history().location).is_relative_to(tmp_path)


def test_a_password_is_never_shown(postgres):
    url = postgres.replace("bqflow@", "bqflow:s3cret@")
    assert "s3cret" not in repr(bq.history(url))
    for bad in (url + "_absent", url.replace("s3cret", "s3cret@/"), "mysql" + url[8:]):
        with pytest.raises(bq.BqflowError) as error:
            bq.history(bad)
        assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "spelling",
    [
        "bqflow:s3cret@localhost:5432/flows",
        "postgresql:/bqflow:s3cret@localhost/flows",
        Path("postgresql://bqflow:s3cret@localhost/flows"),
        "host=localhost password=s3cret dbname=flows",
    ],
)
def test_a_login_is_not_taken_for_a_path(spelling, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bq.InvalidInput, match="postgresql://") as error:
        bq.history(spelling)
    assert "s3cret" not in str(error.value)
    assert not list(tmp_path.iterdir())
    assert bq.history("ana@example.com/03:00/flows.db").location.endswith("flows.db")
