import re
from pathlib import Path

import bqflow_widget as bq
from bqflow_widget.actions.catalog import ACTIONS

STATES = {
    "ready": "waiting",
    "delayed": "delayed",
    "blocked": "waiting-children",
    "active": "active",
    "completed": "completed",
    "failed": "failed",
}


def valid_in(broker, action):
    def handle(state):
        return broker.job(bq.Job(key="a", id="a", state=state, parent="P", children=("c",)))

    words = [word for word, state in STATES.items() if action in handle(state).valid_actions]
    return "any" if len(words) == len(STATES) else ", ".join(words)


def test_the_manuals_table_is_the_table_of_gates(dead_port):
    page = (Path(__file__).parents[2] / "docs" / "operating.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| ?(yes)? \| ([a-z, ]+) \| ([a-z, ]+) \|$", page, re.MULTILINE)
    brokers = [bq.connect(f"{scheme}://127.0.0.1:{dead_port}") for scheme in ("http", "redis")]
    assert rows == [
        (name, "yes" * action.needs_confirmation, *[valid_in(each, name) for each in brokers])
        for name, action in ACTIONS.items()
    ]
