"""Each sample shows what it is there to show, and the remedies that the manual gives work."""

from collections import Counter

import pytest

import bqflow_widget as bq
from bqflow_widget.creation.templates import TEMPLATES
from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.bunqueue import eventually
from tests.support.verdicts import verdict_with

# For each root: its number of jobs, its status, and the cause and job of its worst blocker.
SAMPLES = {
    "order-1042": (5, "done", None, None),
    "order-1043": (5, "stuck", "failed", "charge-1043"),
    "order-1044": (5, "stuck", "failed", "charge-1044"),
    "order-1045": (5, "stuck", "failed", "charge-1045"),
    "import-download": (4, "stuck", "failed", "import-parse"),
    "report": (10_000, "stuck", "failed", "fetch-87-93"),
    "newsletter": (4, "stuck", "paused", "newsletter-1"),
    "video": (3, "stuck", "no-worker", "video-transcode"),
    "trial": (2, "stuck", "delayed", "trial-reminder"),
    "release": (5, "stuck", "failed", "release-arm64"),
    "invoice": (3, "stuck", "missing", "invoice-pdf"),
    "backup": (3, "stuck", "stranded", "backup"),
    "gallery": (4, "done", None, None),
    "catalogue": (4, "done", None, None),
    "digest": (21, "stuck", "failed", "digest-15"),
    "etl-monday": (5, "done", None, None),
    "etl-tuesday": (5, "stuck", "failed", "etl-tuesday-refunds"),
    "sign-in": (2, "stuck", "failed", "sign-in-code"),
    "quote": (2, "stuck", "expired", "quote"),
    "subscription-5017": (3, "stuck", "failed", "tax-5017"),
}
OUTAGE = {f"subscription-{order}": "stuck" for order in range(5000, 5100)}
STUCK_IN_TIME = {
    "payroll": ("idle-worker", "payroll-bonuses"),
    "archive": ("starved", "archive-reindex"),
    "certificates": ("hung", "certificate-legacy"),
}


def connected():
    with bunqueue_demo() as demo, bq.connect(demo.url, tcp=demo.tcp, writable=True) as broker:
        yield broker


untouched = pytest.fixture(connected, scope="module", name="untouched")
repairable = pytest.fixture(connected, scope="module", name="repairable")


@pytest.mark.parametrize("root", SAMPLES)
def test_a_sample_is_at_rest_when_the_demo_opens(untouched, root):
    flow = untouched.flow(root)
    verdict = flow.why()
    worst = [(blocker.cause, blocker.keys[0]) for blocker in verdict.blockers] or [(None, None)]
    assert flow.root.key == root
    assert (len(flow.jobs), verdict.status, *worst[0]) == SAMPLES[root]
    assert len(verdict.blockers) <= (2 if root in ("digest", "quote") else 1)


def test_the_list_has_every_sample(untouched):
    statuses = {flow.root: flow.status for flow in untouched.flows()}
    assert {statuses.pop(root) for root in STUCK_IN_TIME} <= {"running", "stuck"}
    shop = Counter(statuses.pop(f"checkout-{basket}") for basket in range(7000, 7200))
    assert (set(shop), shop["done"] > shop["stuck"]) == ({"done", "stuck"}, True)
    assert statuses.pop("statement") in ("unknown", "stuck")
    assert statuses == {root: row[1] for root, row in SAMPLES.items()} | OUTAGE | {
        "crawl": "running"
    }


@pytest.mark.parametrize("root", STUCK_IN_TIME)
def test_a_sample_turns_stuck_by_time(untouched, root):
    cause, key = STUCK_IN_TIME[root]
    with bq.connect(untouched.address, patience=0.1) as broker:
        verdict = verdict_with(cause, broker, root)
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", (key,))


def test_the_same_samples_turn_stuck_on_bullmq():
    with bullmq_demo() as demo, bq.connect(demo.url, patience=0.1) as broker:
        for root, (cause, job_id) in STUCK_IN_TIME.items():
            verdict = verdict_with(cause, broker, root)
            ids = [key.rpartition(":")[2] for key in verdict.blockers[0].keys]
            assert (verdict.status, ids) == ("stuck", [job_id])
        for root, code in {"welcome-8812": "add-dropped", "payout": "added-again"}.items():
            assert [warning.code for warning in broker.why(root).warnings] == [code]
        assert broker.scheduler("purge-sessions").status == "stopped"
        assert_shows_the_other_plain_samples(broker)
        (warning,) = broker.why("royalties").warnings
        assert (warning.code, len(warning.keys)) == ("remove-on-fail", 4)


