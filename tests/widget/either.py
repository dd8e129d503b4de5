"""One way to set up the same flow on Bunqueue and on BullMQ."""

from contextlib import ExitStack

import pytest

import bqflow_widget as bq
from tests.support import bullmq, bunqueue
from tests.support.proxy import proxy_to


class _Either:
    """`broker` is writable, and reads through `link`, a proxy."""

    def __init__(self, driver, stack):
        self.driver, self._stack = driver, stack
        self.link = stack.enter_context(proxy_to(driver.server.port))
        self.broker = stack.enter_context(self._connect(writable=True, timeout=60))

    def add_plain(self, job_id, queue):
        self.add(self.node(job_id, queue=queue))

    def cut_link(self):
        self.link.on_request = lambda data: "drop"
        self.link.disconnect()

    def mend_link(self):
        self.link.on_request = lambda data: None


class Bunqueue(_Either):
    node = staticmethod(bunqueue.node)

    def _connect(self, **settings):
        return bq.connect(self.link.url, tcp=self.driver.tcp, **settings)

    def key(self, job_id, queue="q"):
        return job_id

    def add(self, flow):
        self.driver.push(flow)

    def add_numbered(self, number):
        self.add(self.node(str(number)))

    def take(self, queue="q"):
        self.driver.register_worker(queue)
        self.driver.pull(queue)

    def log(self, job_id, line):
        self.driver.send("AddLog", id=job_id, message=line)
        self.driver.send("Progress", id=job_id, progress=len(line))


class BullMQ(_Either):
    node = staticmethod(bullmq.node)

    def _connect(self, **settings):
        return bq.connect(f"redis://127.0.0.1:{self.link.port}", **settings)

    def key(self, job_id, queue="q"):
        return self.driver.key(job_id, queue)

    def add(self, flow):
        self.driver.add(flow)

    def add_numbered(self, number):
        """BullMQ refuses a number as a custom id, so the queue's counter gives it."""
        self.driver.redis.set(f"{self.driver.qualified()}:id", number - 1)
        self.driver.on_queue("q", "add", "job", {})

    def take(self, queue="q"):
        self.driver.take(queue)

    def log(self, job_id, line):
        self.driver.call(job_id, "log", line)
        self.driver.call(job_id, "updateProgress", len(line))


@pytest.fixture(params=[(Bunqueue, "latest_bunqueue"), (BullMQ, "bull6")], ids=["bunqueue", "bull"])
def either(request):
    kind, driver = request.param
    with ExitStack() as stack:
        yield kind(request.getfixturevalue(driver), stack)
