"""One way to set up and work on flows, on every broker."""

from contextlib import ExitStack

import pytest

import bqflow_widget as bq
from tests.support import bullmq, bunqueue
from tests.support.proxy import proxy_to


class _Site:
    """`broker` is writable. `wired()` gives another, whose writes go through a proxy."""

    def __init__(self, driver, stack):
        self.driver, self._stack = driver, stack
        self.broker = self.connect()

    def proxy(self, port):
        return self._stack.enter_context(proxy_to(port))

    def ids(self, keys):
        return [key.rpartition(":")[2] for key in keys]

    def work_until(self, is_over, queues, errors=None):
        """Gives the ids of the jobs that workers took meanwhile."""
        taken = []

        def worked():
            for queue in queues:
                taken.extend(self.driver.drain(queue, errors or {}))
            return is_over()

        bunqueue.eventually(worked, 60)
        return taken


class Bunqueue(_Site):
    node = staticmethod(bunqueue.node)
    RETRY = b"RetryDlq"

    def connect(self, **settings):
        given = {"url": self.driver.url, "tcp": self.driver.tcp, "writable": True} | settings
        return self._stack.enter_context(bq.connect(**given))

    def wired(self):
        wire = self.proxy(self.driver.tcp)
        return wire, self.connect(tcp=wire.port)

    def key(self, job_id, queue="q"):
        return job_id

    def add(self, *flows):
        self.driver.push(*flows)

    def state(self, job_id, queue="q"):
        state = self.driver.state(job_id)
        return None if state == "unknown" else state

    def take(self, queue="q"):
        self.driver.pull(queue)


class BullMQ(_Site):
    node = staticmethod(bullmq.node)
    RETRY = b"reprocessJob"

    def connect(self, **settings):
        return self.driver.connect(**{"writable": True} | settings)

    def wired(self):
        port = self.driver.server.port
        wire = self.proxy(port)
        return wire, self.connect(url=self.driver.url.replace(f":{port}", f":{wire.port}"))

    def key(self, job_id, queue="q"):
        return self.driver.key(job_id, queue)

    def add(self, *flows):
        self.driver.add(*flows)

    def state(self, job_id, queue="q"):
        state = self.driver.state(job_id, queue)
        return None if state == "unknown" else state

    def take(self, queue="q"):
        self.driver.take(queue)


class BullMQOnPostgres(BullMQ):
    RETRY = b"reprocess_job"


def _site(kind, driver):
    with ExitStack() as stack:
        yield kind(driver, stack)


@pytest.fixture
def bunqueue_site(latest_bunqueue):
    yield from _site(Bunqueue, latest_bunqueue)


@pytest.fixture
def bull_site(bull6):
    yield from _site(BullMQ, bull6)


_FIXTURES = {"bunqueue": "bunqueue_site", "bullmq": "bull_site"}
_KINDS = [*_FIXTURES, "bullmq-postgres"]


def _shared_site(request):
    if request.param in _FIXTURES:
        yield request.getfixturevalue(_FIXTURES[request.param])
    else:
        yield from _site(BullMQOnPostgres, request.getfixturevalue("postgres_bull"))


site = pytest.fixture(_shared_site, params=_KINDS, name="site")


@pytest.fixture(params=["bunqueue-2.8", "bunqueue-postgres", "bullmq-5", *_KINDS])
def every_site(request):
    match request.param:
        case "bunqueue-2.8":
            with bunqueue.driven_bunqueue("2.8.59") as driver:
                yield from _site(Bunqueue, driver)
        case "bunqueue-postgres":
            yield from _site(Bunqueue, request.getfixturevalue("postgres_pair")[0])
        case "bullmq-5":
            yield from _site(BullMQ, request.getfixturevalue("bull5"))
        case _:
            yield from _shared_site(request)
