"""The explorer against real brokers, as Python and the front end's messages see it."""

import json

import pytest
import traitlets
from msgspec.structs import replace

import bqflow_widget as bq
from bqflow_widget.widget.graph_search import PAGE
from tests.support.bunqueue import chain, driven_bunqueue, eventually, node
from tests.support.proxy import proxy_to
from tests.support.shapes import report
from tests.widget.driving import port_of, section, send, stuck_order, view, widget_state


@pytest.fixture(scope="module")
def orders():
    with driven_bunqueue() as driver:
        stuck_order(driver, data={"cents": 8900})
        stuck_order(driver, "refund", "bank closed")
        driver.send("AddLog", id="order-ship", message="label printed")
        yield driver


def test_the_blocker_is_selected_whichever_job_was_pasted(explore, orders):
    explorer = explore(orders.url, ' "order-ship"\n')
    assert explorer.flow.root.key == "order"
    assert explorer.link == "root=order&node=order-charge&mode=explore"
    marks = {one["id"]: one["highlight"] for one in view(explorer).graph["nodes"]}
    assert marks == {"order": "", "order-ship": "asked for", "order-charge": "blocker"}
    assert "card declined" in view(explorer).banner["headline"]
    assert section(explorer, "Stack")["code"] == "Error: card declined"
    assert json.loads(section(explorer, "Data")["code"]) == {"cents": 8900}
    assert 3500 < view(explorer).banner["expiry"]["seconds"] <= 3600


def test_a_click_reaches_observers_and_fetches_logs_and_the_raw_record(explore, orders):
    explorer, seen = explore(orders.url, "order"), []
    assert explorer.flow
    explorer.observe(lambda change: seen.append((change.new, explorer.link)), "selected")
    send(explorer, "select", key="order-ship")
    assert seen == [("order-ship", "root=order&node=order-ship&mode=explore")]
    eventually(lambda: section(explorer, "Logs")["code"].endswith("label printed"))
    assert json.loads(section(explorer, "Raw JSON")["code"])["parentId"] == "order"
    assert json.loads(section(explorer, "Result")["code"]) == {"rows": 1}


def test_an_observer_may_read_the_flow_while_it_loads_and_may_fail(explore, orders):
    with proxy_to(port_of(orders)) as proxy:
        proxy.latency = 0.1
        explorer, seen = explore(proxy.url, "order"), []
        explorer.observe(lambda _: seen.append(explorer.flow), "tool")
        explorer.observe(lambda _: 1 / 0, "flow")
        explorer.tool = "timeline"
        assert seen == [None]
        assert explorer.link.endswith("mode=timeline")
        assert "ZeroDivisionError" in explorer.error
        assert view(explorer).banner["status"] == "stuck"


def test_two_explorers_can_be_linked(explore, orders):
    one, other = explore(orders.url, "order"), explore(orders.url, "order")
    traitlets.link((one, "selected"), (other, "selected"))
    send(other, "select", key="order")
    assert one.selected == view(one).selected == "order"


def test_back_and_forward_restore_root_node_and_mode(explore, orders):
    explorer = explore(orders.url, link="https://elsewhere.invalid/flows?root=order&node=nobody")
    links = [explorer.link]
    for command, fields in [
        ("select", {"key": "order-ship"}),
        ("tool", {"tool": "operations"}),
        ("open", {"text": "?root=refund&node=refund&mode=create"}),
    ]:
        send(explorer, command, **fields)
        links.append(explorer.link)
    assert links[0] == "root=order&node=order-charge&mode=explore"
    assert links[3] == "root=refund&node=refund&mode=create"
    for step, expected in [("back", [2, 1, 0, 0]), ("forward", [1, 2, 3, 3])]:
        for index in expected:
            send(explorer, step)
            assert explorer.link == links[index]
    explorer.back()
    explorer.selected = "order"
    assert (view(explorer).toolbar["can_back"], view(explorer).toolbar["can_forward"]) == (1, 0)


def test_an_id_that_cannot_be_sent_causes_no_request(explore, orders):
    with proxy_to(port_of(orders)) as proxy:
        explorer = explore(proxy.url, link="root=..%2Fqueues&node=x")
        assert explorer.flow is None
        assert view(explorer).work["error"] == explorer.error != ""
        assert proxy.requests == []


def test_recent_roots_are_kept_per_broker(explore, orders, latest_bunqueue):
    for job_id in ("order-ship", "refund", "order"):
        assert explore(orders.url, job_id).flow
    recent = view(explore(orders.url, link="mode=create")).toolbar["recent"]
    assert [one["root"] for one in recent] == ["order", "refund"]
    assert view(explore(latest_bunqueue.url, link="mode=create")).toolbar["recent"] == []


def test_a_spoilt_file_of_recent_roots_is_replaced(explore, orders, tmp_path):
    assert explore(orders.url, "order").flow
    (file,) = tmp_path.rglob("recent/*.json")
    file.write_bytes(b'[{"root": 1')
    assert explore(orders.url, "refund").flow
    assert json.loads(file.read_text()) == [{"root": "refund", "name": "refund"}]


def test_a_token_and_unselected_payloads_reach_no_trait_repr_or_file(explore, tmp_path):
    with (
        driven_bunqueue(token="s3cret") as driver,
        bq.connect(driver.url, token="s3cret") as broker,
    ):
        stuck_order(driver)
        explorer = explore(broker, "order")
        assert explorer.flow
        for tool in ("overview", "timeline", "create", "operations", "flows"):
            explorer.tool = tool
        eventually(lambda: view(explorer).flows and explorer._overview.found)
        saved = widget_state() + repr(explorer) + repr(explorer._repr_mimebundle_())
        assert "card declined" in saved
        assert "s3cret" not in saved
        assert "unselected-payload" not in saved
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
        assert view(explore(broker)).toolbar["recent"][0]["root"] == "order"
        assert view(explore(bq.connect(driver.url, token="other"))).toolbar["recent"] == []


