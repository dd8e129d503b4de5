"""An application in embedded mode has no server, so the manual starts one on a copy of its file."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import bqflow_widget as bq
from bqflow_widget.demo import npm
from bqflow_widget.demo.process import running
from tests.support.bunqueue import RUNTIMES, driven_bunqueue
from tests.support.commands import ROOT
from tests.support.outcomes import outcome

APPLICATION = """
import { FlowProducer, Queue, Worker } from "bunqueue/client";

const embedded = { embedded: true };
const job = (jobId, queueName, ...children) =>
  ({ name: "job", queueName, data: { order: 7 }, opts: { jobId, attempts: 1 }, children });
const producer = new FlowProducer(embedded);
await producer.add(job("order", "orders", job("charge", "work"), job("label", "work")));
await producer.add(job("video", "orders", job("encode", "work")));
await producer.add(job("mail", "orders", job("send", "later")));

new Worker("work", async (job) => {
  await job.log("started");
  if (job.id === "charge") throw new Error("card declined");
  if (job.id === "encode") await new Promise(() => {});
  return { printed: true };
}, { ...embedded, concurrency: 3 });

const queue = new Queue("work", embedded);
for (const [id, state] of [["charge", "failed"], ["label", "completed"], ["encode", "active"]]) {
  while ((await queue.getJobState(id)) !== state) await Bun.sleep(10);
}
console.log("at rest");
await new Promise(() => {});
"""


@pytest.fixture(params=RUNTIMES)
def application(request, tmp_path, monkeypatch):
    """Runs on `app.db` in the current folder, and gives its version of Bunqueue."""
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "app.mjs"
    script.write_text(APPLICATION)
    env = {
        "NODE_PATH": str(npm.install(RUNTIMES[request.param]) / "node_modules"),
        "BUNQUEUE_DATA_PATH": str(tmp_path / "app.db"),
    }
    with running([npm.bun(), "--no-install", script], says="at rest", env=env):
        yield request.param


def copy_as_in_the_manual():
    manual = (ROOT / "docs/bunqueue.md").read_text(encoding="utf-8")
    (statement,) = re.findall(r'^sqlite3 -readonly app\.db "(.+)"$', manual, re.MULTILINE)
    with closing(sqlite3.connect("file:app.db?mode=ro", uri=True)) as database:
        database.execute(statement)


def test_a_server_on_the_manuals_copy_shows_the_applications_flows(application, tmp_path):
    shutil.copy("app.db", "without-the-wal.db")
    copy_as_in_the_manual()

    with (
        driven_bunqueue(application, flags=["--data-path", str(tmp_path / "copy.db")]) as server,
        bq.connect(server.url, storage="sqlite", patience=0.01) as broker,
    ):
        order = broker.flow("label")
        assert outcome(order) == ("stuck", ("failed", "charge"))
        assert (order.jobs["charge"].error, order.root.data) == ("card declined", {"order": 7})
        assert order.jobs["label"].result == {"printed": True}

        # What the manual says that a copy cannot show: logs, workers and running jobs.
        assert not broker.details("charge").logs
        assert outcome(broker.wait("mail")) == ("stuck", ("no-worker", "send"))
        encode = broker.flow("video").jobs["encode"]
        assert (encode.state, encode.attempts) == ("failed", 1)
        assert "startup" in encode.error

    flags = ["--data-path", str(tmp_path / "without-the-wal.db")]
    with (
        driven_bunqueue(application, flags=flags) as server,
        bq.connect(server.url) as broker,
        pytest.raises(bq.JobNotFound),
    ):
        broker.flow("label")
