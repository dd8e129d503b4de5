from tests.actions.conftest import broker, connect, dead_port, driver, wire  # noqa: F401
