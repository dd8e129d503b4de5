"""Valkey, replicas, refused commands, and the permissions that the manual gives."""

import re
from contextlib import contextmanager

import pytest

import bqflow_widget as bq
from bqflow_widget.brokers.bullmq.redis import pipeline_reads
from bqflow_widget.brokers.bullmq.redis.permissions import READS, WRITES
from bqflow_widget.demo.bullmq import redis_server
from tests.support.bullmq import driven_bullmq, driving, node
from tests.support.bunqueue import eventually
from tests.support.redis_servers import (
    MANUAL,
    SYNC_AT_ONCE,
    TO_READ,
    TO_WRITE,
    client_of,
    replica_of,
    valkey_server,
)


@pytest.fixture(scope="module", params=[redis_server, valkey_server], ids=["redis", "valkey"])
def driver(request):
    with request.param() as server, driving(server) as driver:
        yield driver


@pytest.fixture
def own(driver):
    driver.redis.acl_deluser("bqflow")
    driver.redis.acl_log_reset()
    yield driver
    driver.reset()


def as_in_the_manual(bull, *commands, **settings):
    for command in commands:
        bull.redis.execute_command(*command)
    return bull.connect(bull.url.replace("://", "://bqflow:secret@"), **settings)


def denials(bull):
    return {entry["object"] for entry in bull.redis.acl_log(100)}


def test_a_job_that_may_not_be_read_is_not_called_something_else(own):
    own.add(node("P"))
    broker = as_in_the_manual(own, TO_READ, ("ACL", "SETUSER", "bqflow", "-hmget"))
    with pytest.raises(bq.AuthError, match="hmget"):
        broker.flow("bull:q:P")


def add_incidents(bull):
    """A flow for each kind of evidence. Gives the cause that each root should get."""
    let_go = node("let-go", queue="f", removeDependencyOnFailure=True)
    failing = node("bad", queue="f", data={"order": {"id": 7}})
    bull.add(
        node("is-failed", failing, node("fine", queue="f"), let_go, queue="top"),
        node("is-no-worker", node("n", queue="n"), node("m", queue="n", priority=2), queue="top"),
        node("is-idle-worker", node("i", queue="i"), queue="top"),
        node("is-stalled", node("s", queue="s"), queue="top"),
        node("is-paused", node("p", queue="p"), queue="top"),
    )
    bull.drain("f", {"bad": "ECONNRESET", "let-go": "gone"})
    bull.call("bad", "log", "a line", queue="f")
    bull.on_queue("p", "pause")
    bull.fill("n", 2100)
    bull.take("s")
    bull.redis.delete("bull:s:s:lock")
    bull.stop_workers()
    bull.idle_worker("i")
    return ["failed", "no-worker", "idle-worker", "stalled", "paused"]


def explore_everything(bull, broker, causes):
    for cause in causes:
        eventually(lambda cause=cause: broker.why(f"is-{cause}").blockers[0].cause == cause)
        flow = broker.flow(f"is-{cause}", "top")
        assert (flow.why().blockers[0].cause, flow.complete) == (cause, True)
    assert len(broker.flow("let-go").jobs) == 4
    flows = broker.flows()
    assert {flow.root for flow in flows} == {f"bull:top:is-{cause}" for cause in causes}
    for found in (broker.find("ECONNRESET"), broker.find(data={"order.id": 7}, queue="f")):
        assert ([job.id for job in found], found.notes) == (["bad"], ())
    assert [flow.root for flow in found.flows()] == ["bull:top:is-failed"]
    assert [line.message for line in broker.details("bad").logs] == ["a line"]
    assert broker.get_flow("is-failed").root
    parent = broker.job("is-failed")
    assert parent.get_children_values() == {"bull:f:fine": "ok"}
    assert parent.get_dependencies()["unprocessed"] == ["bull:f:bad"]
    assert parent.to_json()["name"] == "is-failed"
    assert broker.job("fine").wait_until_finished() == "ok"
    for action in ("retry", "remove", "remove_child_dependency"):
        assert "Redis" not in str(broker.job("bad").preview(action))
    assert "bull:f:bad" in [step.key for step in broker.repair(flows).steps]
    with pytest.raises(bq.JobNotFound):
        broker.flow("nobody", "f")
    with broker.watch("is-idle-worker", poll=600) as watch:
        checks = watch.checks(timeout=30)
        assert next(checks).problem is None
        bull.drain("i")
        assert any(update.flow.jobs["bull:i:i"].state == "completed" for update in checks)


