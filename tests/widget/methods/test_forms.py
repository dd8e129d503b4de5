"""The forms on a bare session and a real broker; `test_methods_browser.py` adds JupyterLab."""

import json
import re
import threading

import pytest

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.widget.methods.bars import ActionBar, RemedyBar
from bqflow_widget.widget.methods.tab import MethodsTab
from tests.actions.helpers import log_lines, raw, writes
from tests.support.bunqueue import eventually, node
from tests.support.proxy import proxy_to
from tests.widget.methods.panels import Panel


@pytest.fixture
def stuck(driver):
    bad = node("bad", queue="bad", data={"secret": "of-bad"})
    driver.push(node("P", bad, node("a", queue="a", data={"n": 1})))
    driver.fail("bad")
    return driver


def test_every_action_has_a_button_and_a_disabled_one_says_why(stuck, broker, connect, panel):
    tab = panel(MethodsTab, broker, "bad")
    for key in ("bad", "a", "P"):
        tab.session.selected = key
        for action, spec in ACTIONS.items():
            button, why_not = tab.buttons[f"{spec.label}…"], broker.job(key).why_not(action)
            assert (button.disabled, button.tooltip) == (bool(why_not), why_not or "")
    assert "Only a failed job can be retried." in tab.text
    assert all(entry.reason in tab.text for entry in broker.never_offered)

    read_only = panel(MethodsTab, connect(stuck, writable=False), "bad")
    assert all(read_only.buttons[f"{spec.label}…"].disabled for spec in ACTIONS.values())
    assert read_only.text.count("writable=True") == 1


def test_the_forms_write_and_their_python_lines_do_the_same(stuck, broker, panel, tmp_path):
    tab = panel(MethodsTab, broker, "a")
    tab.click("Add log line…")
    tab.field("Line").value = "it's\n$5 <b>"
    line = re.search(r"broker\.job\('a'\)\.log\(.*\)", tab.text)[0]
    tab.click("Apply")
    tab.says("Added a log line to a.")
    eval(line, {"broker": broker})
    assert log_lines(stuck, "a") == ["it's\n$5 <b>"] * 2

    for label, typed, done in [
        ("Change priority…", {"Priority": "3", "Place": "first in its priority"}, "priority of a."),
        ("Change delay…", {"Run in": "1.5", "Unit": "minutes"}, "delay of a."),
    ]:
        assert tab.session.loader.runner.wait(20)
        tab.click(label)
        for name, value in typed.items():
            tab.field(name).value = value
        tab.click("Apply")
        tab.says(done)
    assert [entry.call for entry in broker.record[2:]] == [
        "change_priority(priority=3, lifo=True)",
        "change_delay(delay=90000)",
    ]
    tab.says("change_delay(delay=90000)")
    tab.field("File").value = str(tmp_path / "kept.json")
    tab.click("Save record")
    assert len(json.loads((tmp_path / "kept.json").read_text())) == 4
    (tmp_path / "notes.json").write_text("my notes")
    tab.field("File").value = str(tmp_path / "notes.json")
    tab.click("Save record")
    assert "Choose another name" in tab.text
    assert (tmp_path / "notes.json").read_text() == "my notes"


def test_bad_input_is_explained_and_kept_and_an_edit_voids_the_preview(stuck, broker, panel):
    tab = panel(MethodsTab, broker, "a")
    tab.click("Update data…")
    data = tab.field("Data")
    assert json.loads(data.value) == {"n": 1}
    data.value = '{\n  "n": 2,\n}'
    tab.click("Preview")
    tab.says("line 2, column 9")
    data.value = '{"__n": 2}'
    tab.click("Preview")
    tab.says("data.__n")
    data.value = '{"n": 2}'
    tab.click("Preview")
    voided = eventually(lambda: tab.buttons.get("Yes, update data"))
    data.value = '{"n": 3}'
    voided.click()
    tab.session.loader.refresh()
    assert tab.session.loader.runner.wait(20)
    assert tab.field("Data").value == '{"n": 3}'
    tab.click("Preview")
    tab.click("Yes, update data")
    tab.says("Replaced the data")
    assert (raw(stuck, "a")["data"]["n"], len(broker.record)) == (3, 1)


