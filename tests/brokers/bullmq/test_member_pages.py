"""Listing the jobs of flows a page at a time."""

import pytest

from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.protocols.reading import MOVED_TOO_FAST
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import node


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    package = "bqflow_widget.brokers.bullmq"
    monkeypatch.setattr(f"{package}.shares._IDS_IN_A_ROUND", 4)
    monkeypatch.setattr(f"{package}.redis.member_scan._SPAN", 4)
    monkeypatch.setattr(f"{package}.redis.member_scan._OVERLAP", 1)
    monkeypatch.setattr(f"{package}.postgres.job_scan._LONGEST_SPAN", 4)


def twelve_flows(bull, **options):
    bull.add(*[node(f"p{n}", node(f"c{n}", **options)) for n in range(12)])
    return bull.connect()._backend.reader(Task(), payloads=False).member_pages(1000)


@pytest.mark.parametrize("pages_before_the_work", range(1, 7))
def test_no_job_is_missed_while_a_worker_moves_them(bull, pages_before_the_work):
    cursor = twelve_flows(bull)
    pages = [next(cursor) for _ in range(pages_before_the_work)]
    assert len(bull.drain(most=3)) == 3
    pages += cursor
    assert {job.key for page in pages for job in page.jobs} == bull.job_keys()
    assert max(len(page.jobs) for page in pages) <= 8
    assert is_whole(note for page in pages for note in page.notes)


def test_jobs_that_push_others_past_the_cursor_leave_a_gap(redis_bull):
    cursor = twelve_flows(redis_bull, priority=5)
    next(page for page in cursor if any(job.state == "prioritized" for job in page.jobs))
    redis_bull.add(*[node(f"urgent{n}", priority=1) for n in range(3)])
    assert MOVED_TOO_FAST in [note for page in cursor for note in page.notes]


def test_a_limit_keeps_the_blocked_jobs_that_have_waited_longest(bull):
    for n in range(8):
        bull.add(node(f"p{n}", node(f"c{n}")))
    bull.idle_worker()  # A stuck flow would be listed past the limit.
    flows = bull.connect(patience=3600).flows(limit=6)
    assert {flow.root for flow in flows} == {bull.key(f"p{n}") for n in range(6)}
    assert not flows.complete
