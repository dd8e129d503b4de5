"""One damaged row keeps nobody from the rest of a history."""

import base64
import json
import zlib
from datetime import timedelta

import pytest
import sqlalchemy as sql

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from tests.histories.test_store import kept_copy

STUCK = "(SELECT id FROM bqflow_flows WHERE status = 'stuck')"
DAMAGE = [
    "UPDATE bqflow_flows SET summary = '{\"root\": ' WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET summary = '[]' WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET summary = '{}' WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET summary = CAST(x'ff7b' AS TEXT) WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET summary = NULL WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET created_at = 'noon' WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET changed_at = 9000000000000000000 WHERE status = 'stuck'",
    "UPDATE bqflow_flows SET changed_at = NULL WHERE status = 'stuck'",
    f"UPDATE bqflow_members SET key = 'a\\' WHERE flow = {STUCK}",
    "UPDATE bqflow_stages SET running = 'long'",
    "UPDATE bqflow_stages SET jobs = NULL",
]


def execute(history, statement, **values):
    with queries_of(history).database.writing() as connection:
        result = connection.execute(sql.text(statement), values)
        return result.all() if result.returns_rows else None


def story(history):
    return (
        [(flow.run, flow.root, flow.status, flow.vanished) for flow in history.flows()],
        [flow.why().status for flow in history.versions("charge-1")],
        {stage.name for stage in history.compare("order-3")},
    )


def named(found):
    return [note.message for note in found.notes if note.code == "damaged"]


@pytest.mark.parametrize("statement", DAMAGE)
def test_a_flow_is_rebuilt_from_its_versions(statement, tmp_path):
    history = bq.history(kept_copy(tmp_path))
    before = story(history)
    execute(history, statement)
    assert story(history) == before
    assert any("order-" in message for message in named(history.flows()))


@pytest.mark.parametrize("content", [b"", b"junk", zlib.compress(b"[]"), None])
def test_a_pass_records_a_flow_again_whose_only_version_is_damaged(on_bull, location, content):
    on_bull.stuck_orders([1, 2])
    history = bq.history(location)
    damaged, sound = history.capture(on_bull.broker)
    update = "UPDATE bqflow_versions SET snapshot = :content WHERE flow = :flow"
    execute(history, update, content=content, flow=int(damaged.run[4:], 16))
    on_bull.retry(damaged.root.rpartition(":")[2].replace("order", "charge"), "pay")
    (message,) = named(history.capture(on_bull.broker))
    assert damaged.root in message
    assert {flow.run for flow in history.flows()} == {damaged.run, sound.run}
    assert history.flow(damaged).root.key == damaged.root
    ((row,),) = execute(history, "SELECT content FROM bqflow_damaged")
    stored = json.loads(row)["snapshot"]
    assert (None if stored is None else base64.b64decode(stored)) == content


def test_the_version_before_a_damaged_one_is_shown_and_says_so(on_bull, history):
    on_bull.add(on_bull.order(1))
    history.capture(on_bull.broker)
    on_bull.drain("pay")
    on_bull.drain()
    history.capture(on_bull.broker)
    execute(history, "UPDATE bqflow_versions SET snapshot = 'text' WHERE status = 'done'")
    flow = history.flow("order-1")
    assert flow.root.state == "waiting-children"
    assert "damaged" in [finding.code for finding in flow.findings]
    history.capture(on_bull.broker)
    assert history.flow("order-1").why().status == "done"


def test_a_flow_that_is_lost_is_not_said_to_have_expired(tmp_path):
    history = bq.history(kept_copy(tmp_path))
    execute(history, f"UPDATE bqflow_versions SET snapshot = x'00' WHERE flow = {STUCK}")
    with pytest.raises(bq.JobNotFound, match="damaged"):
        history.flow("order-1")
    assert len(history.flows()) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE bqflow_brokers SET notes = '[7]'",
        "UPDATE bqflow_history SET data_paths = '{'",
        "UPDATE bqflow_history SET keep = NULL",
        "UPDATE bqflow_flows SET data_paths = '{'",
        "UPDATE bqflow_members SET key = '\\'",
    ],
)
def test_a_pass_goes_on_and_deletes_nothing(on_bull, history, statement):
    on_bull.stuck_orders([1])
    history.capture(on_bull.broker)
    execute(history, statement)
    assert named(history.capture(on_bull.broker))
    assert history.keep >= timedelta(days=30)
    assert [flow.status for flow in history.flows()] == ["stuck"]


def test_what_was_set_aside_expires(on_bull, history):
    history.capture(on_bull.broker)
    execute(history, "UPDATE bqflow_brokers SET notes = '[7]'")
    assert named(history.flows())
    bq.history(history.location, keep=timedelta(milliseconds=1)).capture(on_bull.broker)
    assert not named(history.flows())


def test_a_version_of_a_later_release_is_not_damage(tmp_path):
    history = bq.history(kept_copy(tmp_path))
    later = zlib.compress(b'{"format": "bqflow-snapshot", "version": 99}')
    execute(history, f"UPDATE bqflow_versions SET snapshot = :s WHERE flow = {STUCK}", s=later)
    execute(history, "UPDATE bqflow_brokers SET notes = '[7]'")
    assert len(history.flows()) == 3
    with pytest.raises(bq.HistoryError, match="newer bqflow"):
        history.flow("order-1")
