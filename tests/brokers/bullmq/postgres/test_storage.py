"""What is particular to PostgreSQL: transactions, schemas, and BullMQ's own traps there."""

import threading
from importlib.util import find_spec
from pathlib import Path

import psycopg
import pytest

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.bullmq_postgres import driving_postgres
from tests.support.bunqueue import eventually
from tests.support.proxy import proxy_to


@pytest.fixture
def bull(postgres_bull):
    return postgres_bull


def refused(bull, words, write):
    before = bull.contents()
    with pytest.raises(bq.ActionRefused, match=words):
        write()
    assert bull.contents() == before


def ours(bull):
    return bull.sql("SELECT state FROM pg_stat_activity WHERE application_name = 'bqflow:client'")


@pytest.mark.parametrize("with_history", [False, True])
def test_a_flow_is_one_instant_and_holds_no_worker_up(bull, tmp_path, with_history):
    if with_history:
        with bull.connect() as first:
            bq.history(tmp_path / "history.db").capture(first)
    bull.add(node("G", node("P", node("A"), node("B"))))
    bull.idle_worker()
    ran = []

    def finish_the_flow(progress):
        if progress.stage == "Reading jobs" and not ran:
            ran.extend(bull.drain())

    broker = bull.connect(history=tmp_path / "history.db" if with_history else None)
    flow = broker.flow("G", progress=finish_the_flow)
    assert ran == ["A", "B", "P", "G"]
    assert flow.why().counts == {"waiting-children": 2, "waiting": 2}
    assert (flow.why().status, flow.findings) == ("running", ())
    eventually(lambda: ours(bull) == [("idle",)])


def test_a_locked_table_ends_in_a_time_out_or_a_cancel(bull):
    bull.add(node("A"))
    with psycopg.connect(bull.url) as other:
        other.execute("LOCK bullmq.job")
        with pytest.raises(bq.BrokerUnavailable, match="timeout="):
            bull.connect(timeout=0.3).flow("A")
        eventually(lambda: not ours(bull))
        cancel = threading.Event()
        threading.Timer(0.2, cancel.set).start()
        with pytest.raises(bq.Cancelled):
            bull.connect(timeout=100).flow("A", cancel=cancel)


def test_a_frozen_server_and_a_dropped_connection(bull):
    bull.add(node("A"))
    with proxy_to(bull.server.port) as proxy:
        broker = bull.connect(bull.through(proxy), timeout=1)
        for fault, words in [("hang", "did not answer"), ("drop", "connection was lost")]:
            proxy.fault_once(fault, b"READ ONLY")
            with pytest.raises(bq.BrokerUnavailable, match=words):
                broker.flow("A")
        assert bull.connect(bull.through(proxy)).flow("A").root.state == "waiting"


def test_a_write_whose_reply_is_lost_is_sent_once(bull):
    bull.add(node("A"))
    bull.drain(errors={"A": "boom"})
    with proxy_to(bull.server.port) as proxy:
        job = bull.connect(bull.through(proxy), writable=True).job("A")
        proxy.fault_once("lose-reply", b"reprocess_job")
        assert job.retry(confirm=True).outcome == "done"
        assert sum(b"reprocess_job" in data for data in proxy.requests) == 1


def test_a_write_gives_way_to_a_workers_lock(bull):
    bull.add(node("A", delay=600_000))
    job = bull.connect(writable=True).job("A")
    with psycopg.connect(bull.url) as other:
        other.execute("SELECT FROM bullmq.job FOR UPDATE")
        refused(bull, "a worker is changing the same jobs", job.promote)


@pytest.mark.parametrize("policy", ["ignoreDependencyOnFailure", "removeDependencyOnFailure"])
def test_a_tolerated_failure_is_not_counted_twice(bull, policy):
    for name in "PQ":
        first = node(f"{name}1", **{policy: True})
        bull.add(node(name, first, node(f"{name}2", queue=name), queue="top"))
    bull.drain(errors={"P1": "boom", "Q1": "boom"})
    broker = bull.connect(writable=True)
    refused(bull, "before its other children", lambda: broker.job("P1").retry(confirm=True))
    bull.drain("P")
    broker.job("P1").retry(confirm=True)
    bull.call("Q1", "retry")
    assert bull.drain() == ["P1", "Q1"]
    assert (bull.state("Q", "top"), bull.state("Q2", "Q")) == ("waiting", "waiting")


def test_removing_unprocessed_children_releases_the_parent_where_bullmq_does_not(bull):
    bull.add(*[node(name, node(f"{name}1", queue="work"), delay=600_000) for name in "PQ"])
    bull.call("Q", "removeUnprocessedChildren")
    broker = bull.connect(writable=True)
    assert "its own delay" in broker.job("P").remove_unprocessed_children(confirm=True).message
    assert (bull.state("P"), bull.state("Q")) == ("delayed", "waiting-children")
    assert broker.why("Q").blockers[0].cause == "missing"


