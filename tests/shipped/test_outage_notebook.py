"""The outage notebook repairs the demo's outage on each broker, and can be run again."""

import nbformat
import pytest

from bqflow_widget.demo import workspace
from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.commands import execute


@pytest.mark.parametrize("start", [bunqueue_demo, bullmq_demo], ids=["bunqueue", "bullmq"])
def test_it_renews_every_subscription_once(start, tmp_path):
    path = workspace.prepare(tmp_path) / "outage.ipynb"
    with start() as demo:
        first, second = [
            execute(nbformat.read(path, as_version=4), tmp_path, demo.environment) for _ in range(2)
        ]
    assert "Repair 194 jobs in 97 flows" in first
    assert "194 succeeded. 97 of 97 flows finished." in first
    assert "Nothing to repair" in second
    for shown in (first, second):
        assert "100 subscriptions are renewed." in shown
        assert "stuck → done" in shown
