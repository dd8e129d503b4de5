"""Starts a real Bunqueue on loopback: empty, or with the sample flows and their workers."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bqflow_widget.demo import npm
from bqflow_widget.demo.process import LOOPBACK, Demo, free_ports, running

# Makes Bun exit with its parent, even one that was killed outright.
_NO_ORPHANS = {"BUN_FEATURE_FLAG_NO_ORPHANS": "1"}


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


@contextmanager
def bunqueue_demo(ports: Sequence[int] | None = None) -> Iterator[Demo]:
    """Yields once every sample is in the state that it is meant to show."""
    with (
        bunqueue_server(ports=ports, env=_NO_ORPHANS) as server,
        running(
            [npm.bun(), "--no-install", npm.DEMO_RUNTIME / "bunqueue.mjs", str(server.tcp)],
            says="samples ready",
            env={"NODE_PATH": str(server.folder / "node_modules"), **_NO_ORPHANS},
        ),
    ):
        yield Demo(server.url, f"{LOOPBACK}:{server.tcp}")
