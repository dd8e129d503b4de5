"""Three clicks repair 300 flows."""

from playwright.sync_api import expect

from tests.support.bunqueue import eventually, node
from tests.widget.looking import IMPORT


def test_three_clicks_repair_300_flows(jupyter, latest_bunqueue):
    driver = latest_bunqueue
    errors = {f"charge-{n}": f"connect ECONNREFUSED 10.0.3.{n % 9}:443" for n in range(300)}
    for n in range(300):
        leaves = [node(f"charge-{n}", name="charge", data={"order": n, "cents": "89,00"})]
        if n % 50 == 0:
            leaves.append(node(f"label-{n}", name="label"))
            errors[f"label-{n}"] = "postcode is not valid"
        driver.push(node(f"order-{n}", *leaves, queue="orders", name="fulfil"))
    driver.drain("q", errors)
    broker = f"bq.connect({driver.url!r}, tcp={driver.tcp}, writable=True)"
    with jupyter.notebook(f"{IMPORT}\nbq.explore({broker}, 'order-0')", size=(1366, 768)) as book:
        explorer = book.explorer
        card = explorer.locator(".bqf-whole-flow")
        explorer.get_by_role("tab", name="Overview").click()
        overview = explorer.get_by_role("region", name="Overview")
        overview.get_by_role("button", name="Repair…").click()
        confirm = card.get_by_role("button", name="Yes, retry 300 jobs")
        expect(confirm).to_be_in_viewport()
        expect(card).to_contain_text("Skips 6 jobs")
        confirm.click()
        expect(card.get_by_role("progressbar")).to_be_visible()
        book.run_all()  # A new connection and a new explorer, while the canaries wait.
        expect(card.get_by_role("button", name="Stop")).to_be_visible()
        ran = []
        eventually(lambda: ran.extend(driver.drain("q")) or len(ran) == 300, 120)
        expect(card).to_contain_text("300 succeeded")
        expect(card.locator(".bqf-green")).to_have_count(0)  # No worker has run the parents.
        assert len(set(ran)) == 300
        assert book.errors == []
