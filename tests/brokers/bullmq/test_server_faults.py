"""A Redis that refuses the workers' writes, or evicts their keys."""

import shutil

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.bullmq import redis_server
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.bullmq import driven_bullmq, driving, node
from tests.support.bunqueue import eventually
from tests.support.redis_servers import SYNC_AT_ONCE, TO_READ, replica_of, valkey_server
from tests.support.verdicts import causes, verdict_with

STUCK = ("stuck", ["server"])
AS_IN_THE_MANUAL = " ".join(TO_READ[5:])
SOUND = {
    "maxmemory": 0,
    "maxmemory-policy": "noeviction",
    "min-replicas-to-write": 0,
    "save": "",
    "stop-writes-on-bgsave-error": "yes",
}


@pytest.fixture(scope="module")
def own_redis():
    with driven_bullmq(*SYNC_AT_ONCE) as driver:
        yield driver


@pytest.fixture
def bull(own_redis):
    own_redis.add(node("P", node("A"), queue="top"))
    yield own_redis
    own_redis.redis.replicaof("NO", "ONE")
    cure(own_redis)
    own_redis.reset()
    own_redis.redis.config_resetstat()


def configure(bull, settings):
    for name, value in settings.items():
        bull.redis.config_set(name, value)


def cure(bull):
    configure(bull, SOUND)


def fill_memory(bull, policy="noeviction"):
    configure(bull, {"maxmemory-policy": policy, "maxmemory": 2**19})


def lose_replicas(bull):
    configure(bull, {"min-replicas-to-write": 1})


def start_workers(bull):
    bull.work("q", "top", runRetryDelay=50, drainDelay=0.05)


def refused(bull, code):
    return eventually(lambda: f"errorstat_{code}" in bull.redis.info("errorstats"))


def doctors_fault(broker):
    (check,) = [check for check in broker.doctor() if check.name == "server"]
    return check.message if check.status == "warning" else None


@pytest.mark.parametrize(
    ("fault", "code", "setting"),
    [
        (fill_memory, "OOM", "maxmemory"),
        (lambda bull: fill_memory(bull, "volatile-lru"), "OOM", "maxmemory"),
        (lose_replicas, "NOREPLICAS", "min-replicas-to-write"),
    ],
    ids=["full", "nothing-to-evict", "replicas"],
)
def test_refused_workers_are_not_blamed_and_go_on_after_the_cure(
    bull, fault, code, setting, tmp_path
):
    guest = bull.connect(bull.user(AS_IN_THE_MANUAL))
    fault(bull)
    start_workers(bull)
    refused(bull, code)
    broker = bull.connect()
    flow = broker.flow("P")
    verdict = flow.why()
    assert causes(verdict) == causes(broker.why("P")) == causes(guest.why("P")) == STUCK
    assert [(each.status, each.cause) for each in broker.flows()] == [("stuck", "server")]
    assert setting in verdict.blockers[0].evidence[0]
    assert verdict.headline in doctors_fault(broker)
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == verdict
    assert bull.state("A") == "waiting"
    cure(bull)
    assert broker.wait("P", "done").why().warnings == ()
    assert doctors_fault(broker) is None


def test_a_full_valkey():
    with valkey_server() as server, driving(server) as bull:
        bull.add(node("P", node("A")))
        fill_memory(bull)
        assert causes(bull.connect().why("P")) == STUCK


