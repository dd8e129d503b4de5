"""The broker and the worker processes of one round."""

import itertools
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import bqflow_widget as bq
from benchmarks.trials.flows import Setup
from bqflow_widget.demo import npm
from bqflow_widget.demo.bullmq import BULLMQ_RUNTIME, POSTGRES_FLAGS, redis_server
from bqflow_widget.demo.bunqueue import bunqueue_server
from bqflow_widget.demo.postgres import postgres_server, serving, unprivileged
from bqflow_widget.demo.process import free_ports

LONGEST_REQUEST = 150
_NO_BUDGET = 10_000_000


class Server:
    """A broker on loopback. One that is `durable` keeps its jobs on disk, and can restart."""

    def __init__(self, setup: Setup, project: Path | None, durable: bool, stack: ExitStack) -> None:
        self.setup, self.broker = setup, setup.broker
        self.project = project or (BULLMQ_RUNTIME if self.broker == "bullmq" else npm.DEMO_RUNTIME)
        self.http_port, self.port = free_ports(2)
        self._folder = stack.enter_context(tempfile.TemporaryDirectory()) if durable else None
        if setup is Setup.BULLMQ_POSTGRES:
            # It outlives a restart, since it owns the data.
            first = stack.enter_context(postgres_server(*POSTGRES_FLAGS, port=self.port))
            self._process, self.url, self._folder = first.process, first.url, first.folder
        self._running = stack.enter_context(ExitStack())
        if setup is not Setup.BULLMQ_POSTGRES:
            self._start()

    def restart(self) -> None:
        # On SIGTERM, PostgreSQL would wait for its clients to leave.
        is_postgres = self.setup is Setup.BULLMQ_POSTGRES
        self._process.send_signal(signal.SIGINT if is_postgres else signal.SIGTERM)
        self._process.wait()
        self._running.close()
        self._start()

    def connect(self, patience: float, writable: bool) -> bq.Broker:
        own: dict[Setup, dict[str, Any]] = {
            Setup.BUNQUEUE: {"requests_per_minute": _NO_BUDGET, "tcp": self.port},
            Setup.BUNQUEUE_HTTP: {
                "requests_per_minute": _NO_BUDGET,
                "tcp": self.port if writable else None,  # Bunqueue takes writes on no other port.
            },
            Setup.BULLMQ: {"version": 6},
            Setup.BULLMQ_POSTGRES: {},
        }
        options = {"writable": writable, "timeout": 60, "patience": patience} | own[self.setup]
        return bq.connect(self.url, **options)

    def _start(self) -> None:
        if self.setup is Setup.BULLMQ_POSTGRES:
            account = self._running.enter_context(unprivileged())
            starting = serving(self._folder, account, *POSTGRES_FLAGS, port=self.port)
        elif self.setup is Setup.BULLMQ:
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
    """A process that runs workers.mjs. Any thread may send it a request."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self._numbers = itertools.count()
        self._open: dict[int, Future[Any]] = {}
        self._sending = threading.Lock()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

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
def worker_process(server: Server, patience: float) -> Iterator[Workers]:
    on_node = server.broker == "bullmq"
    folder = npm.install(server.project)
    settings = {
        "broker": server.broker,
        "folder": str(folder),
        "port": server.port,
        "url": server.url,
        "patienceMs": patience * 1000,
    }
    runtime = ["node"] if on_node else [npm.bun(), "--no-install"]
    with subprocess.Popen(
        [*runtime, Path(__file__).with_name("workers.mjs"), json.dumps(settings)],
        env={"PATH": os.environ["PATH"], "NODE_PATH": str(folder / "node_modules")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        workers = Workers(process)
        try:
            yield workers
        finally:
            process.kill()
            workers.reader.join()
