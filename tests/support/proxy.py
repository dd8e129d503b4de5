"""A loopback TCP proxy that spoils the network between a test and its own server."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress

LOOPBACK = "127.0.0.1"


class Proxy:
    """Set its attributes at any time.

    `latency`: seconds added to each round trip.
    `trickle`: seconds between single bytes of a reply.
    `on_request(data)` sees each chunk from a client, and may return a fault:
      "drop" closes without passing the chunk on; "lose-reply" passes it on, and closes when the
      reply begins; "cut-reply" closes after half of the reply's first chunk; "hang" passes it on
      and never answers; bytes are sent as the reply in the server's place.
    `requests` holds every chunk that clients sent.
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self.latency = 0
        self.trickle = 0
        self.on_request = lambda data: None
        self.requests = []
        self._sockets = set()
        self._threads = []
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self._spawn(self._accept)

    def fault_once(self, fault, when=b""):
        """Applies `fault` to the first request that holds the bytes `when`."""
        faults = [fault]
        self.on_request = lambda data: faults.pop() if faults and when in data else None

    def disconnect(self):
        _close(*list(self._sockets))

    def close(self):
        _close(self._listener)
        self._threads[0].join()
        self.disconnect()
        for thread in self._threads:
            thread.join()

    def _spawn(self, work, *arguments):
        thread = threading.Thread(target=work, args=arguments, name="proxy", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection((LOOPBACK, self.target_port))
            except OSError:
                _close(client)
                continue
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(end)
            faults, replies = [], queue.SimpleQueue()
            self._spawn(self._pass_requests, client, server, faults)
            self._spawn(self._gather_replies, server, replies)
            self._spawn(self._pass_replies, client, server, faults, replies)

    def _pass_requests(self, client, server, faults):
        with suppress(OSError):
            while data := client.recv(2**20):
                self.requests.append(data)
                fault = self.on_request(data)
                if fault == "drop":
                    break
                if isinstance(fault, bytes):
                    client.sendall(fault)
                    continue
                if fault:
                    faults.append(fault)
                server.sendall(data)
        _close(client, server)

    def _gather_replies(self, server, replies):
        with suppress(OSError):
            while data := server.recv(2**20):
                replies.put((time.monotonic() + self.latency, data))
        replies.put(None)

    def _pass_replies(self, client, server, faults, replies):
        with suppress(OSError):
            for due, data in iter(replies.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if "hang" in faults:
                    continue
                if faults:
                    client.sendall(data[: len(data) // 2] if faults[0] == "cut-reply" else b"")
                    break
                while self.trickle and data:
                    client.sendall(data[:1])
                    data = data[1:]
                    time.sleep(self.trickle)
                client.sendall(data)
        _close(client, server)
        self._sockets -= {client, server}


class RoundTrips:
    """Counts the round trips through some proxies, whatever the time that they take.

    Requests are held until no other has come for a moment, and then released together. So
    requests that did not wait for each other count once.
    """

    QUIET_SECONDS = 0.04

    def __init__(self, *proxies):
        self.count = 0
        self._turn = threading.Condition()
        self._asked_at = 0
        for proxy in proxies:
            proxy.on_request = self._hold

    def during(self, work):
        before = self.count
        work()
        return self.count - before

    def _hold(self, data):
        with self._turn:
            self._asked_at, turn = time.monotonic(), self.count
            while self.count == turn:
                if (left := self._asked_at + self.QUIET_SECONDS - time.monotonic()) > 0:
                    self._turn.wait(left)
                else:
                    self.count += 1
                    self._turn.notify_all()


def _close(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()


def http_reply(status, body, content_type="application/json"):
    """Bytes for `on_request` to answer with."""
    body = body.encode() if isinstance(body, str) else body
    head = f"HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


@contextmanager
def proxy_to(port):
    proxy = Proxy(port)
    try:
        yield proxy
    finally:
        proxy.close()
