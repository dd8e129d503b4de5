"""One connection to one Redis node: bounded in time and size, and never sending twice.

redis-py's connection is not used: it cannot be cancelled, and each byte restarts its time-out.
"""

import re
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hiredis

from bqflow_widget.brokers.bullmq.pool import Pool
from bqflow_widget.brokers.bullmq.redis.address import Address, Node, host_and_port
from bqflow_widget.brokers.tls import SILENT_REFUSAL, tls_failure
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import CANCEL_CHECK_SECONDS, Task

Command = Sequence[str | bytes | int]

MAX_REPLY_BYTES = 256 * 2**20
_OLDEST_REDIS = (6, 2)
_NOT_READY = ("ASK", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "BUSY", "LOADING")
_CODES_NOT_SHOWN = ("ERR", "NOPERM", "OOM", "READONLY", "LOADING", "CLUSTERDOWN")


class Refusal(Exception):
    """An error reply to one command. It is returned in place of the reply, not raised."""

    def __init__(self, line: str) -> None:
        line = line.partition(", with args beginning with")[0]  # Those may be secrets or a script.
        self.code, _, self.detail = line.partition(" ")
        super().__init__(self.detail if self.code in _CODES_NOT_SHOWN else line)


class NotRun(BrokerUnavailable):
    """Redis answered that it cannot run the command now."""


class Moved(NotRun):
    """Another node of the cluster has the slot."""

    def __init__(self, slot: int, node: Node) -> None:
        super().__init__("The cluster is moving these keys between its nodes. Try again shortly.")
        self.slot = slot
        self.node = node


