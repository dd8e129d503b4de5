"""Which jobs PostgreSQL gives as those that may be wrong, a few at a time."""

import pytest

from bqflow_widget.flow.gaps import is_whole
from bqflow_widget.flow.query import JobQuery
from bqflow_widget.protocols.task import Task
from tests.support.bullmq import node
from tests.support.bullmq_postgres import driving_postgres


@pytest.fixture
def bull(postgres_bull, monkeypatch):
    package = "bqflow_widget.brokers.bullmq.postgres"
    monkeypatch.setattr(f"{package}.suspects._FIRST_PAGE", 2)
    monkeypatch.setattr(f"{package}.suspects._PAGE", 4)
    monkeypatch.setattr(f"{package}.suspects._CHECKED_AT_ONCE", 6)
    monkeypatch.setattr(f"{package}.job_scan._LONGEST_SPAN", 3)
    return postgres_bull


def reader(bull):
    return bull.connect()._backend.reader(Task(), payloads=False)


def ids(pages):
    return [job.id for page in pages for job in page.jobs]


def suspects(bull, kind, queues=("q",)):
    return sorted(ids(reader(bull).suspect_pages(queues, kind)))


def pairs(number, **options):
    return [node(f"p{n}", node(f"c{n}", **options)) for n in range(number)]


def test_healthy_jobs_are_all_checked_and_none_is_read(bull):
    bull.add(node("half", node("done", removeOnComplete=True), node("left", queue="other")))
    bull.drain(result=None)
    bull.add(*pairs(9), node("late", delay=10**7), node("low", priority=4))
    bull.add(node("top", node("middle", node("bottom"))))
    pages = list(reader(bull).suspect_pages(["q", "other"], "broken"))
    assert ids(pages) == []
    assert pages[-1].scanned == pages[-1].total == len(bull.job_keys())


def test_a_parent_is_given_if_its_child_is_gone_from_any_queue(bull):
    bull.add(*pairs(12, queue="other"), node("wide", *[node(f"w{n}") for n in range(20)]))
    bull.evict("other:c0", "other:c11", "q:w13")
    assert suspects(bull, "broken") == ["p0", "p11", "wide"]


def test_a_parent_with_many_children_has_a_page_to_itself(bull):
    bull.add(*[node(f"p{n}", *[node(f"c{n}-{m}", queue="x") for m in range(6)]) for n in range(3)])
    assert [page.scanned for page in reader(bull).suspect_pages(["q"], "broken")] == [1, 2, 3]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM job_dependency WHERE parent_id = 'p1'",
        "UPDATE job_dependency SET status = 'processed' WHERE parent_id = 'p1'",
        "UPDATE job SET state = 'completed', finished_at_ms = added_at_ms WHERE id = 'c1'",
        "UPDATE job SET parent_id = NULL, parent_queue = NULL WHERE id = 'c1'",
        "UPDATE job SET opts = '7' WHERE id = 'p1'",
        "UPDATE job SET added_at_ms = 0 WHERE id = 'p1'",
    ],
)
def test_a_parent_is_given_if_nothing_will_release_it(bull, damage):
    bull.add(*pairs(3))
    bull.sql(damage)
    assert suspects(bull, "broken") == ["p1"]


def test_a_job_that_is_marked_to_fail_is_found_in_the_middle_of_a_line(bull):
    bull.add(node("parent", node("child", queue="other", failParentOnFailure=True)))
    bull.fill("q", 10)
    bull.drain("other", {"child": "boom"})
    bull.fill("q", 10)
    assert suspects(bull, "broken") == ["parent"]


def test_a_parent_that_is_not_blocked_is_given_if_its_child_is_gone(bull):
    bull.add(*pairs(2))
    bull.sql("UPDATE job SET state = 'waiting' WHERE state = 'waiting-children'")
    bull.evict("q:c1")
    assert suspects(bull, "broken") == ["p1"]


def test_a_cycle_is_found(bull):
    bull.add(node("a", node("b", node("c", node("leaf")))), *pairs(3))
    bull.sql("UPDATE job SET parent_queue = 'q', parent_id = 'c' WHERE id = 'a'")
    bull.sql("INSERT INTO job_dependency VALUES ('q', 'c', 'q', 'a', 'q:a')")
    assert suspects(bull, "broken") == ["a"]
    assert "cycle" in {blocker.cause for blocker in bull.connect().why("q:a").blockers}


