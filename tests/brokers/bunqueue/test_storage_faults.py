"""A Bunqueue whose disk is full, or whose database refuses writes."""

from pathlib import Path

import psycopg

import bqflow_widget as bq
from bqflow_widget.demo.postgres import postgres_server
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.postgres import new_namespace
from tests.support.verdicts import causes, verdict_with

LARGE = "x" * 200_000


def doctors_message(broker):
    return {check.name: check.message for check in broker.doctor()}["server"]


def test_a_full_disk(tmp_path):
    full, preload = tmp_path / "full", Path(__file__).with_name("full_disk.mjs")
    env = {"FULL_WHILE": str(full), "BUN_OPTIONS": f"--preload={preload}"}
    with (
        driven_bunqueue(flags=["--data-path", str(tmp_path / "jobs.db")], env=env) as driver,
        bq.connect(driver.url, tcp=driver.tcp) as broker,
    ):

        def stores_a_job():
            return driver.attempt("PUSH", queue="other", data={"text": LARGE}, durable=True)["ok"]

        driver.push(node("P", node("A")))
        driver.register_worker("q")
        full.touch()
        eventually(lambda: not stores_a_job())
        verdict = broker.why("P")
        assert (verdict.status, "disk is full" in verdict.headline) == ("unknown", True)
        assert verdict.headline in doctors_message(broker)
        with bq.connect(driver.url, patience=0.2) as impatient:
            assert verdict_with("server", impatient, "A").status == "stuck"
        full.unlink()
        eventually(stores_a_job)
        assert causes(broker.why("P")) == ("running", ["backlog"])

        # The broker counts the child as completed, fails to store that, and never wakes the parent.
        full.touch()
        eventually(lambda: not stores_a_job())
        assert not driver.attempt("ACK", id=driver.pull(), result=LARGE * 2)["ok"]
        verdict = verdict_with("stranded", broker, "P")
        assert [warning.code for warning in verdict.warnings] == ["server-fault"]


def test_a_read_only_database():
    with (
        postgres_server() as server,
        psycopg.connect(server.url, autocommit=True) as database,
        driven_bunqueue(env=new_namespace(server.url)) as driver,
        bq.connect(driver.url, tcp=driver.tcp, patience=0.2) as broker,
    ):
        driver.push(node("P", node("A")))
        driver.register_worker("q")
        database.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        database.execute("SELECT pg_reload_conf()")
        verdict = verdict_with("server", broker, "A")
        assert verdict.status == "stuck"
        assert verdict.headline in doctors_message(broker)
        assert not driver.attempt("PULL", queue="q")["ok"]