def test_progress_takes_both_forms(stuck, broker, panel):
    tab = panel(MethodsTab, broker, stuck.pull("a"))
    tab.click("Update progress…")
    tab.field("Progress").value, tab.field("Message").value = '{"page": 2}', "half"
    tab.click("Apply")
    tab.says("cannot go with progress that is a dict")
    tab.field("Message").value = ""
    tab.click("Apply")
    tab.says("Set the progress")
    assert raw(stuck, "a")["progressMessage"] == '{"page":2}'


def test_reads_are_labelled_and_leave_with_their_job(stuck, broker, panel):
    tab = panel(MethodsTab, broker, "bad")
    reads = Panel(tab.widget.reads, tab.session)
    for label in [name for name in reads.buttons if name != "Wait until finished"]:
        reads.click(label)
        reads.says(f"{label}: bad at")
        assert "bqf-note bqf-red" not in reads.markup
    tab.click("Wait until finished")
    tab.says("bad failed: boom")
    tab.click("toJSON")
    tab.says("of-bad")
    tab.session.selected = "a"
    assert "of-bad" not in tab.text

    tab.click("Wait until finished")
    tab.click("Cancel")
    assert not tab.widget.reads.runner.busy
    tab.click("Wait until finished")
    stuck.complete("a", "the-result")
    tab.says("the-result")


def test_get_flow_stays_labelled_with_what_was_asked(stuck, connect, panel):
    with proxy_to(stuck.server.port) as web:
        tab = panel(MethodsTab, connect(stuck, url=web.url, tcp=None), "P")
        assert (tab.field("Job id").value, tab.field("Queue").value) == ("P", "q")
        edited = threading.Event()
        web.on_request = lambda data: edited.wait(20) and None
        tab.field("Max children").value = "1"
        tab.click("Get flow")
        tab.field("Job id").value = "nobody"
        edited.set()
        tab.says("P in q (depth 10, up to 1 children each)")
        assert "1 of its children not read" in tab.text
        assert '"omittedChildren": 1' in tab.text
        tab.click("Get flow")
        tab.says("Not found.")
        assert '"flow": null' in tab.text
        tab.field("Depth").value = "501"
        tab.click("Get flow")
        tab.says("Depth: expected a whole number from 0 to 500")


def test_a_double_click_sends_one_write_and_a_lost_reply_is_told(stuck, wire, connect, panel):
    broker = connect(stuck, tcp=wire.port)
    bar = panel(RemedyBar, broker, "P")
    bar.click("Retry bad…")
    wire.fault_once("drop", b"RetryDlq")
    bar.click("Yes, retry").click()
    bar.says("not sent again")
    assert writes(wire) == ["RetryDlq"]
    assert len(broker.record) == 1


def test_a_stale_button_is_refused_and_the_graph_catches_up(stuck, broker, panel):
    bar = panel(ActionBar, broker, "a")
    assert list(bar.buttons) == ["Detach from parent…", "Remove…"]
    stuck.pull("a")
    bar.click("Remove…")
    bar.says("is active")
    assert bar.buttons["Yes, remove"].disabled
    eventually(lambda: "Remove…" not in bar.buttons)


def test_a_preview_that_the_flow_has_outgrown_is_shown_again(driver, broker, panel):
    driver.push(node("P", node("a", queue="a", name="<i>$x$"), node("b", queue="b")))
    bar = panel(ActionBar, broker, "a")
    bar.click("Remove…")
    bar.says("still waits for b")
    assert "<i>" not in bar.markup
    driver.complete("b")
    bar.click("Yes, remove")
    bar.says("P stops waiting")
    assert driver.state("a") == "waiting"
    bar.click("Yes, remove")
    eventually(lambda: bar.session.selected is None)
    bar.says("P can run now.")
    assert list(bar.buttons) == ["Close"]
    bar.session.selected = "b"
    assert "P can run now." not in bar.text


def test_read_only_disables_the_remedies_and_says_why_once(stuck, connect, panel):
    broker = connect(stuck, writable=False)
    bar = panel(RemedyBar, broker, "P")
    assert "Retry bad…" in bar.buttons
    assert all(one.disabled and not one.button_style for one in bar.buttons.values())
    assert bar.text.count("writable=True") == 1
    inspector = panel(ActionBar, broker, "bad")
    assert (inspector.buttons, inspector.text) == ({}, "")


def test_with_no_flow_the_tab_says_to_open_one(broker, panel):
    assert "Open a flow" in panel(MethodsTab, broker).text
