"""The explorer on a broker that cannot be seen whole, and on a flow that loses jobs."""

from playwright.sync_api import expect

from tests.support import bullmq
from tests.support.bunqueue import eventually
from tests.widget.driving import send, view
from tests.widget.looking import IMPORT


def test_the_flows_tab_says_how_many_flows_its_filter_could_not_judge(explore, bull6):
    bull6.add(*[bullmq.node(f"P{q}", bullmq.node("A", queue=q), queue=q) for q in "ab"])
    explorer = explore(bull6.connect(bull6.user()), link="mode=flows")
    assert eventually(lambda: view(explorer).flows)["notes"] == []
    send(explorer, "filter", field="status", value="stuck")
    shown = view(explorer).flows
    assert shown["summary"] == "0 of 2 flows match (incomplete)"
    assert shown["notes"][0].startswith("2 flows with an unknown status")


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


def test_in_a_browser_neither_an_unjudged_nor_a_deleted_flow_passes_for_fine(jupyter, bull6):
    bull6.add(*[bullmq.node(f"P{q}", bullmq.node("A", queue=q), queue=q) for q in "ab"])
    with jupyter.notebook(f"{IMPORT}\ne = bq.explore({bull6.user()!r})\ne") as notebook:
        explorer = notebook.explorer
        explorer.get_by_role("tab", name="Flows").click()
        status = explorer.get_by_label("Status")
        expect(explorer.locator(".bqf-flow")).to_have_count(2)
        status.select_option("stuck")
        expect(explorer.get_by_text("2 flows with an unknown status")).to_be_visible()
        status.select_option("unknown")
        expect(explorer.get_by_text("with an unknown status")).to_have_count(0)
        explorer.locator(".bqf-flow").get_by_role("button", name="Pa").click()
        verdict = explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("unknown", ignore_case=True)
        explorer.get_by_role("switch", name="Live").click()
        bull6.call("Pa", "remove", queue="a")
        expect(verdict).to_contain_text("This flow is no longer on the broker")
