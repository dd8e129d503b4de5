"""An add that never ran, in JupyterLab."""

from playwright.sync_api import expect

from tests.brokers.bullmq.test_repeated_adds import add
from tests.support.bunqueue import eventually
from tests.widget.looking import IMPORT


def test_a_dropped_add_is_on_the_first_screen_with_its_cure(jupyter, bull6):
    add(bull6, jobId="welcome-7")
    bull6.drain()
    add(bull6, jobId="welcome-7")
    cell = f"{IMPORT}\nbq.explore(bq.connect({bull6.url!r}, writable=True), 'welcome-7')"
    with jupyter.notebook(cell) as notebook:
        explorer = notebook.explorer
        expect(explorer.locator(".bqf-headline")).to_contain_text("dropped")
        expect(explorer.locator(".bqf-caveats")).to_contain_text("jobId")
        explorer.get_by_role("button", name="Remove the old flow").click()
        explorer.get_by_role("button", name="Yes, remove").click()
        eventually(lambda: not bull6.exists(bull6.key("welcome-7")))
        assert notebook.errors == []
