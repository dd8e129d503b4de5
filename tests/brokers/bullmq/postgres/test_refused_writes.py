"""A PostgreSQL that refuses the workers' writes, or never confirms them."""

import subprocess
from pathlib import Path

import psycopg
import pytest

from bqflow_widget.demo.postgres import programs, serving, unprivileged
from tests.support.bullmq import node
from tests.support.bullmq_postgres import driven_postgres
from tests.support.bunqueue import eventually
from tests.support.verdicts import causes, verdict_with

READ_ONLY = "default_transaction_read_only"


@pytest.fixture(scope="module")
def own_postgres():
    with driven_postgres() as driver:
        driver.sql(f"SET {READ_ONLY} = off; SET synchronous_commit = local")
        yield driver


@pytest.fixture
def bull(own_postgres):
    own_postgres.add(node("P", node("A"), queue="top"))
    yield own_postgres
    own_postgres.sql("ALTER DATABASE postgres RESET ALL; ALTER ROLE bqflow RESET ALL")
    own_postgres.reset()


def set_on_server(bull, name, value):
    bull.sql(f"ALTER SYSTEM SET {name} = '{value}'")
    bull.sql("SELECT pg_reload_conf()")

    def is_set():
        with psycopg.connect(bull.url) as link:
            return link.execute(f"SHOW {name}").fetchone() == (value,)

    eventually(is_set)


def doctors_status(broker):
    return {check.name: check.status for check in broker.doctor()}["server"]


@pytest.mark.parametrize(
    ("setting", "faulty", "sound"),
    [(READ_ONLY, "on", "off"), ("synchronous_standby_names", "gone", "")],
)
def test_a_setting_of_the_server_stops_workers_until_it_is_undone(bull, setting, faulty, sound):
    broker = bull.connect(bull.user(), patience=0.3)
    set_on_server(bull, setting, faulty)
    try:
        bull.js('for (const name of ["q", "top"]) worker(name, () => 1, { runRetryDelay: 50 })')
        verdict = verdict_with("server", broker, bull.key("A"))
        assert (verdict.status, setting in verdict.blockers[0].evidence[0]) == ("stuck", True)
        assert (doctors_status(broker), bull.state("A")) == ("warning", "waiting")
    finally:
        set_on_server(bull, setting, sound)
    assert broker.wait("P", "done").why().warnings == ()
    assert doctors_status(broker) == "ok"


@pytest.mark.parametrize("scope", ["DATABASE postgres", "ROLE bqflow"])
def test_a_read_only_database_or_worker_role(bull, scope):
    broker = bull.connect(bull.user(), patience=0.2)
    bull.sql(f"ALTER {scope} SET {READ_ONLY} = on")
    bull.idle_worker()
    verdict = verdict_with("server", broker, bull.key("A"))
    assert scope.split()[0].lower() in verdict.blockers[0].evidence[0]


def test_our_own_read_only_role_and_a_worker_role_that_is_exempt_are_no_fault(bull):
    url = bull.user()
    bull.sql(f"ALTER ROLE guest SET {READ_ONLY} = true")
    broker = bull.connect(url)
    assert (causes(broker.why("P")), doctors_status(broker)) == (("stuck", ["no-worker"]), "ok")
    bull.sql(f"ALTER DATABASE postgres SET {READ_ONLY} = on; ALTER ROLE bqflow SET {READ_ONLY} = 0")
    bull.idle_worker()
    assert causes(broker.why("A")) == ("running", ["backlog"])


def test_workers_on_a_server_in_recovery(bull):
    with unprivileged() as settings:
        data = Path(settings["cwd"], "data")
        copy = [programs() / "pg_basebackup", "-d", bull.url, "-D", data, "-RN", "-c", "fast"]
        subprocess.run(copy, check=True, **settings)
        with serving(data, settings, "-c", "max_connections=300") as replica:
            broker = bull.connect(replica.url, patience=0.2)
            assert "server" not in causes(broker.why("P"))[1]
            there = {"connectionString": replica.url, "schema": bull.schema}
            bull.js('worker("q", () => 1, { connection: there, runRetryDelay: 50 })', there=there)
            verdict = verdict_with("server", broker, bull.key("A"))
            assert (verdict.status, "replica" in verdict.headline) == ("stuck", True)
            bull.js("await stopWorkers()")
