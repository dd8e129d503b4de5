"""The broker's sweeps and its recovery after a restart, against the verdict."""

from contextlib import contextmanager

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import RUNTIMES, driven_bunqueue, eventually, node
from tests.support.outcomes import finding
from tests.support.verdicts import assert_time_to_reconnect, causes

# The broker sweeps five times a second, and its clock is behind by the minutes in a file.
PRELOAD = """
    import { readFileSync } from "node:fs";
    const [now, every] = [Date.now, setInterval];
    globalThis.setInterval = (work, ms) => every(work, ms === 10_000 ? 200 : ms);
    const { MINUTES_FILE } = process.env;
    if (MINUTES_FILE) Date.now = () => now() - 60_000 * Number(readFileSync(MINUTES_FILE, "utf8"));
"""


@contextmanager
def sweeping(folder, version="2.9.5", flags=(), **env):
    (folder / "preload.mjs").write_text(PRELOAD)
    env["BUN_OPTIONS"] = f"--preload={folder / 'preload.mjs'}"
    with driven_bunqueue(version, flags=flags, env=env) as driver:
        yield driver


def set_back(clock, minutes):
    (draft := clock.with_name("next")).write_text(str(minutes))
    draft.replace(clock)


def on_sqlite(folder):
    return ["--data-path", str(folder / "jobs.db")]


@pytest.mark.parametrize(("version", "tcp"), [("2.8.59", True), ("2.9.5", False)])
def test_a_job_is_dropped_after_half_an_hour(tmp_path, connect, version, tcp):
    clock = tmp_path / "minutes"
    set_back(clock, 31)
    with sweeping(tmp_path, version, on_sqlite(tmp_path), MINUTES_FILE=str(clock)) as driver:
        driver.send("SetStallConfig", queue="q", config={"stallInterval": 86_400_000})
        for name, minutes in (("old", 31), ("young", 25)):
            set_back(clock, minutes)
            driver.push(node(f"{name}-parent", node(name, durable=True)))
            driver.pull()
        set_back(clock, 0)
        driver.register_worker("q")
        broker = connect(driver, tcp=tcp)

        flow = broker.flow("young")
        assert causes(flow.why()) == ("running", ["active"])
        assert "young in 5 min" in flow.why().summary
        assert "still active 30 min after it started" in flow.findings[0].message

        eventually(lambda: not driver.attempt("GetProgress", id="old")["ok"])
        flow = broker.flow("old")
        assert flow.jobs["old"].state == "active"
        assert causes(flow.why()) == ("stuck", ["lost"])
        assert "30 min" in flow.why().headline


@pytest.mark.parametrize("version", RUNTIMES)
def test_a_restart_does_not_make_a_removed_success_missing(tmp_path, connect, version):
    with driven_bunqueue(version, flags=on_sqlite(tmp_path)) as driver:
        for name in ("done", "cancelled"):
            first = node(f"{name}-A", queue=name, removeOnComplete=True, durable=True)
            driver.push(node(name, first, node(f"{name}-B"), queue="parents"))
        driver.complete("done")
        driver.send("Cancel", id="cancelled-A")
    with driven_bunqueue(version, flags=on_sqlite(tmp_path)) as driver:
        driver.register_worker("q", "parents")
        running = driver.pull()
        broker = connect(driver)
        verdict = broker.flow("done").why()
        assert verdict.status == "running"
        assert [(w.code, w.keys) for w in verdict.warnings] == [("presumed-done", ("done-A",))]
        assert broker.why("done").status == "running"
        assert "submit" not in str(verdict)

        driver.send("ACK", id=running, result=1)
        driver.complete()
        driver.until("done", "waiting")
        assert causes(broker.flow("cancelled").why()) == ("stuck", ["missing"])


