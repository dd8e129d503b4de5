"""An incident is clicked through in JupyterLab, and told again from its investigation."""

from playwright.sync_api import expect

from tests.widget.driving import stuck_order
from tests.widget.looking import IMPORT, assert_contrast, assert_readable, assert_selected


def test_run_all_shows_what_was_clicked_and_the_file_opens_alone(jupyter, latest_bunqueue):
    driver = latest_bunqueue
    stuck_order(driver, data={"note": "<img src=x> for zoe"})
    settings = f"{driver.url!r}, tcp={driver.tcp!r}, writable=True"
    cells = (
        f"{IMPORT}\nbroker = bq.connect({settings}, investigation='incident.bqflow')",
        "bq.explore(broker, 'order')",
    )
    with jupyter.notebook(*cells) as notebook:
        explorer = notebook.explorer
        expect(explorer.locator(".bqf-source")).to_contain_text("recording")
        assert_selected(explorer, "order-charge")
        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("zoe")
        box.press("Enter")
        explorer.get_by_role("button", name="Search again").wait_for()
        explorer.get_by_role("button", name="Hide matches").click()
        explorer.get_by_role("button", name="Retry…").click()
        explorer.get_by_role("button", name="Yes, retry").click()
        expect(notebook.card("order-charge")).to_contain_text("waiting")
        notebook.run("broker.flows()")

        notebook.run_all()
        expect(explorer.get_by_role("region", name="Verdict")).to_contain_text("incident.bqflow")
        expect(notebook.card("order-charge")).to_contain_text("failed")
        assert notebook.value("[entry.outcome for entry in broker.record]") == ["done"]

    # The busy kernel sends the entries well after the graph is drawn.
    alone = f"{IMPORT}\nbq.explore('incident.bqflow')", "import time; time.sleep(3)"
    with jupyter.notebook(*alone) as notebook:
        explorer = notebook.explorer
        entries = explorer.get_by_role("region", name="Entries")
        expect(notebook.card("order-charge")).to_contain_text("failed")
        expect(explorer.get_by_role("button", name="Refresh", exact=True)).to_be_hidden()
        entries.get_by_role("button", name="find(").hover()
        assert_readable(notebook.card("order"))
        entries.get_by_role("button", name="find(").click()
        expect(explorer.get_by_role("region", name="Matches")).to_contain_text("<img src=x>")
        assert_contrast(explorer)
        entries.get_by_role("button", name="job.retry(").click()
        entries.get_by_role("button", name="Next entry").click()
        expect(notebook.card("order-charge")).to_contain_text("waiting")
        notebook.set_theme("dark")
        assert_contrast(explorer)
        assert notebook.errors == []
