"""What came of a repair, and the rest of one that was stopped, on real brokers."""

import threading
from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.actions.incidents.test_repair import FAILS_PARENT, RESET, outage, run_with_workers


def sorted_ids(site, *lists):
    return [sorted(site.ids(keys)) for keys in lists]


def stopped_after(number, repair, **settings):
    cancel = threading.Event()
    stop = lambda at: at.done == number and cancel.set()  # noqa: E731
    return repair.run(confirm=True, cancel=cancel, progress=stop, **settings)


def test_the_outcome_follows_the_jobs_and_then_their_flows(every_site):
    site = every_site
    outage(site, 3)
    result = site.broker.repair(site.broker.flows()).run(confirm=True)
    assert "done" not in f"{result} {result.steps} {site.broker.record[-1].message}"
    early = result.wait(timedelta(0))
    assert (len(early.pending), len(early.flows_pending), early.settled) == (3, 3, False)

    site.driver.drain("q", {"a0": "card declined"})
    told = []

    def finish_the_parents(outcome):
        told.append(outcome)
        states = lambda: {site.state(f"P{n}", "p") for n in (1, 2)}  # noqa: E731
        site.work_until(lambda: states() == {"completed"}, "p")

    outcome = result.wait(timeout=30, so_far=finish_the_parents)
    assert sorted_ids(site, outcome.succeeded, outcome.failed_again, outcome.flows_finished) == [
        ["a1", "a2"],
        ["a0"],
        ["P1", "P2"],
    ]
    assert (outcome.settled, len(outcome.flows)) == (True, 3)
    assert [group.message for group in outcome.errors] == ["card declined"]
    assert (told[0].flows_finished, told[-1]) == ((), outcome)
    assert bq.RepairOutcome.model_validate_json(outcome.model_dump_json()) == outcome


def test_jobs_and_flows_that_remove_themselves_on_completion_have_succeeded(every_site):
    site, gone = every_site, {"removeOnComplete": True}
    site.add(site.node("P", site.node("a", **gone), queue="p", **gone))
    site.driver.drain("q", {"a": RESET})
    result, _ = run_with_workers(site, site.broker.repair(site.broker.flows()), canary=1)
    assert result.stopped is None
    site.work_until(lambda: site.state("P", "p") in (None, "completed"), "p")
    outcome = result.wait(30)
    assert sorted_ids(site, outcome.succeeded, outcome.flows_finished) == [["a"], ["P"]]


@pytest.mark.parametrize("site", ["bullmq", "bullmq-postgres"], indirect=True)
def test_a_job_that_fails_again_and_is_evicted_has_not_succeeded(site):
    options = {"removeOnComplete": True, "removeOnFail": 2}
    site.add(site.node("a", **options), site.node("b", **options))
    site.driver.drain("q", dict.fromkeys("ab", RESET))
    result = site.broker.repair(site.broker.find(error=RESET)).run(confirm=True)
    site.driver.drain("q", {"a": "card declined"})
    for other in "xy":
        site.add(site.node(other, **options))
        site.driver.drain("q", {other: RESET})
    assert site.state("a") is site.state("b") is None
    outcome = result.wait(30)
    assert sorted_ids(site, outcome.succeeded, outcome.failed_again) == [["b"], ["a"]]
    assert [group.message for group in outcome.errors] == ["card declined"]


def test_a_job_that_someone_removes_has_neither_succeeded_nor_failed(site):
    outage(site, 1)
    result = site.broker.repair(site.broker.flows()).run(confirm=True)
    site.broker.job(site.key("a0")).remove(confirm=True)
    outcome = result.wait(0)
    assert (site.ids(outcome.unknown), outcome.succeeded, outcome.failed_again) == (["a0"], (), ())


def test_a_job_with_attempts_left_is_pending_and_is_no_good_canary(bunqueue_site):
    site = bunqueue_site
    site.add(site.node("P", site.node("a", maxAttempts=2, backoff=3_600_000), queue="p"))
    site.driver.fail()
    site.driver.send("Promote", id="a")
    site.driver.fail()
    result = site.broker.repair(site.broker.flows()).run(
        confirm=True,
        canary=1,
        timeout=0,
        progress=lambda at: "trial" in at.stage and site.driver.fail(error=RESET),
    )
    assert (result.stopped_by, RESET in result.stopped) == ("canary", True)
    assert result.wait(0).pending == ("a",)


def test_canaries_are_checked_when_they_cover_every_job(site):
    errors = outage(site, 2)
    result, _ = run_with_workers(site, site.broker.repair(site.broker.flows()), errors, canary=5)
    assert (result.stopped_by, result.unsent) == ("canary", ())
    assert len(result.wait(30).failed_again) == 2


def test_the_rest_keeps_the_settings_and_leaves_what_failed_again(site):
    outage(site, 5)
    repair = site.broker.repair(site.broker.flows())
    result = stopped_after(2, repair, rate=700, reason="INC-7")
    site.driver.drain("q", {"a0": RESET, "a1": RESET})
    rest = result.remaining()
    assert site.ids(step.key for step in rest.steps) == ["a2", "a3", "a4"]
    with pytest.raises(bq.ConfirmationRequired):
        rest.run()
    assert rest.run(confirm=True).settings == result.settings
    assert "rate=700," in site.broker.record[-1].arguments
    assert "INC-7" in site.broker.record[-1].arguments
    assert sorted(site.driver.drain("q")) == ["a2", "a3", "a4"]


def test_the_rest_takes_a_parent_only_if_its_child_has_succeeded(site):
    errors = outage(site, 2, **FAILS_PARENT)
    site.work_until(lambda: site.state("P0", "p") == "failed" == site.state("P1", "p"), "p")
    result = site.broker.repair(site.broker.flows()).run(confirm=True, timeout=0)
    site.driver.drain("q", {"a0": errors["a0"]})
    rest = result.remaining()
    assert site.ids(step.key for step in rest.steps) == ["P1"]
    assert [(each.key, each.kind) for each in rest.skipped] == [(site.key("a0"), "failed-again")]
    rest.run(confirm=True, timeout=30)
    assert site.work_until(lambda: site.state("P1", "p") == "completed", "p") == ["P1"]


def test_a_cancelled_repair_names_no_child_that_it_has_not_read_since(site):
    outage(site, 3, **FAILS_PARENT)
    site.work_until(lambda: {site.state(f"P{n}", "p") for n in range(3)} == {"failed"}, "p")
    result = stopped_after(2, site.broker.repair(site.broker.flows()))
    assert (result.stopped_by, len(result.unsent), result.lines) == ("cancelled", 4, ())


def test_a_preview_warns_of_errors_that_a_retry_alone_does_not_cure(site):
    site.add(site.node("P", site.node("a"), site.node("b"), queue="p"))
    site.driver.drain("q", {"a": "TypeError: order.lines is not iterable", "b": RESET})
    (warning,) = site.broker.repair(site.broker.flows()).preview.warnings
    assert warning.startswith("1 job ")
    assert "code" in warning
