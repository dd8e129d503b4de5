"""A Cluster slot that begins to migrate between the last read and the write."""

import pytest
from redis.crc import key_slot

import bqflow_widget as bq
from bqflow_widget.brokers.bullmq.redis import conditional_write
from bqflow_widget.demo.process import LOOPBACK
from tests.support.bullmq import driving, node, redis_cluster
from tests.support.redis_servers import client_of

SLOT = key_slot(b"{b}")


@pytest.fixture(scope="module")
def cluster():
    with (
        redis_cluster() as servers,
        driving(servers[0], prefix="{b}", cluster=True) as bull,
        client_of(servers[1]) as target,
    ):
        yield bull, target, servers[1].port


def move(source, port, keys):
    source.execute_command("MIGRATE", LOOPBACK, port, "", 0, 5000, "KEYS", *keys)


def set_slot(client, *how):
    client.execute_command("CLUSTER", "SETSLOT", SLOT, *how)


def name_of(client):
    return client.execute_command("CLUSTER", "MYID")


@pytest.mark.parametrize(
    ("job_id", "action", "moved"),
    [
        ("late", "promote", "wait"),
        ("broken", "retry", "wait"),
        ("late", "remove", "events"),
        # Both of the keys that this script declares are still in place.
        ("P", "remove_unprocessed_children", "events"),
    ],
)
def test_a_write_is_made_whole_or_not_at_all(cluster, monkeypatch, job_id, action, moved):
    bull, target, port = cluster
    source, send_write = bull.redis, conditional_write.send_write
    source.flushall()
    bull.add(node("P", node("broken"), node("ready"), node("late", delay=600_000)))
    bull.drain("q", {"broken": "boom"}, most=1)
    before, job = bull.contents(), bull.connect(writable=True).job(job_id, "q")
    arguments = {} if action == "promote" else {"confirm": True}

    def after_the_migration_has_begun(*given):
        set_slot(target, "IMPORTING", name_of(source))
        set_slot(source, "MIGRATING", name_of(target))
        move(source, port, [bull.key(moved)])
        return send_write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(conditional_write, "send_write", after_the_migration_has_begun)
        with pytest.raises(bq.BqflowError) as stopped:
            getattr(job, action)(**arguments)
    set_slot(source, "STABLE")
    move(target, bull.server.port, [bull.key(moved)])
    set_slot(target, "STABLE")

    assert bull.contents() == before
    assert isinstance(stopped.value, bq.ActionRefused)
    assert getattr(job, action)(**arguments).outcome == "done"
