"""Repairs of many flows, on real brokers."""

import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.repair import running
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import eventually

RESET = "ECONNRESET"
FAILS_PARENT = {"failParentOnFailure": True}


def outage(site, flows, **options):
    """Flows P0, P1, … whose one leaf has failed. Gives the leaves' errors."""
    node = site.node
    site.add(*[node(f"P{n}", node(f"a{n}", **options), queue="p") for n in range(flows)])
    errors = {f"a{n}": RESET for n in range(flows)}
    site.driver.drain("q", errors)
    return errors


def cascade(site):
    """A failed, and took P and G down. Bunqueue passes a failure up one level, so G has two."""
    node = site.node
    middle = node("P", node("A", **FAILS_PARENT), queue="p", **FAILS_PARENT)
    site.add(node("G", middle, node("B", **FAILS_PARENT), queue="g"))
    site.driver.drain("q", {"A": RESET, "B": RESET})


def run_with_workers(site, repair, errors=None, queues="qpg", **arguments):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repair.run, confirm=True, rate=None, **arguments)
        taken = site.work_until(future.done, queues, errors)
        return future.result(), taken


def outcomes(result):
    return Counter(step.outcome for step in result.steps)


def test_the_repair_of_a_group_says_what_its_list_may_lack(site):
    outage(site, 3)
    cut = site.broker.flows(limit=2)
    repair = site.broker.repair(cut.groups[0])
    assert not repair.coverage.complete
    assert cut.notes[0].message in repair.preview.warnings
    assert site.broker.repair(site.broker.flows().groups[0]).coverage.complete


def test_one_repair_retries_the_400_of_one_error_and_leaves_the_20(site):
    node, errors = site.node, {}
    for n in range(300):
        ids = [f"a{n}", *[f"b{n}"] * (n < 100)]
        errors |= dict.fromkeys(ids, RESET)
        if n < 20:
            ids.append(f"c{n}")
            errors[f"c{n}"] = "card declined"
        site.add(node(f"P{n}", *[node(each, name="charge") for each in ids], queue="p"))
    site.driver.drain("q", errors)
    reset = sorted(each for each, error in errors.items() if error == RESET)
    reader = site.connect(writable=False)
    (group,) = reader.flows().groups
    by_jobs = reader.repair(reader.find(error=RESET))
    assert sorted(site.ids(step.key for step in by_jobs.steps)) == reset
    with pytest.raises(bq.ActionRefused, match="read-only"):
        by_jobs.run(confirm=True)

    repair = site.broker.repair(group)
    assert Counter(each.kind for each in repair.skipped) == {"not-chosen": 20}
    assert len(repair.releases) == 280
    assert "Repair 400 jobs in 300 flows" in repr(repair)
    assert "20 flows still cannot finish" in repr(repair)
    with pytest.raises(bq.ConfirmationRequired, match="Retries 400 "):
        repair.run()
    result = repair.run(confirm=True, rate=None, reason="INC-7")
    assert (outcomes(result), result.stopped) == ({"done": 400}, None)
    assert sorted(site.driver.drain("q")) == reset
    entry = site.broker.record[-1]
    assert (entry.action, entry.outcome, entry.target) == ("repair", "done", "300 flows")
    assert "reason='INC-7'" in entry.arguments
    assert len(site.broker.repair(site.broker.flows()).steps) == 20


def test_canaries_that_fail_again_leave_the_rest(every_site):
    site, errors = every_site, outage(every_site, 12)
    repair = site.broker.repair(site.broker.flows())
    result, taken = run_with_workers(site, repair, errors, "q", canary=5)
    assert [step.outcome for step in result.steps] == ["done"] * 5 + ["pending"] * 7
    assert (result.stopped_by, len(taken)) == ("canary", 5)
    assert RESET in result.stopped
    assert site.broker.record[-1].outcome == "partial"
    result, _ = run_with_workers(site, site.broker.repair(site.broker.flows()), None, "q", canary=5)
    assert (outcomes(result), result.stopped) == ({"done": 12}, None)


