"""Starts a real Redis on loopback, and the sample flows with their BullMQ workers."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqflow_widget.demo import npm
from bqflow_widget.demo.postgres import postgres_server
from bqflow_widget.demo.process import LOOPBACK, Demo, free_ports, running
from bqflow_widget.errors import MissingDependency

BULLMQ_RUNTIME = Path(__file__).parent / "bullmq_runtime"
# Every worker has connections of its own, and BullMQ's queries crawl until a table is analysed.
POSTGRES_FLAGS = ("-c", "max_connections=300", "-c", "autovacuum_naptime=2")


@dataclass(frozen=True)
class RedisServer:
    port: int
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"redis://{LOOPBACK}:{self.port}"


@contextmanager
def redis_server(*flags: str, port: int | None = None) -> Iterator[RedisServer]:
    """It keeps nothing on disk, unless `flags` say so."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise MissingDependency(
            "redis-server was not found, and BullMQ runs on it. Install it, with "
            "`apt install redis-server`, `brew install redis` or `conda install redis-server`."
        )
    port = port or free_ports(1)[0]
    command = [program, "--bind", LOOPBACK, "--port", str(port), "--save", "", *flags]
    with running(command, ports=[port]) as process:
        yield RedisServer(port, process)


@contextmanager
def bullmq_demo(port: int | None = None, *, postgres: bool = False) -> Iterator[Demo]:
    """Yields once every sample is in the state that it is meant to show."""
    with (
        postgres_server(*POSTGRES_FLAGS, port=port)
        if postgres
        else redis_server(port=port) as server
    ):
        folder = npm.install(BULLMQ_RUNTIME)
        node = shutil.which("node")
        if node is None:
            raise MissingDependency("node was not found, and the workers need it. Install Node.js.")
        command: list[str | Path] = [
            node,
            BULLMQ_RUNTIME / "bullmq.mjs",
            folder,
            server.url,
            str(server.process.pid),
        ]
        with running(command, says="samples ready"):
            yield Demo(server.url)