def test_a_failed_save_counts_only_while_it_stops_writes(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    with driven_bullmq("--dir", str(folder), "--save", "3600 1") as bull:
        bull.add(node("P", node("A"), queue="top"))
        broker, without_info = bull.connect(), bull.user()
        shutil.rmtree(folder)
        bull.redis.bgsave()
        eventually(lambda: bull.redis.info()["rdb_last_bgsave_status"] == "err")
        start_workers(bull)
        refused(bull, "MISCONF")
        for each in (broker, bull.connect(without_info)):
            assert causes(verdict := each.why("P")) == STUCK
            assert "disk" in verdict.headline
        without_ping = bull.connect(bull.user(AS_IN_THE_MANUAL), patience=0.2)
        assert verdict_with("server", without_ping, bull.key("A")).status == "stuck"
        bull.stop_workers()
        configure(bull, {"stop-writes-on-bgsave-error": "no"})
        assert causes(broker.why("P")) == ("stuck", ["no-worker"])
        start_workers(bull)
        assert without_ping.wait("P", "done").why().blockers == ()


def test_a_full_redis_lets_a_running_job_finish_but_not_a_stalled_one(bull):
    bull.take()
    broker = bull.connect()
    fill_memory(bull)
    verdict = broker.why("P")
    assert (verdict.status, "memory" in verdict.headline) == ("unknown", True)
    bull.unlock(bull.key("A"))
    assert causes(broker.why("P")) == STUCK


def test_the_server_is_named_beside_a_failure(bull):
    bull.add(node("Q", node("B", queue="other"), node("C", queue="other"), queue="top"))
    bull.drain("other", {"B": "boom"}, most=1)
    lose_replicas(bull)
    assert causes(bull.connect().why("Q")) == ("stuck", ["failed", "server"])


def test_a_replica_is_at_fault_only_if_workers_are_connected_to_it(bull):
    with replica_of(bull.server) as replica, driving(replica) as misdirected:
        broker = misdirected.connect(patience=0.2)
        assert "server" not in causes(broker.why("P"))[1]
        misdirected.idle_worker()
        assert "replica" in verdict_with("server", broker, bull.key("A")).headline
        bull.work("q", "top")
        assert broker.wait("P", "done").why().blockers == ()


def test_a_primary_that_was_demoted_under_its_workers(bull):
    bull.idle_worker()
    bull.redis.replicaof(LOOPBACK, *free_ports(1))
    assert causes(bull.connect().why("P")) == STUCK


def evict(bull, policy):
    configure(bull, {"maxmemory-policy": policy, "maxmemory": 1})
    eventually(
        lambda: bull.redis.info()["evicted_keys"] and not bull.redis.info()["db0"]["expires"]
    )
    configure(bull, {"maxmemory": 0})


def test_an_evicted_lock_is_named_and_is_not_stuck(bull):
    bull.js("""
        const slow = () => new Promise(() => {});
        await worker("q", slow, { lockDuration: 600000, stalledInterval: 600000 }).waitUntilReady();
    """)
    eventually(lambda: bull.is_locked(bull.key("A")) and bull.checks_stalls())
    evict(bull, "volatile-lru")
    broker = bull.connect()
    verdict = broker.why("P")
    assert (verdict.status, "evicted" in verdict.headline) == ("unknown", True)
    assert any("evicted 2 keys" in fact for fact in verdict.blockers[0].evidence)

    bull.redis.set("bull:q:stalled-check", 1, px=600_000)
    verdict = broker.why("P")
    assert causes(verdict) == ("running", ["stalled"])
    assert "evicted 2 keys" in verdict.detail

    bull.add(node("Q", node("B", queue="other"), queue="top"))
    bull.take("other")
    assert "keys-evicted" in [warning.code for warning in broker.why("Q").warnings]


def test_a_missing_job_names_evictions_only_if_there_were_any(bull):
    bull.evict(bull.key("A"))
    broker = bull.connect()
    assert "has evicted" not in str(broker.why("P"))
    bull.redis.set("cached", 1, ex=600)
    evict(bull, "volatile-lru")
    assert "has evicted" not in broker.why("P").detail
    configure(bull, {"maxmemory-policy": "allkeys-lru"})
    assert causes(verdict := broker.why("P")) == ("stuck", ["missing"])
    assert "has evicted 1 key" in verdict.detail


def test_a_cluster_connection_outlives_the_node_in_its_url():
    (bus,), flags = free_ports(1), ["--cluster-enabled", "yes", "--cluster-port"]
    with (
        redis_server(*flags, str(bus), *SYNC_AT_ONCE) as first,
        redis_server(*flags, str(*free_ports(1))) as second,
        driving(first) as old,
        driving(second) as new,
    ):
        old.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        new.redis.execute_command("CLUSTER", "MEET", LOOPBACK, first.port, bus)
        old_id = old.redis.execute_command("CLUSTER", "MYID")
        eventually(lambda: old_id in str(new.redis.cluster("NODES")))
        new.redis.execute_command("CLUSTER", "REPLICATE", old_id)
        eventually(lambda: old.redis.cluster("INFO")["cluster_state"] == "ok")
        old.prefix = "{a}"
        old.add(node("P", node("A")))
        eventually(lambda: str(second.port) in str(old.redis.execute_command("CLUSTER", "SLOTS")))
        eventually(lambda: new.redis.dbsize() == old.redis.dbsize())
        with bq.connect(first.url, prefix="{a}", writable=True) as broker:
            assert len(broker.flow("A").jobs) == 2
            first.process.kill()
            first.process.wait()
            with pytest.raises(bq.BrokerUnavailable, match=str(first.port)):
                broker.flow("A", "q")
            new.redis.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
            eventually(lambda: new.redis.cluster("INFO")["cluster_state"] == "ok")
            assert [flow.root for flow in broker.flows()] == ["{a}:q:P"]
            broker.job("A").log("after")
            assert new.redis.lrange("{a}:q:A:logs", 0, -1) == ["after"]
            assert "error" not in [check.status for check in broker.doctor()]
