"""The least that reading the 10,000-job flow can cost: bare loops that fetch and decode its jobs.

They are told where the jobs are, follow no links and give no verdict. They decode as bqflow does:
with msgspec, and Bunqueue's listings straight into structs.
"""

import gc
import socket
from collections.abc import Callable

import hiredis
import httpx
import msgspec
import psycopg
from psycopg.types.json import set_json_loads

from benchmarks.measuring import timed
from bqflow_widget.brokers.bunqueue.frames import HEADER, encode
from bqflow_widget.brokers.bunqueue.job_fields import Page

_PLACES = [
    ("reports", "waiting-children"),
    ("regions", "waiting-children"),
    ("regions", "completed"),
    ("fetch", "failed"),
    ("fetch", "completed"),
]
_PAGE = 2000


def _seconds(fetch: Callable[[], list]) -> float:
    """With the collector off, which a library could not allow itself."""
    jobs = []
    gc.disable()
    try:
        seconds = timed(lambda: jobs.extend(fetch()))
    finally:
        gc.enable()
    assert len(jobs) == 10_000
    return seconds


def _listed(page_of: Callable[..., list]) -> list:
    jobs = []
    for queue, state in _PLACES:
        for offset in range(0, 10_000, _PAGE):
            jobs += (page := page_of(queue, state=state, offset=offset, limit=_PAGE))
            if len(page) < _PAGE:
                break
    return jobs


def over_http(url: str) -> float:
    pages = msgspec.json.Decoder(Page)
    with httpx.Client(base_url=url) as client:

        def page_of(queue, **params):
            reply = client.get(f"/queues/{queue}/jobs/list", params=params)
            return pages.decode(reply.content).jobs

        return _seconds(lambda: _listed(page_of))


def over_tcp(port: int) -> float:
    pages = msgspec.msgpack.Decoder(Page)
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as replies:

        def page_of(queue, **params):
            link.sendall(encode({"cmd": "GetJobs", "queue": queue, **params}))
            (size,) = HEADER.unpack(replies.read(HEADER.size))
            return pages.decode(replies.read(size)).jobs

        return _seconds(lambda: _listed(page_of))


def on_postgres(link: psycopg.Connection) -> float:
    """One SELECT of the whole table, which holds nothing else. It does not read the links."""
    set_json_loads(msgspec.json.decode, link)
    return _seconds(lambda: link.execute("SELECT * FROM bullmq.job").fetchall())


def on_redis(port: int, keys: list[str]) -> float:
    """One pipeline of HGETALL. It does not learn the jobs' states, which no hash holds."""

    def fetch():
        link.sendall(b"".join(hiredis.pack_command(("HGETALL", key)) for key in keys))
        parser, jobs = hiredis.Reader(encoding="utf-8"), []
        while len(jobs) < len(keys):
            parser.feed(link.recv(2**16))
            while (flat := parser.gets()) is not False:
                jobs.append(job := dict(zip(flat[::2], flat[1::2], strict=True)))
                for field in job.keys() & {"data", "opts", "returnvalue"}:
                    job[field] = msgspec.json.decode(job[field])
        return jobs

    with socket.create_connection(("127.0.0.1", port)) as link:
        return _seconds(fetch)
