"""Limited roles, PgBouncer and a replica."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

import bqflow_widget as bq
from bqflow_widget.demo.postgres import programs, serving, unprivileged
from bqflow_widget.demo.process import LOOPBACK, free_ports, listening
from tests.support.bullmq import node
from tests.support.bullmq_postgres import READ_GRANTS, WRITE_GRANTS, driven_postgres
from tests.support.bunqueue import eventually
from tests.support.commands import BQFLOW
from tests.support.verdicts import assert_time_to_reconnect


@pytest.fixture
def bull(postgres_bull):
    postgres_bull.add(node("P", node("A", queue="work"), node("B", queue="work")))
    postgres_bull.drain("work", {"A": "boom"})
    return postgres_bull


def checks(broker):
    return {check.name: check for check in broker.doctor()}


def write_everything(bull, broker):
    job = broker.job("A")
    job.update_data({"fixed": True}, confirm=True)
    job.log("seen")
    job.clear_logs()
    job.retry(confirm=True)
    broker.add(node("R", *[node(name, queue="late", delay=600_000) for name in "CDE"]))
    broker.job("C").change_delay(5000)
    broker.job("C").promote()
    broker.job("C").change_priority(2)
    broker.job("D").remove_child_dependency(confirm=True)
    broker.job("D").remove(confirm=True)
    broker.job("R").remove_unprocessed_children(confirm=True)
    once = {"deduplication": {"id": "x", "keepLastIfActive": True}}
    broker.add(node("U", queue="sync", **once))
    bull.take("sync")
    broker.job("U").update_progress(5)
    assert broker.add(node("V", queue="sync", **once)).deduplicated
    assert broker.job("U").remove_deduplication_key()
    bull.on_queue("q", "pause")
    broker.job("P").resume_queue()
    assert (bull.drain("work"), bull.drain()) == (["A"], ["R", "P"])


def test_the_manuals_grants_for_reading(bull):
    url = bull.user()
    broker = bull.connect(url, writable=True)
    bull.idle_worker(name="mailer")
    flow = broker.flow("P")
    assert (flow.jobs, flow.why().warnings) == (bull.connect().flow("P").jobs, ())
    assert [row.cause for row in broker.find("boom").flows()] == ["failed"]
    assert broker.details("work:A").raw["failed_reason"] == "boom"
    assert broker.job("A").preview("retry").allowed
    with pytest.raises(bq.ActionRefused, match="permission denied"):
        broker.job("A").retry(confirm=True)
    assert "open" not in f"{broker!r} {flow.why()} {broker.record}"
    why = subprocess.run([BQFLOW, "why", url, "P", "--schema", "bullmq"], capture_output=True)
    assert (why.returncode, b"boom" in why.stdout) == (4, True)

    bull.sql(checks(broker)["writing"].advice)
    assert checks(broker)["writing"].status == "ok"
    broker.job("A").retry(confirm=True)


def test_the_manuals_grants_for_writing(bull):
    broker = bull.connect(bull.user(READ_GRANTS + WRITE_GRANTS), writable=True)
    assert {checks(broker)[name].status for name in ("reading", "writing", "workers")} == {"ok"}
    assert "fsync is off" in checks(broker)["persistence"].message
    write_everything(bull, broker)


@pytest.mark.parametrize("grants", ["SELECT", "GRANT USAGE ON SCHEMA bullmq TO guest"])
def test_doctor_gives_a_new_role_all_that_it_needs_to_read(bull, grants):
    broker = bull.connect(bull.user(grants))
    bull.sql(checks(broker)["reading"].advice)
    assert (checks(broker)["reading"].status, broker.why("P").status) == ("ok", "stuck")


@pytest.mark.parametrize(
    "restriction",
    [
        "REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA bullmq FROM PUBLIC",
        "ALTER ROLE guest SET default_transaction_read_only = on",
    ],
)
def test_doctor_cures_a_role_that_has_the_tables_and_still_cannot_write(bull, restriction):
    url = bull.user(READ_GRANTS + WRITE_GRANTS)
    bull.sql(restriction)
    try:
        writing = checks(bull.connect(url))["writing"]
        assert writing.status == "limited"
        bull.sql(writing.advice)
        broker = bull.connect(url, writable=True)
        assert checks(broker)["writing"].status == "ok"
        write_everything(bull, broker)
    finally:
        bull.sql("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA bullmq TO PUBLIC")


def test_what_a_role_lacks_is_named(bull):
    with pytest.raises(bq.AuthError, match="GRANT USAGE ON SCHEMA"):
        bull.connect(bull.user("SELECT")).flow("P")
    broker = bull.connect(bull.user(READ_GRANTS.replace("bullmq.job_log, ", "")))
    with pytest.raises(bq.AuthError, match="job_log"):
        broker.flow("P")
    assert checks(broker)["reading"].advice == 'GRANT SELECT ON "bullmq".job_log TO guest;'
    with pytest.raises(bq.AuthError, match='role "nobody" does not exist'):
        bull.connect(bull.url.replace("bqflow@", "nobody@")).flow("P")
    with pytest.raises(bq.InvalidInput, match='database "postgres2" does not exist'):
        bull.connect(f"{bull.url}2").flow("P")


@contextmanager
def pgbouncer(server, mode):
    """With one server connection, so that all clients meet what the others leave on it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert program, "PgBouncer is not installed: scripts/test installs it."
    (port,) = free_ports(1)
    with unprivileged() as settings:
        Path(settings["cwd"], "pool.ini").write_text(
            f"[databases]\npostgres = host={LOOPBACK} port={server.port} user=bqflow\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\ndefault_pool_size = 1\n"
        )
        process = subprocess.Popen([program, "-q", "pool.ini"], **settings)
        try:
            eventually(lambda: listening(port))
            yield server.url.replace(f":{server.port}", f":{port}")
        finally:
            process.kill()
            process.wait()


