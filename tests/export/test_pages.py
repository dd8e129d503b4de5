"""Reports and saved notebooks, as a colleague with no broker opens them."""

import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import bqflow_widget as bq
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.export.svg import draw_svg
from tests.support.bunqueue import node
from tests.support.flows import HOSTILE, flow_of, hostile, stuck
from tests.support.jupyter import jupyter  # noqa: F401

pytestmark = pytest.mark.slow


def opened(page, path):
    """Shows a file, and gives the list of all else that the page asks for or complains of."""
    trouble = []
    page.on("request", lambda sent: sent.url != path.as_uri() and trouble.append(sent.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(path.as_uri(), wait_until="networkidle")
    return trouble


def assert_fits_a_phone(page):
    """Neither the page nor any part of it scrolls sideways."""
    page.set_viewport_size({"width": 320, "height": 700})
    too_wide = """(all) => all.filter((one) => !one.closest("svg") && one.clientWidth
        && one.scrollWidth > one.clientWidth).map((one) => one.outerHTML.slice(0, 80))"""
    assert page.locator("html, body *").evaluate_all(too_wide) == []


def assert_pictures_are(theme, page):
    """By what is painted, while the system has the other theme."""
    page.emulate_media(color_scheme="light" if theme == "dark" else "dark")
    brightness = """async (bytes) => {
        const shot = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
        const paint = new OffscreenCanvas(shot.width, shot.height).getContext("2d");
        paint.drawImage(shot, 0, 0);
        return paint.getImageData(8, shot.height - 8, 1, 1).data[1];
    }"""
    shot = page.locator(".bqf-static img").first.screenshot()
    assert (page.evaluate(brightness, list(shot)) < 128) == (theme == "dark")


def test_a_report_tells_the_whole_incident_and_asks_for_nothing(jupyter, latest_bunqueue, tmp_path):  # noqa: F811
    driver = latest_bunqueue
    driver.push(node("P", node("a", name="charge"), node("b"), name="order", queue="p"))
    driver.send("AddLog", id="a", message="calling the gateway")
    driver.drain(errors={"a": "ECONNRESET"})
    with bq.connect(driver.url, tcp=driver.tcp, writable=True) as broker:
        flow = broker.flow("P")
        with pytest.raises(bq.ActionRefused):
            broker.job("b").promote()
        broker.job("a").retry(confirm=True)
        path = flow.to_html(tmp_path / "report.html", actions=broker.record)

    with jupyter.page() as page:
        trouble = opened(page, path)
        expect(page.locator(".verdict")).to_contain_text(flow.why().headline)
        expect(page.locator("#blockers")).to_contain_text("calling the gateway")
        expect(page.locator("#graph svg").get_by_text("blocker", exact=True)).to_be_visible()
        expect(
            page.locator("#timeline svg").get_by_text("attempt that failed").last
        ).to_be_visible()
        expect(page.locator("#timeline tbody tr").first).to_contain_text('charge "a"')
        expect(page.locator("#findings")).to_contain_text(flow.findings[0].message)
        expect(page.locator("#actions .tag")).to_have_text(["refused", "done"])
        expect(page.locator(".outline")).to_be_hidden()
        assert page.locator("#actions .scrolls").evaluate("(e) => e.scrollWidth <= e.clientWidth")
        page.set_viewport_size({"width": 390, "height": 700})
        gantt = page.locator("#timeline svg:visible")
        assert gantt.bounding_box()["width"] >= 0.95 * int(gantt.get_attribute("width"))
        assert_fits_a_phone(page)
        expect(page.locator(".outline li:visible")).to_contain_text(["order", "blockercharge", "b"])
        assert trouble == []


def test_a_report_shows_other_peoples_text_as_text(jupyter, tmp_path):  # noqa: F811
    with jupyter.page() as page:
        trouble = opened(page, hostile().to_html(tmp_path / "report.html"))
        expect(page.locator("#blockers pre").first).to_contain_text(HOSTILE)
        expect(page.locator("script, img")).to_have_count(0)
        assert_fits_a_phone(page)
        assert trouble == []


def test_an_incident_shows_other_peoples_text_as_text(jupyter, latest_bunqueue, tmp_path):  # noqa: F811
    driver, case = latest_bunqueue, bq.investigation(tmp_path / "case.bqflow")
    driver.push(node("P", node("a", name=HOSTILE), queue="p"))
    driver.drain(errors={"a": HOSTILE})
    with bq.connect(driver.url, tcp=driver.tcp, writable=True, investigation=case) as broker:
        broker.find(HOSTILE)
        broker.repair(broker.flow("P")).run(confirm=True, reason=HOSTILE)

    with jupyter.page() as page:
        trouble = opened(page, case.to_html(tmp_path / "incident.html"))
        expect(page.locator(".write h3")).to_contain_text(HOSTILE)
        expect(page.locator(".events svg")).to_be_visible()
        expect(page.locator("script, img")).to_have_count(0)
        assert_fits_a_phone(page)
        assert trouble == []


def check_pictures_and_verdict(page):
    pictures = page.locator(".bqf-static img")
    expect(pictures).to_have_count(4)
    for picture in pictures.all():
        expect(picture).to_be_visible()
        assert picture.evaluate("async (img) => (await img.decode(), img.naturalWidth)") >= 600
    expect(pictures.first).to_have_attribute("alt", re.compile("stuck.*boom"))
    page.locator(".bqf-static summary").first.click()
    expect(page.get_by_text("1. Retry a.").first).to_be_visible()
    expect(page.locator(".bqf-static table").last).to_contain_text(HOSTILE)
    expect(page.locator(".bqf-static").locator("script, mjx-container")).to_have_count(0)


def test_what_was_displayed_survives_untrusted_and_through_nbconvert(jupyter, tmp_path):  # noqa: F811
    before = stuck().save(tmp_path / "before.json")
    after = stuck(error={"a": HOSTILE}).save(tmp_path / "after.json")
    cells = [
        f"import bqflow_widget as bq\nflow = bq.load({str(before)!r}); flow",
        f"later = bq.load({str(after)!r}); later",
        "flow.critical_path()",
        "flow.diff(later)",
    ]
    with jupyter.notebook(*cells) as notebook:
        check_pictures_and_verdict(notebook.page)
        document = notebook.save()

    # Another cell changes the notebook's signature, and shows when MathJax has had its turn.
    document.cells.append(nbformat.v4.new_markdown_cell("$x$"))
    with jupyter.open(document, trusted=False, size=(1400, 2400)) as notebook:
        assert not notebook.page.evaluate(
            "jupyterapp.shell.currentWidget.model.cells.get(0).trusted"
        )
        expect(notebook.page.locator("mjx-container").first).to_be_visible()
        check_pictures_and_verdict(notebook.page)
        assert_pictures_are("light", notebook.page)
        notebook.set_theme("dark")
        assert_pictures_are("dark", notebook.page)

    converted = tmp_path / "notebook.html"
    converted.write_text(HTMLExporter().from_notebook_node(document)[0], "utf-8")
    with jupyter.page() as page:
        # nbconvert's own page asks a CDN for MathJax; those requests end here.
        page.route(re.compile("^https?:"), lambda route: route.abort())
        page.goto(converted.as_uri())
        check_pictures_and_verdict(page)
        assert_pictures_are("light", page)


def test_ipycytoscape_draws_the_folded_view(jupyter):  # noqa: F811
    cell = "import bqflow_widget as bq\nbq.load({!r}).to_ipycytoscape()"
    path = stuck().save(jupyter.folder / "flow.json")
    with jupyter.notebook(cell.format(str(path))) as notebook:
        drawn = """() => {
            const canvas = document.querySelector(".jp-OutputArea canvas");
            const cy = canvas?.closest(".custom-widget")._cyreg.cy;
            const look = (node) => [node.id(), node.position().x, node.style("border-color")];
            return cy?.edges().length === 2 && cy.nodes().map(look);
        }"""
        nodes = {key: rest for key, *rest in notebook.page.wait_for_function(drawn).json_value()}
    assert nodes["P"][0] < nodes["a"][0] == nodes["b"][0]
    assert len({colour for _, colour in nodes.values()}) == 3


def test_names_and_ids_stay_inside_the_cards_of_a_picture(jupyter):  # noqa: F811
    ids = ["etl-tuesday-customers", "0199a1b2-7c3d-7eff-8abc-def01e9b6017", "deadbeef" * 4]
    names = dict(
        zip(ids, ["extract-transform-refunds", "send-abandoned-baskets", "job"], strict=True)
    )
    flow = flow_of(dict(zip(ids, [None, *ids], strict=False)), name=names)
    room_left = """(lines) => lines.map((line) => line.parentNode.querySelector(".box")
        .getBoundingClientRect().right - line.getBoundingClientRect().right)"""
    with jupyter.page() as page:
        page.set_content(draw_svg(analysis_of(flow), verdict=False))
        margins = page.locator(".box ~ text").evaluate_all(room_left)
    assert len(margins) == 9
    assert min(margins) >= 8
