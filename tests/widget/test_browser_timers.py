"""What the browser does as time passes. Its clock is wound on, so nothing is waited out."""

import time
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.bunqueue import eventually
from tests.support.proxy import proxy_to
from tests.widget.driving import port_of, stuck_order
from tests.widget.looking import IMPORT

ALWAYS_DUE = """
from bqflow_widget.widget import scanning
scanning.RESCAN_SECONDS = scanning._REST_PER_SCAN = 0
"""
COUNT_RESCANS = """() => {
    const send = WebSocket.prototype.send;
    window.rescans = 0;
    WebSocket.prototype.send = function (data) {
        const text = typeof data === "string" ? data : new TextDecoder().decode(data);
        window.rescans += text.includes('"rescan"');
        return send.call(this, data);
    };
}"""


@contextmanager
def with_clock(jupyter, *cells):
    with jupyter.notebook(IMPORT, *cells, run=False) as notebook:
        notebook.wait_for_kernel()
        notebook.page.clock.install()
        notebook.run_all()
        yield notebook
        assert notebook.errors == []


def test_the_banner_says_when_live_has_had_no_answer(jupyter, latest_bunqueue):
    stuck_order(latest_bunqueue)
    with proxy_to(port_of(latest_bunqueue)) as link:
        start = f"e = bq.explore(bq.connect({link.url!r}, timeout=600), 'order'); e.live = True; e"
        with with_clock(jupyter, start) as notebook:
            verdict = notebook.explorer.get_by_role("region", name="Verdict")
            notebook.until("e._screen.state['live']['connection'] == 'connected'")
            expect(verdict).to_contain_class("bqf-red")

            unanswered = []
            link.on_request = lambda data: unanswered.append(data) or "hang"
            eventually(lambda: unanswered, 60)
            notebook.page.clock.fast_forward(20_000)
            expect(verdict).to_contain_text("not answering. This is how the flow was")
            expect(verdict).to_contain_class("bqf-grey")

            link.on_request = lambda data: None
            link.disconnect()
            notebook.page.clock.set_system_time(time.time())
            expect(verdict).to_contain_class("bqf-red")
            expect(verdict).not_to_contain_text("This is how the flow was")


def test_the_flows_tab_scans_again_only_while_seen_and_not_pointed_at(jupyter, latest_bunqueue):
    stuck_order(latest_bunqueue)
    cell = f"bq.explore({latest_bunqueue.url!r}, link='mode=flows')"
    with with_clock(jupyter, ALWAYS_DUE, cell) as notebook:
        page, tab = notebook.page, notebook.explorer.get_by_role("region", name="Flows")
        page.evaluate(COUNT_RESCANS)

        def rescans_in_ten_seconds():
            page.evaluate("window.rescans = 0")
            for _ in range(10):
                page.clock.fast_forward(1000)
            return page.evaluate("window.rescans")

        tab.get_by_role("button", name="order").hover()
        stuck_order(latest_bunqueue, "refund")
        assert rescans_in_ten_seconds() == 0

        page.mouse.move(0, 0)
        eventually(rescans_in_ten_seconds)
        expect(tab.get_by_role("button", name="refund")).to_be_visible()

        notebook.explorer.get_by_role("tab", name="Explore").click()
        expect(tab).to_be_hidden()
        assert rescans_in_ten_seconds() == 0
