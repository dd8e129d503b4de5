"""Repair, replay and removal by clicks, with no browser."""

import json

import ipywidgets
import pytest

from tests.support.bunqueue import chain, eventually
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401
from tests.widget.driving import send, view
from tests.widget.methods.panels import Panel


@pytest.fixture
def opened(explore):
    def panel_of(broker, *arguments):
        explorer = explore(broker, *arguments)
        assert not explorer.error
        return explorer, Panel(explorer, explorer._session)

    return panel_of


def outage(place, flows):
    node = place.node
    place.add(*[node(f"P{n}", node(f"a{n}", data={"n": n}), queue="p") for n in range(flows)])
    place.driver.drain("q", {f"a{n}": "<b>ECONNRESET</b>" for n in range(flows)})


def test_a_groups_repair_can_be_stopped_and_planned_again(site, opened):  # noqa: F811
    outage(site, 12)
    explorer, panel = opened(site.broker)
    assert eventually(lambda: view(explorer).flows)["groups"][0]["can_repair"]
    send(explorer, "repair_group", group=0)
    panel.says("Repair 12 jobs in 12 flows")
    assert "<b>ECONNRESET" not in panel.markup
    panel.field("Reason").value = "INC-7"
    panel.click("Yes, repair 12 jobs").click()
    eventually(lambda: len(site.broker.record) == 5)
    send(explorer, "repair_group", group=0)
    assert "Another operation is under way" in explorer.error
    panel.click("Stop")
    panel.says("12 steps: 5 done, 7 pending. Stopped: It was cancelled.")
    assert "canary=5, timeout=60, reason='INC-7'" in site.broker.record[-1].arguments
    panel.click("Plan again…")
    panel.click("Yes, repair 7 jobs")
    panel.says("7 steps: 7 done.")
    eventually(lambda: not any(each["can_repair"] for each in view(explorer).flows["groups"]))


def test_a_read_only_connection_sees_the_plan_but_cannot_run_it(site, opened):  # noqa: F811
    outage(site, 1)
    _, panel = opened(site.connect(writable=False), "P0")
    panel.click("Repair…")
    panel.says("Repair 1 job in 1 flow")
    assert panel.buttons["Yes, repair 1 job"].disabled


def test_the_verdict_leads_to_a_replay_with_corrected_data(bunqueue_site, opened):  # noqa: F811
    outage(bunqueue_site, 1)
    explorer, panel = opened(bunqueue_site.broker, "P0")
    panel.click("Replay…")
    (editor,) = panel.shown(ipywidgets.Textarea)
    editor.value = '{"n": '
    panel.says("line 1")
    assert panel.buttons["Yes, replay"].disabled
    editor.value = '{"n": 7}'
    panel.says("data.n: 0 → 7")
    panel.click("Yes, replay")
    panel.click("Open the new flow")
    assert [job.data for job in explorer.flow.jobs.values() if job.name == "a0"] == [{"n": 7}]
    assert "a0" not in explorer.flow.jobs


def test_a_missing_child_can_be_left_out_of_a_replay(bunqueue_site, opened):  # noqa: F811
    place = bunqueue_site
    place.add(place.node("P", place.node("a"), queue="p"))
    place.driver.send("Cancel", id="a")
    _, panel = opened(place.broker, "P")
    panel.click("Replay…")
    panel.says("a is gone from the broker, and its name")
    panel.field("Leave that job out").value = True
    panel.says("P will not see the result of a")
    panel.click("Yes, replay")
    panel.says("Created 1 job in p.")


def test_a_flow_is_removed_from_job_methods(site, opened):  # noqa: F811
    site.add(site.node("P", site.node("a"), queue="p"))
    explorer, panel = opened(site.broker, "P")
    explorer.tool = "operations"
    panel.click("Remove flow…")
    panel.click("Yes, remove 2 jobs")
    panel.says("Removed 2 jobs.")
    eventually(lambda: explorer._session.is_gone)


def test_create_starts_from_the_open_flow(bunqueue_site, opened):  # noqa: F811
    place = bunqueue_site
    outage(place, 1)
    place.add(chain(place.node("one", data={"k": 1}), place.node("two")))
    for job_id, method in [("P0", "add"), ("two", "add_chain")]:
        explorer, panel = opened(place.broker, job_id)
        explorer.tool = "create"
        panel.click("Start from the open flow")
        panel.says("A copy of the flow")
        assert panel.field("Method").value == method
        eventually(lambda: (b := panel.buttons.get("Create 2 jobs")) and not b.disabled)  # noqa: B023
    steps = json.loads(explorer._session.proposal.text)
    assert [(step["name"], step["data"]) for step in steps] == [("one", {"k": 1}), ("two", {})]


def test_repair_is_highlighted_where_one_retry_does_not_finish_the_flow(site, opened):  # noqa: F811
    node = site.node
    tax = node("tax", failParentOnFailure=True)
    site.add(node("deep", node("bill", tax, queue="bills"), queue="p"))
    site.add(node("flat", node("charge"), queue="p"))
    site.driver.drain("q", {"tax": "503", "charge": "503"})
    for root, best in [("deep", "Repair…"), ("flat", "Retry charge…")]:
        _, panel = opened(site.broker, root)
        assert [label for label, one in panel.buttons.items() if one.button_style] == [best]
