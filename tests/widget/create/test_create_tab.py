"""The tab's behaviour, driven from Python. `test_create_browser.py` drives it in JupyterLab."""

import html
import json
import re

import pytest

import bqflow_widget as bq
from bqflow_widget.creation.plan import METHODS
from bqflow_widget.widget.create.tab import CreateTab
from bqflow_widget.widget.parts import close_tree
from bqflow_widget.widget.session import Session
from tests.creation.inputs import job, pushed, writable
from tests.support.bullmq import driven_bullmq
from tests.support.proxy import proxy_to


@pytest.fixture
def tab_of():
    made = []

    def make(broker):
        session = Session(broker)
        made.append((session, tab := CreateTab(session, broker)))
        return session, settled(tab)

    yield make
    for session, tab in made:
        session.close()
        close_tree(tab)


def settled(tab):
    assert tab.draft.checker.wait(60)
    assert tab.draft.writer.wait(60)
    return tab


def typed(tab, document):
    tab.editor.value = document if isinstance(document, str) else json.dumps(document, indent=2)
    return settled(tab)


def clicked(tab, button):
    button.click()
    return settled(tab)


def words(widget):
    return html.unescape(re.sub("<[^>]*>", "", widget.value))


@pytest.mark.parametrize("method", METHODS)
def test_a_template_is_created_and_opened_and_its_python_does_the_same(latest, tab_of, method):
    session, tab = tab_of(latest)
    tab.method.value, tab.show_python.value = method, True
    size = int(settled(tab).create.description.split()[1])
    assert "<img" in tab.preview.value
    clicked(tab, tab.create)
    assert f"Created {size} jobs in example-" in words(tab.result)
    tab.roots.index = len(tab.roots.options) - 1
    tab.open.click()
    assert session.loader.runner.wait(60)
    assert (session.flow.root.key, session.tool) == (tab.roots.value, "explore")

    again = latest.flow(eval(words(tab.python), {"broker": latest}).roots[-1])
    assert contents(again) == contents(session.flow)


def contents(flow):
    return sorted((each.name, each.queue, each.state, each.policies) for each in flow.jobs.values())


@pytest.mark.parametrize(
    ("method", "text", "message", "position"),
    [
        ("add", '{\n "name": "p",\n}', "line 2, column 13: remove this comma", [2, 13]),
        (
            "add",
            '{"name": "p", "queueName": "q", "children": [\n{"name": "]", "queueName": "q",\n'
            ' "opts": {"atempts": 1}}]}',
            "line 3: children[0].opts.atempts: did you mean attempts?",
            [3, 11],
        ),
        (
            "add",
            '{"name": "p", "queueName": "q",\n"queuesOptions": {"q": {"dlay": 1}}}',
            "line 2: queuesOptions.q.dlay: did you mean delay?",
            [2, 25],
        ),
        ("add_chain", '[\n\n {"name": "a"}]', "line 3: steps[0].queueName: is required", [3, 2]),
        ("add_bulk_then", '{"paralel": []}', "line 1: paralel: did you mean parallel?", [1, 2]),
        ("add_bulk_then", "[]", 'expected an object with "parallel" and "final"', []),
        ("add_bulk", "[]", "The list is empty", []),
        ("add_tree", '"<b>{}"', 'expected an object or a list, got the text "<b>{}"', []),
    ],
)
def test_a_fault_is_placed_and_the_text_is_kept(offline, tab_of, method, text, message, position):
    _, tab = tab_of(offline)
    tab.method.value = method
    typed(tab, text)
    assert words(tab.problem).startswith(message)
    assert (tab.editor.value, tab.editor.fault, tab.create.disabled) == (text, position, True)


def test_nothing_typed_is_lost_to_another_method_or_a_reset(offline, tab_of):
    _, tab = tab_of(offline)
    template = tab.editor.value
    typed(tab, "half a flow")
    tab.method.value = "add_chain"
    tab.method.value = "add"
    assert tab.editor.value == "half a flow"
    assert clicked(tab, tab.reset).editor.value == template
    assert tab.reset.description == "Undo the reset"
    assert clicked(tab, tab.reset).editor.value == "half a flow"