def test_a_deleted_child_is_not_added_again_but_a_stranded_parent_takes_a_new_one(bull):
    bull.add(node("P", node("A")))
    bull.add(node("S", node("A")))
    bull.evict("q:A")
    broker = bull.connect(writable=True)
    again = node("A", parent={"id": "P", "queue": "q"})
    refused(bull, "child twice", lambda: broker.add(again))
    broker.add(node("B", parent={"id": "S", "queue": "q"}))
    assert bull.drain() == ["B", "S"]


def test_a_schedulers_run_is_not_removed(bull):
    bull.on_queue("q", "upsertJobScheduler", "nightly:eu", {"pattern": "0 3 1 1 *"})
    job = bull.connect(writable=True).job(*bull.job_keys())
    assert "next run of a job scheduler" in job.preview("remove").refusal
    job.promote()
    bull.drain()
    job.refresh()
    assert "queue is cleaned" in job.preview("remove").refusal


def test_odd_text_stays_text(bull):
    odd = ["a:b:c", "x'; DROP TABLE job; --", 'é\\"{,}%_', "$1"]
    bull.add(node("P", *[node(name, queue="größe") for name in odd]))
    bull.idle_worker("größe", name="night shift")
    broker = bull.connect(writable=True)
    for name in odd:
        assert broker.flow(name).why().status == "running"
        assert [job.id for job in broker.find(name)] == [name]
    refused(bull, r"U\+0000", lambda: broker.add(node("N", data="\0")))
    with pytest.raises(bq.InvalidInput, match=r"U\+0000"):
        broker.job("P").log("cut\0short")
    broker.job("P").remove(confirm=True)
    assert not bull.job_keys()


def test_large_payloads_and_their_limits(bull, monkeypatch):
    text = "x" * 3 * 2**20
    bull.add(node("P", node("A", data=text), node("B")))
    broker = bull.connect()
    assert broker.flow("P").jobs["q:A"].data == text
    monkeypatch.setattr("bqflow_widget.brokers.bullmq.decoding.MAX_LOAD_BYTES", 2**20)
    with pytest.raises(bq.InvalidInput, match="payloads=False"):
        broker.flow("P")
    monkeypatch.setattr("bqflow_widget.brokers.bullmq.decoding.MAX_PAYLOAD_BYTES", 2**20)
    assert [job.id for job in broker.flow("P").jobs.values() if not job.has_payloads] == ["A"]


def test_a_long_chain_is_read_ahead(bull):
    keys = bull.connect(writable=True).add_chain([{"name": "s", "queueName": "q"}] * 1500).keys
    for start in (keys[0], keys[700], keys[-1]):
        with proxy_to(bull.server.port) as proxy:
            flow = bull.connect(bull.through(proxy)).flow(start)
        assert (len(flow.jobs), flow.root.key) == (1500, keys[-1])
        assert len(proxy.requests) < 60


def test_a_missing_older_or_newer_schema_is_named_and_left_alone(bull):
    with pytest.raises(bq.InvalidInput, match=r'no schema "jobs".*schema="bullmq"'):
        bull.connect(schema="jobs").flows()
    with pytest.raises(bq.InvalidInput, match=r'"public".*does not have BullMQ'):
        bull.connect(schema="public").flow("A")
    assert not bull.sql("SELECT FROM pg_namespace WHERE nspname = 'jobs'")
    assert bull.connect().flows().complete
    with driving_postgres(bull.server, schema="Other") as other:
        try:
            other.add(node("A"))
            with pytest.raises(bq.JobNotFound, match='connect with schema="Other"'):
                bull.connect().flow("A")
            none = bull.connect().flows(status="stuck")
            assert not none.complete
            assert 'connect with schema="Other"' in none.notes[0].message
            broker = other.connect(writable=True)
            with bq.connect(broker.address.replace("//", "//bqflow@")) as again:
                assert not again.flow("A").findings
            other.sql("INSERT INTO migration VALUES (14, 'next', 6)")
            assert [each.code for each in broker.flow("A").findings] == ["newer-schema"]
            other.sql("INSERT INTO migration VALUES (15, 'later', 7); ALTER TABLE job DROP name")
            with pytest.raises(bq.BrokerError, match=r'"Other" is at version 15.*BullMQ 7'):
                broker.flow("A")
            other.sql("DELETE FROM migration WHERE version > 1")
            with pytest.raises(bq.BrokerError, match="version 1, which is older"):
                broker.add(node("B"))
        finally:
            other.sql('DROP SCHEMA "Other" CASCADE')