@pytest.mark.parametrize("version", RUNTIMES)
def test_workers_are_given_time_to_reconnect_after_a_restart(tmp_path, connect, version):
    with driven_bunqueue(version, flags=on_sqlite(tmp_path)) as driver:
        driver.push(node("P", node("A", durable=True), durable=True))
    with driven_bunqueue(version, flags=on_sqlite(tmp_path)) as driver:
        assert_time_to_reconnect(lambda **settings: connect(driver, **settings), "P")


@pytest.mark.parametrize(("tcp", "expected"), [(True, "backlog"), (False, "unknown")])
@pytest.mark.parametrize(("version", "stores"), [("2.8.59", False), ("2.9.5", True)])
def test_a_slow_queue_that_removes_its_jobs_is_not_called_idle(
    tmp_path, connect, version, stores, tcp, expected
):
    clock, flags = tmp_path / "minutes", on_sqlite(tmp_path) if stores else ()
    set_back(clock, 5)
    with sweeping(tmp_path, version, flags, MINUTES_FILE=str(clock)) as driver:
        driver.push(node("ahead", removeOnComplete=True, priority=1), node("P", node("A")))
        set_back(clock, 0.2)  # A worker is given some seconds to start.
        driver.register_worker("q")
        set_back(clock, 0)
        broker = connect(driver, tcp=tcp)
        assert causes(broker.flow("A").why()) == ("stuck", ["idle-worker"])
        assert driver.complete() == "ahead"
        assert causes(broker.flow("A").why())[1] == causes(broker.why("A"))[1] == [expected]

        driver.register_worker("q", name="lasting")
        with connect(driver, tcp=tcp, patience=1).watch("A", poll=0.1) as watch:
            assert any(update.flow.why().status == "stuck" for update in watch.checks(timeout=20))
            assert causes(watch.flow.why()) == ("stuck", ["idle-worker"])


def test_a_recovered_job_does_not_make_up_for_a_removed_success(tmp_path, connect):
    with driven_bunqueue(flags=on_sqlite(tmp_path)) as driver:
        driver.push(node("old", durable=True))
        driver.complete()
    with driven_bunqueue(flags=on_sqlite(tmp_path)) as driver:
        driver.push(node("P", node("A", queue="first", removeOnComplete=True), node("B")))
        driver.register_worker("q")
        driver.send("ACK", id=driver.pull("first"))
        driver.pull()
        assert causes(connect(driver).flow("P").why()) == ("unknown", ["unknown", "active"])


def test_a_job_that_its_worker_parked_is_neither_stranded_nor_expiring(bunqueue, connect):
    bunqueue.push(node("P"))
    bunqueue.send("MoveToWaitingChildren", id=bunqueue.pull())
    flow = connect(bunqueue).flow("P")
    assert causes(flow.why()) == ("unknown", ["unknown"])
    assert "waiting-children" in flow.why().detail
    assert (flow.why().expires_at, flow.findings) == (None, ())


def test_a_parent_that_left_the_index_of_a_crowded_broker_is_found(tmp_path, connect):
    with sweeping(tmp_path) as driver:
        driver.push(node("G", node("P", node("A"), queue="parents"), queue="top"))
        driver.register_worker("q", "parents", "top")
        driver.fill("other", 100_001)
        eventually(lambda: driver.state("P") == "unknown")
        broker = connect(driver)
        for start in "AP":
            flow = broker.flow(start)
            assert (flow.root.id, sorted(flow.jobs)) == ("G", ["A", "G", "P"])
            assert causes(flow.why()) == ("running", ["backlog"])
        assert [driver.complete(queue) for queue in ("q", "parents", "top")] == ["A", "P", "G"]


def test_the_siblings_below_a_gone_parent_are_found(bunqueue, connect, tmp_path):
    bunqueue.push(node("P", node("A"), node("B", queue="other")), node("Q", node("C")))
    bunqueue.fail()
    bunqueue.send("Cancel", id="P")
    flow = connect(bunqueue).flow("A")
    assert sorted(flow.jobs) == ["A", "B"]
    assert sorted(finding(flow, "root-gone").keys) == ["A", "B"]
    assert "cannot bring the parent back" in str(flow.why())
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()
