from tests.actions.conftest import broker, connect, dead_port, driver, wire  # noqa: F401
from tests.widget.methods.panels import panel  # noqa: F401
