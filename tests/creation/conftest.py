import pytest

import bqflow_widget as bq
from bqflow_widget.demo.process import free_ports
from tests.creation.inputs import writable
from tests.support.bunqueue import RUNTIMES, driven_bunqueue
from tests.support.postgres import new_namespace


@pytest.fixture(params=[*RUNTIMES, "postgres"])
def bunqueue(request):
    """Both versions in memory, and the newer one on PostgreSQL."""
    settings = {"version": request.param}
    if request.param == "postgres":
        settings = {"env": new_namespace(request.getfixturevalue("postgres"))}
    with driven_bunqueue(**settings) as driver:
        yield driver


@pytest.fixture
def broker(bunqueue):
    with writable(bunqueue) as connection:
        yield connection


@pytest.fixture
def latest(latest_bunqueue):
    with writable(latest_bunqueue) as connection:
        yield connection


@pytest.fixture(scope="module")
def offline():
    """Nothing listens, so any request would raise BrokerUnavailable."""
    http, tcp = free_ports(2)
    with bq.connect(f"http://127.0.0.1:{http}", tcp=tcp, writable=True) as connection:
        yield connection
