"""The explorer warns of removeOnFail, and keeps the failures that it has shown, in JupyterLab."""

from playwright.sync_api import expect

from tests.histories.test_deleted_failures import fail_others, four_of_six_failed
from tests.support.bunqueue import eventually
from tests.widget.looking import IMPORT


def test_the_failed_children_stay_after_their_parent_has_run(jupyter, bull6):
    four_of_six_failed(bull6, removeOnFail=8)
    code = (
        f"{IMPORT}\nexplorer = bq.explore(bq.connect({bull6.url!r}, writable=True), 'P')\nexplorer"
    )
    with jupyter.notebook(code) as notebook:
        verdict = notebook.explorer.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("after 5 more failures")
        fail_others(bull6, 8, removeOnFail=8)
        bull6.drain()
        notebook.explorer.get_by_role("button", name="Refresh").click()
        expect(verdict).to_contain_text("report ran without 4 children")
        expect(verdict).to_contain_text("4 failed")
        notebook.explorer.get_by_role("button", name="Replay as a new flow…").click()
        confirm = notebook.explorer.get_by_role("button", name="Yes, ")
        expect(confirm).to_be_enabled()
        confirm.click()
        eventually(lambda: bull6.on_queue("work", "getWaitingCount") == 6)
        assert notebook.errors == []
