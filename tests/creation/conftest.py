import uuid

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.process import free_ports
from tests.creation.inputs import writable
from tests.support.bunqueue import RUNTIMES, driven_bunqueue


@pytest.fixture(params=[*RUNTIMES, "postgres"])
def bunqueue(request):
    """Both versions in memory, and the newer one on PostgreSQL."""
    settings = {"version": request.param}
    if request.param == "postgres":
        url, namespace = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
        settings = {"env": {"BUNQUEUE_POSTGRES_URL": url, "BUNQUEUE_POSTGRES_NAMESPACE": namespace}}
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
