"""One socket to Bunqueue's TCP port."""

import itertools
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from bqflow_widget.brokers.bunqueue import frames
from bqflow_widget.brokers.bunqueue.replies import Reply, ReplyTooLarge, refusal
from bqflow_widget.brokers.bunqueue.settings import MAX_REPLY_BYTES, Settings
from bqflow_widget.brokers.tls import SILENT_REFUSAL, tls_failure
from bqflow_widget.errors import AuthError, BrokerUnavailable, InvalidInput, MalformedReply
from bqflow_widget.flow.advice import advise
from bqflow_widget.flow.wording import one_line

FRAME_SIZE = "__bytes"
"""The key under which `call_many` gives each reply's size."""


@dataclass(eq=False)
class _Call:
    ids: list[str]
    frames: bytes
    is_over: bool = False
    replies: list[Reply] | None = None


class NotSent(BrokerUnavailable):
    """The socket was already closed, so the broker cannot have seen the command."""


class Tcp:
    """It never reconnects: after any fault it is `closed`, and a new one must be made.

    Threads may share it. Making one connects and logs in.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.tcp is None:
            raise InvalidInput(
                "This needs the broker's TCP port. " + advise("Connect with {tcp}, such as 6789.")
            )
        self.address = "{}:{}".format(*settings.tcp)
        self.closed = False
        self.on_event: Callable[[Any], None] = lambda event: None
        """Sees the events that arrive, after `SubscribeEvents`, while a reply is awaited."""
        self.on_frame: Callable[[bytearray], None] = lambda body: None
        """Sees each reply before it is decoded, which loses JavaScript's types."""
        self.decode = frames.decode
        self._timeout = settings.timeout
        self._turn = threading.Condition()
        self._numbers = itertools.count()
        self._unsent: list[_Call] = []
        self._in_flight: list[_Call] = []
        self._buffer = bytearray()
        self._login_hint: str = (
            SILENT_REFUSAL if settings.tcp_tls else advise("If it has TLS, set {tcp_tls}.")
        )
        self._socket = self._connect(settings.tcp, settings.tcp_tls)
        try:
            self._log_in(settings)
        except BaseException:
            self.close()
            raise
        self._login_hint = ""

    def call(self, cmd: str, **fields: Any) -> Reply:
        """The reply as JSON data. `ok: false` raises `BrokerError`."""
        (reply,) = self.call_many([{"cmd": cmd, **fields}])
        if reply.get("ok") is not True:
            raise refusal(reply, cmd)
        del reply[FRAME_SIZE]
        with self._closing_on_fault():
            data: Reply = frames.as_json_data(reply)
        return data

    def call_many(self, commands: Sequence[Reply]) -> list[Reply]:
        """Pipelines a few hundred commands at most. Gives the replies in order, refusals too.

        The calls that wait for their turn are sent together, by the first of them to get it.
        """
        ids = [str(next(self._numbers)) for _ in commands]
        sent = b"".join(
            frames.encode({**command, "reqId": request})
            for command, request in zip(commands, ids, strict=True)
        )
        call = _Call(ids, sent)
        batch: list[_Call] = []
        try:
            with self._turn:
                self._unsent.append(call)
                self._turn.wait_for(lambda: call.is_over or not self._in_flight)
                if not call.is_over:
                    if self.closed:
                        raise NotSent(f"The TCP connection to {self.address} is closed.")
                    batch = self._in_flight = self._unsent
                    self._unsent = []
            if batch:
                self._exchange(batch)
        finally:
            self._end_turn(call, batch)
        if call.replies is None:
            raise BrokerUnavailable(f"The TCP connection to {self.address} was lost.")
        return call.replies

    def close(self) -> None:
        self.closed = True
        with suppress(OSError):  # Wakes a cancelled call that still waits for its reply.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._socket.close()

    def _exchange(self, batch: list[_Call]) -> None:
        with self._closing_on_fault():
            deadline = time.monotonic() + self._timeout
            self._socket.settimeout(self._timeout)
            # The read that follows fails too, and finds the TLS alert that says why.
            with suppress(ssl.SSLEOFError, ConnectionError):
                self._socket.sendall(b"".join(call.frames for call in batch))
            replies = self._collect({request for call in batch for request in call.ids}, deadline)
        for call in batch:
            call.replies = [replies[request] for request in call.ids]

    def _end_turn(self, own: _Call, batch: list[_Call]) -> None:
        with self._turn:
            if own in self._unsent:  # A call that was interrupted must not be sent later.
                self._unsent.remove(own)
            if batch:
                for call in batch:
                    call.is_over = True
                self._in_flight = []
                self._turn.notify_all()

    def _connect(self, address: tuple[str, int], tls: ssl.SSLContext | None) -> socket.socket:
        try:
            plain = socket.create_connection(address, self._timeout)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return tls.wrap_socket(plain, server_hostname=address[0]) if tls else plain
        except (OSError, UnicodeError) as error:
            hint = advise("{tcp} and {tcp_tls}") if tls else advise("{tcp}")
            raise tls_failure(error, f"the TCP port {self.address}") or BrokerUnavailable(
                f"Could not connect to the TCP port {self.address} ({one_line(str(error))}). "
                + "Check "
                + hint
                + ", and that the broker is up."
            ) from None

    def _log_in(self, settings: Settings) -> None:
        token = settings.token
        # A broker with no tokens refuses every one, so only the next reply tells.
        if token:
            self.call_many([{"cmd": "Auth", "token": token}])
        (hello,) = self.call_many([{"cmd": "Hello", "protocolVersion": 3}])
        if hello.get("error") == "Not authenticated":
            problem = "refused the token" if token else "wants a token"
            raise AuthError(f"The TCP port {self.address} {problem}. " + settings.token_advice)
        if hello.get("server") != "bunqueue":
            raise self._not_a_broker()

    def _collect(self, awaited: set[str], deadline: float) -> dict[str, Reply]:
        replies = {}
        while awaited:
            (size,) = frames.HEADER.unpack(header := self._read(frames.HEADER.size, deadline))
            if size > MAX_REPLY_BYTES:
                raise self._not_a_broker() if header == b"HTTP" else ReplyTooLarge()
            self.on_frame(body := self._read(size, deadline))
            reply = self.decode(body)
            request = reply.get("reqId")
            if isinstance(request, str) and request in awaited:
                awaited.remove(request)
                replies[request] = reply | {FRAME_SIZE: size}
            elif reply.get("type") == "event":
                self.on_event(reply.get("event"))
            else:
                said = one_line(str(reply.get("error", "no reason given")))
                raise MalformedReply(f"The TCP port {self.address} answered out of turn: {said}")
        return replies

    def _read(self, size: int, deadline: float) -> bytearray:
        while len(self._buffer) < size:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            self._socket.settimeout(left)
            chunk = self._socket.recv(2**18)
            if not chunk:
                raise ConnectionError("closed by the other end")
            self._buffer += chunk
        data = self._buffer[:size]
        del self._buffer[:size]
        return data

    @contextmanager
    def _closing_on_fault(self) -> Iterator[None]:
        """An interrupt counts too: the rest of its reply would be taken for the next one's."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise BrokerUnavailable(
                    f"The TCP port {self.address} did not answer within {self._timeout:g} s. "
                    + advise("Check that the broker is running and that {tcp} is its TCP port.")
                ) from None
            if isinstance(error, OSError):
                raise tls_failure(error, f"the TCP port {self.address}") or BrokerUnavailable(
                    f"The TCP connection to {self.address} was lost ({one_line(str(error))}). "
                    + advise(
                        "Try again; if it stays so, check that {tcp} is the broker's TCP port."
                    )
                    + (" " + self._login_hint if self._login_hint else "")
                ) from None
            if isinstance(error, RecursionError):
                raise MalformedReply("The broker's reply is nested too deeply to read.") from None
            raise

    def _not_a_broker(self) -> MalformedReply:
        return MalformedReply(
            f"{self.address} is not Bunqueue's TCP port. "
            + advise(
                "If it is the HTTP port, the two are swapped: by default the URL has 6790, "
                "and {tcp} is 6789."
            )
        )
