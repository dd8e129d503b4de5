"""Nothing typed is lost, nothing is done twice, and an outcome stays true."""

import json
import re

import ipywidgets

import bqflow_widget as bq
from bqflow_widget.widget.controllers import Controllers
from bqflow_widget.widget.create.tab import CreateTab
from bqflow_widget.widget.methods.bars import ActionBar, RemedyBar
from bqflow_widget.widget.methods.tab import MethodsTab
from bqflow_widget.widget.parts import close_tree
from bqflow_widget.widget.unsaved import TextBox
from tests.support import bullmq
from tests.support.bunqueue import eventually, node
from tests.widget.driving import widget_state
from tests.widget.methods.panels import Panel


def family(either):
    """P waits for a and b, which have the same name."""
    children = [either.node(job_id, queue="kids", name="twin", data={"n": 1}) for job_id in "ab"]
    either.add(either.node("P", *children))
    return either.key("a", "kids"), either.key("b", "kids")


def test_typed_text_is_kept_for_its_job_and_out_of_the_saved_state(either, panel):
    a, b = family(either)
    tab = panel(MethodsTab, either.broker, a)
    tab.click("Update data…")
    tab.field("Data").value = '{"typed": "half-way'
    tab.click("Add log line…")
    tab.field("Line").value = "a note"
    tab.session.selected = b
    assert "Apply" not in tab.buttons
    assert "half-way" not in widget_state()
    tab.session.selected = a
    assert tab.field("Line").value == "a note"
    tab.click("Update data…")
    assert tab.field("Data").value == '{"typed": "half-way'
    tab.click("Discard")
    tab.click("Update data…")
    assert json.loads(tab.field("Data").value) == {"n": 1}

    tab.field("Data").value = "to be copied"
    either.broker.job(a).remove(confirm=True)
    tab.session.loader.refresh()
    tab.says("has left this flow")
    assert (tab.field("Data").value, tab.buttons["Preview"].disabled) == ("to be copied", True)


def test_a_second_click_on_apply_writes_nothing(either, panel):
    a, _ = family(either)
    tab = panel(MethodsTab, either.broker, a)
    tab.click("Add log line…")
    tab.field("Line").value = "once"
    apply = tab.click("Apply")
    apply.click()
    tab.says("Added a log line")
    apply.click()
    assert tab.widget.changes.confirmation.runner.wait(20)
    assert [line.message for line in either.broker.job(a).get_logs()] == ["once"]
    assert "Apply" not in tab.buttons


def test_clearing_a_log_is_previewed_and_says_what_it_kept(either, panel):
    a, _ = family(either)
    for line in "123":
        either.broker.job(a).log(line)
    tab = panel(MethodsTab, either.broker, a)
    tab.click("Clear logs…")
    tab.field("Keep").value = " 1 "
    tab.click("Preview")
    tab.says("2 older lines")
    assert len(either.broker.job(a).get_logs()) == 3
    tab.click("Yes, clear logs")
    tab.says("and kept the newest 1.")
    assert [line.message for line in either.broker.job(a).get_logs()] == ["3"]


def test_a_data_update_shows_its_difference_and_spares_another_change(either, panel):
    a, _ = family(either)
    tab = panel(MethodsTab, either.broker, a)
    tab.click("Update data…")
    tab.field("Data").value = '{"n": 2}'
    tab.click("Preview")
    eventually(lambda: "Yes, update data" in tab.buttons)
    change = tab.widget.changes.confirmation.state.previewed.preview.changes[0]
    assert re.search(r"n\b.*1.*2", change)
    assert change in tab.text
    either.broker.job(a).update_data({"n": 1, "theirs": True}, confirm=True)
    tab.click("Yes, update data")
    tab.says("Someone else has changed the data")
    assert "refresh()" not in tab.text
    eventually(lambda: "theirs" in tab.session.job.data)
    tab.click("Preview")
    tab.click("Compare with the new data")
    tab.says("theirs")
    assert either.broker.job(a).seen.data == {"n": 1, "theirs": True}
    tab.click("Yes, update data")
    assert tab.widget.changes.confirmation.runner.wait(20)
    assert either.broker.job(a).seen.data == {"n": 2}


def test_every_field_works_on_the_broker_that_shows_it(either, panel):
    either.add(either.node("P", either.node("runs"), either.node("later", delay=60_000)))
    either.take()
    tab = panel(MethodsTab, either.broker, either.key("later"))
    for job_id, label in [
        ("later", "Change delay…"),
        ("later", "Change priority…"),
        ("runs", "Add log line…"),
        ("runs", "Update progress…"),
    ]:
        assert tab.session.loader.runner.wait(20)
        tab.session.selected = either.key(job_id)
        tab.click(label)
        eventually(lambda: "Apply" in tab.buttons)
        for field in Panel(tab.widget.changes, tab.session).shown(ipywidgets.ValueWidget):
            if isinstance(field, ipywidgets.Dropdown):
                field.index = len(field.options) - 1
            elif isinstance(field, TextBox):
                field.value = "90000" if field.description == "Run in" else "9"
        tab.click("Apply")
        eventually(lambda: tab.widget.changes.confirmation.state.has_ended)
    assert [entry.outcome for entry in either.broker.record] == ["done"] * 4