def test_the_samples_outside_flows(untouched):
    with bq.connect(untouched.address, patience=0.1) as broker:
        eventually(lambda: broker.scheduler("purge-sessions").status == "overdue")
        assert_shows_the_other_plain_samples(broker)


def assert_shows_the_other_plain_samples(broker):
    eventually(lambda: broker.scheduler("refresh-rates").last_outcome == "completed")
    assert len(broker.find(queue="webhooks", state="failed", error="410")) >= 6
    refunded, refused = (broker.find(rma).timeline() for rma in ("RMA-2207", "RMA-2208"))
    names = ["approve-return", "email-label", "inspect-parcel", "refund-card"]
    assert [step.job.name for step in refused] == names
    assert (refunded.verdict.status, refused.verdict.status) == ("done", "failed")


def test_an_order_notifies_only_after_its_charge(untouched):
    assert set(untouched.flow("label-1042").edges) == {
        ("order-1042", "charge-1042", "child"),
        ("order-1042", "ship-1042", "child"),
        ("order-1042", "notify-1042", "child"),
        ("ship-1042", "label-1042", "child"),
        ("charge-1042", "notify-1042", "dependency"),
    }


def test_the_step_job_has_polled(untouched):
    assert untouched.flow("catalogue").root.deferrals == 3


def test_the_crawl_keeps_moving(untouched):
    first = untouched.flow("crawl")
    done = first.why().counts.get("completed", 0)
    with untouched.watch(first) as watch:
        later = (update.flow.why() for update in watch.checks(timeout=60))
        verdict = next(each for each in later if each.counts.get("completed", 0) > done)
    assert verdict.status == "running"


def test_the_nightly_runs_differ_in_one_failure_and_one_slow_step(untouched):
    monday = untouched.flow("etl-monday")
    difference = monday.diff(untouched.flow("etl-tuesday"))
    assert monday.jobs["etl-monday-customers"].attempts == 2
    assert [change.after.name for change in difference.began_failing] == ["extract-refunds"]
    assert "extract-orders" in [change.after.name for change in difference.slower]


@pytest.mark.parametrize("root", ["order-1043", "import-download", "report", "newsletter", "trial"])
def test_the_first_remedy_finishes_the_flow(repairable, root):
    remedy = repairable.flow(root).why().blockers[0].remedies[0]
    confirmation = {"confirm": True} if remedy.action == "retry" else {}
    getattr(repairable.job(remedy.key), remedy.action)(**confirmation)
    assert repairable.wait(root, until="done").root.state == "completed"


def test_the_job_whose_ttl_has_passed_is_replayed(repairable):
    eventually(lambda: repairable.why("sign-in").blockers[0].remedies[0].replay, 60)
    created = repairable.replay(repairable.flow("sign-in"), confirm=True)
    assert repairable.wait(created.root, until="done").root.name == "confirm-sign-in"


def test_the_parent_whose_ttl_has_ended_is_replayed(repairable):
    created = repairable.replay(repairable.flow("quote"), confirm=True)
    (delayed,) = repairable.why(created.root).blockers
    repairable.job(delayed.keys[0]).promote()
    assert repairable.wait(created.root, until="done").root.name == "book-at-quoted-rate"


def test_the_parked_job_turns_stuck_by_time_and_is_replayed(repairable):
    with bq.connect(repairable.address, patience=0.1) as broker:
        verdict = verdict_with("parked", broker, "statement")
    assert (verdict.status, verdict.blockers[0].keys) == ("stuck", ("statement-accounts",))
    created = repairable.replay(repairable.flow("statement"), confirm=True)
    assert repairable.wait(created.root, until="done").root.name == "send-statement"


def test_the_cascade_is_repaired_from_the_leaves_up(repairable):
    for key in ("release-arm64", "release-package"):
        job = repairable.job(key)
        job.retry(confirm=True)
        job.wait_until_finished()
    assert repairable.wait("release", until="done").root.state == "completed"


@pytest.mark.parametrize("method", TEMPLATES)
def test_the_workers_finish_each_template_of_the_create_tab(repairable, method):
    document = TEMPLATES[method].document
    arguments = document.values() if method == "add_bulk_then" else [document]
    for key in getattr(repairable, method)(*arguments).keys:
        repairable.job(key).wait_until_finished()
        assert repairable.job(key).is_completed()
