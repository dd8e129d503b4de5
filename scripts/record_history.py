"""Records notebooks/recorded/history.db from real runs. Run it with `.venv/bin/python`."""

import sqlite3
import threading
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx

import bqflow_widget as bq
from bqflow_widget.demo import npm
from bqflow_widget.demo.bunqueue import bunqueue_server
from bqflow_widget.demo.process import running

HERE = Path(__file__).resolve().parent
FILE = HERE.parent / "notebooks/recorded/history.db"

FILE.unlink(missing_ok=True)
history = bq.history(FILE, keep=timedelta(days=36_500))
with bunqueue_server() as server, bq.connect(server.url, requests_per_minute=9000) as broker:
    over = threading.Event()

    def record():
        while not over.wait(0.2):
            history.capture(broker)

    recorder = threading.Thread(target=record)
    recorder.start()
    command = [npm.bun(), "--no-install", npm.DEMO_RUNTIME / "nightly.mjs", str(server.tcp)]
    modules = {"NODE_PATH": str(server.folder / "node_modules")}
    with running(command, says="all nights have run", env=modules):
        time.sleep(2)
        over.set()
        recorder.join()
    for queue in ("catalogue", "feeds", "images", "syncs", "crm"):
        httpx.post(f"{server.url}/queues/{queue}/obliterate").raise_for_status()
    history.capture(broker)

with closing(sqlite3.connect(FILE)) as database:
    # With no write-ahead log, it also opens from a folder that is read-only.
    database.executescript("PRAGMA journal_mode=DELETE; VACUUM")
print(history.flows(), *map(history.compare, ("catalogue-10", "sync-umbrella-us")), sep="\n\n")