def change_everything(bull, broker):
    chain = [{"name": name, "queueName": "w"} for name in ("one", "two")]
    assert len(broker.flow(broker.add_chain(chain).root).jobs) == 2
    late, ranked = node("late", queue="w", delay=60_000), node("r", queue="w", priority=3)
    broker.add(node("made", late, ranked, node("x", queue="w"), node("y", queue="w"), queue="top"))
    broker.add(node("twin", queue="w", deduplication={"id": "d", "ttl": 60_000}))
    assert broker.job("twin").remove_deduplication_key()
    broker.job("s").update_progress(50)
    job = broker.job("late")
    job.change_delay(30_000)
    job.promote()
    job.change_priority(5)
    job.update_data({"a": 1}, confirm=True)
    for line in "abc":
        job.log(line)
    job.clear_logs(1)
    assert (bull.state("late", "w"), bull.redis.lrange("bull:w:late:logs", 0, -1)) == (
        "prioritized",
        ["c"],
    )
    broker.job("x").remove_child_dependency(confirm=True)
    broker.job("y").remove(confirm=True)
    broker.job("made").remove_unprocessed_children(confirm=True)
    broker.job("bad").retry(confirm=True)
    broker.job("p").resume_queue()
    assert (bull.state("made", "top"), bull.state("bad", "f")) == ("waiting", "waiting")
    assert not bull.on_queue("p", "isPaused")
    bull.drain("f", {"bad": "ECONNRESET"})
    stuck = broker.flow("is-failed")
    result = broker.repair(stuck).run(confirm=True)
    assert [step.outcome for step in result.steps] == ["done"]
    again = broker.replay(broker.refresh(stuck), confirm=True)
    broker.remove_flow(broker.flow(again.root), confirm=True)
    assert not bull.redis.exists(again.root)
    assert {entry.outcome for entry in broker.record} == {"done"}


def test_the_manuals_permissions_are_enough_for_every_feature(own, monkeypatch):
    causes = add_incidents(own)
    reader = as_in_the_manual(own, TO_READ, patience=0.05, writable=True)
    explore_everything(own, reader, causes)
    assert denials(own) == set()
    # A parent with very many children is read in pages.
    monkeypatch.setattr(pipeline_reads, "_SLICE_CHILDREN", 1)
    paged = as_in_the_manual(own)
    paged._backend.server.runs_scripts = False
    assert (len(paged.flow("is-failed").jobs), denials(own)) == (4, set())

    before = own.contents()
    with pytest.raises(bq.ActionRefused, match="eval"):
        reader.job("bad").retry(confirm=True)
    limits = [check.name for check in reader.doctor() if check.status in ("limited", "unknown")]
    assert (limits, own.contents()) == (["writing"], before)

    own.redis.acl_log_reset()
    writer = as_in_the_manual(own, TO_WRITE, writable=True)
    change_everything(own, writer)
    assert denials(own) == set()
    assert {check.name: check.status for check in writer.doctor()}["writing"] == "ok"


def test_each_permission_in_the_manual_is_one_that_doctor_misses(own):
    own.add(node("P", node("A")))
    broker = as_in_the_manual(own, TO_READ, TO_WRITE)
    rules = [rule for rule in (*TO_READ, *TO_WRITE) if rule.startswith("+")]
    assert {f"+{name.lower()}" for name in (*READS, *WRITES)} < set(rules)
    assert not [check for check in broker.doctor() if "+" in check.advice]
    for rule in set(rules) - {"+dbsize"}:
        own.redis.execute_command("ACL", "SETUSER", "bqflow", f"-{rule[1:]}")
        advice = " ".join(check.advice for check in broker.doctor())
        assert rule in re.findall(r"\+[\w|]+", advice)
        own.redis.execute_command("ACL", "SETUSER", "bqflow", rule)
        broker.close()


def test_the_manuals_permissions_by_category(own):
    own.add(node("P", node("A")))
    *to_read, to_write = re.findall(r"`(\+[^`]+)`", MANUAL.partition("By category")[2])[:3]
    for rules, limits in [(to_read, ["writing"]), ([*to_read, to_write], [])]:
        broker = own.connect(own.user(" ".join(["~bull:*", *rules])))
        assert [check.name for check in broker.doctor() if "+" in check.advice] == limits


def test_a_user_who_lacks_the_keys_or_the_database_is_told_just_that(own):
    own.add(node("P", node("A")))
    url = own.user("~other:* +@all -select").replace("redis:", "valkey:")
    advice = [check.advice for check in own.connect(url).doctor() if check.advice]
    assert advice == ["Allow +@read and the keys ~bull:*.", "Allow the keys ~bull:*."]
    with pytest.raises(bq.AuthError, match=r"Allow \+select"):
        own.connect(f"{url}/2").flow("P")