@pytest.mark.parametrize(("mode", "status"), [("transaction", "ok"), ("statement", "error")])
def test_doctor_tells_whether_a_poolers_mode_allows_a_load(bull, mode, status):
    with pgbouncer(bull.server, mode) as url:
        assert checks(bull.connect(url))["reading"].status == status


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_pgbouncer(bull, mode):
    with pgbouncer(bull.server, mode) as url:
        broker = bull.connect(url, writable=True)
        assert broker.flow("P").why().blockers[0].cause == "failed"
        write_everything(bull, broker)
        bull.add(node("Q", node("F", queue="unserved")))
        verdict = broker.why("Q")
        assert (verdict.status, "pooler" in str(verdict)) == ("unknown", True)
        if mode == "transaction":
            psql = [programs() / "psql", "-XAt", "-c", "SHOW enable_seqscan", url]
            assert subprocess.check_output(psql) == b"on\n"
            bull.work("q", "unserved")
            assert broker.wait("Q", "done").root.result == "ok"


def test_a_replica_is_read_but_knows_no_workers(bull):
    bull.add(node("Q", node("C")))
    with unprivileged() as settings:
        data = Path(settings["cwd"], "data")
        copy = [programs() / "pg_basebackup", "-d", bull.url, "-D", data, "-RN", "-c", "fast"]
        subprocess.run(copy, check=True, **settings)
        with serving(data, settings, "-c", "max_connections=300") as replica:
            broker = bull.connect(replica.url, writable=True)
            eventually(lambda: [each.code for each in broker.flow("P").findings] == ["replica"])
            verdict = broker.why("Q")
            assert (verdict.status, "replica" in str(verdict)) == ("unknown", True)
            assert broker.why("P").status == "stuck"
            with pytest.raises(bq.ActionRefused, match="read-only transaction"):
                broker.job("A").retry(confirm=True)
            with psycopg.connect(replica.url) as link:
                link.execute("SELECT pg_wal_replay_pause()")
            assert (broker.why("P").status, checks(broker)["replica"].status) == (
                "unknown",
                "warning",
            )


def test_a_busy_worker_that_lost_its_connection_is_not_taken_for_absent(postgres_bull):
    """As after a failover. BullMQ names a new connection only when it next waits for a job."""
    bull = postgres_bull
    bull.add(node("P", node("A"), node("B"), queue="parents"))
    bull.js("""
        const released = new Promise((release) => (globalThis.release = release));
        await worker("q", () => released).waitUntilReady();
    """)
    bull.until("A", "active")
    bull.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'q'")
    eventually(lambda: not bull._worker_connections())

    verdict = bull.connect().why("P")
    assert (verdict.status, {blocker.cause for blocker in verdict.blockers}) == (
        "unknown",
        {"unknown"},
    )
    assert "until it next waits for a job" in str(verdict)
    bull.js("release()")
    bull.until("P", "waiting", "parents")


def test_workers_are_given_time_to_reconnect_to_a_server_that_is_younger_than_its_jobs():
    with driven_postgres() as bull:
        bull.add(node("P", node("A", timestamp=1_000_000)))
        assert_time_to_reconnect(bull.connect, bull.key("A"))