def test_only_what_the_preview_shows_is_added_and_only_once(latest_bunqueue, latest, tab_of):
    session, tab = tab_of(latest)
    with session.lock:  # As when the kernel gets a keystroke and a click together.
        tab.editor.value = json.dumps(job("p", job("c")))
        tab.create.click()
    assert len(settled(tab).result.value) == pushed(latest_bunqueue) == 0
    for _ in range(2):
        clicked(tab, tab.create)
    assert (pushed(latest_bunqueue), tab.create.disabled) == (2, True)
    clicked(clicked(tab, tab.again), tab.create)
    assert pushed(latest_bunqueue) == 4


def test_a_refusal_may_be_tried_again_but_an_unknown_outcome_asks_first(latest_bunqueue, tab_of):
    with (
        proxy_to(latest_bunqueue.tcp) as proxy,
        writable(latest_bunqueue, tcp=proxy.port) as broker,
    ):
        _, tab = tab_of(broker)
        broker.add(job("old", jobId="taken"))
        clicked(typed(tab, job("p", jobId="taken")), tab.create)
        assert ("already exists" in words(tab.result), tab.create.disabled) == (True, False)
        proxy.fault_once("drop", b"PUSHF")
        clicked(typed(tab, job("p")), tab.create)
        assert ("may have happened" in words(tab.result), tab.create.disabled) == (True, True)
        assert tab.open.layout.display == "none"


def test_the_python_for_a_long_text_reads_it_from_a_file(latest, tab_of, tmp_path, monkeypatch):
    _, tab = tab_of(latest)
    tab.show_python.value = True
    tree = job("p", *[job(f"c{n}") for n in range(600)]) | {"queuesOptions": {"q": {"attempts": 8}}}
    typed(tab, tree)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flow.json").write_text(tab.editor.value)
    exec(words(tab.python), {"broker": latest})
    flow = latest.flow(latest.record[-1].target)
    assert (len(flow.jobs), flow.root.max_attempts) == (601, 8)


def test_a_read_only_connection_previews_and_says_why_it_cannot_add(latest_bunqueue, tab_of):
    with writable(latest_bunqueue, writable=False) as broker:
        _, tab = tab_of(broker)
        assert ("<img" in tab.preview.value, tab.create.disabled) == (True, True)
        assert any("writable=True" in getattr(part, "value", "") for part in tab.children)


def test_the_same_tab_works_on_bullmq(tab_of):
    with driven_bullmq(major=6) as bull, bq.connect(bull.url, writable=True) as broker:
        session, tab = tab_of(broker)
        for method in METHODS:
            tab.method.value = method
            clicked(settled(tab), tab.create).open.click()
            assert session.loader.runner.wait(60)
            assert "jobs in example-" in words(tab.result)
            assert tab.roots.value in session.flow.jobs
        tab.method.value = "add"
        clicked(typed(tab, job("once", deduplication={"id": "d"})), tab.create)
        clicked(clicked(tab, tab.again), tab.create)
        assert words(tab.result).startswith("Created nothing. Deduplicated 1 job.")


def test_a_result_stays_with_its_method_and_a_refusal_with_its_text(latest, tab_of):
    _, tab = tab_of(latest)
    clicked(typed(tab, job("p", jobId="taken")), tab.create)
    tab.method.value = "add_chain"
    assert (settled(tab).result.value, tab.create.disabled) == ("", False)
    tab.method.value = "add"
    assert ("Created 1 job" in words(settled(tab).result), tab.create.disabled) == (True, True)
    clicked(clicked(tab, tab.again), tab.create)
    assert "already exists" in words(tab.result)
    assert typed(tab, job("p", jobId="free")).result.value == ""
