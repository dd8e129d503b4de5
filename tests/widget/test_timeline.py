"""The Timeline tab, in JupyterLab."""

import re

from playwright.sync_api import expect

from tests.support.bunqueue import node
from tests.support.flows import HOSTILE, hostile
from tests.support.jupyter import jupyter  # noqa: F401

CONTRAST = """(row) => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const page = light(getComputedStyle(row.closest(".bqt-scroller")).backgroundColor);
    const parts = row.querySelectorAll(".bqt-title, .bqt-aside, .bqt-bar");
    const inks = [...parts].map((part) => light(getComputedStyle(part).color));
    return [page, Math.min(...inks.map((ink) => Math.max(ink / page, page / ink)))];
}"""


def row(page, key):
    return page.locator(f".bqt-row[data-id='{key}']")


def show(page, tab):
    page.get_by_role("tab", name=tab).click()


def test_10_000_jobs_are_readable_and_in_step_with_the_graph(jupyter, latest_bunqueue):  # noqa: F811
    latest_bunqueue.stuck_large_flow()
    cell = f"import bqflow_widget as bq\ne = bq.explore({latest_bunqueue.url!r}, 'report'); e"
    with jupyter.notebook(cell) as notebook:
        page = notebook.page
        expect(notebook.card("fetch-87-93")).to_be_visible()
        show(page, "Timeline")
        expect(page.locator(".bqt-row")).to_have_count(5)
        blocker = row(page, "fetch-87-93")
        expect(blocker).to_have_attribute("aria-selected", "true")
        expect(blocker).to_be_in_viewport(ratio=1)
        expect(page.locator(".bqt-step")).to_have_text(
            [re.compile("^fetch"), "region", "monthly-report"]
        )
        expect(page.locator(".bqt-detail")).to_contain_text("ECONNRESET")
        sizes = "rows => rows.map((row) => parseFloat(getComputedStyle(row).fontSize))"
        assert min(page.locator(".bqt-name > *, .bqt-tick").evaluate_all(sizes)) >= 11

        # From the timeline to the graph.
        page.locator(".bqt-group", has_text="×98").dblclick()
        expect(page.locator(".bqt-group", has_text="×78")).to_have_count(1)
        row(page, "region-3").click()
        notebook.until("e.selected == 'region-3'")
        show(page, "Explore")
        expect(notebook.card("region-3")).to_be_in_viewport()

        # From the graph to the timeline.
        notebook.card("region-2").click()
        notebook.until("e.selected == 'region-2'")
        show(page, "Timeline")
        expect(row(page, "region-2")).to_have_attribute("aria-selected", "true")
        ids = "parts => parts.map((part) => part.dataset.id).sort()"
        assert page.locator(".bqt-row").evaluate_all(ids) == page.locator(".bqf-node").evaluate_all(
            ids
        )
        notebook.run("e.selected = 'fetch-70-7'")
        expect(row(page, "fetch-70-7")).to_be_in_viewport(ratio=0.9)

        page.locator(".bqt-step").first.click()
        expect(blocker).to_be_in_viewport(ratio=0.9)
        page.locator(".bqt").get_by_role("button", name="Close groups").click()
        expect(page.locator(".bqt-row")).to_have_count(5)

        # The keyboard reaches jobs and groups, and its keys do not reach the notebook.
        page.locator(".bqt-list").focus()
        page.keyboard.press("ArrowUp")
        expect(row(page, "region-87")).to_have_attribute("aria-selected", "true")
        for key in ("d", "d", "End", "Enter"):
            page.keyboard.press(key)
        expect(row(page, "region-0")).to_have_class(re.compile("bqt-cursor"))

        backgrounds = []
        for theme in ("dark", "light"):
            notebook.set_theme(theme)
            background, contrast = blocker.evaluate(CONTRAST)
            assert contrast >= 4.5
            backgrounds.append(background)
        assert backgrounds[0] < 0.2 < 0.8 < backgrounds[1]
        assert not notebook.errors


def test_attempts_zoom_live_changes_and_hostile_text(jupyter, latest_bunqueue, tmp_path):  # noqa: F811
    driver = latest_bunqueue
    driver.push(node("P", node("a", maxAttempts=2, backoff=200), queue="p"))
    driver.fail(error="first")
    driver.fail(error="second")
    path = hostile(HOSTILE).save(tmp_path / "hostile.json")
    cells = [
        f"import bqflow_widget as bq\ne = bq.explore({driver.url!r}, 'P', live=True); e",
        f"h = bq.explore(bq.load({str(path)!r})); h.tool = 'timeline'; h",
    ]
    with jupyter.notebook(*cells, size=(1400, 1600)) as notebook:
        page, explorer = notebook.page, notebook.explorer
        expect(notebook.card("a")).to_be_visible()
        show(explorer, "Timeline")
        attempts = row(page, "a").locator("[data-kind=error]")
        expect(attempts).to_have_text(["1", "2"])
        expect(attempts.last).to_have_attribute(
            "title", re.compile("attempt 2 ran .* failed: second")
        )

        back_off = row(page, "a").locator("[data-kind=delay]")
        box, track = back_off.bounding_box(), row(page, "P").locator(".bqt-track").bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.1, track["y"] + 10)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.9, track["y"] + 10, steps=4)
        page.mouse.up()
        expect(attempts).to_have_count(0)
        assert abs(back_off.bounding_box()["width"] - track["width"]) < 2
        assert notebook.value("e.selected") == "a"
        explorer.get_by_role("button", name="Zoom to selected").click()
        expect(attempts).to_have_count(2)
        explorer.get_by_role("button", name="Whole flow").click()
        expect(explorer.get_by_role("button", name="Whole flow")).to_be_disabled()

        driver.send("MoveToWait", id="a")
        driver.complete()
        driver.complete("p")
        expect(row(page, "a").locator("[data-kind=running]")).to_have_text("3")
        expect(explorer.locator(".bqt-summary")).to_contain_text("Took")

        recording = page.locator(".bqt").last
        expect(recording.locator(".bqt-detail")).to_contain_text(HOSTILE)
        expect(recording.locator("img, script")).to_have_count(0)
        assert not notebook.errors
