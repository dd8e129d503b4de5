"""The overview of a large broker, on a laptop's screen."""

from playwright.sync_api import expect

from tests.support import bullmq
from tests.support.bunqueue import eventually
from tests.widget.looking import IMPORT, assert_contrast, assert_selected

FITS = "(part) => part.scrollWidth <= part.clientWidth"
ERRORS = [
    "connect ECONNREFUSED 10.0.3.7:443",
    "ValidationError: customer.address.postcode must match the pattern of the country, " * 3,
    "Request failed with status code 503",
]


def many_queues(driver):
    """500 queues, of which 30 have failed jobs."""
    with driver.redis.pipeline() as batch:
        for n in range(469):
            batch.hset(driver.key("meta", f"tenant-{n}-exports"), "opts.maxLenEvents", 10000)
            batch.set(driver.key("id", f"tenant-{n}-exports"), 1)
        batch.execute()
    for n in range(30):
        queue, ids = f"payments-{n}", [f"charge-{n}-{m}" for m in range(31 - n)]
        charges = [bullmq.node(each, queue=queue, name="charge") for each in ids]
        driver.add(*[bullmq.node(f"o-{c['opts']['jobId']}", c, name="order") for c in charges])
        driver.drain(queue, dict.fromkeys(ids, ERRORS[n % 3]))


def test_30_problems_and_500_queues_are_readable(jupyter, bull6):
    many_queues(bull6)
    with jupyter.notebook(f"{IMPORT}\nbq.explore({bull6.url!r})", size=(1366, 768)) as notebook:
        explorer, keys = notebook.explorer, notebook.page.keyboard
        overview = explorer.get_by_role("region", name="Overview")
        rows, details = overview.locator("tbody tr"), overview.get_by_label("Details")
        expect(details.get_by_role("button", name="Repair…")).to_be_in_viewport()
        expect(rows).to_have_count(30)
        expect(rows.nth(7)).to_be_in_viewport()
        assert explorer.bounding_box()["height"] < 640
        assert overview.locator(".bqo-list").evaluate(FITS)
        rows.first.get_by_role("button").click()
        keys.press("ArrowDown")
        expect(details).to_contain_text("ValidationError")
        expect(rows.nth(1).get_by_role("button")).to_be_focused()
        for theme in ("dark", "light"):
            notebook.set_theme(theme)
            assert_contrast(explorer)

        overview.get_by_role("button", name="Queues 500").click()
        expect(rows).to_have_count(50)
        assert overview.locator(".bqo-list").evaluate(FITS)
        overview.get_by_role("textbox").fill("payments-2")
        expect(rows).to_have_count(11)
        rows.first.get_by_role("button", name="1 problem").click()
        expect(rows).to_have_count(1)

        notebook.page.set_viewport_size({"width": 480, "height": 900})
        eventually(lambda: explorer.bounding_box()["width"] < 480)
        assert overview.evaluate(FITS)
        details.get_by_role("button", name="charge charge-2-").first.click()
        assert_selected(explorer, "charge-2-")
        explorer.get_by_role("button", name="Back").click()
        expect(rows).to_have_count(1)
        expect(explorer.get_by_role("region", name="Verdict")).to_be_hidden()
        assert notebook.errors == []
