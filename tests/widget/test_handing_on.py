"""What an explorer gives to the notebook, the clipboard and a front end with no forms."""

from unittest.mock import create_autospec

import bqflow_widget as bq
from bqflow_widget.widget import fallback
from bqflow_widget.widget.whole_flow.flow_writes import RepairWrite
from tests.support.bunqueue import node
from tests.support.flows import flow_of
from tests.widget.driving import send, stuck_order, view


def test_the_picture_is_drawn_again_when_another_job_holds_the_flow_up(explore, monkeypatch):
    def failing(key):
        states = {"P": "waiting-children", key: "failed"}
        return flow_of({"P": None, "a": "P", "b": "P"}, states=states)

    published = []
    monkeypatch.setattr(fallback, "_publish", lambda bundle, **_: published.append(bundle))
    explorer = explore(failing("a"))
    assert send(explorer, "picture") == []
    explorer._fallback.display()
    for key in "abb":
        explorer._session.update(failing(key))
    assert ["Retry b." in bundle["text/plain"] for bundle in published] == [False, True]
    assert send(explorer, "picture") == [{"picture": published[-1]}]


def test_markdown_lists_the_actions_on_this_flow_even_on_a_job_that_left(explore, latest_bunqueue):
    driver = latest_bunqueue
    driver.push(node("order", node("order-charge"), node("order-ship")))
    stuck_order(driver, "other")
    with bq.connect(driver.url, tcp=driver.tcp, writable=True) as broker:
        explorer = explore(broker, "order")
        assert "order-charge" in explorer.flow.jobs
        broker.job("other-charge").retry(confirm=True)
        broker.job("order-charge").remove_child_dependency(confirm=True)
        assert "order-charge" not in explorer.flow.jobs
        (text,) = [one["markdown"] for one in send(explorer, "markdown") if "markdown" in one]
    assert "on `order-charge`, done" in text
    assert "other-charge" not in text


def test_every_line_of_python_fits_the_method_that_it_calls(explore, latest_bunqueue, monkeypatch):
    monkeypatch.setattr("bqflow_widget.widget.explorer.in_marimo", lambda: True)
    stuck_order(latest_bunqueue)
    explorer = explore(latest_bunqueue.url, "order")
    broker = create_autospec(bq.Broker, instance=True)
    broker.job.return_value = job = create_autospec(bq.JobHandle, instance=True)
    assert explorer._display_() is explorer._view
    for key in explorer.flow.jobs:
        for tool in ("create", "operations"):
            explorer.selected, explorer.tool = key, tool
            for call in view(explorer).python["calls"]:
                exec(call["code"], {"broker": broker})
    assert "writable=True" in view(explorer).python["note"]
    job.update_data.assert_called()
    job.retry.assert_called_with(confirm=True)
    broker.add_chain.assert_called()
    broker.replay.assert_called()
    explorer._session.requested_write = RepairWrite(explorer.flow)
    assert "broker.repair(" in explorer.error
