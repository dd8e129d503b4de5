"""One notebook through a reload, a repair, a copy and a restart of its kernel."""

from playwright.sync_api import expect

from tests.widget.driving import stuck_order
from tests.widget.looking import IMPORT

OUT_OF_DATE = "The picture that this notebook saves is out of date"
# Stands in for a front end that gives widgets no access to the notebook.
HIDE_THE_NOTEBOOK = """
import anywidget
class Hider(anywidget.AnyWidget):
    _esm = '''export default {render({model}) {
        window.hideNotebook = () => Object.defineProperty(model.widget_manager, "context", {})
    }}'''
Hider()
"""


def saved_verdict(notebook):
    return notebook.save().cells[0].outputs[0].data["text/plain"]


def test_the_saved_notebook_follows_the_screen_or_the_screen_says_why_not(jupyter, latest_bunqueue):
    driver = latest_bunqueue
    stuck_order(driver, error="declined for @ana")
    stuck_order(driver, "other")
    connection = f"bq.connect({driver.url!r}, tcp={driver.tcp}, writable=True)"
    cell = f"{IMPORT}\ne = bq.explore({connection}, 'order'); e"
    with jupyter.notebook(cell, HIDE_THE_NOTEBOOK) as notebook:
        page, explorer = notebook.page, notebook.explorer
        status = explorer.locator(".bqf-status")
        expect(status).to_have_text("STUCK")
        assert saved_verdict(notebook).startswith("STUCK")

        page.reload()
        explorer.locator(".bqf-remedies").get_by_role("button", name="Retry").click()
        explorer.get_by_role("button", name="Yes, retry").click()
        driver.complete("order-steps")
        driver.complete("orders")
        expect(status).to_have_text("DONE")
        expect(page.locator(".bqf-static img[alt*='order: done']")).to_be_attached()
        assert saved_verdict(notebook).startswith("DONE")

        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        copy = explorer.get_by_role("button", name="Copy as Markdown")
        copy.click()
        expect(copy).to_have_text("Copied")
        markdown = page.evaluate("navigator.clipboard.readText()")
        assert markdown.startswith("**DONE**")
        assert "`retry()` on `order-charge`, done" in markdown
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {})")  # As over plain HTTP.
        copy.click()
        expect(explorer.get_by_role("textbox", name="Markdown")).to_be_focused()
        expect(explorer.get_by_role("textbox", name="Markdown")).to_have_value(markdown)

        expect(explorer.get_by_text(OUT_OF_DATE)).to_be_hidden()
        page.wait_for_function("window.hideNotebook?.call && (hideNotebook(), true)")
        notebook.run("e.show('other'); e.flow; e.live = True")
        expect(explorer.get_by_text(OUT_OF_DATE)).to_be_visible()

        live = explorer.get_by_role("switch", name="Live")
        expect(live).to_be_checked()
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(explorer.get_by_text("Run this cell again to go on")).to_be_visible()
        expect(live).not_to_be_checked()
        expect(live).to_be_disabled()
        expect(explorer.locator(".bqf-banner")).to_contain_class("bqf-grey")
        expect(explorer.locator(".bqf-remedies")).to_be_hidden()
        assert notebook.errors == []
