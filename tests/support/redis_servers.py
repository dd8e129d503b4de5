"""Valkey, replicas and Sentinels, each a real server on loopback."""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis

from bqflow_widget.demo.bullmq import RedisServer, redis_server
from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from tests.support.bunqueue import eventually
from tests.support.commands import ROOT

MANUAL = (ROOT / "docs/bullmq.md").read_text(encoding="utf-8")
TO_READ, TO_WRITE = (block.split() for block in re.findall(r"```acl\n(.*?)```", MANUAL, re.DOTALL))
SYNC_AT_ONCE = ("--repl-diskless-sync-delay", "0")
# Where scripts/test puts conda-forge's build.
VALKEY = Path.home() / ".cache/bqflow/valkey/bin"


@contextmanager
def valkey_server():
    program = shutil.which("valkey-server", path=f"{os.environ['PATH']}{os.pathsep}{VALKEY}")
    assert program, "Valkey is not installed: scripts/test installs it."
    (port,) = free_ports(1)
    command = [program, "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    with running(command, ports=[port]) as process:
        yield RedisServer(port, process)


def client_of(server, password=None):
    return redis.Redis(LOOPBACK, server.port, password=password, decode_responses=True, retry=None)


@contextmanager
def replica_of(primary, *flags, password=None):
    """Yields once it has the primary's data."""
    with (
        redis_server("--replicaof", LOOPBACK, str(primary.port), *SYNC_AT_ONCE, *flags) as server,
        client_of(server, password) as client,
    ):
        eventually(lambda: client.info("replication")["master_link_status"] == "up")
        yield server


@contextmanager
def sentinel_server(port_watched, *lines, quorum=1):
    (port,) = free_ports(1)
    settings = [
        f"bind {LOOPBACK}",
        f"port {port}",
        f"sentinel monitor jobs {LOOPBACK} {port_watched} {quorum}",
        # Only a test begins a failover, however slow the machine is.
        "sentinel down-after-milliseconds jobs 600000",
        *lines,
    ]
    with tempfile.TemporaryDirectory(prefix="bqflow-") as folder:
        (file := Path(folder, "sentinel.conf")).write_text("\n".join(settings) + "\n")
        with running(["redis-server", file, "--sentinel"], ports=[port]) as process:
            yield RedisServer(port, process)


class Group:
    """A primary, its replica, and Sentinels that watch them under the name "jobs"."""

    PASSWORD = "data-secret"

    def __init__(self, stack, sentinels):
        login = ("--requirepass", self.PASSWORD, "--masterauth", self.PASSWORD)
        self.old = stack.enter_context(redis_server(*login, *SYNC_AT_ONCE))
        self.new = stack.enter_context(replica_of(self.old, *login, password=self.PASSWORD))
        auth = f"sentinel auth-pass jobs {self.PASSWORD}"
        self.sentinels = [
            stack.enter_context(sentinel_server(self.old.port, auth)) for _ in range(sentinels)
        ]
        self.on_old, self.on_new, *self.on_sentinels = [
            *(stack.enter_context(client_of(s, self.PASSWORD)) for s in (self.old, self.new)),
            *(stack.enter_context(client_of(server)) for server in self.sentinels),
        ]
        for client in self.on_sentinels:
            eventually(lambda client=client: self._knows_all(client), 60)

    def url(self, *ports):
        ports = ports or [server.port for server in self.sentinels]
        hosts = ",".join(f"{LOOPBACK}:{port}" for port in ports)
        return f"redis+sentinel://:{self.PASSWORD}@{hosts}/jobs"

    def replicate(self):
        offset = self.on_old.info("replication")["master_repl_offset"]
        eventually(lambda: self.on_new.info("replication")["master_repl_offset"] >= offset)

    def fail_over(self):
        """Returns once the replica is promoted. The old primary still takes writes for a while."""
        self.on_sentinels[0].execute_command("SENTINEL", "FAILOVER", "jobs")
        eventually(self._is_promoted)

    def notice_deaths(self, sentinel=0):
        setting = ("down-after-milliseconds", 1000)
        self.on_sentinels[sentinel].execute_command("SENTINEL", "SET", "jobs", *setting)

    def _is_promoted(self):
        try:
            return self.on_new.info("replication")["role"] == "master"
        except redis.ConnectionError:  # The promotion disconnects every client.
            return False

    def _knows_all(self, client):
        replicas = client.sentinel_slaves("jobs")
        linked = [each for each in replicas if each["master-link-status"] == "ok"]
        return linked and len(client.sentinel_sentinels("jobs")) == len(self.sentinels) - 1


@contextmanager
def sentinel_group(sentinels=1):
    with ExitStack() as stack:
        yield Group(stack, sentinels)
