import threading

import pytest

from bqflow_widget.widget import early_verdict
from tests.support.bunqueue import eventually, node
from tests.support.proxy import proxy_to
from tests.widget.driving import send, stuck_order, view


@pytest.fixture
def held(latest_bunqueue, monkeypatch):
    """A proxy to a large flow, which holds its listings back until the event is set."""
    monkeypatch.setattr(early_verdict, "_MANY_JOBS", 50)
    latest_bunqueue.push(node("report", *[node(f"part-{n}", queue="parts") for n in range(60)]))
    latest_bunqueue.drain("parts", {"part-7": "ECONNRESET"})
    release = threading.Event()
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.on_request = lambda data: b"/parts/jobs/list" in data and not release.wait(60)
        yield proxy.url, release
        release.set()


def test_the_verdict_comes_before_the_graph(held, explore):
    url, release = held
    explorer = explore(url, "report")
    early = eventually(lambda: view(explorer).banner)
    assert (early["status"], view(explorer).graph) == ("stuck", None)
    assert "ECONNRESET" in early["headline"]
    release.set()
    assert early["hint"] == explorer.flow.why().hint != ""
    assert len(explorer.flow.jobs) == 61
    assert view(explorer).banner["headline"] == early["headline"]
    assert view(explorer).banner["counts"].startswith("59 done")


def test_it_goes_when_the_load_is_cancelled(held, explore):
    explorer = explore(held[0], "report")
    eventually(lambda: view(explorer).banner)
    send(explorer, "cancel")
    assert view(explorer).banner is None


def test_it_leaves_the_banner_to_the_flow_on_screen(held, explore, latest_bunqueue):
    stuck_order(latest_bunqueue)
    explorer = explore(held[0], "order")
    assert explorer.flow.root.id == "order"
    send(explorer, "open", text="report")
    eventually(lambda: "ECONNRESET" in view(explorer).work["label"])
    assert "card declined" in view(explorer).banner["headline"]
