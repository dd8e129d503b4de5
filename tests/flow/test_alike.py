"""Judging a few flows for many gives what judging each would."""

import random
from datetime import timedelta

import pytest

from bqflow_widget.flow import analysis
from bqflow_widget.flow.analysis import Analysis
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import (
    Activity,
    Facts,
    JobFacts,
    QueueFacts,
    Rules,
    Snapshot,
    Source,
    Worker,
)
from bqflow_widget.flow.summary import summarise, summary_of
from tests.support.flows import at

NOW = at(10_000)
SOURCE = Source(kind="Test", address="test", rules=Rules(blocked_lifetime=timedelta(hours=1)))
QUEUES = {
    "still": QueueFacts(
        paused=False, workers=(Worker(id="w"),), ready=900, active=0, activity=Activity(read_at=NOW)
    ),
    "moving": QueueFacts(
        paused=False,
        workers=(Worker(id="w"),),
        ready=900,
        active=0,
        activity=Activity(read_at=NOW, moved_at=NOW, per_minute=2),
    ),
    "unserved": QueueFacts(paused=False, workers=(), ready=900, active=0),
}


def pair(number, queue, kind, age):
    root, leaf, made = f"order-{number}", str(number), NOW - timedelta(seconds=age)
    ended = {"started_at": made, "finished_at": made + timedelta(seconds=age / 2)}
    child, parent = {
        "waiting": ({"state": "waiting"}, {"state": "waiting-children"}),
        "delayed": (
            {"state": "delayed", "due_at": made + timedelta(seconds=100)},
            {"state": "waiting-children"},
        ),
        "released": ({"state": "completed", **ended}, {"state": "waiting"}),
        "stranded": ({"state": "completed", **ended}, {"state": "waiting-children"}),
        "done": ({"state": "completed", **ended}, {"state": "completed", **ended}),
    }[kind]
    both = {"queue": queue, "created_at": made}
    name = "order" if kind == "released" else root
    return {
        root: Job(
            key=root, id=root, name=name, children=(leaf,), depends_on=(leaf,), **both, **parent
        ),
        leaf: Job(key=leaf, id=leaf, name="charge", parent=root, **both, **child),
    }


def snapshots(flows, own):
    facts = Facts(queues=QUEUES, jobs=own)
    return [
        Snapshot(source=SOURCE, captured_at=NOW, root=root, start=root, jobs=jobs, facts=facts)
        for jobs in flows
        for root in list(jobs)[:1]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_summaries_are_those_of_each_flow_alone(seed):
    pick = random.Random(seed)
    kinds = ["waiting", "waiting", "delayed", "released", "stranded", "done"]
    flows = [
        pair(n, pick.choice(list(QUEUES)), pick.choice(kinds), pick.uniform(1, 200))
        for n in range(600)
    ]
    own = {
        key: JobFacts(lost=True) if pick.random() < 0.02 else JobFacts(ahead=pick.randrange(9))
        for jobs in flows
        for key, job in jobs.items()
        if job.state == "waiting"
    }
    found = snapshots(flows, own)
    expected = {each.root: summary_of(Analysis(each)) for each in found}
    assert {flow.root: flow for flow in summarise(found)} == expected
    assert len({(flow.status, flow.cause) for flow in expected.values()}) >= 7


def test_few_of_many_like_flows_are_judged(monkeypatch):
    judged, diagnose = [], analysis.diagnose
    monkeypatch.setattr(analysis, "diagnose", lambda *given: judged.append(1) or diagnose(*given))
    flows = summarise(snapshots([pair(n, "still", "waiting", n / 10) for n in range(1000)], {}))
    assert [flow.cause for flow in flows].count("idle-worker") == 399
    assert len(judged) < 50


def test_each_flow_has_its_own_time_left_though_few_are_judged(monkeypatch):
    flows = [pair(n, "moving", "waiting", 50 - n / 100) for n in range(900)]
    found = snapshots(flows, {str(n): JobFacts(ahead=n) for n in range(900)})
    expected = {each.root: summary_of(Analysis(each)) for each in found}
    judged, diagnose = [], analysis.diagnose
    monkeypatch.setattr(analysis, "diagnose", lambda *given: judged.append(1) or diagnose(*given))
    assert {flow.root: flow for flow in summarise(found)} == expected
    assert len({flow.headline for flow in expected.values()}) > 400
    assert len(judged) < 10
