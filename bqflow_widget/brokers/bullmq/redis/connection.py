"""One connection to one Redis node: bounded in time and size, and never sending twice."""

import socket
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hiredis
import redis
from redis import exceptions

from bqflow_widget.brokers.bullmq.redis.address import Address, Node, host_and_port
from bqflow_widget.errors import (
    AuthError,
    BqflowError,
    BrokerUnavailable,
    InvalidInput,
    MalformedReply,
)
from bqflow_widget.flow.wording import one_line

Command = Sequence[str | bytes | int]
Refusal = exceptions.ResponseError
"""Stands in the place of a reply: Redis declined that one command."""

MAX_REPLY_BYTES = 256 * 2**20
_OLDEST_REDIS = (6, 2)
_GLANCE_SECONDS = 0.1
_PIECE = 2**20
_FAULTS = (exceptions.RedisError, OSError, MemoryError)
_RESHARDING = (exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError)


class NotRun(BrokerUnavailable):
    """Redis answered that it cannot run the command now."""


class Moved(NotRun):
    """Another node of the cluster has the slot."""

    def __init__(self, slot: int, node: Node) -> None:
        super().__init__("The cluster is moving these keys between its nodes. Try again shortly.")
        self.slot = slot
        self.node = node


class _Meter:
    """What the reply that is being read may still take."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.check: Callable[[], None] = lambda: None
        self.restart()

    def restart(self) -> None:
        self.deadline = time.monotonic() + self.timeout
        self.room = MAX_REPLY_BYTES


class _MeteredSocket:
    """redis-py's own time-out starts again with every byte, and it cannot be cancelled."""

    def __init__(self, plain: socket.socket, meter: _Meter) -> None:
        self._plain = plain
        self._meter = meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def recv_into(self, buffer: bytearray) -> int:
        meter, patience = self._meter, self._plain.gettimeout()
        if patience == 0:  # A look at an idle connection.
            return self._plain.recv_into(buffer)
        self._plain.settimeout(_GLANCE_SECONDS)
        try:
            size = self._wait_for(buffer)
        finally:
            self._plain.settimeout(patience)
        meter.room -= size
        if meter.room < 0:
            raise MalformedReply(
                f"A reply from Redis is over the limit of {MAX_REPLY_BYTES >> 20} MiB. "
                "Load the flow with payloads=False."
            )
        return size

    def _wait_for(self, buffer: bytearray) -> int:
        while time.monotonic() < self._meter.deadline:
            self._meter.check()
            try:
                return self._plain.recv_into(buffer)
            except TimeoutError as error:
                if error.errno:  # The network gave up, and not our glance.
                    raise
        raise TimeoutError


class _Connection(redis.Connection):
    meter: _Meter
    tls: ssl.SSLContext | None

    def _connect(self) -> _MeteredSocket:
        plain = super()._connect()  # type: ignore[no-untyped-call]
        if self.tls:
            plain = self.tls.wrap_socket(plain, server_hostname=self.host)
        return _MeteredSocket(plain, self.meter)


