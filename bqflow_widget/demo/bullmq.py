"""A running Redis that holds the sample flows, with BullMQ workers that serve them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bqflow_widget.demo import npm
from bqflow_widget.demo.bullmq_redis import redis_server
from bqflow_widget.demo.process import running
from bqflow_widget.demo.samples import Demo
from bqflow_widget.errors import MissingDependency

BULLMQ_RUNTIME = Path(__file__).parent / "bullmq_runtime"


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
