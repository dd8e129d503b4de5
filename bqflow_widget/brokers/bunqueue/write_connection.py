"""The TCP connection for writes, verified to reach the same broker as the URL."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.replies import Reply
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.tcp import NotSent, Tcp
from bqflow_widget.errors import (
    ActionRefused,
    AuthError,
    BqflowError,
    BrokerError,
    BrokerUnavailable,
    MalformedReply,
    TargetMismatch,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.protocols.task import Task

NEEDS_TCP = (
    "Writes go to the broker's TCP port, which is never guessed. "
    + advise("Connect with {tcp}, such as ")
    + advise("{tcp}.", tcp="6789")
)
_INTERNAL_ERROR = "Internal server error"
_WORKER_NAMES = Request("/workers", lambda r: [each["name"] for each in r["data"]["workers"]])


class _WritingTcp(Tcp):
    """Its errors tell a command that surely did nothing from one that may have."""

    def call(self, cmd: str, **fields: Any) -> Reply:
        try:
            return super().call(cmd, **fields)
        except NotSent as error:
            raise ActionRefused(error.message + " Nothing was sent: try again.") from None
        except BrokerError as error:
            # On PostgreSQL, this may come after the commit.
            if error.reason == _INTERNAL_ERROR:
                raise BrokerUnavailable(f"The broker failed while it ran {cmd}.") from None
            raise


class WriteConnection:
    """A new socket may reach another broker, so each is verified before it is handed out."""

    def __init__(self, backend: BunqueueBackend) -> None:
        self.now = backend.http.now
        self._backend = backend
        self._lock = threading.RLock()
        self._tcp: Tcp | None = None

    @contextmanager
    def verified(self) -> Iterator[Tcp]:
        """A socket that answered a moment ago, for this thread alone.

        The same thread may enter again, and gets a new socket if the first was lost.
        """
        if self._backend.settings.tcp is None:
            raise ActionRefused(NEEDS_TCP)
        with self._lock:
            tcp = self._tcp
            if tcp is None or not _answers(tcp):
                self.close()
                tcp = self._tcp = self._open()
            yield tcp

    def close(self) -> None:
        tcp, self._tcp = self._tcp, None
        if tcp:
            tcp.close()

    def _open(self) -> Tcp:
        try:
            tcp = _WritingTcp(self._backend.settings)
        except MalformedReply as error:
            raise TargetMismatch("Nothing was written. " + error.message) from None
        try:
            self._verify(tcp)
        except BaseException:
            tcp.close()
            raise
        return tcp

    def _verify(self, tcp: Tcp) -> None:
        """No reply names the broker, so a dummy worker is added over TCP and sought over HTTP."""
        url = self._backend.settings.url
        nonce = f"bqflow-check-{secrets.token_hex(16)}"
        try:
            worker = tcp.call("RegisterWorker", name=nonce, queues=[])["data"]["workerId"]
            same = nonce in self._backend.reader(Task()).requests.ask(_WORKER_NAMES)
            tcp.call("UnregisterWorker", workerId=worker)
        except AuthError:
            raise
        except (BqflowError, KeyError, TypeError) as error:
            why = error if isinstance(error, BqflowError) else "A reply had an unknown form."
            raise TargetMismatch(
                f"Nothing was written, because the TCP port {tcp.address} could not be proved "
                f"to belong to the broker at {url}. {why}"
            ) from None
        if not same:
            raise TargetMismatch(
                f"Nothing was written: the TCP port {tcp.address} belongs to another broker "
                f"than {url}. " + advise("Check {tcp} and the URL.")
            )


def _answers(tcp: Tcp) -> bool:
    """A socket that died while idle would otherwise make the next write's outcome unknown."""
    with suppress(BrokerUnavailable):
        tcp.call_many([{"cmd": "Ping"}])
    return not tcp.closed
