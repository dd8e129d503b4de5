"""Bunqueue brokers that store their jobs in a real PostgreSQL."""

import subprocess
import uuid
from contextlib import contextmanager

from bqflow_widget.demo.postgres import programs
from tests.support.bunqueue import driven_bunqueue

URL, NAMESPACE = "BUNQUEUE_POSTGRES_URL", "BUNQUEUE_POSTGRES_NAMESPACE"


def new_namespace(postgres_url):
    """The environment of a broker that stores its jobs there."""
    return {URL: postgres_url, NAMESPACE: f"test_{uuid.uuid4().hex}"}


def stored_jobs(env):
    """Counts rows, since the broker counts from a cache that can lag a write."""
    query = f"SELECT count(*) FROM bunqueue_jobs WHERE namespace = '{env[NAMESPACE]}'"
    return int(subprocess.check_output([programs() / "psql", "-XAt", "-c", query, env[URL]]))


@contextmanager
def brokers_on(postgres_url):
    """Drivers for two brokers that share a new namespace."""
    env = new_namespace(postgres_url)
    with driven_bunqueue(env=env) as first, driven_bunqueue(env=env) as second:
        yield first, second
