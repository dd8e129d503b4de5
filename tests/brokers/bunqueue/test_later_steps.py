"""Later steps that were not created at the same time as the first, in queues that are long."""

import time

import pytest

from bqflow_widget.brokers.bunqueue import later_steps
from tests.support.bunqueue import chain, node
from tests.support.outcomes import finding, outcome


def minutes_from_now(minutes):
    return (time.time() + 60 * minutes) * 1000 // 1


def other_jobs(driver, queue, minutes):
    stamp = minutes_from_now(minutes)
    ids = [f"other-{queue}-{minutes}-{n}" for n in range(600)]
    driver.push(*[node(each, queue=queue, timestamp=stamp) for each in ids])


@pytest.mark.parametrize(("first", "second"), [(0, -20), (-20, 0)])
def test_a_step_with_its_own_timestamp_is_found(bunqueue, read, first, second):
    other_jobs(bunqueue, "b", -10)
    early = node("s1", queue="a", timestamp=minutes_from_now(first))
    bunqueue.push(chain(early, node("s2", queue="b", timestamp=minutes_from_now(second))))
    bunqueue.send("Pause", queue="b")
    assert set(read("s1").jobs) == {"s1", "s2"}
    bunqueue.complete("a")
    bunqueue.until("s2", "waiting")
    assert outcome(read("s1")) == ("stuck", ("paused", "s2"))


def test_a_step_is_found_behind_a_completed_one_with_its_own_timestamp(latest_bunqueue, connect):
    driver = latest_bunqueue
    other_jobs(driver, "b", -10)
    steps = [
        node(f"s{n}", queue=q, timestamp=minutes_from_now(-20)) for n, q in [(2, "b"), (3, "c")]
    ]
    driver.push(chain(node("s1", queue="a"), *steps))
    driver.complete("a")
    driver.until("s2", "waiting")
    driver.drain("b")
    driver.fail("c")
    assert outcome(connect(driver).flow("s1")) == ("failed", ("failed", "s3"))


def test_a_job_added_later_is_found_once_it_is_released(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(node("first", queue="a", timestamp=minutes_from_now(-20)))
    other_jobs(driver, "b", -10)
    second = driver.send("PUSH", queue="b", name="second", data={}, dependsOn=["first"])["id"]
    driver.complete("a")
    driver.until(second, "waiting")
    assert outcome(connect(driver).flow("first")) == ("stuck", ("no-worker", second))


@pytest.mark.parametrize(("minutes", "status"), [(0, "done"), (-20, "unknown")])
def test_a_search_that_was_cut_short_says_so(
    latest_bunqueue, connect, monkeypatch, minutes, status
):
    driver = latest_bunqueue
    other_jobs(driver, "b", -30), other_jobs(driver, "b", -10)
    stamp = minutes_from_now(minutes)
    driver.push(chain(*[node(name, queue="a", timestamp=stamp) for name in ("s1", "s2")]))
    driver.complete("a"), driver.complete("a")
    flow = connect(driver).flow("s1")
    assert (flow.why().status, flow.findings) == ("done", ())
    monkeypatch.setattr(later_steps, "MOST_LISTED", 1000)
    flow = connect(driver).flow("s1")
    assert (flow.why().status, bool(finding(flow, "search"))) == (status, True)
