"""Fixtures of BullMQ, for the tests of every layer."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.bullmq import EARLY_5, MIDDLE_5, RUNTIMES, driven_bullmq
from tests.support.bullmq_postgres import driven_postgres

POSTGRES = "postgres"


@pytest.fixture(scope="session")
def drivers():
    """A server and a Node process for each major version on Redis, and for PostgreSQL."""

    def start(kind):
        return driven_postgres() if kind == POSTGRES else driven_bullmq(major=kind)

    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(start(kind)))


def _each_of(*kinds):
    @pytest.fixture(params=kinds, ids=lambda kind: kind if kind == POSTGRES else f"v{kind}")
    def fixture(request, drivers):
        yield drivers(request.param)
        drivers(request.param).reset()

    return fixture


bull = _each_of(*RUNTIMES, POSTGRES)
"""An empty broker, with the official client: each major version on Redis, and PostgreSQL."""
latest_bull = _each_of(6, POSTGRES)
"""For tests that depend on the storage, but not on the version."""
redis_bull = _each_of(*RUNTIMES)
"""For tests that are about Redis itself."""
old_bull = _each_of(EARLY_5, MIDDLE_5)
"""Redis, with each of the old clients."""


@pytest.fixture
def postgres_bull(drivers):
    yield drivers(POSTGRES)
    drivers(POSTGRES).reset()


@pytest.fixture
def bull6(drivers):
    """Redis, for tests that do not depend on the version."""
    yield drivers(6)
    drivers(6).reset()


@pytest.fixture
def bull5(drivers):
    yield drivers(5)
    drivers(5).reset()
