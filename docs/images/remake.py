"""Takes the explorer's screenshots in JupyterLab: `.venv/bin/python -m docs.images.remake`."""

from pathlib import Path

from playwright.sync_api import expect

from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.jupyter import running_jupyter

FOLDER = Path(__file__).parent
CELL = """
import bqflow_widget as bq
explorer = bq.explore(bq.connect(writable=True), "fetch-3-5")
explorer
"""

with (
    bunqueue_demo() as demo,
    running_jupyter(**demo.environment) as jupyter,
    jupyter.notebook(CELL, size=(1320, 1150), scale=1.5) as notebook,
):
    explorer = notebook.explorer
    expect(explorer.locator("[data-section='Raw JSON'] pre")).to_contain_text("parentId")
    explorer.screenshot(path=FOLDER / "explorer.png")

    box = explorer.get_by_label("Job id or dashboard link")
    box.fill("1043")
    box.press("Enter")
    matches = explorer.get_by_role("region", name="Matches")
    matches.get_by_role("button", name="Search again").wait_for()
    matches.screenshot(path=FOLDER / "finding.png")
    matches.get_by_role("button", name="Close the matches").click()

    explorer.get_by_role("tab", name="Overview").click()
    overview = explorer.get_by_role("region", name="Overview")
    overview.get_by_role("button", name="Read again").wait_for()
    overview.screenshot(path=FOLDER / "overview.png")

    notebook.set_theme("dark")
    notebook.run("explorer.show('crawl'); explorer.live = True")
    explorer.locator(".bqf-event").nth(3).wait_for()
    explorer.screenshot(path=FOLDER / "explorer-live.png")
