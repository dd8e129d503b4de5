"""What is usual, for applications that name each run after a customer."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sql

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from bqflow_widget.histories import schema
from tests.histories.test_store import kept_copy

CUSTOMERS = ["acme-ana", "globex-bo", "initech-cy", "hooli-di", "stark-ed"]
SYNCS = """
    let finished;
    const handle = async ({ name, attemptsMade }) => {
        if (name === "pull:slow-site" && attemptsMade < 2) throw new Error("HTTP 429");
        if (name.startsWith("sync:")) finished();
    };
    for (const name of ["syncs", "crm"]) %s;
    for (const who of ["acme-ana", "globex-bo", "slow-site"]) {
        const opts = { attempts: 3, backoff: 1000 };
        const pull = { name: `pull:${who}`, queueName: "crm", data: {}, opts };
        const over = new Promise((resolve) => (finished = resolve));
        await producer.add({ name: `sync:${who}`, queueName: "syncs", data: {}, children: [pull] });
        await over;
    }
    await new Promise((resolve) => setTimeout(resolve, 300));
"""


def test_a_run_that_backed_off_is_slower_in_its_retries(app, history):
    if hasattr(app.driver, "official"):
        worker = "new client.Worker(name, handle, { connection, pollTimeout: 1000 })"
        app.driver.official(SYNCS % worker)
    else:
        app.driver.js(SYNCS % "worker(name, handle)")
    history.capture(app.broker)
    runs = {run.name: history.flow(run) for run in history.flows()}
    comparison = history.compare(runs["sync:slow-site"])
    worst = comparison.slower[0]
    assert (comparison.runs, worst.name, worst.phase) == (2, "pull:*", "retries")
    assert worst.now >= worst.phases["retries"] >= timedelta(seconds=1)
    assert "backoff" in comparison.summary

    diff = runs["sync:globex-bo"].diff(runs["sync:slow-site"])
    assert (diff.related, diff.added, diff.gone) == (True, (), ())
    assert (diff.slower[0].after.name, diff.slower[0].phase) == ("pull:slow-site", "retries")
    assert "backoff" in diff.summary


def add(app, root, step, *, below="crm"):
    child = app.node(f"below-{root}".replace(":", "-"), name=step, queue=below)
    app.add(app.node(root.replace(":", "-"), child, name=root))


def finish(app, history, names, below="crm"):
    for root, step in names:
        add(app, root, step, below=below)
        app.finish(below)
        app.finish()
    history.capture(app.broker)


def test_a_customers_first_run_has_an_eta(app, history):
    finish(app, history, [(f"sync:{who}", f"pull:{who}") for who in CUSTOMERS])
    add(app, "sync:new-site", "pull:new-site")
    app.take("crm")
    broker = app.connect(history=history)
    assert broker.flow("sync-new-site").why().eta.runs == 5
    # The finished child is then left out of the part that `why` reads.
    add(app, "sync:late-site", "pull:late-site")
    app.finish("crm")
    app.take()
    assert broker.why("sync-late-site").eta.runs == 5


@pytest.mark.parametrize(
    ("earlier", "below", "runs"),
    [
        pytest.param([(who, f"{who}.png") for who in CUSTOMERS], "crm", 5, id="no-word-in-common"),
        pytest.param([(f"refund-{n}", "repay") for n in range(5)], "crm", 0, id="another-pipeline"),
        pytest.param([(f"sync:{who}", "pull") for who in CUSTOMERS], "mail", 0, id="other-queues"),
    ],
)
def test_only_runs_of_the_same_pipeline_count(on_bunqueue, history, earlier, below, runs):
    finish(on_bunqueue, history, earlier, below)
    finish(on_bunqueue, history, [("sync:zed", "cat")])
    assert history.compare("sync-zed").runs == runs


def test_enough_runs_of_the_same_name_leave_the_others_out(on_bunqueue, history):
    finish(on_bunqueue, history, [(f"sync:{who}", "pull") for who in CUSTOMERS])
    finish(on_bunqueue, history, [(f"sync:zed-{n}", "pull") for n in range(6)])
    assert [history.compare(f"sync-zed-{n}").runs for n in (4, 5)] == [9, 5]


def test_a_flow_whose_jobs_are_not_all_there_finds_its_pipeline(on_bunqueue, history):
    app = on_bunqueue
    for who in CUSTOMERS[:2]:
        steps = [app.node(f"{queue}-{who}", queue=queue, name=queue) for queue in ("crm", "mail")]
        app.add(app.node(who, *steps, name=f"sync:{who}"))
        for queue in ("crm", "mail", "q"):
            app.finish(queue)
    history.capture(app.broker)
    add(app, "sync:zed", "crm")
    assert history.compare(app.broker.flow("sync-zed")).runs == 2


def test_an_upgrade_gives_stored_runs_their_shapes_and_whole_times(on_bunqueue, location):
    finish(on_bunqueue, bq.history(location), [(f"sync:{w}", f"pull:{w}") for w in CUSTOMERS[:3]])
    history = bq.history(location)
    expected = list(history.compare("sync-initech-cy"))
    with queries_of(history).database.writing() as connection:
        for index in ("bqflow_flows_rooted", "bqflow_flows_shaped"):
            connection.execute(sql.text(f"DROP INDEX {index}"))
        for table, columns in {
            schema.flows: ("root_queue", "shape", "names"),
            schema.stages: ("total", "retries", "delay", "failed", "unknown"),
        }.items():
            for column in columns:
                connection.execute(sql.text(f"ALTER TABLE {table.name} DROP COLUMN {column}"))
        connection.execute(schema.settings.update().values(version=1))
    assert list(bq.history(location).compare("sync-initech-cy")) == expected
    assert [stage.runs for stage in expected] == [2, 2]


def test_a_damaged_flow_does_not_stop_an_upgrade(tmp_path):
    path = kept_copy(tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        order_2 = "SELECT flow FROM bqflow_members WHERE key = 'order-2'"
        database.execute(f"UPDATE bqflow_versions SET snapshot = x'00' WHERE flow = ({order_2})")
    assert {stage.name for stage in bq.history(path).compare("order-3")} == {"order", "charge"}
