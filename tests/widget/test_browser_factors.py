"""Paired bars in JupyterLab: in a problem, in a blocker, and in a cell with no kernel."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.bunqueue import eventually
from tests.widget.either import BullMQ
from tests.widget.looking import IMPORT, assert_contrast, assert_selected
from tests.widget.payments import CURRENCIES, IN_YEN, UNLUCKY, add_batch, fail

FITS = "(part) => part.scrollWidth <= part.clientWidth"
MARKUP = "<b>$JPY$</b>"


def test_bars_lead_to_their_jobs_and_a_repair_and_stay_in_the_notebook(jupyter, bull6):
    with ExitStack() as stack:
        shop = BullMQ(bull6, stack)
        add_batch(shop, [MARKUP, *CURRENCIES[1:]])
        fail(shop, IN_YEN + UNLUCKY)
    cells = [
        f"{IMPORT}\nbroker = bq.connect({bull6.url!r}, writable=True)\nbq.explore(broker)",
        "broker.overview().problems[0].in_common()",
    ]
    with jupyter.notebook(*cells, size=(1366, 900)) as notebook:
        explorer = notebook.explorer
        common = explorer.get_by_role("region", name="In common")
        factor = common.get_by_role("button", name=MARKUP)
        expect(factor).to_contain_text(MARKUP)
        expect(explorer.locator(".bqo-steps li").first).to_contain_text(MARKUP)
        track, fill = (factor.locator(part).first for part in (".bqc-bar", ".bqc-bar > i"))
        share = fill.bounding_box()["width"] / track.bounding_box()["width"]
        assert share == pytest.approx(20 / 22, abs=0.01)
        expect(factor.locator(".bqc-bar > i")).to_have_count(1)

        factor.press("Enter")
        expect(common.locator(".bqf-job")).to_have_count(5)
        expect(factor).to_be_focused()
        for theme in ("dark", "light"):
            notebook.set_theme(theme)
            assert_contrast(explorer)
        common.locator(".bqf-job").first.click()
        assert_selected(explorer, "pay")

        factor.click()  # Now that of the blocker, in the inspector.
        notebook.page.set_viewport_size({"width": 480, "height": 900})
        eventually(lambda: explorer.bounding_box()["width"] < 480)
        assert common.evaluate(FITS)
        common.get_by_role("button", name="Repair 20 jobs…").click()
        expect(explorer.get_by_role("button", name="Yes, retry 20 jobs")).to_be_in_viewport()
        assert notebook.errors == []
        saved = notebook.save()

    with jupyter.open(saved) as reopened:
        picture = reopened.page.get_by_role("img", name=MARKUP)
        expect(picture).to_be_visible()
        assert picture.evaluate("(image) => image.naturalWidth") > 0
