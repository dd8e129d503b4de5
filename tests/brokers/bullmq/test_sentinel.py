"""Redis behind Sentinels, through real failovers."""

import signal
import socket
from contextlib import contextmanager

import pytest

import bqflow_widget as bq
from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.demo.bullmq import redis_server
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.bullmq import driven_bullmq, driving, node
from tests.support.bunqueue import eventually
from tests.support.proxy import proxy_to
from tests.support.redis_servers import (
    SYNC_AT_ONCE,
    TO_READ,
    TO_WRITE,
    client_of,
    replica_of,
    sentinel_group,
    sentinel_server,
    valkey_server,
)
from tests.support.tls import Authority, redis_tls_flags

LOGS = "bull:q:A:logs"


@contextmanager
def group_with_a_flow(sentinels=1):
    with sentinel_group(sentinels) as group:
        with driving(group.old, password=group.PASSWORD) as bull:
            bull.add(node("P", node("A"), node("B")))
        group.replicate()
        group.on_old.config_resetstat()
        yield group


def as_in_the_manual(group, rule):
    for client in (group.on_old, group.on_new):
        client.execute_command(*TO_READ)
        client.execute_command(*TO_WRITE, rule)
    url = group.url().replace(f":{group.PASSWORD}", "bqflow:secret")
    return bq.connect(url, writable=True, timeout=30)


def writes_run(client):
    return client.info("commandstats").get("cmdstat_eval", {"calls": 0})["calls"]


def around_the_write(monkeypatch, before=lambda: None, after=lambda: None):
    """Runs these just as the next write leaves, and just as its reply is due."""
    send = NodeConnection.send

    def send_once(connection, commands):
        commands = list(commands)
        if commands and commands[0][0] == "EVAL":
            monkeypatch.setattr(NodeConnection, "send", send)
            before()
            send(connection, commands)
            after()
        else:
            send(connection, commands)

    monkeypatch.setattr(NodeConnection, "send", send_once)


def test_a_watch_and_a_write_follow_a_failover_that_one_sentinel_has_missed():
    with group_with_a_flow() as group, proxy_to(port := group.sentinels[0].port) as stale:
        stale.on_request = _replaying(port)
        broker = bq.connect(group.url(stale.port, port), writable=True, timeout=30)
        with broker, broker.watch("A", poll=600) as watch:
            job, checks = broker.job("A"), watch.checks(timeout=60)
            next(checks)
            group.fail_over()
            job.log("after")
            assert (writes_run(group.on_old), writes_run(group.on_new)) == (0, 1)
            assert group.on_new.lrange(LOGS, 0, -1) == ["after"]
            with driving(group.new, password=group.PASSWORD) as bull:
                bull.work()
                assert any(update.flow.why().status == "done" for update in checks)
            assert group.PASSWORD not in f"{broker} {broker.record} {broker.flow('A').why()}"


def test_a_promotion_is_followed_while_the_failover_still_waits_for_another_replica():
    # This replica never learns of the new primary, so the failover stays in its last step.
    deaf = ("--replica-priority", "0", "--rename-command", "SLAVEOF", "")
    with (
        driven_bullmq(*SYNC_AT_ONCE) as bull,
        replica_of(bull.server) as new,
        replica_of(bull.server, *deaf, "--rename-command", "REPLICAOF", ""),
        sentinel_server(bull.server.port) as server,
        client_of(server) as sentinel,
        client_of(new) as on_new,
    ):
        bull.add(node("P", node("A")))
        eventually(lambda: on_new.exists("bull:q:A"))
        eventually(
            lambda: (
                [r["master-link-status"] for r in sentinel.sentinel_slaves("jobs")] == ["ok"] * 2
            )
        )
        sentinel.execute_command("SENTINEL", "FAILOVER", "jobs")
        eventually(lambda: sentinel.sentinel_get_master_addr_by_name("jobs")[1] == new.port)
        broker = bull.connect(f"redis+sentinel://{LOOPBACK}:{server.port}/jobs", writable=True)
        broker.job("A").log("after")
        assert [line.message for line in broker.details("A").logs] == ["after"]
        assert (on_new.llen(LOGS), bull.redis.llen(LOGS)) == (1, 0)
        assert sentinel.sentinel_master("jobs")["port"] == bull.server.port


def _replaying(port):
    """For a proxy: always the real Sentinel's first answer about the primary."""
    answers = {}

    def on_request(data):
        if b"SENTINEL" not in data:
            return None
        if data not in answers:
            with socket.create_connection((LOOPBACK, port)) as direct:
                direct.sendall(data + b"PING\r\n")
                answers[data] = b""
                while not answers[data].endswith(b"+PONG\r\n"):
                    answers[data] += direct.recv(2**16)
        return answers[data].removesuffix(b"+PONG\r\n")

    return on_request


