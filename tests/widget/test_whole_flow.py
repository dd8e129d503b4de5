"""Repair, replay and removal by clicks, with no browser."""

import json
import re
from unittest.mock import patch

import pytest
from ipywidgets import Button

from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.errors import ActionRefused
from bqflow_widget.widget.methods.bars import RemedyBar
from bqflow_widget.widget.unsaved import TextBox
from bqflow_widget.widget.whole_flow.card import FlowWriteCard
from tests.support.bunqueue import chain, eventually
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401
from tests.widget.driving import send, view
from tests.widget.methods.panels import Panel

BAD_DATA = "ValidationError: n must be positive"


@pytest.fixture
def opened(explore):
    def panel_of(broker, *arguments, **options):
        explorer = explore(broker, *arguments, **options)
        assert not explorer.error
        return explorer, Panel(explorer, explorer._session)

    return panel_of


def outage(place, flows, error="<b>ECONNRESET</b>"):
    node = place.node
    place.add(*[node(f"P{n}", node(f"a{n}", data={"n": n}), queue="p") for n in range(flows)])
    place.driver.drain("q", {f"a{n}": error for n in range(flows)})


def primary(panel):
    return [label for label, one in panel.buttons.items() if one.button_style]


def colour(panel):
    """Of the first note on the card."""
    (card,) = panel.shown(FlowWriteCard)
    return re.search(r"bqf-note bqf-(\w+)", Panel(card, panel.session).markup)[1]


def test_a_repair_is_stopped_after_its_cell_ran_again_and_then_continued(site, opened):  # noqa: F811
    outage(site, 12)
    explorer, panel = opened(site.broker, link="mode=flows")
    assert eventually(lambda: view(explorer).flows)["groups"][0]["can_repair"]
    send(explorer, "repair_group", group=0)
    panel.says("Repair 12 jobs in 12 flows")
    assert "<b>ECONNRESET" not in panel.markup
    panel.field("Reason").value = "INC-7"
    panel.field("Jobs per second").value = 321
    panel.click("Yes, retry 12 jobs").click()
    eventually(lambda: len(site.broker.record) == 5)
    send(explorer, "gone", view="its only one")

    explorer, panel = opened(site.connect(), link="mode=flows")
    eventually(lambda: view(explorer).flows)
    send(explorer, "repair_group", group=0)
    assert "still being sent" in explorer.error
    panel.click("Stop")
    panel.says("Stopped after 5 of 12")
    assert "canary=5" in site.broker.record[-1].arguments
    panel.click("Continue…")
    eventually(lambda: "Yes, retry 7 jobs" in panel.buttons)
    assert (panel.field("Reason").value, panel.field("Jobs per second").value) == ("INC-7", 321)
    panel.click("Yes, retry 7 jobs")
    ran = site.work_until(lambda: "7 of 7 flows" in panel.text, ["q", "p"])
    eventually(lambda: colour(panel) == "green")
    assert len(ran) == len(set(ran)) == 24
    assert "rate=321" in site.broker.record[-1].arguments
    eventually(lambda: not any(each["can_repair"] for each in view(explorer).flows["groups"]))


@pytest.mark.parametrize(("errors", "last"), [({}, "green"), ({"a0": "still down"}, "red")])
def test_a_repair_is_green_only_once_its_flow_has_finished(site, opened, errors, last):  # noqa: F811
    outage(site, 1)
    explorer, panel = opened(site.broker, "P0")
    explorer.tool = "operations"
    panel.click("Retry all failed jobs…")
    panel.click("Yes, retry 1 job")
    panel.says("1 still pending")
    assert colour(panel) == "blue"
    site.driver.drain("q", errors)
    panel.says("1 failed again" if errors else "1 succeeded")
    assert colour(panel) != "green"
    site.driver.drain("p")
    eventually(lambda: colour(panel) == last)


def test_a_read_only_connection_sees_the_plan_but_cannot_run_it(site, opened):  # noqa: F811
    outage(site, 1)
    explorer, panel = opened(site.connect(writable=False), "P0")
    explorer.tool = "operations"
    panel.click("Retry all failed jobs (preview only)")
    panel.says("Repair 1 job in 1 flow")
    assert panel.buttons["Yes, retry 1 job"].disabled