class NodeConnection:
    """For one thread at a time. After any exception it must be closed, not used again."""

    def __init__(
        self, address: Address, node: Node, timeout: float, tls: ssl.SSLContext | None
    ) -> None:
        self.node = node
        self.about: dict[str, Any] = {}
        """What HELLO said, such as `mode` and `role`."""
        self._address = address
        self._meter = _Meter(timeout)
        self._connection = _Connection(  # type: ignore[no-untyped-call]
            *node,
            db=address.db,
            username=address.username,
            password=address.password,
            protocol=2,
            decode_responses=True,
            encoding_errors="replace",
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
        self._connection.meter, self._connection.tls = self._meter, tls

    def open(self, check: Callable[[], None]) -> None:
        """Connects if need be. From now on `check` is called during waits, and may raise."""
        self._meter.check = check
        if self.about and self._sound():
            return
        self.close()
        self._meter.restart()
        try:
            self._connection.connect()  # type: ignore[no-untyped-call]
        except _FAULTS as error:
            raise self._explained(error) from None
        self._greet()

    def close(self) -> None:
        self.about = {}
        self._connection.disconnect()  # type: ignore[no-untyped-call]

    def send(self, commands: Iterable[Command]) -> None:
        # redis-py's own packing costs several times as much, and a level is thousands of commands.
        packed = b"".join(map(hiredis.pack_command, map(tuple, commands)))  # type: ignore[arg-type]
        try:
            # In pieces, since the time-out holds for each.
            pieces = (packed[at : at + _PIECE] for at in range(0, len(packed), _PIECE))
            self._connection.send_packed_command(pieces)  # type: ignore[no-untyped-call]
        except _FAULTS as error:
            raise self._explained(error) from None

    def reply(self, *, as_bytes: bool = False) -> Any:
        """The next reply, or a `Refusal`."""
        self._meter.restart()
        try:
            return self._connection.read_response(as_bytes)
        except exceptions.MovedError as moved:
            raise Moved(moved.slot_id, (moved.host or self.node[0], moved.port)) from None
        except Refusal as refusal:
            if isinstance(refusal, _RESHARDING) or str(refusal).startswith("BUSY "):
                raise self._not_ready(refusal) from None
            return refusal.with_traceback(None)
        except _FAULTS as error:
            raise self._explained(error) from None

    def ask(self, commands: Sequence[Command]) -> list[Any]:
        """A reply for each command, in one round trip."""
        self.send(commands)
        return [self.reply() for _ in commands]

    def ask_each_at_once(self, batches: Sequence[Sequence[Command]]) -> list[list[Any]]:
        """As `ask` for each batch, with its replies from one instant if MULTI is allowed."""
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

    def _sound(self) -> bool:
        try:
            return not self._connection.can_read()
        except _FAULTS:
            return False

    def _greet(self) -> None:
        (hello,) = self.ask([("HELLO", 2)])
        if isinstance(hello, Refusal) and "DENIED" in str(hello):
            raise AuthError(f"{self._name} is in protected mode, and takes only local clients.")
        if isinstance(hello, Refusal):  # Some proxies do not pass it on.
            self.about = {"mode": "standalone"}
            return
        if not isinstance(hello, list) or "version" not in hello[:-1:2]:
            raise self._not_redis()
        about = dict(zip(map(str, hello[::2]), hello[1::2], strict=False))
        version = str(about["version"])
        if tuple(int(n) for n in version.split(".")[:2] if n.isdecimal()) < _OLDEST_REDIS:
            raise BrokerUnavailable(
                f"{self._name} is {one_line(version)}; bqflow needs 6.2 or later."
            )
        if about.get("mode") == "sentinel":
            raise InvalidInput(f"{self._name} is a Sentinel. Give the address of the primary.")
        self.about = about

    @property
    def _name(self) -> str:
        return f"Redis at {host_and_port(self.node)}"

    def _words(self, error: BaseException) -> str:
        said, password = str(error), self._address.password
        if password and isinstance(error, Refusal):  # Redis may quote the command that it refused.
            said = said.replace(password, "***")
        return one_line(said).rstrip(".")

    def _not_ready(self, error: BaseException) -> BqflowError:
        return NotRun(f"{self._name} is not ready: {self._words(error)}. Try again shortly.")

    def _not_redis(self) -> BqflowError:
        return MalformedReply(
            f"What answers at {host_and_port(self.node)} does not speak as Redis does. "
            "Check the port, and whether the URL should begin with rediss:// (TLS) or http://."
        )

    def _explained(self, error: BaseException) -> BqflowError:
        if isinstance(error, exceptions.AuthenticationError):
            return AuthError(self._login_advice(str(error)))
        if isinstance(error, exceptions.InvalidResponse | MemoryError):
            return self._not_redis()
        if isinstance(error, exceptions.BusyLoadingError):
            return self._not_ready(error)
        if isinstance(error, Refusal):  # Only logging in and choosing the database raise one.
            return InvalidInput(
                f"{self._name} refused database {self._address.db}: {self._words(error)}. "
                "Check the number at the end of the URL. A cluster has only database 0."
            )
        if isinstance(error.__cause__ or error.__context__, ssl.SSLCertVerificationError):
            return BrokerUnavailable(
                f"The certificate of {self._name} was not accepted: {self._words(error)}. "
                'For a private authority, pass ca="path/to/ca.pem".'
            )
        other = "redis:// if it has no TLS" if self._address.tls else "rediss:// if it has TLS"
        advice = "Try again" if self.about else f"Check the host and port, and use {other}"
        if isinstance(error, exceptions.TimeoutError | TimeoutError):
            return BrokerUnavailable(
                f"{self._name} did not answer within {self._meter.timeout:g} s. "
                f"{advice}, or raise timeout=."
            )
        what = "The connection was lost to" if self.about else "Could not connect to"
        return BrokerUnavailable(f"{what} {self._name}: {self._words(error)}. {advice}.")

    def _login_advice(self, said: str) -> str:
        if not self._address.password:
            return (
                f"{self._name} wants a password. "
                "Put it in the URL, as redis://:password@host or redis://user:password@host."
            )
        if "without any password configured" in said:
            return f"{self._name} has no password, but one was given. Leave it out."
        return (
            f"{self._name} refused the user name or password. Check both; in a URL, "
            'write "%" in a password as %25.'
        )
