"""A real `bqflow monitor`, and the webhook on loopback that it notifies."""

import json
import re
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.alarm_trials.judge import Page
from benchmarks.trials.processes import LONGEST_REQUEST, Server
from bqflow_widget.demo.process import LOOPBACK, free_ports
from tests.support.commands import BQFLOW

_LAST_PASS = re.compile(r"^bqflow_last_pass_timestamp_seconds\S* (\S+)", re.MULTILINE)


def within(seconds: float, condition: Callable[[], object]) -> bool:
    """Waits for the condition, and says whether it came to hold."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def until(what: str, condition: Callable[[], object]) -> None:
    if not within(LONGEST_REQUEST, condition):
        raise TimeoutError(f"Waited in vain for {what}.")


class Monitor:
    def __init__(self, command: list[str], pages: list[Page]) -> None:
        self.pages = pages
        self.log: list[str] = []
        self.passes: list[float] = []
        """When each ended, by its metrics."""
        (self._metrics_port,) = free_ports(1)
        self._command = [*command, "--metrics", str(self._metrics_port)]

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        )
        self._readers = [
            threading.Thread(target=self.log.extend, args=[self._process.stdout]),
            threading.Thread(target=self._note_passes),
        ]
        for reader in self._readers:
            reader.start()

    def kill(self) -> None:
        with self._process:
            self._process.kill()
            for reader in self._readers:
                reader.join()

    def set_disk_full(self, is_full: bool) -> None:
        """A file size limit of zero fails its every write, as a full disk does. Linux only."""
        limits = (0 if is_full else resource.RLIM_INFINITY, resource.RLIM_INFINITY)
        resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, limits)

    def await_pass(self) -> None:
        """Returns once a pass has begun and ended since the call."""
        for _ in range(2):  # The first may have been under way.
            now = time.time()
            until("a pass of the monitor", lambda now=now: self._has_passed_since(now))

    def _has_passed_since(self, moment: float) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"The monitor has ended:\n{''.join(self.log[-20:])}")
        return max(self.passes, default=0) > moment

    def _note_passes(self) -> None:
        while self._process.poll() is None:
            connection = HTTPConnection(LOOPBACK, self._metrics_port, timeout=LONGEST_REQUEST)
            # It may not listen yet, or be killed in the middle of a reply.
            with closing(connection), suppress(OSError, HTTPException):
                connection.request("GET", "/metrics")
                found = _LAST_PASS.search(connection.getresponse().read().decode())
                if found and float(found[1]) > max(self.passes, default=0):
                    self.passes.append(float(found[1]))
            time.sleep(0.5)


@contextmanager
def monitoring(server: Server, patience: float, every: float) -> Iterator[Monitor]:
    """Yields after the first pass, in which problems would count as old."""
    with _webhook() as (url, pages), TemporaryDirectory() as folder:
        command = [str(BQFLOW), "monitor", server.url, "--notify", url]
        command += ["--history", str(Path(folder, "flows.db"))]
        command += ["--patience", str(patience), "--every", str(every)]
        command += ["--tcp", str(server.port)] if server.broker == "bunqueue" else []
        monitor = Monitor(command, pages)
        monitor.start()
        try:
            monitor.await_pass()
            yield monitor
        finally:
            monitor.kill()


@contextmanager
def _webhook() -> Iterator[tuple[str, list[Page]]]:
    pages: list[Page] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            pages.append(Page(time.time(), sent["type"], sent["title"], sent["message"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"json://{LOOPBACK}:{server.server_port}/", pages
        finally:
            server.shutdown()
