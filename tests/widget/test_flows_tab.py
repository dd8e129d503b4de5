"""The Flows tab over time."""

from bqflow_widget.widget import scanning
from tests.support.bunqueue import eventually
from tests.widget.driving import send, view


def roots(explorer):
    assert explorer._flows.scanner.wait(60)
    return [row["name"] for group in view(explorer).flows["groups"] for row in group["rows"]]


def add(either, name):
    either.add(either.node(name, either.node(f"{name}-kid", queue=f"{name}s")))


def test_it_is_scanned_again_when_old_or_after_a_write(either, explore, monkeypatch):
    add(either, "first")
    explorer = explore(either.broker, link="mode=flows")
    assert roots(explorer) == ["first"]
    add(either, "second")
    send(explorer, "rescan")
    assert roots(explorer) == ["first"]

    monkeypatch.setattr(scanning, "RESCAN_SECONDS", 0)
    monkeypatch.setattr(scanning, "_REST_PER_SCAN", 0)
    either.broker.job(either.key("first")).log("a write")
    explorer.tool = "explore"
    explorer.tool = "flows"
    assert sorted(roots(explorer)) == ["first", "second"]
    add(either, "third")
    send(explorer, "rescan")
    assert len(roots(explorer)) == 3


def test_filters_find_failures_and_outlive_their_queue(either, explore):
    for name in ("bad", "idle"):
        add(either, name)
    either.driver.drain("bads", {"bad-kid": "boom"})
    explorer = explore(either.broker, link="mode=flows")
    send(explorer, "filter", field="status", value="failed")
    assert roots(explorer) == ["bad"]
    assert view(explorer).flows["groups"][0]["title"].endswith("boom")
    send(explorer, "filter", field="queue", value="since-gone")
    assert (roots(explorer), "since-gone" in view(explorer).flows["queues"]) == ([], True)
    send(explorer, "clear_filters")
    assert len(roots(explorer)) == 2


def test_a_cancelled_first_scan_says_so_and_stays_cancelled(either, explore):
    either.link.on_request = lambda data: "hang"
    explorer = explore(either.broker, link="mode=flows")
    eventually(lambda: either.link.requests)
    send(explorer, "cancel_scan")
    send(explorer, "rescan")
    assert view(explorer).scan["label"] == ""
    assert "cancelled" in view(explorer).scan["error"]
