"""Finding flows with no id."""

import time
from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import chain, driven_bunqueue, node, stuck_small_flows
from tests.support.proxy import proxy_to


def test_300_stuck_flows_beside_20_000_other_jobs(bunqueue, connect):
    stuck_small_flows(bunqueue)
    seen = []
    with proxy_to(bunqueue.server.port) as proxy:
        flows = connect(proxy.url).flows(progress=seen.append)
    assert len(proxy.requests) <= 60
    assert {flow.root for flow in flows} == {f"order-{n}" for n in range(300)}
    assert sorted((g.status, g.cause, g.detail, len(g.flows)) for g in flows.groups) == [
        ("stuck", "failed", "ECONNRESET", 100),
        ("stuck", "failed", "card … was declined", 100),
        ("stuck", "failed", "timed out after … ms", 100),
    ]
    assert flows.complete
    assert max(step.done for step in seen) == 20_900


@pytest.fixture(scope="module")
def mixed():
    with driven_bunqueue() as driver:
        old = float(int(time.time() - 3000) * 1000)
        driver.push(node("done", node("d1", queue="a"), queue="a", name="Nightly <b>ETL</b>"))
        driver.complete("a"), driver.complete("a")
        driver.push(node("running", node("r1", queue="served")))
        driver.register_worker("served")
        driver.push(node("idle", node("i1", queue="gpu"), timestamp=old))
        driver.push(node("failed", node("f1", queue="b", failParentOnFailure=True)))
        driver.fail("b", "\x1b[2J<script>")
        driver.push(chain(node("c1", queue="c"), node("c2", queue="c")))
        driver.fail("c")
        driver.fill("a", 5)
        yield driver


def test_worst_first_with_age_counts_and_time_left(mixed, connect):
    flows = connect(mixed).flows()
    assert [(flow.root, flow.status, flow.cause) for flow in flows] == [
        ("failed", "failed", "failed"),
        ("c1", "stuck", "failed"),
        ("idle", "stuck", "no-worker"),
        ("running", "running", "backlog"),
        ("done", "done", None),
    ]
    idle = flows[2]
    assert idle.age + idle.time_left == timedelta(hours=1)
    assert idle.age > timedelta(minutes=50)
    assert idle.counts == {"waiting": 1, "waiting-children": 1}
    broker = connect(mixed)
    assert [broker.flow(f.root).why().headline for f in flows] == [f.headline for f in flows]


@pytest.mark.parametrize(
    ("filters", "roots"),
    [
        ({"status": "stuck"}, ["c1", "idle"]),
        ({"status": ["Done ", "failed"]}, ["failed", "done"]),
        ({"queue": "gpu"}, ["idle"]),
        ({"name": "nightly"}, ["done"]),
        ({"older_than": timedelta(minutes=45)}, ["idle"]),
        ({"newer_than": 2700, "status": "stuck"}, ["c1"]),
    ],
)
def test_filters(mixed, connect, filters, roots):
    broker = connect(mixed)
    assert [flow.root for flow in broker.flows(**filters)] == roots
    assert [flow.root for flow in broker.flows().filter(**filters)] == roots


def test_a_wrong_filter_is_refused_before_the_scan():
    with pytest.raises(bq.InvalidInput, match="'stuk' is not a status"):
        bq.connect().flows("stuk")


def test_the_table_keeps_other_peoples_text_as_text(mixed, connect):
    flows = connect(mixed).flows()
    assert "Nightly &lt;b&gt;ETL" in flows._repr_html_()
    assert "<script>" not in flows._repr_html_()
    assert "\x1b" not in repr(flows)
    assert "5 flows: 1 failed, 2 stuck, 1 running, 1 done" in repr(flows)


def test_a_bound_that_was_hit_is_said(mixed, connect):
    flows = connect(mixed).flows(limit=3)
    assert not flows.complete
    assert "Looked at 3 of 15 jobs" in repr(flows)
    assert {"idle", "running"} <= {flow.root for flow in flows}


def test_what_removed_roots_leave_behind_is_counted_and_not_listed(bunqueue, connect):
    for n in range(200):
        bunqueue.push(node(f"P{n}", node(f"A{n}"), queue="parents", removeOnComplete=True))
    bunqueue.drain()
    bunqueue.until("P199", "waiting")
    bunqueue.drain("parents")
    bunqueue.push(node("stuck", node("leaf")))
    with proxy_to(bunqueue.server.port) as proxy:
        flows = connect(proxy.url).flows()
    assert ([flow.root for flow in flows], flows.complete) == (["stuck"], True)
    assert "Not listed: 200 flows" in repr(flows)
    assert len(proxy.requests) <= 60
