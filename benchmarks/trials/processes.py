"""The broker and the worker processes of one round."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import redis

import bqflow_widget as bq
from benchmarks.trials.setups import Setup
from bqflow_widget.demo import npm
from bqflow_widget.demo.bullmq import BULLMQ_RUNTIME, POSTGRES_FLAGS, redis_server
from bqflow_widget.demo.bunqueue import bunqueue_server
from bqflow_widget.demo.postgres import postgres_server, serving, unprivileged
from bqflow_widget.demo.process import free_ports
from tests.support.python_workers import install_version_2

LONGEST_REQUEST = 150
_NO_BUDGET = 10_000_000
_WORKERS = Path(__file__).with_name("workers.mjs")
_CLIENTS = Path(__file__).parents[2] / "tests" / "support"
_VERSION_5 = {
    Setup.BULLMQ_5_7: _CLIENTS / "bullmq57",
    Setup.BULLMQ_5_45: _CLIENTS / "bullmq545",
    Setup.PYTHON: _CLIENTS / "bullmq5",
}


class Server:
    """A broker on loopback. One that is `durable` keeps its jobs on disk, and can restart."""

    def __init__(self, setup: Setup, project: Path | None, durable: bool, stack: ExitStack) -> None:
        self.setup, self.broker = setup, setup.broker
        newest = BULLMQ_RUNTIME if self.broker == "bullmq" else npm.DEMO_RUNTIME
        self.project = project or _VERSION_5.get(setup, newest)
        self.http_port, self.port = free_ports(2)
        self._folder = stack.enter_context(tempfile.TemporaryDirectory()) if durable else None
        if setup.on_postgres:
            # It outlives a restart, since it owns the data.
            first = stack.enter_context(postgres_server(*POSTGRES_FLAGS, port=self.port))
            self._process, self.url, self._folder = first.process, first.url, first.folder
        self._running = stack.enter_context(ExitStack())
        if not setup.on_postgres:
            self.start()

    def restart(self) -> None:
        self.stop()
        self.start()

    def stop(self) -> None:
        # On SIGTERM, PostgreSQL would wait for its clients to leave.
        self._process.send_signal(signal.SIGINT if self.setup.on_postgres else signal.SIGTERM)
        self._process.wait()
        self._running.close()

    def lose_data(self) -> None:
        """Of a durable Redis or Bunqueue that is stopped."""
        shutil.rmtree(self._folder)
        Path(self._folder).mkdir()

    def set_fault(self, faulty: bool) -> None:
        """Makes the setup's fault, or mends it."""
        if self.setup is Setup.POSTGRES_READ_ONLY:
            writable = "-c default_transaction_read_only=off"
            with psycopg.connect(self.url, autocommit=True, options=writable) as admin:
                admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {faulty}")
                admin.execute("SELECT pg_reload_conf()")
            return
        with redis.Redis.from_url(self.url) as admin:
            if self.setup is Setup.NO_REPLICAS:
                admin.config_set("min-replicas-to-write", int(faulty))
            elif self.setup is Setup.FULL:
                admin.config_set("maxmemory", int(faulty))
            elif faulty:
                # Memory is short for a moment, which costs every lock and the stall checks' keys.
                admin.config_set("maxmemory-policy", "volatile-lru")
                admin.config_set("maxmemory", 1)
                admin.ping()
                admin.config_set("maxmemory", 0)

    def connect(self, patience: float, writable: bool) -> bq.Broker:
        options: dict[str, Any] = {"writable": writable, "timeout": 60, "patience": patience}
        if self.broker == "bunqueue":
            has_tcp = writable or self.setup is Setup.BUNQUEUE  # Writes take no other port.
            options |= {"requests_per_minute": _NO_BUDGET, "tcp": self.port if has_tcp else None}
        elif not self.setup.on_postgres:
            options["version"] = 5 if self.setup in _VERSION_5 else 6
        return bq.connect(self.url, **options)

    def start(self) -> None:
        if self.setup.on_postgres:
            account = self._running.enter_context(unprivileged())
            starting = serving(self._folder, account, *POSTGRES_FLAGS, port=self.port)
        elif self.broker == "bullmq":
            flags = ["--appendonly", "yes", "--dir", self._folder] if self._folder else []
            starting = redis_server(*flags, port=self.port)
        else:
            starting = bunqueue_server(
                self.project,
                flags=["--data-path", f"{self._folder}/jobs.db"] if self._folder else [],
                env={"RATE_LIMIT_MAX_REQUESTS": str(_NO_BUDGET), "SHUTDOWN_TIMEOUT_MS": "0"},
                ports=[self.http_port, self.port],
            )
        server = self._running.enter_context(starting)
        self._process, self.url = server.process, server.url


class Workers:
    """A process that runs workers.mjs, or a script like it. Any thread may send it a request."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self._numbers = itertools.count()
        self._open: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def signal(self, number: int) -> None:
        """Reaches its Python workers too."""
        os.killpg(self.process.pid, number)

    def ask(self, name: str, *arguments: Any) -> Any:
        return self.send(name, *arguments).result(LONGEST_REQUEST)

    def send(self, name: str, *arguments: Any) -> Future[Any]:
        with self._sending:
            number = next(self._numbers)
            answer = self._open[number] = Future()
            print(json.dumps([number, name, arguments]), file=self.process.stdin, flush=True)
        return answer

    def _read(self) -> None:
        for line in self.process.stdout:
            reply = json.loads(line)
            answer = self._open.pop(reply["id"])
            if "error" in reply:
                answer.set_exception(RuntimeError(reply["error"]))
            else:
                answer.set_result(reply["value"])
        for answer in list(self._open.values()):
            answer.set_exception(RuntimeError("The workers' process has ended."))


@contextmanager
def worker_process(server: Server, patience: float, script: Path = _WORKERS) -> Iterator[Workers]:
    on_node = server.broker == "bullmq"
    folder = npm.install(server.project)
    settings = {
        "broker": server.broker,
        "folder": str(folder),
        "port": server.port,
        "url": server.url,
        "patienceMs": patience * 1000,
    }
    if server.setup.has_python_workers:
        path = "" if server.setup.on_postgres else str(install_version_2())
        settings["python"] = {"executable": sys.executable, "path": path}
    runtime = ["node"] if on_node else [npm.bun(), "--no-install"]
    with subprocess.Popen(
        [*runtime, script, json.dumps(settings)],
        env={"PATH": os.environ["PATH"], "NODE_PATH": str(folder / "node_modules")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        process_group=0,
    ) as process:
        workers = Workers(process)
        try:
            yield workers
        finally:
            with suppress(ProcessLookupError):
                workers.signal(signal.SIGKILL)
            workers.reader.join()