def test_errors_that_differ_only_in_an_address_are_one_kind(site):
    site.add(*[site.node(f"P{n}", site.node(f"a{n}", name="pay"), queue="p") for n in range(3)])
    site.driver.drain("q", {f"a{n}": f"connect ECONNREFUSED 10.0.3.{n}:443" for n in range(3)})
    retries, *_ = site.broker.repair(site.broker.flows()).preview.effects
    assert retries.startswith("Retries 3 pay")
    assert retries.endswith(": connect ECONNREFUSED …")


@pytest.mark.parametrize("site", ["bullmq-postgres"], indirect=True)
def test_the_preview_says_once_that_retries_erase_stack_traces(site):
    outage(site, 2)
    assert repr(site.broker.repair(site.broker.flows())).count("stack trace") == 1


def test_canaries_try_each_error_and_need_a_worker(site):
    outage(site, 5)
    site.add(site.node("Z", site.node("z"), queue="p"))
    site.driver.drain("q", {"z": "card declined"})
    result = site.broker.repair(site.broker.flows()).run(confirm=True, canary=2, timeout=0)
    assert {step.error for step in result.steps if step.outcome == "done"} == {
        RESET,
        "card declined",
    }
    assert "Is a worker running?" in result.stopped


@pytest.mark.parametrize("parents_have_failed", [True, False])
def test_one_repair_climbs_a_cascade(every_site, parents_have_failed):
    site = every_site
    cascade(site)
    if parents_have_failed:
        site.work_until(lambda: site.state("G", "g") == "failed" == site.state("P", "p"), "pg")
    repair = site.broker.repair(site.broker.flow("G", "g"))
    assert site.ids(step.key for step in repair.steps) == ["B", "A", "P", "G"]
    result, _ = run_with_workers(site, repair)
    assert (outcomes(result), result.stopped) == ({"done": 4}, None), result
    site.work_until(lambda: site.state("G", "g") == "completed", "g")
    assert site.broker.flow("G", "g").why().status == "done"


@pytest.mark.parametrize("target", ["group", "jobs"])
def test_what_is_not_ready_is_pending_and_planning_again_picks_it_up(site, target):
    cascade(site)
    site.work_until(lambda: site.state("G", "g") == "failed" == site.state("P", "p"), "pg")
    broker = site.broker
    chosen = broker.flows().groups[0] if target == "group" else broker.find(error=RESET, queue="q")
    result = broker.repair(chosen).run(confirm=True, timeout=0)
    assert [step.outcome for step in result.steps] == ["done", "done", "pending", "pending"]
    assert result.stopped_by == "timeout"
    site.driver.drain("q")
    rest = broker.repair(chosen)
    assert site.ids(step.key for step in rest.steps) == ["P", "G"]
    assert outcomes(run_with_workers(site, rest)[0]) == {"done": 2}


def test_a_parent_is_left_if_its_child_fails_again_or_is_skipped(site):
    node = site.node
    site.add(node("P", node("A", **FAILS_PARENT), node("B", **FAILS_PARENT), queue="p"))
    site.driver.drain("q", {"A": RESET, "B": "card declined"})
    site.work_until(lambda: site.state("P", "p") == "failed", "p")
    some = site.broker.repair(site.broker.find(error=RESET, queue="q"))
    kinds = {site.ids([each.key])[0]: each.kind for each in some.skipped}
    assert kinds == {"B": "not-chosen", "P": "held-up"}
    whole = site.broker.repair(site.broker.flow("P", "p"))
    result, taken = run_with_workers(site, whole, {"B": "card declined"})
    assert (result.stopped_by, result.steps[-1].outcome) == ("failed-again", "pending")
    assert "P" not in taken


