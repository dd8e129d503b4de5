import pytest
from hypothesis import settings

from bqflow_widget.demo.postgres import postgres_server
from tests.support.bunqueue import RUNTIMES, driven_bunqueue
from tests.support.postgres import brokers_on

pytest_plugins = ["tests.support.bullmq_fixtures", "tests.support.fast_tier"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """Keeps tests from the user's broker settings and recent roots."""
    for name in ("HISTORY", "NOTIFY", "URL", "TCP", "TOKEN", "CA", "CERT", "KEY", "KEY_PASSWORD"):
        monkeypatch.delenv(f"BQFLOW_{name}", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(params=list(RUNTIMES))
def bunqueue(request):
    """A new, empty broker of each supported version, at its default settings."""
    with driven_bunqueue(request.param) as driver:
        yield driver


@pytest.fixture
def latest_bunqueue():
    """For tests that do not depend on the broker's version."""
    with driven_bunqueue() as driver:
        yield driver


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server.url.replace("postgresql:", "postgres:")


@pytest.fixture
def postgres_pair(postgres):
    """Two brokers on one new PostgreSQL namespace."""
    with brokers_on(postgres) as pair:
        yield pair
