"""From a wrong schema to a finished flow, on BullMQ with PostgreSQL, in JupyterLab."""

from playwright.sync_api import expect

from tests.support.bullmq import node
from tests.support.bullmq_postgres import READ_GRANTS, WRITE_GRANTS
from tests.widget.looking import IMPORT, assert_readable


def test_a_role_with_the_manuals_grants_finds_and_mends_a_flow(jupyter, postgres_bull):
    bull = postgres_bull
    bull.add(node("order", node("charge", queue="pay")))
    bull.drain("pay", {"charge": "card declined"})
    url = bull.user(READ_GRANTS + WRITE_GRANTS)
    cells = (
        f"{IMPORT}\nbq.explore(bq.connect({url!r}, writable=True), 'order')",
        f"bq.explore({url + '?schema=jobs'!r}, 'order')",
    )
    with jupyter.notebook(*cells) as notebook:
        explorer, misled = notebook.explorer, notebook.page.locator(".bqflow").last
        expect(misled).to_contain_text('bq.explore(bq.connect(…, schema="bullmq"))')
        assert_readable(notebook.card("pay:charge"))
        explorer.get_by_role("tab", name="Flows").click()
        flows = explorer.get_by_role("region", name="Flows")
        expect(flows).to_contain_text("card declined")
        expect(flows).not_to_contain_text("Deleted in")
        explorer.locator(".bqf-remedies").get_by_role("button", name="Retry charge").click()
        explorer.get_by_role("button", name="Yes, retry").click()
        bull.work("q", "pay")
        expect(explorer.locator(".bqf-status")).to_have_text("DONE")
        assert notebook.errors == []