class NodeConnection:
    """For one thread at a time. After any exception it must be closed, not used again."""

    def __init__(
        self, address: Address, node: Node, timeout: float, tls: ssl.SSLContext | None, task: Task
    ) -> None:
        self.node = node
        self.task = task
        """The operation that is using the connection. Cancelling it ends any wait."""
        self.hello: dict[str, Any] = {}
        """The reply to HELLO, with fields such as `mode` and `role`."""
        self._address = address
        self._timeout = timeout
        self.name = f"{'Sentinel' if address.of_sentinel else 'Redis'} at {host_and_port(node)}"
        self._parser = hiredis.Reader(replyError=Refusal, encoding="utf-8", errors="replace")
        self._buffer = bytearray(2**16)
        self._is_logging_in = False
        self._socket = task.call(lambda: self._connect(tls), socket.socket.close)
        try:
            self._is_logging_in = True
            self._log_in()
            self.ask_with_hello([])
            self._is_logging_in = False
        except BaseException:
            self.close()
            raise

    def is_usable(self) -> bool:
        """An idle connection that has something to read was closed by the server."""
        self._socket.settimeout(0)
        try:
            self._socket.recv(1)
        except OSError as error:
            self._socket.settimeout(CANCEL_CHECK_SECONDS)
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def close(self) -> None:
        self._socket.close()

    def send(self, commands: Iterable[Command]) -> None:
        unsent = memoryview(b"".join(map(hiredis.pack_command, map(tuple, commands))))  # type: ignore[arg-type]
        while unsent:
            deadline = time.monotonic() + self._timeout
            unsent = unsent[self._transfer(self._send_some, unsent, deadline) :]

    def reply(self, *, as_bytes: bool = False) -> Any:
        """The next reply, or a `Refusal`."""
        try:
            if (reply := self._parser.gets(not as_bytes)) is False:
                reply = self._receive(as_bytes)
        except (hiredis.ProtocolError, MemoryError):
            raise self._not_redis() from None
        if isinstance(reply, Refusal):
            self._raise_if_fatal(reply)
        return reply

    def ask(self, commands: Sequence[Command]) -> list[Any]:
        """A reply for each command, in one round trip."""
        self.send(commands)
        return [self.reply() for _ in commands]

    def ask_with_hello(self, commands: Sequence[Command]) -> list[Any]:
        """As `ask`, and brings `hello` up to date: a node's role may change at any time."""
        hello, *replies = self.ask([("HELLO", 2), *commands])
        self.hello = self._hello(hello)
        return replies

    @property
    def is_replica(self) -> bool:
        return self.hello.get("role") == "replica"

    def ask_transactions(self, batches: Sequence[Sequence[Command]]) -> list[list[Any]]:
        """As `ask` for each batch, in a transaction of its own if MULTI is allowed."""
        self.send(command for batch in batches for command in [("MULTI",), *batch, ("EXEC",)])
        answers = []
        for batch in batches:
            began, *queued, replies = [self.reply() for _ in range(len(batch) + 2)]
            answers.append(queued if isinstance(began, Refusal) else replies)
        # One command that the user may not run aborts its whole transaction.
        return [
            self.ask(batch) if isinstance(replies, Refusal) else replies
            for batch, replies in zip(batches, answers, strict=True)
        ]

    def _connect(self, tls: ssl.SSLContext | None) -> socket.socket:
        try:
            plain = socket.create_connection(self.node, self._timeout)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected = tls.wrap_socket(plain, server_hostname=self.node[0]) if tls else plain
        except OSError as error:
            raise self._unavailable(error) from None
        connected.settimeout(CANCEL_CHECK_SECONDS)
        return connected

    def _log_in(self) -> None:
        user, password, db = self._address.username, self._address.password, self._address.db
        if user or password:
            (reply,) = self.ask([("AUTH", *([user] if user else []), password or "")])
            if isinstance(reply, Refusal):
                raise self._login_refused(reply)
        if db and isinstance(reply := self.ask([("SELECT", db)])[0], Refusal):
            if reply.code == "NOPERM":
                raise AuthError(f"{self.name} keeps this user from database {db}. Allow +select.")
            raise InvalidInput(
                f"{self.name} refused database {db}: {self._quote(reply)}. "
                "Check the number at the end of the URL. A cluster has only database 0."
            )

    def _hello(self, reply: Any) -> dict[str, Any]:
        if isinstance(reply, Refusal):  # Some proxies do not pass HELLO on.
            return {"mode": "standalone"}
        if not isinstance(reply, list) or "version" not in reply[:-1:2]:
            raise self._not_redis()
        hello = dict(zip(map(str, reply[::2]), reply[1::2], strict=False))
        version = str(hello["version"])
        if tuple(int(n) for n in version.split(".")[:2] if n.isdecimal()) < _OLDEST_REDIS:
            raise BrokerUnavailable(
                f"{self.name} is {one_line(version)}; bqflow needs 6.2 or later."
            )
        if hello.get("mode") == "sentinel" and not self._address.of_sentinel:
            raise InvalidInput(
                f"{self.name} is a Sentinel. Write its URL as redis+sentinel://host:port/name, "
                "with the name of the primary."
            )
        if hello.get("mode") != "sentinel" and self._address.of_sentinel:
            raise InvalidInput(
                f"{host_and_port(self.node)} is not a Sentinel. Give a Sentinel's port, 26379 by "
                "default, or begin the URL with redis://."
            )
        return hello

    def _send_some(self, data: memoryview) -> int:
        try:
            return self._socket.send(data)
        except (ssl.SSLEOFError, ConnectionError):
            if self._is_logging_in:  # The read that follows finds the TLS alert that says why.
                return len(data)
            raise

    def _receive(self, as_bytes: bool) -> Any:
        deadline, received = time.monotonic() + self._timeout, 0
        while size := self._transfer(self._socket.recv_into, self._buffer, deadline):
            if (received := received + size) > MAX_REPLY_BYTES:
                raise MalformedReply(
                    f"A reply from Redis is over the limit of {MAX_REPLY_BYTES >> 20} MiB. "
                    "Load the flow with payloads=False."
                )
            self._parser.feed(self._buffer, 0, size)  # type: ignore[arg-type]
            if (reply := self._parser.gets(not as_bytes)) is not False:
                return reply
        raise self._unavailable(ConnectionError("Connection closed by server"))

    def _transfer(self, io: Callable[[Any], int], data: Any, deadline: float) -> int:
        """One send or receive, tried in short spells so that a cancel is noticed."""
        while time.monotonic() < deadline:
            self.task.check()
            try:
                return io(data)
            except OSError as error:
                # A time-out with an errno is the network's, and not the end of a spell.
                if error.errno or not isinstance(error, TimeoutError):
                    raise self._unavailable(error) from None
        raise self._unavailable(TimeoutError())

    def _raise_if_fatal(self, refusal: Refusal) -> None:
        """Raises the refusals that concern the connection or the server, not one command."""
        if refusal.code == "MOVED":
            if not (target := re.fullmatch(r"(\d+) (.*):(\d+)", refusal.detail)):
                raise self._not_redis()
            raise Moved(int(target[1]), (target[2] or self.node[0], int(target[3])))
        if refusal.code in _NOT_READY or refusal.detail.startswith("max number of clients"):
            raise NotRun(f"{self.name} is not ready: {self._quote(refusal)}. Try again shortly.")
        if refusal.code == "DENIED":
            raise AuthError(f"{self.name} is in protected mode, and takes only local clients.")
        if refusal.code == "NOAUTH":
            raise self._login_refused(refusal)

    def _quote(self, error: Exception) -> str:
        said, password = str(error), self._address.password
        if password and isinstance(error, Refusal):  # Redis may quote the command that it refused.
            said = said.replace(password, "***")
        return one_line(said).rstrip(".")

    def _not_redis(self) -> MalformedReply:
        return MalformedReply(
            f"What answers at {host_and_port(self.node)} does not speak as Redis does. "
            "Check the port, and whether the URL should begin with rediss:// (TLS) or http://."
        )

    def _unavailable(self, error: OSError) -> BqflowError:
        if failure := tls_failure(error, self.name):
            return failure
        other = "redis:// if it has no TLS" if self._address.tls else "rediss:// if it has TLS"
        if self._address.of_sentinel:
            other = "the Sentinels' own TLS setting, as sentinel_tls in the URL"
        advice = "Try again" if self.hello else f"Check the host and port, and use {other}"
        if isinstance(error, TimeoutError):
            return BrokerUnavailable(
                f"{self.name} did not answer within {self._timeout:g} s. "
                + advice
                + advise(", or raise {timeout}.")
            )
        if self._address.tls and self._is_logging_in:
            return BrokerUnavailable(f"{self.name} hung up before it answered. " + SILENT_REFUSAL)
        what = "The connection was lost to" if self.hello else "Could not connect to"
        return BrokerUnavailable(f"{what} {self.name}: {self._quote(error)}. {advice}.")

    def _login_refused(self, refusal: Refusal) -> AuthError:
        if self._address.of_sentinel:
            fault = "refused its password" if self._address.password else "wants a password"
            return AuthError(
                f"{self.name} {fault}. The one before the @ is for the data nodes; the Sentinels' "
                "own goes at the end of the URL, as ?sentinel_password=secret, with "
                "&sentinel_username=name if need be."
            )
        if not self._address.password:
            return AuthError(
                f"{self.name} wants a password. "
                "Put it in the URL, as redis://:password@host or redis://user:password@host."
            )
        if "without any password configured" in refusal.detail:
            return AuthError(f"{self.name} has no password, but one was given. Leave it out.")
        return AuthError(
            f"{self.name} refused the user name or password. Check both; in a URL, "
            'write "%" in a password as %25.'
        )


def node_pool(
    address: Address, timeout: float, tls: ssl.SSLContext | None
) -> Pool[Node, NodeConnection]:
    def connect(node: Node, task: Task) -> NodeConnection:
        return NodeConnection(address, node, timeout, tls if address.tls else None, task)

    return Pool(connect, most_idle=4)


def first_refusal(replies: Sequence[Any]) -> Refusal | None:
    return next((reply for reply in replies if isinstance(reply, Refusal)), None)
