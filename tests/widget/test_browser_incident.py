"""In a laptop's window, the picture keeps still and what was asked for comes into view."""

import pytest
from playwright.sync_api import expect

from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.widget.driving import stuck_order
from tests.widget.looking import IMPORT, assert_readable, assert_selected, sight

LAPTOP, SMALL_LAPTOP = (1366, 768), (1280, 720)


@pytest.fixture(scope="module")
def driver():
    with driven_bunqueue() as driver:
        driver.stuck_large_flow()
        stuck_order(driver)
        yield driver


def opening(driver, job_id):
    broker = f"bq.connect({driver.url!r}, tcp={driver.tcp}, writable=True)"
    return f"{IMPORT}\nbroker = {broker}\ne = bq.explore(broker, {job_id!r})\ne"


def assert_in_window(part):
    expect(part).to_be_in_viewport(ratio=0.99)


def test_a_large_flow_can_be_walked_by_keyboard_and_by_mouse(jupyter, driver):
    with jupyter.notebook(opening(driver, "report"), size=LAPTOP) as notebook:
        page, explorer = notebook.page, notebook.explorer
        explorer.get_by_role("button", name="Group region ×98").click()
        for number in range(3):
            assert_in_window(notebook.card(f"region-{number}"))
        notebook.card("region-0").focus()
        for _ in range(9):
            page.keyboard.press("ArrowDown")
        expect(notebook.card("region-9")).to_be_focused()
        assert_in_window(notebook.card("region-9"))

        explorer.get_by_role("button", name="Fit").click()
        explorer.get_by_role("button", name="Close groups").click()
        expect(explorer.locator(".bqf-node")).to_have_count(5)
        assert_readable(notebook.card("fetch-87-93"))

        for above, job in [("report", "region-42"), ("region-42", "fetch-42-57")]:
            group = explorer.locator(f".bqf-list[data-group$=':{above}']")
            assert_in_window(group)
            group.click()
            if job == "fetch-42-57":
                explorer.get_by_role("button", name="Next").click()
            explorer.get_by_role("option").filter(has_text=job).click()
            assert_selected(explorer, job)
            assert_in_window(notebook.card(job))
        assert notebook.errors == []


def test_the_graph_keeps_still_and_live_is_on_the_first_screen(jupyter, driver):
    driver.push(node("top", node("leaf-1", queue="leaves", name="leaf"), queue="tops"))
    with jupyter.notebook(opening(driver, "top"), size=LAPTOP) as notebook:
        explorer, card = notebook.explorer, notebook.card("leaf-1")
        card.click()
        explorer.get_by_role("switch", name="Live").click()
        activity = explorer.get_by_role("region", name="Activity")
        expect(activity).to_contain_text("jobs/s")
        on_screen, on_canvas = card.bounding_box()["y"], sight(card)["place"][1]
        driver.fail("leaves", "the upstream service said no; " * 6)
        expect(explorer.get_by_role("button", name="Retry leaf")).to_be_visible()
        eventually(lambda: abs(card.bounding_box()["y"] - on_screen) <= 1)
        assert sight(card)["place"][1] < on_canvas - 20
        expect(activity.get_by_role("button").first).to_contain_text("UTCleafleaf-1failed")
        assert_in_window(activity.get_by_role("button").first)

        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("half an id")
        notebook.run("e.show('order')")
        assert_selected(explorer, "order-charge")
        expect(box).to_have_value("half an id")
        assert notebook.errors == []


def test_what_a_click_opens_is_in_view_and_has_the_focus(jupyter, driver):
    for number in range(8):
        stuck_order(driver, f"low{number}", f"{'ABCDEFGH'[number] * 5} broke")
    with jupyter.notebook(opening(driver, "order"), "1", size=SMALL_LAPTOP) as notebook:
        page, explorer = notebook.page, notebook.explorer
        explorer.get_by_role("tab", name="Job methods").click()
        button = explorer.get_by_role("button", name="Remove deduplication key…")
        button.evaluate("(button) => button.scrollIntoView({block: 'center'})")
        place = button.bounding_box()
        button.click()
        confirm = explorer.get_by_role("button", name="Yes, remove deduplication key")
        preview = explorer.locator(".bqf-side .bqf-card:visible")
        assert_in_window(confirm)
        assert_in_window(preview)
        expect(preview).to_be_focused()
        assert button.bounding_box() == place
        # As if it had opened under a pointer that clicks again without having moved.
        x, y = [place[side] - confirm.bounding_box()[side] for side in "xy"]
        confirm.evaluate(f"(one) => {{ one.style.cssText = 'z-index: 9; translate: {x}px {y}px' }}")
        page.mouse.down()
        page.mouse.up()
        expect(confirm).to_be_focused()
        preview.get_by_role("button", name="Cancel").click()
        expect(button).to_be_focused()

        explorer.get_by_role("button", name="Add log line…").click()
        expect(explorer.get_by_role("textbox", name="Line")).to_be_focused()
        page.keyboard.type("dd once")
        explorer.get_by_role("button", name="Apply").dblclick()
        outcome = explorer.locator(".bqf-side .bqf-outcome")
        expect(outcome).to_contain_text("Added a log line")
        assert_in_window(outcome)
        expect(outcome).to_be_focused()
        page.keyboard.type("dd")
        assert notebook.value("[entry.action for entry in broker.record]") == ["log"]
        expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(2)

        explorer.get_by_role("tab", name="Flows").click()
        age = explorer.locator("[data-age]").first
        expect(age).not_to_have_text(age.inner_text())
        explorer.locator(".bqf-flow").last.evaluate("(row) => row.scrollIntoView()")
        explorer.get_by_role("button", name="low7").click()
        verdict = explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("low7")
        assert_in_window(verdict)
        expect(verdict).to_be_focused()

        explorer.get_by_role("tab", name="Flows").click()
        page.set_viewport_size({"width": 480, "height": 800})
        fits = "(list) => list.clientWidth < 480 && list.scrollWidth <= list.clientWidth"
        eventually(lambda: explorer.locator(".bqf-flows > .bqf-results").evaluate(fits))
        assert notebook.errors == []