@pytest.mark.parametrize(
    ("url", "settings"),
    [
        ("postgresql://me:se/cret@127.0.0.1/db", {}),
        ("postgresql://me:se?cret@127.0.0.1/db", {}),
        ("postgresql://me:12#cret@127.0.0.1/db", {}),
        ("postgresql://me:secret@127.0.0.1:port/db", {}),
        ("postgresql://me:secret@127.0.0.1/db?schema=a", {"schema": "b"}),
        ("postgresql://me:secret@127.0.0.1/db", {"schema": 'a"; --'}),
        ("postgresql://me:secret@127.0.0.1/db", {"prefix": "bull"}),
        ("postgresql://me:secret@127.0.0.1/db", {"version": 5}),
        ("redis://:secret@127.0.0.1", {"schema": "bullmq"}),
    ],
)
def test_bad_settings_are_refused_without_the_password(url, settings):
    with pytest.raises(bq.InvalidInput) as refusal:
        bq.connect(url, **settings)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize("version", [2, 4])
def test_the_schemas_of_the_python_client(bull, version):
    """Its ledger does not say which clients a migration needs."""
    files = sorted(Path(find_spec("bullmq").origin).parent.glob("postgres/migrations/*.sql"))
    with psycopg.connect(bull.url) as link:
        link.execute(
            "CREATE SCHEMA old; SET search_path = old; CREATE TABLE migration (version int)"
        )
        for file in files[:version]:
            link.execute(file.read_bytes())
        link.execute("INSERT INTO migration VALUES (%s)", [version])
    try:
        broker = bull.connect(schema="old", writable=True)
        broker.add(node("P", node("A", delay=600_000), node("B")))
        broker.job("A").promote()
        broker.job("B").remove(confirm=True)
        assert [(row.root, row.cause) for row in broker.flows()] == [("q:P", "no-worker")]
    finally:
        bull.sql("DROP SCHEMA old CASCADE")


def marked_after_failing(bull, name):
    """Its second child fails only once the parent has failed for the first."""
    children = [node(f"{name}{n}", queue="work", failParentOnFailure=True) for n in (1, 2)]
    bull.add(node(name, *children))
    errors = {f"{name}1": "boom", f"{name}2": "boom"}
    assert (bull.drain("work", errors, most=1), bull.drain()) == ([f"{name}1"], [name])
    bull.drain("work", errors)


def complete_children(bull, broker, name):
    for number in (1, 2):
        broker.job(f"{name}{number}").retry(confirm=True)
    bull.drain("work")


def test_a_failed_parent_that_a_later_child_marked_takes_two_retries(bull):
    marked_after_failing(bull, "P")
    broker = bull.connect(writable=True)
    complete_children(bull, broker, "P")

    def retries():
        return [each.ready for each in broker.why("P").blockers[0].remedies if each.action]

    assert retries() == [True, False]
    assert "two retries" in broker.job("P").preview("retry").warnings[0]
    broker.job("P").retry(confirm=True)
    assert (bull.drain(), bull.state("P"), retries()) == (["P"], "failed", [True])
    assert not broker.job("P").preview("retry").warnings
    broker.job("P").retry(confirm=True)
    assert (bull.drain(), bull.state("P")) == (["P"], "completed")


@pytest.mark.parametrize("children_are_done", [False, True])
def test_a_repair_retries_a_marked_parent_twice(bull, children_are_done):
    for name in "PQR":
        marked_after_failing(bull, name)
    broker = bull.connect(writable=True)
    if children_are_done:
        for name in "PQR":
            complete_children(bull, broker, name)
    bull.work("q", "work")
    result = broker.repair(broker.flows()).run(confirm=True, canary=1)
    assert (result.stopped, {step.outcome for step in result.steps}) == (None, {"done"})
    for name in "PQR":
        bull.until(name, "completed")


def test_a_repair_says_when_a_marked_parent_still_needs_its_second_retry(bull):
    marked_after_failing(bull, "P")
    broker = bull.connect(writable=True)
    complete_children(bull, broker, "P")
    result = broker.repair(broker.flow("P")).run(confirm=True, timeout=0.1)
    (step,) = result.steps
    assert (result.stopped_by, step.outcome) == ("timeout", "pending")
    assert "Retry it again" in step.message


def test_a_parent_that_was_released_early_never_completes_without_a_deleted_child(bull):
    first = node("A", queue="work", continueParentOnFailure=True)
    bull.add(node("P", first, node("B", queue="other")))
    bull.drain("work", {"A": "boom"})
    bull.idle_worker()
    bull.call("P", "removeUnprocessedChildren")
    verdict = bull.connect().why("P")
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", ("other:B",))
    assert (bull.drain(), bull.state("P")) == (["P"], "failed")
