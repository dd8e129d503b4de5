"""Starts a real Redis on loopback: empty, or with the sample flows and their BullMQ workers."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqflow_widget.demo import npm
from bqflow_widget.demo.process import LOOPBACK, Demo, free_ports, running
from bqflow_widget.errors import MissingDependency

BULLMQ_RUNTIME = Path(__file__).parent / "bullmq_runtime"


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
def bullmq_demo(port: int | None = None) -> Iterator[Demo]:
    """Yields once every sample is in the state that it is meant to show."""
    with redis_server(port=port) as server:
        folder = npm.install(BULLMQ_RUNTIME)
        node = shutil.which("node")
        if node is None:
            raise MissingDependency("node was not found, and the workers need it. Install Node.js.")
        command: list[str | Path] = [node, BULLMQ_RUNTIME / "bullmq.mjs", folder, str(server.port)]
        with running(command, says="samples ready"):
            yield Demo(server.url)
