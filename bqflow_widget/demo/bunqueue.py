"""Starts a real Bunqueue on loopback."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqflow_widget.demo import npm
from bqflow_widget.demo.process import LOOPBACK, free_ports, running


@dataclass(frozen=True)
class BunqueueServer:
    port: int
    tcp: int
    folder: Path
    """Holds the node_modules with this version of Bunqueue and its official client."""
    process: subprocess.Popen[bytes]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"


@contextmanager
def bunqueue_server(
    project: Path = npm.DEMO_RUNTIME,
    *,
    flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    ports: Sequence[int] | None = None,
) -> Iterator[BunqueueServer]:
    """`ports` are the HTTP and the TCP port; free ones are chosen by default."""
    folder = npm.install(project)
    port, tcp = ports or free_ports(2)
    command: list[str | Path] = [npm.bun(), folder / "node_modules/bunqueue/dist/cli/index.js"]
    command += ["start", "--host", LOOPBACK, "--http-port", str(port), "--tcp-port", str(tcp)]
    with running([*command, *flags], ports=[port, tcp], env=env) as process:
        yield BunqueueServer(port, tcp, folder, process)
