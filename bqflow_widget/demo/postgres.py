"""Starts a real PostgreSQL on loopback, which keeps nothing after it stops."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bqflow_widget.demo.process import LOOPBACK, free_ports, wait_until
from bqflow_widget.errors import BrokerUnavailable, MissingDependency

_OWNER = "bqflow"


@dataclass(frozen=True)
class PostgresServer:
    port: int
    process: subprocess.Popen[bytes]
    folder: Path
    """Its data, with its configuration."""

    @property
    def url(self) -> str:
        return f"postgresql://{_OWNER}@{LOOPBACK}:{self.port}/postgres"


def programs() -> Path:
    """The folder of the server's programs, which Debian keeps off PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ.get("PATH", ""), *debian]))
    if initdb is None:
        raise MissingDependency(
            "PostgreSQL's initdb was not found. Install it, with `apt install postgresql`, "
            "`brew install postgresql` or `conda install postgresql`."
        )
    return Path(initdb).resolve().parent


@contextmanager
def unprivileged() -> Iterator[dict[str, Any]]:
    """Arguments for `subprocess` with a new folder as `cwd`. PostgreSQL refuses to run as root."""
    with tempfile.TemporaryDirectory(prefix="bqflow-pg-") as folder:
        settings: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            settings["user"] = "nobody"
        yield settings


@contextmanager
def postgres_server(*flags: str, port: int | None = None) -> Iterator[PostgresServer]:
    with unprivileged() as settings:
        data = Path(settings["cwd"], "data")
        make: list[str | Path] = [programs() / "initdb", "-D", data, "-U", _OWNER, "-A", "trust"]
        made = subprocess.run([*make, "-E", "UTF8", "-N"], stderr=subprocess.PIPE, **settings)
        if made.returncode:
            raise BrokerUnavailable(f"initdb failed:\n{made.stderr.decode(errors='replace')}")
        with serving(data, settings, *flags, port=port) as server:
            yield server


@contextmanager
def serving(
    data: Path, settings: dict[str, Any], *flags: str, port: int | None = None
) -> Iterator[PostgresServer]:
    port = port or free_ports(1)[0]
    place = ["-h", LOOPBACK, "-p", str(port)]
    log = data.with_name("output.log")
    with log.open("wb") as output:
        start: list[str | Path] = [programs() / "postgres", "-D", data, *place, "-k", "", "-F"]
        process = subprocess.Popen([*start, *flags], stderr=output, **settings)
    try:
        probe: list[str | Path] = [programs() / "pg_isready", "-q", *place, "-U", _OWNER]
        if not wait_until(lambda: subprocess.run(probe).returncode == 0, process):
            said = log.read_text(errors="replace")[-2000:]
            raise BrokerUnavailable(f"PostgreSQL did not start:\n{said}")
        yield PostgresServer(port, process, data)
    finally:
        process.send_signal(signal.SIGQUIT)  # A kill would leave its children running.
        process.wait()
