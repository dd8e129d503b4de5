"""That nothing is stuck is only said when everything was looked at and judged."""

import json

import pytest
from click.testing import CliRunner

import bqflow_widget as bq
from bqflow_widget.cli import main
from tests.support import bullmq
from tests.support.bunqueue import chain, driven_bunqueue, node
from tests.support.proxy import proxy_to

TENANTS = [f"tenant-{n:03}" for n in range(1000)]


def flows_command(*words):
    result = CliRunner().invoke(main, ["flows", *words, "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture(scope="module")
def tenants():
    """A flow in each of 1,000 served queues, of which the last is paused."""
    with driven_bunqueue(env={"WORKER_TIMEOUT_MS": "3600000"}) as driver:
        driver.push(*[node(f"P-{q}", node(f"A-{q}", queue=q), queue=q) for q in TENANTS])
        for start in range(0, len(TENANTS), 100):
            driver.register_worker(*TENANTS[start : start + 100], name=f"worker-{start}")
        driver.send("Pause", queue=TENANTS[-1])
        yield driver


def test_one_paused_queue_among_1000_is_found_on_bunqueue(tenants, connect):
    with proxy_to(tenants.server.port) as proxy:
        flows = connect(proxy.url, patience=3600).flows(status="stuck", name="P-tenant")
    assert [(flow.root, flow.cause) for flow in flows] == [("P-tenant-999", "paused")]
    assert flows.complete
    assert len(proxy.requests) < 2000  # A minute's budget, so the scan never waits for it.
    options = [f"--tcp={tenants.tcp}", "--patience=3600", "--status=stuck", "--name=P-tenant"]
    code, said = flows_command(tenants.url, *options)
    assert (code, said["complete"], len(said["flows"])) == (4, True, 1)


def test_one_paused_queue_among_1000_is_found_on_bullmq(bull6):
    bull6.add(
        *[bullmq.node("P", bullmq.node("A", queue=q, delay=600_000), queue=q) for q in TENANTS]
    )
    bull6.call("A", "promote", queue=TENANTS[-1])
    bull6.on_queue(TENANTS[-1], "pause")
    code, said = flows_command(bull6.url, "--status=stuck")
    assert [(flow["root"], flow["cause"]) for flow in said["flows"]] == [
        ("bull:tenant-999:P", "paused")
    ]
    assert (code, said["complete"]) == (4, True)


def test_a_chain_and_a_wide_flow_are_read_whole_among_1000_queues(tenants, connect):
    tenants.push(chain(node("first", queue="a"), node("last", queue="z")))
    tenants.push(node("wide", *[node(f"w-{q}", queue=q, delay=600_000) for q in TENANTS[:700]]))
    broker = connect(tenants, requests_per_minute=10_000)
    steps, wide = broker.flow("first"), broker.flow("wide")
    assert (set(steps.jobs), steps.complete) == ({"first", "last"}, True)
    assert (wide.why().counts, wide.complete) == ({"delayed": 700, "waiting-children": 1}, True)


def test_a_job_can_be_removed_among_1000_queues(tenants, connect):
    tenants.push(node("alone", queue="a"))
    connect(tenants, tcp=True, writable=True).job("alone").remove(confirm=True)
    assert not tenants.attempt("GetJob", id="alone")["ok"]


@pytest.fixture
def unjudged(bull6):
    """The URL of a user who cannot list workers, so that only the failed flow can be judged."""
    bull6.add(*[bullmq.node(f"P{q}", bullmq.node("A", queue=q), queue=q) for q in "abc"])
    bull6.drain("c", {"A": "boom"})
    return bull6.user()


def test_a_filter_by_status_counts_the_flows_that_could_not_be_judged(bull6, unjudged):
    broker = bull6.connect(unjudged)
    everything, stuck = broker.flows(), broker.flows(status="stuck")
    assert [flow.status for flow in everything] == ["stuck", "unknown", "unknown"]
    assert everything.complete
    assert broker.flows(status=["stuck", "unknown"]).complete
    assert ([flow.root for flow in stuck], stuck.complete) == (["bull:c:Pc"], False)
    assert {flow.root for flow in stuck.coverage.unjudged} == {"bull:a:Pa", "bull:b:Pb"}
    assert "2 flows with an unknown status" in repr(stuck)
    assert stuck.coverage == stuck[:0].coverage == stuck.filter(status="failed").coverage
    assert stuck.filter(queue="c").complete
    assert "1 flow with an unknown status" in stuck.filter(queue="a")._repr_html_()


def test_coverages_add_up(bull6, unjudged):
    broker = bull6.connect(unjudged)
    cut, stuck = broker.flows(limit=1).coverage, broker.flows("stuck").coverage
    assert [note.code for note in (cut | stuck | cut | stuck).notes] == ["cap", "unjudged"]
    assert (stuck | stuck | bq.Coverage()) == stuck


def test_the_command_fails_while_a_flow_is_unjudged(unjudged):
    code, said = flows_command(unjudged, "--status=stuck", "--queue=a")
    assert (code, said["status"], said["complete"], said["unjudged"]) == (6, "unknown", False, 1)
    assert flows_command(unjudged, "--status=failed", "--queue=c")[0] == 0


def test_a_queue_that_may_not_be_read_makes_the_list_incomplete(bull6, unjudged):
    flows = bull6.connect(bull6.user("~bull:c:* +@all")).flows()
    assert ([flow.root for flow in flows], flows.complete) == (["bull:c:Pc"], False)


def test_the_command_fails_if_the_queues_are_under_another_prefix_or_database(bull6):
    assert flows_command(bull6.url)[0] == 0
    bull6.prefix = "app:prod"
    bull6.add(bullmq.node("P", bullmq.node("A")))
    for url, advice in [(bull6.url, '"app:prod"'), (f"{bull6.url}/3", "/0")]:
        code, said = flows_command(url, "--status=stuck")
        assert (code, said["complete"]) == (6, False)
        assert advice in said["notes"][0]["message"]
    assert flows_command(bull6.url, "--status=stuck", "--prefix=app:prod")[0] == 4
