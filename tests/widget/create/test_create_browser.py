"""The Create tab in JupyterLab."""

import json

from playwright.sync_api import expect

from tests.creation.inputs import job, pushed
from tests.support.jupyter import jupyter  # noqa: F401

SHORTEN_EDITOR = """
import gc
next(each for each in gc.get_objects() if type(each).__name__ == "JsonEditor").longest = 2000
"""
PICTURE_FITS = """() => {
    const picture = document.querySelector(".bqf-create-picture img");
    const room = picture.parentElement.clientWidth;
    return picture.width <= room && room < picture.naturalWidth;
}"""
MISSPELT = """{
  "name": "<img src=x onerror=alert(1)>",
  "queueName": "q",
  "children": [
    {"name": "😀", "queueName": "q", "opts": {"atempts": 2}}
  ]
}"""


def test_from_a_misspelt_option_to_the_new_flow(jupyter, latest_bunqueue):  # noqa: F811
    start = (
        "import bqflow_widget as bq\n"
        f"broker = bq.connect({latest_bunqueue.url!r}, tcp={latest_bunqueue.tcp}, writable=True)\n"
        "explorer = bq.explore(broker); explorer"
    )
    with jupyter.notebook(start) as notebook:
        page = notebook.page
        page.get_by_role("tab", name="Create").click()
        tab = page.locator(".bqf-create")
        editor = tab.get_by_role("textbox")
        expect(tab.get_by_role("button", name="Create 4 jobs")).to_be_enabled()
        assert tab.locator("img").evaluate("picture => picture.naturalWidth") > 200

        tab.get_by_label("Method").select_option(index=2)
        expect(tab).to_contain_text("First to run: download.")
        page.set_viewport_size({"width": 660, "height": 1000})
        page.wait_for_function(PICTURE_FITS)
        page.set_viewport_size({"width": 1400, "height": 1000})
        tab.get_by_label("Method").select_option(index=0)
        expect(tab).to_contain_text("First to run: charge, ship and notify.")

        notebook.run(SHORTEN_EDITOR)
        editor.fill("x" * 2001)
        expect(tab).to_contain_text("limit of 2,000 characters")

        editor.fill(MISSPELT)
        expect(tab).to_contain_text("line 5: children[0].opts.atempts: did you mean attempts?")
        expect(tab.get_by_role("button", name="Create", exact=True)).to_be_disabled()
        expect(editor).to_have_value(MISSPELT)
        tab.get_by_role("button", name="Go to the line").click()
        expect(editor).to_be_focused()
        for key in ("ArrowRight", "ArrowRight", "t"):
            page.keyboard.press(key)
        expect(editor).to_have_value(MISSPELT.replace("atempts", "attempts"))

        tab.get_by_role("button", name="Create 2 jobs").dblclick(delay=60)
        expect(tab).to_contain_text("Created 2 jobs in")
        expect(tab.get_by_role("cell", name="<img src=x onerror=alert(1)>")).to_be_visible()
        tab.get_by_label("Show as Python").check()
        expect(tab).to_contain_text('broker.add({\n  "name": "<img')
        tab.get_by_role("button", name="Open the new flow").click()
        root = notebook.value("broker.record[0].target")
        expect(notebook.card(root)).to_be_visible()
        assert pushed(latest_bunqueue) == 2
        assert notebook.value("sorted(j.max_attempts for j in explorer.flow.jobs.values())") == [
            2,
            3,
        ]

        # Keystrokes and a click that queue up behind a busy kernel must not add an older text.
        page.get_by_role("tab", name="Create").click()
        editor.fill(json.dumps(job("old")))
        create = tab.get_by_role("button", name="Create 1 job")
        expect(create).to_be_enabled()
        notebook.run("import os, time")
        gate = jupyter.folder / "gate"
        page.evaluate(
            "code => { jupyterapp.shell.currentWidget.sessionContext.session.kernel"
            ".requestExecute({code}) }",
            f"while not os.path.exists({str(gate)!r}): time.sleep(0.05)",
        )
        editor.fill(json.dumps(job("half")))
        editor.fill(json.dumps(job("new")))
        create.dispatch_event("click")
        gate.touch()
        expect(tab).to_contain_text("First to run: new.")
        assert pushed(latest_bunqueue) == 2
        assert notebook.errors == []
