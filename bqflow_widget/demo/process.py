"""Child processes that listen on loopback and do not outlive their owner."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqflow_widget.errors import BrokerUnavailable

LOOPBACK = "127.0.0.1"
# Brokers take settings from many variables, so only these are passed on.
_INHERITED = ("PATH", "HOME", "SYSTEMROOT", "TMPDIR", "TEMP")
_START_SECONDS = 120


@dataclass(frozen=True)
class Demo:
    url: str
    tcp: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The variables through which notebooks and commands find this broker."""
        return {"BQFLOW_URL": self.url} | ({"BQFLOW_TCP": self.tcp} if self.tcp else {})


def free_ports(number: int) -> list[int]:
    """Ports that the system will hand to nobody else for a minute."""
    return [_reserve_port() for _ in range(number)]


def _reserve_port() -> int:
    # The side that closes a connection first lingers in TIME_WAIT. That keeps its port from
    # being picked as a free one, while a server that asks for it by number still gets it.
    with socket.create_server((LOOPBACK, 0)) as listener:
        port: int = listener.getsockname()[1]
        with socket.create_connection((LOOPBACK, port)):
            listener.accept()[0].close()
    return port


@contextmanager
def running(
    command: Sequence[str | Path],
    *,
    ports: Sequence[int] = (),
    says: str = "",
    env: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` in an empty folder, and yields once it is ready.

    That is when it listens on all `ports` and has printed `says`.
    """
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with tempfile.TemporaryDirectory(prefix="bqflow-") as folder:
        log = Path(folder) / "output.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**inherited, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            if not wait_until(
                lambda: all(map(listening, ports)) and says.encode() in log.read_bytes(), process
            ):
                said = log.read_text(errors="replace")[-2000:]
                raise BrokerUnavailable(f"{Path(command[0]).name} did not start:\n{said}")
            yield process
        finally:
            process.kill()
            process.wait()


def wait_until(ready: Callable[[], bool], process: subprocess.Popen[bytes]) -> bool:
    """False if the process ended, or took too long, before it was ready."""
    deadline = time.monotonic() + _START_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
