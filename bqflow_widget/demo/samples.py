"""A running broker that holds the sample flows, with workers that serve them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bqflow_widget.demo import npm
from bqflow_widget.demo.bunqueue import bunqueue_server
from bqflow_widget.demo.process import LOOPBACK, running

# Makes Bun exit with its parent, even one that was killed outright.
_NO_ORPHANS = {"BUN_FEATURE_FLAG_NO_ORPHANS": "1"}


@dataclass(frozen=True)
class Demo:
    url: str
    tcp: str | None = None

    @property
    def environment(self) -> dict[str, str]:
        """The variables through which notebooks and commands find this broker."""
        return {"BQFLOW_URL": self.url} | ({"BQFLOW_TCP": self.tcp} if self.tcp else {})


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
