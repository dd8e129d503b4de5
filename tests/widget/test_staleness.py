"""What is on screen is true now, or says that it is not."""

from bqflow_widget.widget import inspector
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.proxy import proxy_to
from tests.widget.driving import port_of, section, send, view


def banner(explorer):
    return view(explorer).banner


def test_an_outage_greys_the_verdict_and_its_error_ends_with_it(explore, latest_bunqueue):
    latest_bunqueue.push(node("top", node("leaf")))
    with proxy_to(port_of(latest_bunqueue)) as proxy:
        explorer = explore(proxy.url, "top", live=True)
        eventually(lambda: view(explorer).live["connection"] == "connected")
        proxy.on_request = lambda data: "drop"
        proxy.disconnect()
        eventually(lambda: banner(explorer)["outdated"])
        assert banner(explorer)["tone"] == "grey"
        for fail in (explorer.refresh, lambda: explorer.show("another")):
            proxy.on_request = lambda data: "drop"
            proxy.disconnect()
            fail()
            assert explorer.error
            eventually(lambda: banner(explorer)["outdated"])
            proxy.on_request = lambda data: None
            eventually(lambda: not banner(explorer)["outdated"], 60)
            assert (explorer.error, view(explorer).work["error"]) == ("", "")
            assert banner(explorer)["tone"] == "red"


def test_a_broker_that_comes_back_empty_gives_no_new_reading(either, explore):
    either.add(either.node("top", either.node("leaf"), queue="tops"))
    either.take()
    with driven_bunqueue() as empty:
        url = either.broker.address if either.broker.kind == "BullMQ" else either.link.url
        explorer = explore(url, either.key("top", "tops"), live=True)
        eventually(lambda: view(explorer).live["connection"] == "connected")
        assert banner(explorer)["status"] == "running"
        either.cut_link()
        eventually(lambda: banner(explorer)["outdated"])
        read_at = view(explorer).live["checked_at"]
        if either.broker.kind == "BullMQ":
            either.driver.redis.flushall()
        else:
            either.link.target_port = port_of(empty)
        either.mend_link()
        eventually(lambda: banner(explorer)["status"] == "gone", 60)
        assert view(explorer).live["checked_at"] == read_at
        assert (view(explorer).live["rate"], banner(explorer)["expiry"]) == ("", None)


def test_a_flow_that_was_removed_says_so_once(either, explore):
    either.add(either.node("solo"))
    explorer = explore(either.broker, either.key("solo"))
    either.broker.job(explorer.flow.root).remove(confirm=True)
    explorer._session.loader.refresh_and_follow()
    assert explorer.error == banner(explorer)["outdated"] == "This flow is no longer on the broker."
    assert (banner(explorer)["status"], view(explorer).work["error"]) == ("gone", "")
    assert not explorer.live


def test_a_flow_that_was_removed_gets_no_advice(either, explore):
    either.add(either.node("solo"))
    explorer = explore(either.broker, either.key("solo"))
    assert eventually(lambda: view(explorer).inspector)["advice"]
    either.broker.job(explorer.flow.root).remove(confirm=True)
    explorer._session.loader.refresh_and_follow()
    assert "no longer" in explorer.error
    assert view(explorer).inspector["advice"] is None


def test_the_log_of_a_running_job_follows(either, explore, monkeypatch):
    monkeypatch.setattr(inspector, "LOG_SECONDS", 0)
    either.add(either.node("top", either.node("leaf"), queue="tops"))
    either.take()
    explorer = explore(either.broker, either.key("leaf"), live=True)
    assert explorer.selected == either.key("leaf")
    eventually(lambda: section(explorer, "Raw JSON")["hint"] == "")
    for line in ("page 1", "page 1 and 2"):
        either.log("leaf", line)
        eventually(lambda line=line: section(explorer, "Logs")["code"].endswith(line))


def test_a_link_to_a_job_that_is_not_in_the_flow_says_so(either, explore):
    either.add(either.node("top", either.node("a"), either.node("b"), queue="tops"))
    root = either.key("top", "tops")
    for source in (either.broker, either.broker.flow(root)):
        explorer = explore(source, link=f"root={root}&node=b")
        assert (explorer.selected, explorer.error) == (either.key("b"), "")
        send(explorer, "open", text=f"root={root}&node=nobody")
        assert "This flow has no job 'nobody'" in explorer.error


def test_the_screen_names_the_cause_and_a_tolerated_failure(either, explore):
    children = [
        either.node("bad", queue="bad", ignoreDependencyOnFailure=True),
        either.node("idle", queue="idle"),
    ]
    either.add(either.node("top", *children))
    either.driver.drain("bad", {"bad": "boom"})
    explorer = explore(either.broker, either.key("top"))
    assert explorer.selected == either.key("idle", "idle")
    assert banner(explorer)["blockers"][0]["code"] == "no-worker"
    assert "1 failure tolerated: " in banner(explorer)["counts"]
    marks = {one["title"]: one["highlight"] for one in view(explorer).graph["nodes"]}
    assert marks == {"top": "", "bad": "tolerated", "idle": "blocker"}
    explorer.selected = either.key("bad", "bad")
    assert "ignoreDependencyOnFailure" in view(explorer).inspector["why"]["cause"]


def test_a_blocked_job_is_called_blocked_everywhere(either, explore):
    either.add(either.node("top", either.node("leaf")))
    explorer = explore(either.broker.flow(either.key("top")))
    explorer.selected, explorer.tool = either.key("top"), "timeline"
    shown = view(explorer).get_state()
    shown["inspector"]["sections"].pop()  # The raw record is the broker's own.
    assert shown["inspector"]["state"] == "‖ blocked"
    assert "waiting-children" not in str(shown)


def test_writes_from_a_cell_are_shown_if_they_touch_the_flow(either, explore):
    for name in ("P", "other"):
        either.add(either.node(name, either.node(f"{name}-kid", delay=60_000)))
    explorer, kid = explore(either.broker, either.key("P")), either.key("P-kid")
    before = explorer.flow
    either.broker.job(either.key("other-kid")).promote()
    assert explorer.flow is before
    either.broker.job(kid).promote()
    assert explorer.flow.jobs[kid].state == "waiting"
