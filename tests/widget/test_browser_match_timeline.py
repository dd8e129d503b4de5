"""From an order number to its jobs on one timeline, in JupyterLab."""

from playwright.sync_api import expect

from tests.support.bunqueue import node
from tests.widget.looking import IMPORT, assert_selected


def test_matches_go_on_a_timeline_that_opens_a_job(jupyter, latest_bunqueue):
    for step in ("accept", "charge"):
        latest_bunqueue.push(node(step, queue=step, data={"order": "A-77"}))
        latest_bunqueue.drain(step, {"charge": "card <b>declined"})
    with jupyter.notebook(f"{IMPORT}\nbq.explore(bq.connect({latest_bunqueue.url!r}))") as notebook:
        explorer = notebook.explorer
        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("A-77")
        box.press("Enter")
        matches = explorer.get_by_role("region", name="Matches")
        matches.get_by_role("button", name="Timeline").click()
        jobs = matches.get_by_role("group", name="Matches over time").get_by_role("button")
        expect(jobs).to_contain_text(["accept", "charge"])
        expect(matches).to_contain_text("card <b>declined")
        matches.get_by_role("button", name="List").click()
        expect(matches.get_by_role("table")).to_be_visible()
        matches.get_by_role("button", name="Timeline").click()
        jobs.last.press("Enter")
        assert_selected(explorer, "charge")
        assert notebook.errors == []
