"""A server that never stops sending is refused, in a process that could not hold its reply."""

import socket
import subprocess
import sys
import threading
import zlib
from contextlib import suppress

import pytest

READER = """
import resource, sys
import bqflow_widget as bq
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
try:
    bq.connect(sys.argv[1], timeout=120).flow("bull:q:1")
except bq.BqflowError as error:
    print(error)
"""
BLOCK = b"x" * 2**20


def plain():
    yield b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n"
    while True:
        yield BLOCK


def compressed():
    yield b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
    packer = zlib.compressobj(wbits=31)
    while True:
        yield packer.compress(BLOCK * 16) + packer.flush(zlib.Z_SYNC_FLUSH)


def redis_string():
    yield b"$99999999999\r\n"
    while True:
        yield BLOCK


@pytest.mark.parametrize(
    ("scheme", "reply", "limit"),
    [("http", plain, "64 MiB"), ("http", compressed, "64 MiB"), ("redis", redis_string, "256 MiB")],
)
def test_an_endless_reply_is_refused_under_a_memory_cap(scheme, reply, limit):
    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(2**16)
            for chunk in reply():
                client.sendall(chunk)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        run = subprocess.run([sys.executable, "-c", READER, url], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert limit in run.stdout