def test_it_never_removes_detaches_or_resumes(site):
    node = site.node
    tolerated = node("t", ignoreDependencyOnFailure=True)
    site.add(node("P", node("a"), tolerated, node("w", queue="unserved"), queue="p"))
    site.driver.drain("q", {"a": RESET, "t": RESET})
    repair = site.broker.repair(site.broker.flow("P", "p"))
    assert [(step.action, step.key) for step in repair.steps] == [("retry", site.key("a"))]
    assert {each.kind for each in repair.skipped} == {"needs-person", "tolerated"}
    assert "Start a worker" in repr(repair)
    assert not repair.releases


def test_a_second_person_retries_no_job_again_even_if_it_has_failed_once_more(every_site):
    site, errors = every_site, outage(every_site, 3)
    mine, theirs = (broker.repair(broker.flows()) for broker in (site.broker, site.connect()))
    mine.run(confirm=True)
    site.driver.drain("q", {"a0": errors["a0"]})
    assert outcomes(theirs.run(confirm=True)) == {"refused": 3}
    assert site.driver.drain("q") == []


def test_a_cancel_gives_every_outcome_and_the_rest_can_be_planned_again(site):
    outage(site, 6)
    cancel, flows = threading.Event(), site.broker.flows()
    result = site.broker.repair(flows).run(
        confirm=True, cancel=cancel, progress=lambda at: at.done == 2 and cancel.set()
    )
    assert (outcomes(result), result.stopped_by) == ({"done": 2, "pending": 4}, "cancelled")
    left = {step.key for step in result.steps if step.outcome == "pending"}
    assert {step.key for step in site.broker.repair(flows).steps} == left


def test_an_interrupt_is_recorded_and_leaves_a_result(site):
    def interrupt(at):
        if at.done == 1:
            raise KeyboardInterrupt

    outage(site, 3)
    repair = site.broker.repair(site.broker.flows())
    with pytest.raises(KeyboardInterrupt):
        repair.run(confirm=True, progress=interrupt)
    assert outcomes(repair.result) == {"done": 1, "pending": 2}
    assert site.broker.record[-1].outcome == "partial"


def test_a_dead_link_stops_it(site):
    def cut(at):
        if at.done == 2:
            wire.on_request = lambda data: "drop"
            wire.disconnect()

    outage(site, 30)
    wire, broker = site.wired()
    result = broker.repair(broker.flows()).run(confirm=True, rate=None, progress=cut)
    assert (result.stopped_by, outcomes(result)["done"]) == ("broker", 2)
    assert len(site.broker.repair(site.broker.flows()).steps) == 28