def test_a_watch_outlives_the_primary_and_shows_what_the_failover_undid():
    with group_with_a_flow() as group, bq.connect(group.url()) as broker:
        group.on_new.config_set("masterauth", "wrong")
        group.on_new.client_kill_filter(_type="master")
        with driving(group.old, password=group.PASSWORD) as bull:
            (done,) = bull.drain(most=1)
        key = f"bull:q:{done}"
        with broker.watch("A", poll=600) as watch:
            checks = watch.checks(timeout=90)
            assert next(checks).flow.jobs[key].state == "completed"
            group.old.process.kill()
            down = next(update for update in checks if not update.connected)
            assert "failover may be on its way" in down.problem
            group.notice_deaths()
            back = next(update for update in checks if update.connected)
            assert back.flow.jobs[key].state == "waiting"


def test_a_write_that_a_failover_overtakes_changes_nothing_on_the_old_primary(monkeypatch):
    def fail_over():
        group.fail_over()
        eventually(lambda: not group.on_old.info("replication")["connected_slaves"])

    with group_with_a_flow() as group, as_in_the_manual(group, "+wait") as broker:
        assert not [check for check in broker.doctor() if "+" in check.advice]
        job = broker.job("A")
        around_the_write(monkeypatch, before=fail_over)
        with pytest.raises(bq.ActionRefused, match="just lost a replica"):
            job.log("once")
        assert (writes_run(group.on_old), group.on_old.llen(LOGS)) == (1, 0)
        job.log("again")
        assert group.on_new.lrange(LOGS, 0, -1) == ["again"]


def test_without_info_such_a_write_is_not_called_done_or_sent_again(monkeypatch):
    with group_with_a_flow() as group, as_in_the_manual(group, "-info") as broker:
        assert "+info +wait" in {c.name: c.advice for c in broker.doctor()}["failover"]
        job = broker.job("A")
        around_the_write(monkeypatch, before=group.fail_over)
        with pytest.raises(bq.OutcomeUnknown, match="A failover replaced"):
            job.log("once")
        assert broker.record[-1].outcome == "unknown"
        assert (writes_run(group.on_new), group.on_new.llen(LOGS)) == (0, 0)


def test_a_primary_that_is_cut_off_has_no_write_called_done():
    with group_with_a_flow() as group, bq.connect(group.url(), writable=True, timeout=3) as broker:
        job = broker.job("A")
        group.new.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(bq.OutcomeUnknown, match="no replica has confirmed"):
                job.log("alone")
        finally:
            group.new.process.send_signal(signal.SIGCONT)
        assert (writes_run(group.on_old), broker.record[-1].outcome) == (1, "unknown")

        # The Sentinel loses sight of the primary, and has too few votes for a failover.
        sentinel = group.on_sentinels[0]
        sentinel.execute_command("SENTINEL", "SET", "jobs", "quorum", 2, "auth-pass", "wrong")
        group.notice_deaths()
        eventually(lambda: sentinel.sentinel_master("jobs")["is_sdown"])
        with pytest.raises(bq.ActionRefused, match="most Sentinels cannot reach it"):
            job.log("doubtful")
        assert writes_run(group.on_old) == 1


@pytest.mark.parametrize("command", ["EVAL", "WAIT"])
def test_a_lost_reply_is_not_made_good_by_a_primary_that_is_cut_off(command, monkeypatch):
    ask = NodeConnection.ask

    def lose_the_reply(connection, commands):
        replies = ask(connection, commands)
        if commands[0][0] == command:
            raise bq.BrokerUnavailable("The connection was lost.")
        return replies

    with group_with_a_flow() as group, bq.connect(group.url(), writable=True, timeout=3) as broker:
        monkeypatch.setattr(NodeConnection, "ask", lose_the_reply)
        group.new.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(bq.OutcomeUnknown, match="no replica has confirmed"):
                broker.add(node("Q"))
        finally:
            group.new.process.send_signal(signal.SIGCONT)
        assert (group.on_old.exists("bull:q:Q"), broker.record[-1].outcome) == (1, "unknown")


@pytest.mark.parametrize("start", [redis_server, valkey_server], ids=["redis", "valkey"])
def test_a_node_that_becomes_a_writable_replica_under_a_write_refuses_it(start, monkeypatch):
    with start() as server, driving(server) as bull:
        bull.add(node("P", node("A")))
        bull.redis.config_set("replica-read-only", "no")
        job, (port,) = bull.connect(writable=True).job("A"), free_ports(1)
        around_the_write(monkeypatch, before=lambda: bull.redis.replicaof(LOOPBACK, port))
        with pytest.raises(bq.ActionRefused, match="or become one"):
            job.log("unseen")
        assert not bull.redis.exists(LOGS)


def test_a_write_that_reached_the_new_primary_is_done(monkeypatch):
    def replicate_and_fail_over():
        eventually(lambda: group.on_new.exists("bull:q:Q"))
        group.fail_over()

    with group_with_a_flow() as group, bq.connect(group.url(), writable=True, timeout=30) as broker:
        around_the_write(monkeypatch, after=replicate_and_fail_over)
        assert broker.add(node("Q")).root == "bull:q:Q"
        assert group.on_new.lrange("bull:q:wait", 0, -1).count("Q") == 1
        assert writes_run(group.on_new) == 0