def test_a_write_that_would_be_refused_partway_changes_nothing(own):
    own.add(node("P", node("A")))
    own.drain(errors={"A": "boom"})
    before = own.contents()
    for rule in ("rpush", "lpush", "xadd"):
        lacking = ["ACL", "SETUSER", "bqflow", f"-{rule}"]
        broker = as_in_the_manual(own, TO_READ, TO_WRITE, lacking, writable=True)
        with pytest.raises(bq.ActionRefused, match=rf"lacks \+{rule},"):
            broker.job("A").retry(confirm=True)
    assert own.contents() == before


def test_a_managed_server_that_has_removed_commands():
    gone = ("CLIENT", "CONFIG", "INFO", "KEYS", "EVAL", "EVAL_RO", "EVALSHA", "SCRIPT", "TIME")
    flags = [word for name in gone for word in ("--rename-command", name, "")]
    with driven_bullmq(*SYNC_AT_ONCE) as bull:
        bull.add(node("P", node("A", data={"to": "ana"})), node("Q", node("B", queue="b")))
        bull.drain("b", {"B": "boom"})
        # BullMQ cannot fill such a server itself, so it starts as a replica.
        with replica_of_locked(bull, flags) as locked, client_of(locked) as client:
            broker = bull.connect(locked.url, writable=True)
            assert "INFO or CLIENT LIST" in str(broker.why("P"))
            client.replicaof("NO", "ONE")
            waiting = broker.flow("P")
            assert (waiting.why().status, waiting.complete) == ("unknown", True)
            assert "CLIENT LIST" in str(waiting.why())
            assert broker.why("Q").blockers[0].cause == "failed"
            assert (len(broker.flows()), [job.id for job in broker.find("ana")]) == (2, ["A"])
            with pytest.raises(bq.ActionRefused, match="EVAL") as refused:
                broker.job("B").retry(confirm=True)
            assert "local " not in str(refused.value)
            statuses = {check.name: check.status for check in broker.doctor()}
            assert {statuses[n] for n in ("eviction", "memory", "persistence")} == {"unknown"}
            assert {statuses[n] for n in ("workers", "scripts", "writing", "clock")} == {"limited"}


@contextmanager
def replica_of_locked(bull, flags):
    source = ("--replicaof", "127.0.0.1", str(bull.server.port))
    with redis_server(*source, *flags) as server, client_of(server) as client:
        eventually(lambda: client.role()[3] == "connected")
        yield server


def test_without_scan_or_events_what_is_missed_is_said(own):
    own.add(node("P", node("A")))
    broker = as_in_the_manual(own, [*TO_READ, "-scan", "-xread"])
    assert broker.why("A", "q").blockers[0].cause == "no-worker"
    assert (broker.flows().coverage.complete, broker.find("A").complete) == (False, False)
    with pytest.raises(bq.JobNotFound, match="Give the queue"):
        broker.flow("A")
    with broker.watch("bull:q:A", poll=0.1) as watch:
        checks = watch.checks(timeout=30)
        assert any("polled" in (update.problem or "") for update in checks)
        own.drain()
        assert any(update.flow.why().status == "done" for update in checks)


@pytest.mark.parametrize("rules", ["+@all ~*", "+@all ~* -info"])
def test_a_replica_is_believed_only_while_it_follows_its_primary(rules):
    with driven_bullmq(*SYNC_AT_ONCE) as bull:
        bull.add(node("P", node("A"), node("B", delay=600_000)), node("Q", node("C", queue="c")))
        bull.drain("c", {"C": "boom"})
        user = ["--user", "guest", "on", ">open", *rules.split()]
        with replica_of(bull.server, "--replica-read-only", "no", *user) as replica:
            url = replica.url.replace("://", "://guest:open@")
            broker = bull.connect(url, writable=True)
            flow = broker.flow("P")
            assert (flow.why().status, "replica" in str(flow.why())) == ("unknown", True)
            assert ([note.code for note in flow.findings], flow.complete) == (["replica"], True)
            with pytest.raises(bq.ActionRefused, match="is a replica"):
                broker.job("B").promote()
            assert broker.job("B").get_state() == "delayed"

            with broker.watch("Q", poll=0.1) as watch:
                checks = watch.checks(timeout=30)
                assert next(checks).flow.why().status == "stuck"
                bull.server.process.kill()
                assert any(update.flow.why().status == "unknown" for update in checks)
            impatient = bull.connect(url, patience=0.001)
            for root in "PQ":
                verdict = impatient.why(root)
                assert (verdict.status, "out of date" in verdict.summary) == ("unknown", True)
            assert not broker.flows().coverage.complete
            assert not broker.find("boom").complete
            assert {check.name: check.status for check in broker.doctor()}["replica"] == "warning"