def test_no_error_names_a_python_call_or_the_brokers_word_for_blocked(either, panel):
    family(either)
    tab = panel(MethodsTab, either.broker, either.key("P"))
    tab.field("Seconds to wait").value = "0.01"
    tab.click("Wait until finished")
    tab.says("P is still blocked after 0.01 s.")
    assert "why()" not in tab.text
    assert "waiting-children" not in tab.text
    tab.session.loader.open("nobody")
    assert "()" not in eventually(lambda: tab.session.error)


def test_a_retry_says_what_came_of_it(either, panel):
    either.add(either.node("P", either.node("bad", queue="bad")))
    either.driver.drain("bad", {"bad": "boom"})
    bar = panel(RemedyBar, either.broker, either.key("P"))
    Controllers(bar.session)  # For Live.
    for errors, sequel, tone in [
        ({"bad": "bang"}, "bad then failed: bang", "bqf-red"),
        ({}, "bad then completed", "bqf-green"),
    ]:
        bar.click("Retry bad…")
        bar.click("Yes, retry")
        bar.says("Retried bad.")
        assert "bad then" not in bar.text
        assert "bqf-green" not in bar.markup
        either.driver.drain("bad", errors)
        bar.says(sequel)
        assert f"bqf-note {tone}" in bar.markup


def test_removing_one_twin_offers_nothing_for_the_other(either, panel):
    a, _ = family(either)
    for kind, key in [(ActionBar, a), (MethodsTab, either.key("b", "kids"))]:
        form = panel(kind, either.broker, key)
        form.click("Remove…")
        form.click("Yes, remove")
        eventually(lambda form=form: form.session.selected is None)
        form.says("Removed twin")
        assert "Remove…" not in form.buttons or form.buttons["Remove…"].disabled


def test_a_flow_that_has_gone_can_still_be_saved(either, panel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    either.add(either.node("solo", data={"n": 1}))
    bar = panel(RemedyBar, either.broker, either.key("solo"))
    assert "Save this flow" not in bar.buttons
    either.broker.job(either.key("solo")).remove(confirm=True)
    bar.session.loader.refresh()
    bar.click("Save this flow")
    bar.says("Saved the flow")
    (file,) = tmp_path.glob("bqflow-solo-*.json.gz")
    assert str(file) in bar.text
    assert bq.load(file).root.data == {"n": 1}


def test_advice_to_save_has_a_button(driver, broker, panel):
    driver.push(node("P", node("a")))
    driver.send("Cancel", id="a")
    bar = panel(RemedyBar, broker, "P")
    assert "Save" in bar.session.flow.why().hint
    assert list(bar.buttons) == ["Replay as a new flow…", "Save this flow", "Remove flow…"]


def test_replay_is_highlighted_where_only_a_replay_can_finish_the_flow(driver, broker, panel):
    for root, ttl in (("sound", 3_000_000), ("expired", 1)):
        driver.push(node(root, node(f"{root}-child", delay=600_000), ttl=ttl))
    driver.register_worker("q")
    eventually(lambda: broker.why("expired").blockers[0].cause == "expired")

    def styles(root):
        buttons = panel(RemedyBar, broker, root).buttons
        return {label.split()[0]: button.button_style for label, button in buttons.items()}

    assert styles("sound")["Promote"] == "primary"
    assert styles("expired") == {"Replay": "primary", "Promote": "", "Save": "", "Remove": ""}


def test_advice_to_add_a_job_fills_in_create_and_the_flow_recovers(bull6, panel):
    bull6.add(bullmq.node("P", bullmq.node("pdf", queue="media", delay=60_000), queue="orders"))
    bull6.redis.delete(bull6.key("pdf", "media"))
    bull6.redis.zrem("bull:media:delayed", "pdf")
    broker = bull6.connect(writable=True)
    bar = panel(RemedyBar, broker, bull6.key("P", "orders"))
    Controllers(bar.session)
    bull6.idle_worker("media")
    bull6.idle_worker("orders")
    tab = CreateTab(bar.session, broker)
    tab.editor.value = "my own text"
    bar.click("Add pdf again…")
    assert bar.session.tool == "create"
    assert json.loads(tab.editor.value) == {
        "name": "pdf",
        "queueName": "media",
        "data": {},
        "opts": {"jobId": "pdf", "parent": {"id": "P", "queue": "orders"}},
    }
    eventually(lambda: not tab.create.disabled)
    tab.create.click()
    assert tab.draft.writer.wait(20)
    eventually(lambda: bar.session.flow.why().status == "running")
    assert bull6.drain("media") + bull6.drain("orders") == ["pdf", "P"]
    eventually(lambda: bar.session.flow.why().status == "done")
    tab.reset.click()
    assert tab.editor.value == "my own text"
    close_tree(tab)


def test_a_stranded_parent_is_offered_a_fresh_child(bull6, panel):
    for parent in ("P1", "P2"):
        bull6.add(bullmq.node(parent, bullmq.node("A")))
    bar = panel(RemedyBar, bull6.connect(writable=True), bull6.key("P2"))
    bar.click("Add a child to P2…")
    assert json.loads(bar.session.prefill.text)["opts"] == {"parent": {"id": "P2", "queue": "q"}}
