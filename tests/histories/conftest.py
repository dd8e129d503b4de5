import json
import threading
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg
import pytest

import bqflow_widget as bq
from bqflow_widget.api.history import queries_of
from tests.support import bullmq, bunqueue
from tests.support.services import mock_services


class OnBunqueue:
    """The same few moves on either broker."""

    node = staticmethod(bunqueue.node)

    def __init__(self, driver, stack):
        self.driver, self._stack = driver, stack
        self.broker = self.connect()

    def connect(self, **options):
        return self._stack.enter_context(bq.connect(self.driver.url, **options))

    def add(self, *flows):
        self.driver.push(*flows)

    def drain(self, queue="q", errors=None):
        self.driver.drain(queue, errors)

    def finish(self, queue="q"):
        self.driver.complete(queue)

    def serve(self, queue="q"):
        self.driver.register_worker(queue)

    def take(self, queue="q"):
        self.serve(queue)
        self.driver.pull(queue)

    def retry(self, job_id, queue="q"):
        self.driver.send("MoveToWait", id=job_id)

    def wipe(self, *queues):
        for queue in queues:
            self.driver.send("Obliterate", queue=queue)

    def order(self, number, **options):
        charge = self.node(f"charge-{number}", queue="pay", name="charge", **options)
        return self.node(f"order-{number}", charge, name="order", **options)

    def stuck_orders(self, numbers, **options):
        self.add(*[self.order(number, **options) for number in numbers])
        self.drain("pay", {f"charge-{n}": f"card declined for order {n}" for n in numbers})


class OnBullMQ(OnBunqueue):
    node = staticmethod(bullmq.node)

    def connect(self, **options):
        return self.driver.connect(**options)

    def add(self, *flows):
        self.driver.add(*flows)

    def finish(self, queue="q"):
        self.driver.drain(queue, most=1)

    def serve(self, queue="q"):
        self.driver.idle_worker(queue)

    def take(self, queue="q"):
        self.driver.take(queue)

    def retry(self, job_id, queue="q"):
        self.driver.call(job_id, "retry", queue=queue)

    def wipe(self, *queues):
        for queue in reversed(queues):  # A blocked parent outlives its queue.
            self.driver.on_queue(queue, "obliterate", {"force": True})


@pytest.fixture
def on_bull(bull6):
    return OnBullMQ(bull6, None)


@pytest.fixture
def on_bunqueue(latest_bunqueue):
    with ExitStack() as stack:
        yield OnBunqueue(latest_bunqueue, stack)


@pytest.fixture
def on_bunqueue_postgres(postgres_pair):
    with ExitStack() as stack:
        yield OnBunqueue(postgres_pair[0], stack)


@pytest.fixture
def on_bull_postgres(postgres_bull, monkeypatch):
    monkeypatch.setenv("PGUSER", "bqflow")  # An address holds no role.
    return OnBullMQ(postgres_bull, None)


@pytest.fixture(params=["on_bunqueue", "on_bull", "on_bull_postgres"])
def app(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def history(tmp_path):
    started = bq.history(tmp_path / "flows.db")
    queries_of(started).database.start()
    return started


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Of an empty history, on each kind of database."""
    if request.param == "sqlite":
        return str(tmp_path / "flows.db")
    url, name = request.getfixturevalue("postgres"), f"history_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


@pytest.fixture
def receiver():
    """A webhook on loopback. It answers with `status`, and keeps what it accepted."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            (server.messages if status == 200 else server.refused).append(json.loads(body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.messages, server.refused = 200, [], []
        server.url = f"json://hook:s3cret@127.0.0.1:{server.server_port}/t0ken"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def services(monkeypatch):
    with mock_services(monkeypatch) as server:
        yield server