def test_a_primary_that_dies_under_a_write_leaves_it_unknown(monkeypatch):
    with group_with_a_flow() as group, bq.connect(group.url(), writable=True) as broker:
        job, old = broker.job("A"), group.old.process
        around_the_write(monkeypatch, lambda: old.send_signal(signal.SIGSTOP), old.kill)
        with pytest.raises(bq.OutcomeUnknown, match="once, but no replica has confirmed"):
            job.log("lost")
        group.fail_over()
        job.log("kept")
        assert (writes_run(group.on_new), group.on_new.lrange(LOGS, 0, -1)) == (1, ["kept"])


def test_one_sentinel_of_three_may_die_but_a_minority_allows_only_reads():
    with group_with_a_flow(3) as group, bq.connect(group.url(), writable=True, timeout=2) as broker:
        assert {c.name: c.status for c in broker.doctor()}["sentinels"] == "ok"
        group.sentinels[0].process.send_signal(signal.SIGSTOP)
        broker.job("A").log("two are left")
        group.sentinels[1].process.kill()
        group.on_new.config_set("replica-priority", 0)
        group.notice_deaths(2)
        last = group.on_sentinels[2]
        eventually(lambda: all(each["is_sdown"] for each in last.sentinel_sentinels("jobs")))
        with pytest.raises(bq.ActionRefused, match="cut off from the majority"):
            broker.job("A").log("one is left")
        assert [line.message for line in broker.details("A").logs] == ["two are left"]
        checks = {check.name: check for check in broker.doctor()}
        assert "1 of 3 Sentinels answered. Writes are refused" in checks["sentinels"].message
        assert checks["isolation"].status == "warning"
        group.sentinels[2].process.kill()
        broker.close()
        with pytest.raises(bq.BrokerUnavailable, match="None of the 3 Sentinels"):
            broker.flow("A")


@pytest.fixture
def bull():
    with driven_bullmq() as driver:
        yield driver


def test_the_sentinels_own_login_and_each_slip_in_the_url(bull):
    bull.add(node("P", node("A")))
    rules = "+sentinel|master +sentinel|sentinels"
    users = ("requirepass own-secret", f"user ask on >open {rules}", "user mute on >open")
    with sentinel_server(bull.server.port, *users) as sentinel:
        place = f"{LOOPBACK}:{sentinel.port}"
        url = f"redis+sentinel://{place}/jobs"
        for login in ("own-secret", "open&sentinel_username=ask"):
            broker = bull.connect(f"{url}?sentinel_password={login}")
            assert broker.flow("A").root.id == "P"
            assert (broker.address, broker.has_credentials) == (f"{url}/0", True)
        secret = "?sentinel_password=own-secret"
        for bad, error, said in [
            (url, bq.AuthError, "wants a password.*sentinel_password="),
            (f"{url}?sentinel_password=no", bq.AuthError, "refused its password"),
            (f"{url}?sentinel_username=mute&sentinel_password=open", bq.AuthError, "Allow it"),
            (f"{url}s{secret}", bq.InvalidInput, 'no primary named "jobss". It watches jobs'),
            (f"{url}/3{secret}", bq.JobNotFound, "Database 3 has no BullMQ queues"),
            (f"redis://:own-secret@{place}", bq.InvalidInput, r"is a Sentinel.*redis\+sentinel"),
            (bull.url.replace("://", "+sentinel://") + "/jobs", bq.InvalidInput, "not a Sentinel"),
            (f"redis+sentinel://:own-secret@{place}", bq.InvalidInput, "must name the primary"),
            (f"redis+sentinel://{place},/jobs", bq.InvalidInput, "has no host"),
            (f"redis+sentinel://:own-secret/x@{place}/jobs", bq.InvalidInput, "cannot be read"),
            (f"{url}?sentinel_tls=maybe", bq.InvalidInput, "yes or no"),
        ]:
            with pytest.raises(error, match=said) as raised:
                bull.connect(bad).flow("A")
            assert "own-secret" not in str(raised.value)


def test_client_certificates_on_the_sentinel_and_the_primary(tmp_path):
    authority = Authority(tmp_path)
    files, (data_port, sentinel_port) = authority.issue("both"), free_ports(2)
    flags = redis_tls_flags(sentinel_port, authority, files)
    lines = [f"{name[2:]} {value}" for name, value in zip(flags[::2], flags[1::2], strict=True)]
    with (
        redis_server(*redis_tls_flags(data_port, authority, files)),
        sentinel_server(data_port, *lines, "tls-replication yes") as sentinel,
    ):
        url = f"rediss+sentinel://{LOOPBACK}:{sentinel_port}/jobs"
        mixed = f"rediss+sentinel://{LOOPBACK}:{sentinel.port}/jobs?sentinel_tls=no"
        for name, each in (("P", url), ("Q", mixed)):
            with bq.connect(each, ca=authority.ca, **files, writable=True) as broker:
                assert broker.flow(broker.add(node(name)).root).root.id == name
        with pytest.raises(bq.AuthError, match=r"Sentinel at .* wants a client certificate"):
            bq.connect(url, ca=authority.ca).flow("P")
