"""A real PostgreSQL on loopback, and Bunqueue brokers that store their jobs in it."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.bunqueue import driven_bunqueue, eventually

URL, NAMESPACE = "BUNQUEUE_POSTGRES_URL", "BUNQUEUE_POSTGRES_NAMESPACE"


def _programs():
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
    assert initdb, "PostgreSQL is not installed: scripts/test installs it."
    return Path(initdb).resolve().parent


@contextmanager
def postgres_server():
    """Gives the URL of an empty database."""
    programs, (port,) = _programs(), free_ports(1)
    with tempfile.TemporaryDirectory(prefix="bqflow-pg-") as folder:
        settings = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            settings.update(user=nobody.pw_uid, group=nobody.pw_gid)
        data = ["-D", f"{folder}/data"]
        make = [programs / "initdb", *data, "-U", "bqflow", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(make, check=True, **settings)
        start = [programs / "postgres", *data, "-h", LOOPBACK, "-p", str(port), "-k", "", "-F"]
        server = subprocess.Popen(start, stderr=subprocess.DEVNULL, **settings)
        try:
            probe = [programs / "pg_isready", "-q", "-h", LOOPBACK, "-p", str(port), "-U", "bqflow"]
            eventually(lambda: subprocess.run(probe).returncode == 0, seconds=60)
            yield f"postgres://bqflow@{LOOPBACK}:{port}/postgres"
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def new_namespace(postgres_url):
    """The environment of a broker that stores its jobs there."""
    return {URL: postgres_url, NAMESPACE: f"test_{uuid.uuid4().hex}"}


def stored_jobs(env):
    """Counts rows, since the broker counts from a cache that can lag a write."""
    query = f"SELECT count(*) FROM bunqueue_jobs WHERE namespace = '{env[NAMESPACE]}'"
    return int(subprocess.check_output([_programs() / "psql", "-XAt", "-c", query, env[URL]]))


@contextmanager
def brokers_on(postgres_url):
    """Drivers for two brokers that share a new namespace."""
    env = new_namespace(postgres_url)
    with driven_bunqueue(env=env) as first, driven_bunqueue(env=env) as second:
        yield first, second
