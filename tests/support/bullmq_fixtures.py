"""Fixtures of BullMQ on Redis, for the tests of every layer."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.bullmq import RUNTIMES, driven_bullmq


@pytest.fixture(scope="session")
def drivers():
    """A Redis and a Node process for each major version, started on first use."""
    with ExitStack() as stack:
        yield cache(lambda major: stack.enter_context(driven_bullmq(major=major)))


@pytest.fixture(params=list(RUNTIMES), ids="v{}".format)
def bull(request, drivers):
    """An empty Redis, with the official client of each major version."""
    yield drivers(request.param)
    drivers(request.param).reset()


@pytest.fixture
def bull6(drivers):
    """For tests that do not depend on the version."""
    yield drivers(6)
    drivers(6).reset()


@pytest.fixture
def bull5(drivers):
    yield drivers(5)
    drivers(5).reset()