def test_it_keeps_to_its_rate(bunqueue_site, monkeypatch):
    outage(bunqueue_site, 5)
    repair, now, sent_at = bunqueue_site.broker.repair(bunqueue_site.broker.flows()), [100.0], []
    monkeypatch.setattr(running, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(Task, "sleep", lambda _, wait: now.__setitem__(0, now[0] + max(0, wait)))
    repair.run(confirm=True, rate=4, progress=lambda at: at.done and sent_at.append(now[0]))
    assert sent_at == [100, 100.25, 100.5, 100.75, 101]


def test_a_step_costs_five_requests_at_most_and_a_plan_no_more_than_two_lists(site):
    def requests(work):
        before = sum(map(len, counted()))
        return work(), sum(map(len, counted())) - before

    outage(site, 400)
    wire, broker = site.wired()
    counted = lambda: [wire.requests]  # noqa: E731
    if broker.kind == "Bunqueue":
        http = site.proxy(site.driver.server.port)
        broker = site.connect(url=http.url, tcp=wire.port)
        counted = lambda: [wire.requests, http.requests]  # noqa: E731
    elif broker.address.startswith("postgres"):
        # libpq sends a long request in many pieces, and ends each request with Sync.
        counted = lambda: [re.findall(b"S\0\0\0\x04", b"".join(wire.requests))]  # noqa: E731
    flows, listing = requests(broker.flows)
    repair, planning = requests(lambda: broker.repair(flows))
    result, running_ = requests(lambda: repair.run(confirm=True, rate=None))
    assert outcomes(result) == {"done": 400}
    assert planning <= 2 * listing
    assert running_ <= 5 * 400
    if broker.kind == "Bunqueue":  # Without an id, the command retries the whole queue.
        retries = [request for request in wire.requests if site.RETRY in request]
        assert [b"jobId" in request for request in retries] == [True] * 400


def test_a_job_is_never_retried_past_its_ttl(bunqueue_site, monkeypatch):
    site = bunqueue_site
    site.add(site.node("P", site.node("a", ttl=60_000), queue="p"))
    site.driver.fail()
    repair = site.broker.repair(site.broker.flow("P"))
    assert "ttl ends" in repr(repair)
    reader = site.broker._backend.reader(Task())
    later = reader.now() + timedelta(minutes=1)
    monkeypatch.setattr(type(reader), "now", lambda _: later)
    (step,) = repair.run(confirm=True).steps
    assert (step.outcome, site.state("a")) == ("refused", "failed")


def test_after_its_ttl_a_job_is_skipped_and_the_verdict_offers_a_replay(bunqueue_site):
    site = bunqueue_site
    late = site.node("late", queue="late", ttl=1500, delay=2 * 3_600_000)
    site.add(site.node("P", site.node("a", ttl=1500), late, queue="p"))
    site.driver.fail()
    flow = eventually(lambda: "will never run" in str((now := site.broker.flow("P")).why()) and now)
    remedies = [remedy for blocker in flow.why().blockers for remedy in blocker.remedies]
    assert {remedy.key for remedy in remedies if remedy.replay} == {"a", "late"}
    assert not any(remedy.action for remedy in remedies)
    with pytest.raises(bq.ActionRefused, match=r"ttl of .* ended"):
        site.broker.job("a").retry(confirm=True)
    repair = site.broker.repair(flow)
    assert not repair.steps
    assert all("replay" in each.reason.lower() for each in repair.skipped)
    created = site.broker.replay(flow, jobs={"late": None}, confirm=True)
    site.work_until(lambda: site.state(created.root) == "completed", "qp")


def test_a_child_that_is_due_after_its_parent_is_deleted_is_promoted(bunqueue_site):
    site = bunqueue_site
    site.add(site.node("P", *[site.node(f"a{n}", delay=7_200_000) for n in range(12)], queue="p"))
    repair = site.broker.repair(site.broker.flow("P"))
    assert [step.action for step in repair.run(confirm=True, rate=None).steps] == ["promote"] * 12
    assert len(site.driver.drain("q")) == 12


def test_bad_arguments_are_refused_before_any_write(bunqueue_site):
    broker = bunqueue_site.broker
    outage(bunqueue_site, 1)
    with pytest.raises(bq.InvalidInput, match=r"broker\.flow\(id\)"):
        broker.repair("P0")
    repair = broker.repair(broker.flows()[0])
    bad = {"rate": 0, "canary": True, "timeout": float("nan"), "reason": 7, "confirm": "yes"}
    for name, value in bad.items():
        with pytest.raises(bq.InvalidInput, match=name):
            repair.run(**{"confirm": True, name: value})
    assert bunqueue_site.state("a0") == "failed"
    assert repr(broker.repair(broker.flows(status="done"))) == "Nothing to repair"


def test_a_list_with_earlier_runs_of_the_same_id_repairs_the_latest(bull_site, tmp_path):
    site, history = bull_site, bq.history(tmp_path / "flows.db")
    outage(site, 1)
    history.capture(site.broker)
    site.broker.remove_flow(site.broker.flow("P0", "p"), confirm=True)
    outage(site, 1)
    history.capture(site.broker)
    runs = history.flows()
    assert len(runs) == 2
    for each in (runs, runs[::-1]):
        assert site.ids(step.key for step in site.broker.repair(each).steps) == ["a0"]
    (gone,) = [n for n, run in enumerate(runs) if run.vanished]
    assert not site.broker.repair(runs[gone]).steps
