import socket
from contextlib import ExitStack

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import RUNTIMES, driven_bunqueue
from tests.support.proxy import proxy_to


@pytest.fixture(scope="session")
def dead_port():
    """A port that is ours, and refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def connect():
    """Makes writable connections to a driver's broker, and closes them afterwards."""
    with ExitStack() as stack:

        def connected(driver, **settings):
            settings = {"url": driver.url, "tcp": driver.tcp, "writable": True, **settings}
            return stack.enter_context(bq.connect(**settings))

        yield connected


@pytest.fixture(params=[*RUNTIMES, "postgres"])
def deployment(request, connect):
    """A driver and a connection. On PostgreSQL, its two ports belong to different brokers."""
    if request.param == "postgres":
        first, second = request.getfixturevalue("postgres_pair")
        yield first, connect(second, tcp=first.tcp)
    else:
        with driven_bunqueue(request.param) as driver:
            yield driver, connect(driver)


@pytest.fixture
def driver(latest_bunqueue):
    return latest_bunqueue


@pytest.fixture
def broker(driver, connect):
    return connect(driver)


@pytest.fixture
def wire(driver):
    """A proxy in front of the TCP port."""
    with proxy_to(driver.tcp) as proxy:
        yield proxy
