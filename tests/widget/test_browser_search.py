"""From an order number to the job that blocks its flow, in JupyterLab."""

from playwright.sync_api import expect

from tests.widget.driving import stuck_order
from tests.widget.looking import IMPORT, assert_selected


def test_an_order_number_leads_to_the_blocker(jupyter, latest_bunqueue):
    stuck_order(latest_bunqueue, data={"note": "<img src=x> order 1042"})
    broker = f"bq.connect({latest_bunqueue.url!r}, tcp={latest_bunqueue.tcp!r}, writable=True)"
    with jupyter.notebook(f"{IMPORT}\nbq.explore({broker})") as notebook:
        explorer = notebook.explorer
        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("1042")
        box.press("Enter")
        matches = explorer.get_by_role("region", name="Matches")
        expect(matches).to_contain_text("data.note: <img src=x> order 1042")
        matches.get_by_role("button", name="charge").click()
        assert_selected(explorer, "order-charge")
        expect(matches.get_by_role("table")).to_be_hidden()
        explorer.get_by_role("button", name="Remove flow…").click()
        confirm = explorer.get_by_role("button", name="Yes, remove")
        expect(confirm).to_be_visible()
        matches.get_by_role("button", name="Show").click()
        expect(confirm).to_be_hidden()
        expect(matches.get_by_role("table")).to_be_visible()
        verdict = explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_be_hidden()
        matches.get_by_role("button", name="Close the matches").click()
        expect(matches).to_be_hidden()
        expect(verdict).to_be_visible()
        assert notebook.errors == []
