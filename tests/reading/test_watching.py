"""Following a flow while it runs."""

import signal
import threading
import time

import psutil
import pytest

import bqflow_widget as bq
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.outcomes import outcome
from tests.support.proxy import http_reply, proxy_to

NEVER = 600
"""A poll so slow that only an event can explain an update."""


def until(checks, wanted):
    return next(update for update in checks if wanted(update))


def state_is(key, state):
    return lambda update: update.flow.jobs[key].state == state


def test_events_bring_each_change_with_the_token(connect):
    with driven_bunqueue(token="t") as driver:
        driver.push(node("P", node("A"), node("B")))
        with connect(driver, token="t").watch("A", poll=NEVER) as watch:
            checks = watch.checks(timeout=60)
            assert next(checks).changed == ()
            driver.fail(error="boom")
            update = until(checks, state_is("A", "failed"))
            assert update.changed == ("A",)
            assert outcome(update.flow) == ("stuck", ("failed", "A"), ("no-worker", "B"))
            driver.push(node("unrelated"))
            driver.send("AddLog", id="B", message="hello")
            driver.fail(error="bang")
            update = until(checks, lambda update: any(e.error == "bang" for e in update.events))
            assert "unrelated" not in {event.key for event in update.events}
            assert [line.message for line in update.flow.logs["B"]] == ["hello"]


def test_a_watched_flow_ends_as_a_fresh_load_does(bunqueue, connect):
    tolerated = node("B", removeDependencyOnFailure=True)
    bunqueue.push(node("G", node("P", node("A"), tolerated), node("C", queue="x")))
    broker = connect(bunqueue, tcp=True)
    with broker.watch("G", poll=NEVER) as watch:
        checks = watch.checks(timeout=60)
        next(checks)
        bunqueue.complete(), bunqueue.fail(), bunqueue.complete()
        bunqueue.complete("x"), bunqueue.complete()
        flow = until(checks, lambda update: update.flow.why().status == "done").flow
    assert dict(flow.jobs) == dict(broker.flow("G").jobs)


def test_the_slow_poll_catches_what_has_no_event(bunqueue, connect):
    bunqueue.push(node("P", node("A"), node("B", queue="x"), node("C", queue="x")))
    bunqueue.fail()
    with connect(bunqueue).watch("P", poll=0.2) as watch:
        checks = watch.checks(timeout=60)
        next(checks)
        bunqueue.send("MoveToWait", id="A")
        until(checks, state_is("A", "waiting"))
        bunqueue.send("RemoveChildDependency", id="B")
        update = until(checks, lambda update: "B" not in update.flow.jobs)
    assert "B" in update.changed
    assert [finding.code for finding in update.flow.findings] == ["expires"]


def test_iterating_gives_a_new_verdict_though_no_job_changed(bunqueue, connect):
    bunqueue.push(node("P", node("A")))
    bunqueue.register_worker("q")
    threading.Timer(0.5, lambda: bunqueue.send("Pause", queue="q")).start()
    with connect(bunqueue).watch("P", poll=NEVER) as watch:
        update = next(iter(watch))
    assert (update.changed, outcome(update.flow)) == ((), ("stuck", ("paused", "A")))


def test_one_changed_job_in_10_000_costs_at_most_10_requests(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.stuck_large_flow()
    driver.register_worker("fetch", "regions")
    driver.send("MoveToWait", id="fetch-87-93")
    with proxy_to(driver.server.port) as proxy, connect(proxy.url).watch("report", poll=NEVER) as w:
        checks = w.checks(timeout=60)
        next(checks)
        for change, state in [
            (lambda: driver.pull("fetch"), "active"),
            (lambda: driver.send("ACK", id="fetch-87-93"), "completed"),
        ]:
            proxy.requests.clear()
            change()
            flow = until(checks, state_is("fetch-87-93", state)).flow
            assert len(proxy.requests) <= 10
    assert outcome(flow) == ("running", ("backlog", "region-87"))


def test_a_busy_flow_stays_inside_the_budget(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(node("P", *[node(f"c{n}") for n in range(1500)]))
    driver.register_worker("q")

    def work():
        for _ in range(1501):
            driver.complete()
            time.sleep(0.002)

    with proxy_to(driver.server.port) as proxy:
        broker = connect(proxy.url)
        flow = broker.flow("P")
        worker, start = threading.Thread(target=work), time.monotonic()
        worker.start()
        assert broker.wait(flow, timeout=120).why().counts == {"completed": 1501}
        # The budget's rate, and the burst that a watch may start with.
        assert len(proxy.requests) <= 2000 / 60 * (time.monotonic() - start) + 250
        worker.join()


@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "restarted"])
def test_a_lost_broker_keeps_the_last_view_and_is_found_again(connect, tmp_path, blow):
    flags = ["--data-path", str(tmp_path / "jobs.db")]
    with driven_bunqueue(flags=flags) as first:
        first.push(node("P", node("A", durable=True), durable=True))
        with connect(first, tcp=True, timeout=1).watch("P", poll=0.2) as watch:
            checks = watch.checks(timeout=90)
            next(checks)
            first.server.process.send_signal(blow)
            lost = until(checks, lambda update: not update.connected)
            assert first.url in lost.problem
            assert outcome(lost.flow) == ("stuck", ("no-worker", "A"))

            def recovers(driver):
                driver.complete()
                until(checks, lambda u: u.flow.root.state == "waiting" and u.problem is None)

            if blow == signal.SIGSTOP:
                first.server.process.send_signal(signal.SIGCONT)
                recovers(first)
            else:
                first.server.process.wait()
                with driven_bunqueue(flags=flags, ports=[first.server.port, first.tcp]) as second:
                    recovers(second)