def test_the_verdict_leads_to_a_replay_with_corrected_data(bunqueue_site, opened):  # noqa: F811
    outage(bunqueue_site, 1, BAD_DATA)
    explorer, panel = opened(bunqueue_site.broker, "P0")
    assert primary(panel) == ["Replay with corrected data…"]
    panel.click("Replay with corrected data…")
    (editor,) = panel.shown(TextBox)
    editor.value = '{"n": '
    panel.says("line 1")
    assert panel.buttons["Yes, replay"].disabled
    editor.value = '{"n": 7}'
    panel.says("data.n: 0 → 7")
    panel.click("Yes, replay")
    eventually(lambda: explorer.flow.replaced_by)
    with panel.session.lock:
        labels = [button.description for button in panel.shown(Button)]
    assert labels.count("Open the new flow") == labels.count("Remove the old flow…") == 1
    panel.click("Open the new flow")
    assert [job.data for job in explorer.flow.jobs.values() if job.name == "a0"] == [{"n": 7}]
    assert "a0" not in explorer.flow.jobs
    assert "Open the new flow" not in panel.buttons
    panel.says(explorer.flow.root.key)
    panel.click("Remove the old flow…")
    panel.click("Yes, remove 1 job")
    panel.says("Removed 1 job.")
    assert bunqueue_site.state("P0") is None


def test_a_replay_of_a_flow_that_has_changed_is_previewed_again(bunqueue_site, opened):  # noqa: F811
    place, node = bunqueue_site, bunqueue_site.node
    place.add(node("P", node("a", data={"n": 0}), node("charge"), queue="p"))
    place.driver.drain("q", {"a": "bad data", "charge": "timed out"})
    explorer, panel = opened(place.broker, "P")
    explorer.tool, explorer.selected = "operations", "a"

    def editor():
        (card,) = panel.shown(FlowWriteCard)
        return next(Panel(card, panel.session).shown(TextBox))

    panel.click("Replay as a new flow…")
    editor().value = '{"n": 7}'
    for clicks in (["Replay as a new flow…"], ["Cancel", "Replay as a new flow…"]):
        for label in clicks:
            panel.click(label)
        assert editor().value == '{"n": 7}'
    panel.field("Leave out the jobs that succeeded").value = True
    confirm = eventually(lambda: (one := panel.buttons["Yes, replay"]).disabled is False and one)
    place.connect().job("charge").retry(confirm=True)
    place.driver.drain("q")
    confirm.click()
    panel.says("will not see the result of charge")
    assert (editor().value, place.driver.drain("q")) == ('{"n": 7}', [])
    panel.click("Yes, replay")
    panel.click("Open the new flow")
    assert {job.name: job.data for job in explorer.flow.jobs.values()} == {"P": {}, "a": {"n": 7}}


def test_a_replaced_flow_leads_to_its_copy_and_is_replayed_only_by_choice(site, opened):  # noqa: F811
    outage(site, 1)
    other = site.connect()
    copy = other.replay(other.flow("P0"), confirm=True).root
    explorer, panel = opened(site.broker, "P0")
    banner = view(explorer).banner
    assert (banner["status"], banner["tone"]) == ("replaced", "grey")
    assert site.ids([copy])[0][-8:] in banner["detail"]
    assert not [label for label in panel.buttons if label.startswith(("Retry", "Repair"))]
    explorer.tool = "flows"
    listed = eventually(lambda: view(explorer).flows)
    assert "P0" not in [
        site.ids([row["root"]])[0] for one in listed["groups"] for row in one["rows"]
    ]
    explorer.tool, explorer.selected = "operations", site.key("a0")
    assert panel.buttons["Retry…"].disabled
    panel.click("Replay as a new flow…")
    assert eventually(lambda: panel.buttons.get("Yes, replay again")).disabled
    panel.field("Make another copy of this flow").value = True
    eventually(lambda: (one := panel.buttons.get("Yes, replay again")) and not one.disabled)
    panel.click("Yes, replay again")
    panel.says("The new flow is")
    eventually(lambda: explorer.flow.replaced_by != copy)
    latest = explorer.flow.replaced_by
    panel.click("Close")
    panel.click("Open the new flow")
    assert explorer.flow.root.key == latest