def test_a_recording_needs_no_broker_and_says_when_it_was_made(explore):
    explorer = explore(bq.Flow(report(3, 3, "fetch-1-1")), "region-2")
    assert explorer.selected == "region-2"
    assert view(explorer).toolbar["recorded"] == "2026-03-01 12:00:00 UTC"
    assert [title for _, title in view(explorer).tabs] == ["Explore", "Timeline"]
    explorer.show("root=report&node=fetch-0-0&mode=create")
    assert (explorer.selected, explorer.tool) == ("fetch-0-0", "explore")
    explorer.show("elsewhere")
    assert "This recording has no job 'elsewhere'" in explorer.error
    bundle = explorer._repr_mimebundle_()
    assert bundle["text/plain"].startswith("STUCK")
    assert "data:image/svg+xml" in bundle["text/html"]


def test_a_key_that_is_not_valid_text_can_still_be_sent(explore):
    snapshot = report(1, 1, None)
    odd = replace(snapshot.jobs["report"], key="a\ud800", children=())
    parts = {"jobs": {odd.key: odd}, "root": odd.key, "start": odd.key}
    explorer = explore(bq.Flow(snapshot.model_copy(update=parts)))
    messages = [view(explorer).get_state(), send(explorer, "find", request="", text="", start=0)]
    assert b'"key": "a?"' in json.dumps(messages, ensure_ascii=False).encode()


def test_the_list_reaches_every_job_and_search_ranks_an_exact_id_first(explore):
    explorer = explore(bq.Flow(report(9, 20, "fetch-7-13")))

    def found(text, start=0, **scope):
        (reply,) = send(explorer, "find", request="r", text=text, start=start, **scope)
        return [row["key"] for row in reply["found"]["rows"]]

    everything = [key for start in range(0, 200, PAGE) for key in found("", start)]
    assert everything[0] == "fetch-7-13"
    assert sorted(everything) == sorted(explorer.flow.jobs)
    assert found(' "fetch-7-1" ')[:2] == ["fetch-7-1", "fetch-7-13"]
    assert found("econnreset") == found("FETCH failed") == ["fetch-7-13"]
    assert found('""') == found("(*") == []

    regions = next(one["id"] for one in view(explorer).graph["nodes"] if one["badge"] == "×8")
    assert found("", group=regions) == [f"region-{n}" for n in range(9) if n != 7]
    assert found("-13", group=regions) == [f"fetch-{n}-13" for n in range(9) if n != 7]


def test_no_result_reads_differently_from_a_null_one(explore, latest_bunqueue):
    latest_bunqueue.push(chain(node("a", removeOnComplete=True), node("b"), node("c")))
    latest_bunqueue.complete()
    latest_bunqueue.complete(result=None)
    explorer, hints = explore(latest_bunqueue.url, "c"), []
    for explorer.selected in "abc":
        hints.append(section(explorer, "Result")["hint"])
    assert hints == ["no longer stored", "null", "not finished"]


def test_the_flows_tab_groups_filters_pages_and_opens(explore, latest_bunqueue):
    for number in range(7):
        stuck_order(latest_bunqueue, f"order{number}", f"timed out after {number} s")
    stuck_order(latest_bunqueue, "refund", "bank closed")
    explorer = explore(latest_bunqueue.url, link="mode=flows")

    def listed():
        return [(len(one["rows"]), one["hidden"]) for one in view(explorer).flows["groups"]]

    assert explorer.tool == "flows"
    eventually(lambda: view(explorer).flows)
    assert listed() == [(5, 2), (1, 0)]
    send(explorer, "more_flows", group=0)
    assert listed() == [(7, 0), (1, 0)]
    for field, value, expected in [
        ("name", " REF", [(1, 0)]),
        ("queue", "order3-steps", [(1, 0)]),
        ("status", "done", []),
        ("age", "3600", []),
        ("age", "-3600", [(5, 2), (1, 0)]),
    ]:
        send(explorer, "filter", field=field, value=value)
        assert listed() == expected
        send(explorer, "filter", field=field, value="")
    assert "8 flows" in explorer._repr_mimebundle_()["text/plain"]
    send(explorer, "open_flow", root="refund")
    assert explorer.link == "root=refund&node=refund-charge&mode=explore"
    explorer.back()
    assert explorer.tool == "flows"


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([42], {}, "not int"),
        (["ftp://host", "a"], {}, "cannot begin with ftp"),
        (["localhost:1", ""], {}, "empty"),
        (["localhost:1", "a"], {"link": "root=a"}, "not both"),
        (["localhost:1"], {"link": "nothing"}, "names no job"),
        (["localhost:1", "a", 7], {}, "queue must be text"),
        (["localhost:1", "a"], {"max_jobs": 0}, "max_jobs must be"),
        (["localhost:1", "a"], {"height": 10}, "at least 240"),
        (["localhost:1", "a"], {"live": "yes"}, "True or False"),
        ([bq.Flow(report(1, 1, None))], {"live": True}, "cannot be live"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_widget(arguments, options, words):
    before = widget_state()
    with pytest.raises(bq.InvalidInput, match=words):
        bq.explore(*arguments, **options)
    assert widget_state() == before
