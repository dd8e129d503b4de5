"""The explorer on a history: alone, behind a broker, and in real JupyterLab."""

import shutil

import pytest
from playwright.sync_api import expect

import bqflow_widget as bq
from bqflow_widget.demo.process import free_ports
from bqflow_widget.demo.workspace import shipped_notebooks
from tests.histories.conftest import app, on_bull, on_bull_postgres, on_bunqueue  # noqa: F401
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.widget.driving import send, view, widget_state
from tests.widget.looking import IMPORT, assert_contrast

RETRY_BUTTON = '"description": "Retry charge'


@pytest.fixture
def demo_history(tmp_path):
    return bq.history(shutil.copy(shipped_notebooks() / "recorded/history.db", tmp_path))


def test_the_demo_has_one_slow_run_and_one_that_vanished(demo_history):
    assert demo_history.compare("catalogue-10").slower[0].name == "fetch-prices"
    assert [(f.root, f.vanished) for f in demo_history.flows("stuck")] == [("catalogue-12", True)]
    assert any(flow.why().eta for flow in demo_history.versions("catalogue-11"))


def test_the_demo_has_runs_named_after_customers_and_one_that_backed_off(explore, demo_history):
    worst = demo_history.compare("sync-umbrella-us").slower[0]
    assert (worst.name, worst.phase, worst.runs) == ("pull:*", "retries", 5)
    explorer = explore(demo_history, "sync-umbrella-us")
    explorer.tool = "timeline"
    runs = eventually(lambda: view(explorer).runs)
    assert (len(runs["bars"]), runs["is_slower"]) == (6, True)
    assert "backoff" in runs["summary"]


def test_a_history_alone_lists_opens_and_steps(explore, demo_history):
    explorer = explore(demo_history)
    shown = view(explorer)
    assert [tool for tool, _ in shown.tabs] == ["explore", "timeline", "flows"]
    send(
        explorer, "open_flow", root=eventually(lambda: shown.flows)["groups"][0]["rows"][0]["root"]
    )
    assert (explorer.flow.why().status, explorer.selected) == ("stuck", "merge-feeds-12")
    assert (shown.flows["groups"][0]["can_repair"], shown.banner["hint"]) == (False, "")
    places = [(node["id"], node["x"], node["y"]) for node in shown.graph["nodes"]]
    for place, flow in enumerate(demo_history.versions("catalogue-12")):
        send(explorer, "version", index=place)
        assert (explorer.flow.why(), shown.versions["index"]) == (flow.why(), place)
        assert [(node["id"], node["x"], node["y"]) for node in shown.graph["nodes"]] == places
    assert shown.versions["markers"][-1]["status"] == "deleted"
    explorer.show("catalogue-1")
    assert explorer.flow.root.id == "catalogue-1"
    explorer.back()
    assert explorer.flow.root.id == "catalogue-12"


def test_an_id_that_the_history_lacks_is_an_error(explore, demo_history):
    explorer = explore(demo_history)
    send(explorer, "open", text="nothing")
    assert "The history has no job 'nothing'" in explorer.error
    assert "history.flows()" not in explorer.error


def test_the_history_answers_for_what_the_broker_has_lost(explore, app, tmp_path):  # noqa: F811
    broker = app.connect(history=tmp_path / "flows.db")
    app.stuck_orders([1])
    broker.history.capture(broker)
    app.wipe("q", "pay")
    app.stuck_orders([2])
    broker.history.capture(broker)
    explorer = explore(broker, "charge-1", live=True)
    shown = view(explorer)
    assert explorer.flow.why().status == shown.banner["status"] == "stuck"
    assert "from the history" in shown.banner["outdated"]
    assert RETRY_BUTTON not in widget_state()

    explorer.tool = "timeline"
    old, new = eventually(lambda: shown.runs)["bars"]
    assert (old["is_open"], new["is_open"]) == (True, False)
    send(explorer, "open_run", run=new["run"])
    assert explorer.flow.root.id == "order-2"
    assert (shown.banner["outdated"], shown.versions) == ("", None)
    assert RETRY_BUTTON in widget_state()


def test_the_slider_the_runs_and_the_usual_times_in_a_browser(jupyter, demo_history):
    source = f"{IMPORT}\nbq.explore(bq.history({demo_history.location!r}), 'catalogue-12')"
    with jupyter.notebook(source, size=(1280, 900)) as notebook:
        explorer = notebook.explorer
        verdict = explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("no column 'currency'")
        assert_contrast(explorer)
        slider = explorer.get_by_role("slider", name="Version")
        slider.press("Home")
        expect(verdict).to_contain_text("earlier runs")
        slider.press("End")
        expect(verdict).to_contain_text("gone from the broker")
        expect(verdict.locator(".bqf-expiry")).to_be_hidden()
        expect(verdict.locator(".bqf-causes")).to_be_hidden()

        explorer.get_by_role("tab", name="Timeline").click()
        runs = explorer.get_by_role("group", name="Recent runs")
        runs.get_by_role("button", name="catalogue-10").click()
        expect(runs).to_contain_text("fetch-prices ran")
        slow = explorer.locator(".bqt-row", has_text="fetch-prices")
        mark, bar = (slow.locator(f"[data-kind={kind}]") for kind in ("usual", "running"))
        mark.hover()  # Fails if the bar covers the mark.
        place, run = mark.bounding_box(), bar.bounding_box()
        assert 0.1 < (place["x"] - run["x"]) / run["width"] < 0.3


def test_the_history_answers_until_the_broker_is_back(explore, tmp_path):
    ports = free_ports(2)
    with bq.connect(f"http://127.0.0.1:{ports[0]}", history=tmp_path / "flows.db") as broker:
        with driven_bunqueue(ports=ports) as driver:
            driver.push(node("P", node("A")))
            broker.history.capture(broker)
            driver.fail(error="card declined")
            broker.history.capture(broker)
        explorer = explore(broker, "A")
        shown = view(explorer)
        assert (explorer.error, "card declined" in explorer.flow.why().headline) == ("", True)
        marked = shown.banner["outdated"]
        assert ("did not answer" in marked, "from the history" in marked) == (True, True)
        assert "no longer has" not in widget_state()
        send(explorer, "version", index=0)
        assert (explorer.flow.jobs["A"].state, shown.banner["outdated"]) == ("waiting", marked)
        with driven_bunqueue(ports=ports) as driver:
            driver.push(node("P", node("B")))
            explorer.refresh()
            assert (set(explorer.flow.jobs), shown.banner["outdated"]) == ({"P", "B"}, "")