def test_a_removal_that_would_take_more_is_previewed_again(bunqueue_site, opened):  # noqa: F811
    outage(bunqueue_site, 1)
    explorer, panel = opened(bunqueue_site.broker, "P0")
    explorer.tool = "operations"
    panel.click("Remove flow…")
    confirm = eventually(lambda: panel.buttons.get("Yes, remove 1 job"))
    bunqueue_site.connect().job("a0").retry(confirm=True)
    confirm.click()
    eventually(lambda: "Yes, remove 2 jobs" in panel.buttons)
    assert bunqueue_site.state("P0") == "waiting-children"
    panel.click("Yes, remove 2 jobs")
    panel.says("Removed 2 jobs.")


def test_a_missing_child_can_be_left_out_of_a_replay(bunqueue_site, opened):  # noqa: F811
    place = bunqueue_site
    place.add(place.node("P", place.node("a"), queue="p"))
    place.driver.send("Cancel", id="a")
    _, panel = opened(place.broker, "P")
    panel.click("Replay as a new flow…")
    panel.says("no longer has a.")
    panel.field("Leave out the missing job").value = True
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
        panel.says("copy of the flow")
        assert panel.field("Method").value == method
        eventually(lambda: (b := panel.buttons.get("Create 2 jobs")) and not b.disabled)  # noqa: B023
    steps = json.loads(explorer._session.prefill.text)
    assert [(step["name"], step["data"]) for step in steps] == [("one", {"k": 1}), ("two", {})]


def test_repair_is_highlighted_where_one_retry_does_not_finish_the_flow(site, opened):  # noqa: F811
    node = site.node
    tax = node("tax", failParentOnFailure=True)
    site.add(node("deep", node("bill", tax, queue="bills"), queue="p"))
    site.add(node("flat", node("charge"), queue="p"))
    site.driver.drain("q", {"tax": "503", "charge": "503"})
    for root, best in [("deep", "Retry tax, then its parent…"), ("flat", "Retry charge…")]:
        _, panel = opened(site.broker, root)
        assert primary(panel) == [best]
        (bar,) = panel.shown(RemedyBar)
        labels = list(Panel(bar, panel.session).buttons)
        assert [label for label in labels if label.startswith(("Re", "Edit"))] == [
            best,
            "Remove flow…",
        ]


def test_bad_data_is_edited_and_retried_under_one_preview(bull_site, opened):  # noqa: F811
    outage(bull_site, 1, BAD_DATA)
    explorer, panel = opened(bull_site.broker, "P0")
    assert primary(panel) == ["Edit data and retry…"]
    panel.click("Edit data and retry…")
    panel.field("Data").value = '{"n": 7}'
    panel.click("Retry unchanged…")
    assert "Preview" not in panel.buttons
    panel.click("Edit data…")
    assert panel.field("Data").value == '{"n": 7}'
    panel.click("Preview")
    panel.says("data.n: 0 → 7")
    assert not bull_site.broker.record
    panel.click("Yes, save the data and retry")
    eventually(lambda: bull_site.state("a0") == "waiting")
    assert bull_site.driver.drain("q") == ["a0"]
    panel.says("a0 then completed")
    assert explorer.flow.jobs[bull_site.key("a0")].data == {"n": 7}
    assert [entry.action for entry in bull_site.broker.record] == ["update_data", "retry"]


def test_a_refused_retry_does_not_hide_that_the_data_was_saved(bull_site, opened):  # noqa: F811
    outage(bull_site, 1, BAD_DATA)
    _, panel = opened(bull_site.broker, "P0")
    panel.click("Edit data and retry…")
    panel.field("Data").value = '{"n": 7}'
    panel.click("Preview")
    eventually(lambda: "Yes, save the data and retry" in panel.buttons)
    with patch.object(JobHandle, "retry", side_effect=ActionRefused("It was taken.")):
        panel.click("Yes, save the data and retry")
        panel.says("It was taken.")
    assert bull_site.broker.record[0].message in panel.text


def test_a_groups_repair_closes_when_a_flow_is_opened(bunqueue_site, opened):  # noqa: F811
    outage(bunqueue_site, 2)
    explorer, panel = opened(bunqueue_site.broker, link="mode=flows")
    eventually(lambda: view(explorer).flows)
    send(explorer, "repair_group", group=0)
    eventually(lambda: "Yes, retry 2 jobs" in panel.buttons)
    explorer.show("P0")
    assert explorer.flow
    assert "Yes, retry 2 jobs" not in panel.buttons
