"""TLS by an `ssl.SSLContext`, which libpq cannot take.

Python makes the TLS connection, and libpq talks through it by way of a private Unix socket.
libpq is told no other address, so nothing can leave this machine in clear text.
"""

import selectors
import socket
import ssl
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bqflow_widget.protocols.task import in_background

_SSL_REQUEST = struct.pack("!ii", 8, 80877103)
_CHUNK = 2**16
_PORT = "5432"
_WITHOUT_TLS = {"sslmode": "disable", "sslrootcert": ""}


def handshake(
    node: tuple[str, int], name: str, context: ssl.SSLContext, timeout: float
) -> ssl.SSLSocket:
    """`name` is the one that the server's certificate must have."""
    with socket.create_connection(node, timeout) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        plain.sendall(_SSL_REQUEST)
        # Whatever follows this byte is not encrypted, so it is left to fail the handshake.
        if (answer := plain.recv(1)) != b"S":
            said = "does not support SSL" if answer == b"N" else "does not answer as PostgreSQL"
            raise ConnectionError(f"server {said}")
        return context.wrap_socket(plain, server_hostname=name)


@contextmanager
def relayed(remote: ssl.SSLSocket, timeout: float) -> Iterator[dict[str, str]]:
    """libpq's settings for one connection through `remote`, to be made within the block.

    The relay's thread ends, and closes `remote`, when either end closes. If TLS is why the block
    fails, that error is raised in its place.
    """
    faults: list[ssl.SSLError] = []

    def serve() -> None:
        with remote:
            with listener:
                local, _ = listener.accept()
            with local:
                local.settimeout(timeout)
                try:
                    _begin_login(local, remote)
                    _pump(local, remote, timeout)
                except ssl.SSLError as error:
                    faults.append(error)

    # Only this user can enter a temporary folder.
    with tempfile.TemporaryDirectory(prefix="bqflow-") as folder:
        path = str(Path(folder, f".s.PGSQL.{_PORT}"))
        listener = socket.create_server(path, family=socket.AF_UNIX)
        listener.settimeout(timeout)
        in_background(serve)
        try:
            yield {"host": folder, "hostaddr": "", "port": _PORT, **_WITHOUT_TLS}
        except Exception as error:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as caller:
                caller.connect(path)  # Ends the wait, in case libpq never came.
            if faults:
                raise faults[0] from error
            raise


def _offer(*mechanisms: bytes) -> bytes:
    """The message AuthenticationSASL."""
    names = b"\0".join([*mechanisms, b"\0"])
    return b"R" + struct.pack("!ii", 8 + len(names), 10) + names


def _begin_login(local: socket.socket, remote: ssl.SSLSocket) -> None:
    """libpq sees no TLS to bind SCRAM to, and hangs up on a server that offers to."""
    if not (startup := local.recv(_CHUNK)):
        return
    with suppress(ssl.SSLEOFError, ConnectionError):  # The read finds the alert that says why.
        remote.sendall(startup)
    bound, unbound = b"SCRAM-SHA-256-PLUS", b"SCRAM-SHA-256"
    local.sendall(remote.recv(_CHUNK).replace(_offer(bound, unbound), _offer(unbound)))


def _pump(local: socket.socket, remote: ssl.SSLSocket, timeout: float) -> None:
    """Neither way waits for the other: in a pipeline, both ends write before they read."""
    unsent = {local: b"", remote: b""}
    for end in unsent:
        end.setblocking(False)
    while True:
        awaited = dict.fromkeys(unsent, 0)
        for source, sink in ((remote, local), (local, remote)):
            try:
                while data := unsent[sink] or source.recv(_CHUNK):
                    unsent[sink] = data
                    unsent[sink] = data[sink.send(data) :]
                return
            except ssl.SSLWantReadError:
                awaited[remote] |= selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                awaited[remote] |= selectors.EVENT_WRITE
            except BlockingIOError:
                awaited[local] |= selectors.EVENT_WRITE if sink is local else selectors.EVENT_READ
        with selectors.DefaultSelector() as selector:
            for end, events in awaited.items():
                if events:
                    selector.register(end, events)
            # While the server takes nothing, libpq's hanging up would go unseen.
            if not selector.select(2 * timeout + 1 if unsent[remote] else None):
                return