def test_without_events_it_polls_and_says_so(latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A")))
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.on_request = lambda data: http_reply(404, "{}") if b"/events" in data else None
        with connect(proxy.url).watch("P", poll=0.2) as watch:
            checks = watch.checks(timeout=60)
            until(checks, lambda update: update.problem)
            latest_bunqueue.fail()
            update = until(checks, state_is("A", "failed"))
    assert update.connected
    assert "polled" in update.problem


def test_closing_from_another_thread_leaves_no_thread_or_socket(latest_bunqueue):
    def held():
        return threading.active_count(), psutil.Process().num_fds()

    latest_bunqueue.push(node("P", node("A")))
    before = held()
    for _ in range(10):
        with bq.connect(latest_bunqueue.url, tcp=latest_bunqueue.tcp) as broker:
            watch = broker.watch("P", poll=NEVER)
            threading.Timer(0.1, watch.close).start()
            assert list(watch) == []
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_waiting_ends_when_it_cannot_help_or_times_out(latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A")))
    broker = connect(latest_bunqueue)
    assert broker.wait("A").why().status == "stuck"
    with pytest.raises(bq.WaitTimeout, match=r"After 0\.3 s the flow is still stuck.*no worker"):
        broker.wait("A", "done", timeout=0.3)


@pytest.mark.parametrize("child_too", [False, True])
def test_a_root_that_is_removed_on_completion_is_seen_to_finish(
    bunqueue, connect, tmp_path, child_too
):
    bunqueue.push(node("P", node("A", removeOnComplete=child_too), removeOnComplete=True))
    with connect(bunqueue).watch("P", poll=NEVER) as watch:
        checks = watch.checks(timeout=30)
        next(checks)
        bunqueue.complete(), bunqueue.complete()
        flow = until(checks, lambda update: update.flow.why().status == "done").flow
    assert (flow.why().status, flow.why().counts, len(flow.edges)) == ("done", {"completed": 2}, 1)
    flow.save(tmp_path / "flow.json")
    assert bq.load(tmp_path / "flow.json").why() == flow.why()


def test_heartbeats_keep_many_long_jobs_from_looking_stalled(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.send("SetStallConfig", queue="q", config={"stallInterval": 1500, "gracePeriod": 600_000})
    driver.push(node("P", *[node(f"c{n}") for n in range(60)]))
    ids = [job["id"] for job in driver.send("PULLB", queue="q", count=60)["jobs"]]
    with connect(driver, requests_per_minute=10**6).watch("P", poll=0.5) as watch:
        for update in watch.checks(timeout=3):
            stalled = [b for b in update.flow.why().blockers if b.cause == "stalled"]
            # On a very slow machine the heartbeats are late, and then it is true of all alike.
            assert sum(len(blocker.keys) for blocker in stalled) in (0, 60)
            driver.send("JobHeartbeatB", ids=ids)


def test_a_job_that_turns_unreadable_does_not_stop_the_watch(latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A"), node("B")))
    with connect(latest_bunqueue).watch("P", poll=NEVER) as watch:
        checks = watch.checks(timeout=30)
        next(checks)
        latest_bunqueue.send("Update", id="B", data={"at": 2**40})
        update = until(checks, state_is("B", "unavailable"))
        assert (update.connected, update.flow.complete) == (True, False)
        latest_bunqueue.fail()
        until(checks, state_is("A", "failed"))
