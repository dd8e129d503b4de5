"""Starts a real Redis on loopback."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from bqflow_widget.errors import MissingDependency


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
