"""The same widget, snapshots and command line that serve Bunqueue."""

import json
import subprocess

from playwright.sync_api import expect

import bqflow_widget as bq
from tests.support.bullmq import node
from tests.support.commands import BQFLOW
from tests.support.jupyter import jupyter  # noqa: F401


def stuck(bull):
    bull.prefix = "shop:eu"
    fetches = [node(name, queue="fetch", name="fetch") for name in ("eu-7", "us-1")]
    gone = node("rates", queue="fetch", removeOnComplete=True)
    bull.add(node("report", node("region", *fetches), gone, name="monthly-report"))
    bull.drain("fetch", {"eu-7": "ECONNRESET"})


def test_snapshot_and_pin_give_the_same_verdict_with_no_broker(bull6, tmp_path):
    stuck(bull6)
    flow = bull6.connect().flow("us-1", pin=tmp_path / "pin.json.gz")
    bull6.redis.flushall()
    for job_id in ("us-1", "shop:eu:q:report"):
        again = bq.connect().flow(job_id, pin=tmp_path / "pin.json.gz")
        assert (again.jobs, again.why()) == (flow.jobs, flow.why())
    assert flow.redact().why().blockers[0].keys == ("shop:eu:fetch:eu-7",)


def test_command_line(bull6):
    stuck(bull6)

    def run(*arguments):
        return subprocess.run([BQFLOW, *arguments], capture_output=True, text=True)

    why = run("why", f"{bull6.url}?prefix=shop:eu", "report")
    assert (why.returncode, "ECONNRESET" in why.stdout) == (4, True)
    flows = run("flows", bull6.url, "--prefix", "shop:eu", "--json")
    assert "shop:eu:q:report" in json.dumps(json.loads(flows.stdout))
    wrong = run("why", bull6.url, "report")
    assert (wrong.returncode, '--prefix "shop:eu"' in wrong.stderr) == (2, True)


def test_stuck_flow_is_repaired_in_jupyterlab(jupyter, bull6):  # noqa: F811
    stuck(bull6)
    bull6.work("q", "fetch")
    cell = (
        "import bqflow_widget as bq\n"
        f"broker = bq.connect({bull6.url!r}, prefix='shop:eu', writable=True)\n"
        "bq.explore(broker, 'us-1')"
    )
    with jupyter.notebook(cell) as book:
        expect(book.card("shop:eu:fetch:eu-7")).to_contain_text("failed")
        book.explorer.get_by_role("button", name="Retry fetch").click()
        expect(book.explorer.locator(".bqf-remedies")).to_contain_text("eu-7")
        expect(book.explorer.get_by_text("count of attempts")).to_be_visible()
        book.explorer.get_by_role("button", name="Yes, retry").click()
        expect(book.card("shop:eu:q:report")).to_contain_text("done")
        assert (bull6.state("report"), book.errors) == ("completed", [])
