"""The explorer on a broker that cannot be seen whole, and on a flow that loses jobs."""

from tests.support import bullmq
from tests.support.bunqueue import eventually
from tests.widget.driving import send, view


def test_the_flows_tab_says_how_many_flows_its_filter_could_not_judge(explore, bull6):
    bull6.add(*[bullmq.node(f"P{q}", bullmq.node("A", queue=q), queue=q) for q in "ab"])
    explorer = explore(bull6.connect(bull6.user()))
    assert eventually(lambda: view(explorer).flows)["notes"] == []
    send(explorer, "filter", field="status", value="stuck")
    shown = view(explorer).flows
    assert shown["summary"] == "0 of 2 flows match (incomplete)"
    assert shown["notes"][0].startswith("2 flows could not be judged")


def test_the_explorer_stays_with_the_flow_when_its_job_is_detached(explore, bull6):
    bull6.add(bullmq.node("P", bullmq.node("A"), bullmq.node("B"), queue="p"))
    bull6.drain(errors={"A": "boom"})
    broker = bull6.connect(writable=True)
    explorer = explore(broker, bull6.key("A"))
    assert explorer.flow.why().status == "stuck"
    broker.job(bull6.key("A")).remove_child_dependency(confirm=True)
    bull6.drain("p")
    explorer.refresh()
    eventually(lambda: explorer.flow.why().status == "done")
    assert set(explorer.flow.jobs) == {bull6.key("P", "p"), bull6.key("B")}


def test_live_changes_the_verdict_when_the_flow_is_deleted(explore, bull6):
    bull6.add(bullmq.node("P", bullmq.node("A")))
    explorer = explore(bull6.connect(), bull6.key("A"))
    assert explorer.flow.why().status == "stuck"
    send(explorer, "live", on=True)
    bull6.call("P", "remove")
    eventually(lambda: view(explorer).banner["status"] == "gone")
    assert explorer.flow.jobs[bull6.key("A")].state == "waiting"
