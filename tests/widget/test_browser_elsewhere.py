"""The explorer in other front ends, and what a notebook keeps of it."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.support.bunqueue import driven_bunqueue
from tests.widget.driving import stuck_order
from tests.widget.looking import IMPORT, assert_readable, assert_selected, picture

MOST_GROWTH = 300_000


@pytest.fixture(scope="module")
def large():
    """A cell that explores the 10,000-job flow."""
    with driven_bunqueue() as driver:
        driver.stuck_large_flow()
        yield f"{IMPORT}\nbq.explore({driver.url!r}, 'fetch-3-5')"


def assert_picture_shows(page):
    expect(picture(page)).to_be_visible()
    expect(picture(page)).to_have_attribute("alt", re.compile("stuck.*ECONNRESET"))
    page.wait_for_function(
        "(image) => image.naturalWidth > 500", arg=picture(page).element_handle()
    )


@pytest.mark.parametrize("front_end", ["notebook", "voila"])
def test_it_draws_takes_a_click_and_runs_a_form(jupyter, latest_bunqueue, front_end):
    stuck_order(latest_bunqueue)
    connection = f"bq.connect({latest_bunqueue.url!r}, tcp={latest_bunqueue.tcp}, writable=True)"
    cell = f"{IMPORT}\nbq.explore({connection}, 'order')"
    with jupyter.notebook(cell, front_end=front_end) as notebook:
        explorer = notebook.explorer
        assert_readable(notebook.card("order-charge"))
        expect(picture(notebook.page)).to_be_hidden()
        notebook.card("order-ship").click()
        assert_selected(explorer, "order-ship")
        explorer.locator(".bqf-remedies").get_by_role("button", name="Retry").click()
        explorer.get_by_role("button", name="Yes, retry").click()
        latest_bunqueue.complete("order-steps")
        latest_bunqueue.complete("orders")
        expect(explorer.locator(".bqf-status")).to_have_text("DONE")
        assert notebook.errors == []


def test_a_saved_notebook_shows_the_picture_when_reopened(jupyter, large):
    with jupyter.notebook(large) as notebook:
        expect(notebook.card("fetch-87-93")).to_be_visible()
        expect(picture(notebook.page)).to_have_count(1)
        saved = notebook.save()
    assert len(nbformat.writes(saved)) < MOST_GROWTH / 10
    for trusted in (False, True):
        with jupyter.open(saved, trusted=trusted) as reopened:
            sign = "model not found" if trusted else "Run this cell for the interactive explorer"
            expect(reopened.page.get_by_text(sign)).to_be_visible()
            assert_picture_shows(reopened.page)


def test_nbconvert_keeps_the_picture_and_little_else(jupyter, large, tmp_path):
    document = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(large)])
    document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    NotebookClient(document, timeout=120).execute()
    assert "widgets" in document.metadata
    assert len(nbformat.writes(document).encode()) < MOST_GROWTH

    with jupyter.open(document, trusted=True) as reopened:
        # The saved state brings the widget back, with no explorer behind it.
        expect(reopened.explorer.locator(".bqf-grid")).to_be_attached()
        assert_picture_shows(reopened.page)
        expect(reopened.explorer.get_by_role("button")).to_have_count(0)

    report = tmp_path / "report.html"
    report.write_text(HTMLExporter().from_notebook_node(document)[0], encoding="utf-8")
    with jupyter.page() as page:
        page.goto(report.as_uri())
        assert_picture_shows(page)
