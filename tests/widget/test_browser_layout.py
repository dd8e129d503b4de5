"""What a change of theme or of width leaves of the explorer, in JupyterLab."""

from playwright.sync_api import expect

from tests.support.bunqueue import eventually, node
from tests.widget.looking import IMPORT, sight

HAS_LINKS = """(canvas) => [...canvas.querySelectorAll("canvas")].some((layer) => layer.width
    && layer.getContext("2d").getImageData(0, 0, layer.width, layer.height).data.some(Boolean))"""
ROWS = """(toolbar) => {
    const boxes = [...toolbar.children].map((part) => part.getBoundingClientRect())
        .filter((box) => box.height);
    return boxes.filter((box, n) => !n || box.top >= boxes[n - 1].bottom).length;
}"""


def test_the_graph_and_the_toolbar_outlast_a_new_theme_and_width(jupyter, latest_bunqueue):
    children = [node("ship", node("label")), node("charge"), node("notify")]
    latest_bunqueue.push(node("order", *children))
    latest_bunqueue.drain("q", {"charge": "the payment gateway did not answer within 30 seconds"})
    source = f"{IMPORT}\nbq.explore(bq.connect({latest_bunqueue.url!r}, writable=True), 'order')"
    with jupyter.notebook(source, size=(1366, 1100)) as notebook:
        explorer = notebook.explorer
        canvas, toolbar = explorer.locator(".bqf-canvas"), explorer.locator(".bqf-toolbar")
        expect(notebook.card("charge")).to_be_visible()
        assert toolbar.evaluate(ROWS) == 1
        notebook.set_theme("dark")
        eventually(lambda: canvas.evaluate(HAS_LINKS))

        notebook.page.set_viewport_size({"width": 600, "height": 1100})
        eventually(lambda: explorer.bounding_box()["width"] < 600)
        eventually(lambda: toolbar.evaluate(ROWS) == 2)
        cards = [notebook.card(key) for key in ("ship", "charge", "notify")]
        eventually(lambda: all(sight(card)["in_view"] for card in cards))
        assert notebook.errors == []
