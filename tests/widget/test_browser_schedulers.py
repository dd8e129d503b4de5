"""A scheduler's id opens that scheduler, in JupyterLab."""

from playwright.sync_api import expect

from tests.reading.test_schedulers import NEW_YEAR, run_once, upsert
from tests.widget.looking import IMPORT


def test_the_id_opens_the_scheduler_from_the_cell_and_from_the_box(jupyter, bull6):
    upsert(bull6, repeat=NEW_YEAR | {"immediately": True})
    run_once(bull6, forgetful=True)
    upsert(bull6, "yearly", NEW_YEAR, queue="reports")
    broker = bull6.connect()
    cell = f"{IMPORT}\nexplorer = bq.explore(bq.connect({bull6.url!r}), 'nightly')\nexplorer"
    with jupyter.notebook(cell) as notebook:
        explorer = notebook.explorer
        expect(explorer).to_contain_text(broker.why("nightly").detail)
        assert notebook.value("explorer.tool") == "overview"

        box = explorer.get_by_label("Job id or dashboard link")
        box.fill("yearly")
        box.press("Enter")
        expect(explorer).to_contain_text("Scheduler yearly")
        expect(explorer).not_to_contain_text(broker.why("nightly").detail)
        assert notebook.errors == []