def test_failures_come_newest_first_with_the_queues_taking_turns(bull):
    for queue, number in (("q", 7), ("other", 2)):
        names = [f"{queue}{n}" for n in range(number)]
        bull.add(*[node(name, queue=queue) for name in names])
        bull.drain(queue, dict.fromkeys(names, "boom"))
    bull.sql("UPDATE job SET finished_at_ms = added_at_ms + seq")
    pages = list(reader(bull).suspect_pages(["q", "other"], "failed"))
    assert ids(pages[:1]) == ["q6", "other1"]
    assert [each for each in ids(pages) if each[0] == "q"] == [f"q{n}" for n in range(6, -1, -1)]
    assert (len(ids(pages)), pages[0].total) == (9, 9)


def test_no_job_is_missed_or_repeated_where_times_are_equal_or_erased(bull):
    names = [f"j{n}" for n in range(9)]
    bull.add(*map(node, names))
    bull.drain(errors=dict.fromkeys(names, "boom"))
    bull.sql("UPDATE job SET finished_at_ms = CASE WHEN id NOT IN ('j2', 'j7') THEN 5000 END")
    assert suspects(bull, "failed") == names
    assert sorted(ids(reader(bull).scan(JobQuery(), 100))) == names


def test_each_line_has_its_representatives(bull):
    bull.add(*[node(f"active{n}") for n in range(5)])
    active = [bull.take() for _ in range(5)]
    jobs = [(f"fifo{n}", {}) for n in range(3)] + [(f"lifo{n}", {"lifo": True}) for n in range(3)]
    jobs += [(f"priority{n}", {"priority": n}) for n in (5, 9, 7, 1, 3)]
    jobs += [(f"delayed{n}", {"delay": n * 10**7}) for n in (2, 1, 3)]
    for name, options in jobs:
        bull.on_queue("q", "add", name, {}, {"jobId": name, **options})
    bull.add(*pairs(3, queue="other"))
    lines = "delayed1 fifo0 fifo2 lifo0 lifo2 p0 priority1 priority5 priority9"
    assert suspects(bull, "pending") == [*sorted(active), *lines.split()]


def test_members_are_listed_in_some_queues_and_states_only(bull):
    bull.fill("other", 7)
    bull.add(*pairs(5, queue="other"), node("a", node("b")))
    pages = list(reader(bull).member_pages(100, ["other"], {"waiting"}))
    assert (ids(pages), pages[0].total) == ([f"c{n}" for n in range(5)], 12)


def test_a_named_queue_must_exist(bull):
    bull.add(node("a"), node("b", queue="other"))
    assert reader(bull).queue_names().queues == ["other", "q"]
    assert reader(bull).queue_names("q").queues == ["q"]
    absent = reader(bull).queue_names("q'; --")
    assert not absent.queues
    assert not is_whole(absent.notes)


def test_a_queue_with_only_a_scheduler_is_found(bull):
    bull.on_queue("nightly", "upsertJobScheduler", "report", {"every": 10**7})
    bull.sql("DELETE FROM job; DELETE FROM meta")
    assert reader(bull).queue_names().queues == ["nightly"]
    assert reader(bull).queue_names("nightly").queues == ["nightly"]


def test_a_retried_parent_is_given_if_the_child_that_failed_it_is_gone(bull):
    bull.add(node("parent", node("child", failParentOnFailure=True)))
    bull.drain(errors={"child": "boom"})
    bull.call("parent", "retry")
    assert suspects(bull, "broken") == []
    bull.evict("q:child")
    assert suspects(bull, "broken") == ["parent"]


def test_a_reader_may_stop_early_and_go_on_reading(bull):
    bull.add(*pairs(9))
    own = reader(bull)
    with own.instant():
        pages = own.suspect_pages(["q"], "broken")
        next(pages)
        pages.close()
        assert own.read({"q:p0": None})["q:p0"].children == ("q:c0",)


def test_a_role_that_may_only_read_gets_the_whole_overview(bull):
    bull.add(*pairs(5))
    bull.evict("q:c3")
    overview = bull.connect(bull.user()).overview()
    assert "missing" in {problem.cause for problem in overview.problems}
    assert overview.complete


def test_an_unfinished_job_is_given_if_its_parent_is_gone(bull):
    bull.add(*pairs(3), node("top", node("middle", node("bottom")), queue="other"))
    bull.evict("q:p1", "other:top")
    assert suspects(bull, "broken") == ["c1", "middle"]


def test_an_application_can_start_and_migrate_during_a_long_read(bull):
    bull.add(*pairs(9))
    pages = reader(bull).suspect_pages(["q"], "broken")
    next(pages)
    with driving_postgres(bull.server, options="-c lock_timeout=5000") as started:
        started.add(node("new"))
    assert list(pages)[-1].scanned == 18
