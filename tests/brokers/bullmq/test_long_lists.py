"""A job in a wait list that is too long to search with one command."""

import pytest

from bqflow_widget.brokers.bullmq.redis import facts, long_lists
from tests.support.bullmq import node
from tests.support.outcomes import outcome

CHILDREN = [f"c{n}" for n in range(8)]


@pytest.fixture
def broker(bull6, monkeypatch):
    """Eight children in the middle of 12,000 ids, of which one command searches 1,000."""
    monkeypatch.setattr(facts, "MAX_LIST_SEARCH", 1000)
    monkeypatch.setattr(long_lists, "_PAGE", 700)
    bull6.redis.lpush("bull:work:wait", *[f"old-{n}" for n in range(6000)])
    bull6.add(node("P", *[node(child, queue="work") for child in CHILDREN]))
    bull6.redis.lpush("bull:work:wait", *[f"new-{n}" for n in range(6000)])
    bull6.idle_worker("work")
    return bull6.connect(patience=3600)


def lost_in(verdict):
    return {key.rpartition(":")[2] for b in verdict.blockers if b.cause == "lost" for key in b.keys}


def test_a_job_in_the_middle_has_its_place(broker):
    verdict = broker.why("bull:q:P")
    assert (verdict.status, [b.cause for b in verdict.blockers]) == ("running", ["backlog"])
    assert "6,000" in verdict.detail


@pytest.mark.parametrize("searched", [1000, 100_000])
def test_any_of_the_siblings_can_be_lost(bull6, broker, monkeypatch, searched):
    monkeypatch.setattr(facts, "MAX_LIST_SEARCH", searched)
    for lost in ({"c7"}, {"c7", "c0"}, set(CHILDREN)):
        for child in lost:
            bull6.redis.lrem("bull:work:wait", 1, child)
        assert lost_in(broker.why("bull:q:P")) == lost
        assert [flow.cause for flow in broker.flows()] == ["lost"]


def test_jobs_that_move_during_the_search_are_not_lost(bull6, broker, monkeypatch):
    ask = long_lists.LongListSearch._ask

    def while_workers_take_jobs(search, commands, **options):
        if bull6.redis.llen("bull:work:wait") - bull6.redis.lpos("bull:work:wait", "c0") > 1000:
            bull6.redis.ltrim("bull:work:wait", 0, -901)
            bull6.redis.lpush("bull:work:wait", *range(300))
        return ask(search, commands, **options)

    monkeypatch.setattr(long_lists.LongListSearch, "_ask", while_workers_take_jobs)
    monkeypatch.setattr(long_lists, "_PAGES_AT_ONCE", 1)
    assert broker.why("bull:q:P").status == "running"


def test_past_the_longest_search_it_is_unknown(broker, monkeypatch):
    monkeypatch.setattr(long_lists, "LONGEST_SEARCHED", 10_000)
    flow = broker.flow("bull:q:P")
    assert outcome(flow)[0] == "unknown"
    assert "LPOS bull:work:wait c" in str(flow.why())
