"""Children that their parent does not list, and options that are not in force."""

import json

from tests.support.bullmq import node
from tests.support.verdicts import causes


def test_a_child_that_was_let_go_shows_from_its_parent(bull):
    for name in "PQ":
        bull.add(node(name, node(f"{name}-A", queue="work", removeDependencyOnFailure=True)))
    bull.drain("work", {"P-A": "no such file", "Q-A": "another error"})
    bull.drain()
    broker = bull.connect()
    flow = broker.flow("P", "q")
    assert sorted(job.id for job in flow.jobs.values()) == ["P", "P-A"]
    assert (flow.why().status, "no such file" in flow.why().headline) == ("done", True)
    assert dict(flow.jobs) == dict(broker.flow("P-A", "work").jobs)


def test_a_child_let_go_by_an_earlier_parent_of_the_same_id_is_left_out(latest_bull):
    latest_bull.add(node("P", node("A", queue="work", removeDependencyOnFailure=True)))
    latest_bull.drain("work", {"A": "boom"})
    latest_bull.call("P", "remove")
    latest_bull.add(node("P", node("B", queue="work")))
    assert sorted(job.id for job in latest_bull.connect().flow("P", "q").jobs.values()) == [
        "B",
        "P",
    ]


def test_a_policy_that_is_only_in_the_options_is_not_in_force(redis_bull):
    redis_bull.add(node("P", node("A", queue="work", ignoreDependencyOnFailure=True)))
    key = redis_bull.key("A", "work")
    parent = json.loads(redis_bull.redis.hget(key, "parent"))
    del parent["idof"]
    redis_bull.redis.hset(key, "parent", json.dumps(parent))
    redis_bull.drain("work", {"A": "boom"})
    verdict = redis_bull.connect().flow(key).why()
    assert causes(verdict) == ("stuck", ["failed"])
    assert "ignoreDependencyOnFailure" in verdict.detail
    assert "failParentOnFailure" not in str(verdict)


def test_a_single_attempt_is_pointed_out(latest_bull):
    latest_bull.add(
        node("P", node("A", queue="work")), node("Q", node("B", queue="work", attempts=2))
    )
    latest_bull.drain("work", {"A": "boom", "B": "boom"})
    broker, hint = latest_bull.connect(), "default job options"
    assert [hint in str(broker.why(name, "q")) for name in "PQ"] == [True, False]


def test_the_siblings_below_a_gone_parent_are_found(bull):
    first = node("A", queue="work", failParentOnFailure=True)
    bull.add(node("P", first, node("B", queue="slow"), removeOnFail=True))
    bull.add(node("Q", node("C", queue="slow"), queue="others"))
    bull.take("slow")
    bull.drain("work", {"A": "boom"})
    bull.drain()
    assert not bull.exists(bull.key("P"))
    broker = bull.connect()
    flow = broker.flow("A", "work")
    assert sorted(job.id for job in flow.jobs.values()) == ["A", "B"]
    assert causes(flow.why()) == causes(broker.why("A", "work")) == ("failed", ["failed", "active"])
    assert "parent is gone" in flow.why().detail
