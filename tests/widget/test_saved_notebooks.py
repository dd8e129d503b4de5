"""A notebook that saves widget state holds no job's data, result or log, and no credential."""

import base64
import re

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from tests.support.bullmq import node
from tests.widget.looking import IMPORT

MARKER = "zq7marker"
DATA, RESULT, LOG, TYPED, PASSWORD = (f"{MARKER}-{number}" for number in range(5))
ERROR = f"cannot reach postgres://app:{PASSWORD}@db/orders"

THROUGH_THE_FORMS = f"""
from tests.support.bunqueue import eventually
from tests.widget.driving import send, view
from tests.widget.methods.panels import Panel
from bqflow_widget.widget.create.editor import JsonEditor

forms = Panel(e, e._session)
eventually(lambda: {LOG!r} in str(view(e).inspector))
send(e, "open", text={DATA!r})
assert e.selected == "bull:q:charge"
e.tool = "operations"
for label, marker in ("toJSON", {DATA!r}), ("Logs", {LOG!r}):
    forms.click(label)
    forms.says(marker)
forms.click("Update data…")
forms.field("Data").value = '{{"card": "{TYPED}"}}'
forms.click("Preview")
forms.says({TYPED!r})
forms.click("Yes, update data")
eventually(lambda: e._session.broker.record)
assert e.flow
forms.click("Replay as a new flow…")
eventually(lambda: "Yes, replay" in forms.buttons)
e.tool = "create"
forms.click("Start from the open flow")
eventually(lambda: {DATA!r} in next(forms.shown(JsonEditor)).value)
e.tool = "flows"
eventually(lambda: view(e).flows)
e.tool, e.selected = "timeline", "bull:post:ship"
assert {RESULT!r} in str(view(e).inspector)
"""
UNHEARD = """
from unittest.mock import patch
with patch("ipywidgets.Widget.send"):
    e.selected = "bull:post:ship"
"""


@pytest.fixture
def cell(bull6):
    """It explores a flow with a marker in every part, and does not hold the marker itself."""
    ship = node("ship", queue="post", data={"to": DATA})
    bull6.add(node("order", ship, node("charge", data={"card": DATA}), queue="orders"))
    bull6.call("charge", "log", LOG)
    bull6.drain("post", result=RESULT)
    bull6.drain("q", {"charge": ERROR})
    return f"{IMPORT}\ne = bq.explore(bq.connect({bull6.url!r}, writable=True), 'order'); e"


def assert_clean(document):
    assert "Retry charge" in str(document.metadata.widgets)
    assert "cannot reach" in str(document.cells[0].outputs)
    saved = str(document)
    for picture in re.findall(r"svg\+xml;base64,([\w+/=]+)", saved):
        saved += base64.b64decode(picture).decode()
    assert MARKER not in saved, saved[saved.index(MARKER) - 300 :][:400]


def test_as_nbclient_saves_it(cell):
    cells = [nbformat.v4.new_code_cell(source) for source in (cell, THROUGH_THE_FORMS)]
    document = nbformat.v4.new_notebook(cells=cells)
    document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    NotebookClient(document, timeout=120).execute()
    document.cells[1].source = ""
    assert_clean(document)


def test_as_jupyterlab_saves_it(jupyter, cell, tmp_path):
    go_on = tmp_path / "go-on"
    busy = f"import os, time\nwhile not os.path.exists({str(go_on)!r}): time.sleep(0.05)"
    with jupyter.notebook(cell, busy, run=False) as notebook:
        page, explorer = notebook.page, notebook.explorer
        notebook.wait_for_kernel()
        notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")

        def click(label, role="button"):
            explorer.get_by_role(role, name=label, exact=True).last.click()

        def shows(marker, place):
            expect(explorer.locator(place).filter(has_text=marker).first).to_be_attached()
            assert_clean(notebook.save())

        expect(explorer.get_by_role("button", name="Retry charge")).to_be_visible()
        shows("cannot reach", ".bqf-failure")
        go_on.touch()
        shows(LOG, ".bqf-inspector")
        notebook.card("bull:post:ship").click()
        shows(RESULT, ".bqf-inspector")
        notebook.card("bull:q:charge").click()
        shows(PASSWORD, ".bqf-failure")

        click("Job methods", "tab")
        click("toJSON")
        shows(DATA, ".bqf-pane pre")
        click("Update data…")
        data = explorer.get_by_role("textbox", name="Data")
        expect(data).to_be_focused()
        assert DATA in data.input_value()
        data.fill("")
        data.press_sequentially(typed := f'{{"card": "{TYPED}"}}')
        click("Preview")
        shows(TYPED, ".bqf-card pre")

        page.reload()
        expect(data).to_have_value(typed)
        shows(TYPED, ".bqf-card pre")
        click("Yes, update data")
        shows("update_data", ".bqf-table")
        click("Replay as a new flow…")
        replayed = explorer.locator(".bqf-whole-flow textarea")
        assert MARKER in replayed.input_value()
        assert_clean(notebook.save())

        click("Create", "tab")
        click("Start from the open flow")
        editor = explorer.get_by_role("textbox", name="The new flow, as JSON")
        expect(editor).to_have_value(re.compile(DATA))
        explorer.get_by_role("checkbox", name="Show as Python").check()
        shows(DATA, ".bqf-create pre.bqf-code")
        explorer.locator(".bqf-toolbar input").first.fill(DATA)
        page.keyboard.press("Enter")
        shows(DATA, ".bqf-matches code")
        click("Hide matches")
        click("Flows", "tab")
        shows("cannot reach", ".bqf-flows")
        assert notebook.errors == []


def test_two_views_share_what_is_typed(jupyter, cell):
    with jupyter.notebook(cell, "e.tool = 'create'; e") as notebook:
        editors = notebook.page.get_by_role("textbox", name="The new flow, as JSON")
        expect(editors).to_have_count(2)
        editors.first.fill("[1")
        expect(editors.last).to_have_value("[1")
        expect(notebook.page.locator(".bqf-create .bqf-note.bqf-red")).to_have_count(2)
        notebook.page.get_by_role("button", name="Reset to the template").last.click()
        for editor in editors.all():
            expect(editor).to_have_value(re.compile("queueName"))


def test_what_was_lost_with_the_connection_comes_again(jupyter, cell):
    with jupyter.notebook(cell, "e.tool = 'operations'") as notebook:
        explorer = notebook.explorer
        expect(explorer.locator(".bqf-pane p").first).to_contain_text("charge")
        notebook.run(UNHEARD)
        expect(explorer.locator(".bqf-pane p").first).to_contain_text("charge")
        kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
        notebook.page.evaluate(f"{kernel}.reconnect()")
        expect(explorer.locator(".bqf-pane p").first).to_contain_text("ship")
        expect(explorer.locator(".bqf-inspector header")).to_contain_text("ship")
