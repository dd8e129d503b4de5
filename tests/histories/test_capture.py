"""What a pass records, on real brokers."""

from datetime import timedelta

import pytest

import bqflow_widget as bq
from tests.brokers.bunqueue.test_housekeeping import sweeping
from tests.histories.conftest import OnBullMQ
from tests.support.bunqueue import chain, eventually, node


def statuses(history, job_id):
    return [flow.why().status for flow in history.versions(job_id)]


def test_a_flow_that_was_stuck_at_night_is_there_in_the_morning(app, location):
    app.stuck_orders([1042])
    at_night = app.broker.flow("order-1042").why()
    bq.history(location).capture(app.broker)
    app.wipe("q", "pay")
    with pytest.raises(bq.JobNotFound):
        app.broker.flow("order-1042")
    bq.history(location).capture(app.broker)

    history = bq.history(location)
    flow = history.flow("charge-1042")
    assert (flow.why().status, flow.why().headline) == ("stuck", at_night.headline)
    assert flow.why().blockers[0].error.example == "card declined for order 1042"
    assert "vanished" in [finding.code for finding in flow.findings]
    (kept,) = history.flows(status="stuck", name="order")
    assert (kept.vanished, kept.on_broker, kept.time_left) == (True, False, None)
    assert statuses(history, "order-1042") == ["stuck", "unknown"]
    assert not history.capture(app.broker)


def test_every_bullmq_keeps_its_evidence(bull, history):
    test_a_flow_that_was_stuck_at_night_is_there_in_the_morning(
        OnBullMQ(bull, None), history.location
    )


def test_the_brokers_own_sweep_takes_the_parent_and_not_the_verdict(history, tmp_path):
    clock = tmp_path / "minutes"
    clock.write_text("61")
    with sweeping(tmp_path, MINUTES_FILE=str(clock)) as driver, bq.connect(driver.url) as broker:
        driver.push(node("order-7", node("charge-7", queue="pay")))
        driver.fail("pay", "card declined")
        history.capture(broker)
        (tmp_path / "next").write_text("0")
        (tmp_path / "next").replace(clock)
        eventually(lambda: not driver.attempt("GetJob", id="order-7")["ok"])
        assert [flow.vanished for flow in history.capture(broker)] == [True]
        assert not history.capture(broker)
        driver.send("Obliterate", queue="pay")
        assert len(history.capture(broker)) == 1
    assert len(history.flows()) == 1
    assert "card declined" in history.flow("order-7").why().headline
    assert history.flow("charge-7").root.id == "order-7"
    assert statuses(history, "charge-7")[::2] == ["stuck", "unknown"]


@pytest.mark.parametrize("app", ["on_bunqueue", "on_bull", "on_bunqueue_postgres"], indirect=True)
def test_each_change_is_one_version(app, history):
    app.stuck_orders([1])
    assert len(history.capture(app.broker)) == 1
    assert not history.capture(app.broker)
    app.retry("charge-1", "pay")
    app.finish("pay")
    app.finish()
    eventually(lambda: history.capture(app.broker).filter("done"))
    first, *_, last = history.versions("order-1")
    assert history.flow("order-1").why().status == last.why().status == "done"
    assert history.flow("order-1", at=first.captured_at).why().status == "stuck"
    with pytest.raises(bq.JobNotFound, match="at that time"):
        history.flow("order-1", at=first.captured_at - timedelta(seconds=1))


def test_a_failed_job_that_was_removed_from_its_flow_still_finds_it(on_bull, history):
    on_bull.stuck_orders([1])
    history.capture(on_bull.broker)
    on_bull.driver.call("charge-1", "remove", queue="pay")
    on_bull.finish()
    history.capture(on_bull.broker)
    assert statuses(history, "charge-1") == ["stuck", "done"]
    assert history.flow("charge-1").why().status == "stuck"


def test_a_finished_flow_outlives_its_removal_whole(app, history):
    app.add(app.order(1))
    app.finish("pay")
    app.finish()
    history.capture(app.broker)
    for queue in ("pay", "q"):
        app.wipe(queue)
        assert not history.capture(app.broker)
    assert [job.state for job in history.flow("order-1").jobs.values()] == ["completed"] * 2
    assert [(flow.status, flow.vanished) for flow in history.flows()] == [("done", False)]


def test_a_running_flow_that_vanishes_is_never_done(app, history):
    app.serve("pay")
    app.add(app.order(1))
    assert [flow.status for flow in history.capture(app.broker)] == ["running"]
    app.wipe("q", "pay")
    assert [(f.status, f.detail) for f in history.capture(app.broker)] == [("unknown", "vanished")]


def test_a_queue_that_stops_is_noticed_in_every_flow_though_no_job_changed(on_bull, history):
    on_bull.serve("pay")
    on_bull.add(*[on_bull.order(number) for number in range(40)])
    assert len(history.capture(on_bull.broker).filter("running")) == 40
    on_bull.driver.stop_workers()
    assert [flow.cause for flow in history.capture(on_bull.broker)] == ["no-worker"] * 40


def test_a_reused_id_is_another_run(app, history):
    app.stuck_orders([1])
    history.capture(app.broker)
    then = history.flow("order-1").captured_at
    app.wipe("q", "pay")
    app.add(app.order(1))
    app.finish("pay")
    app.finish()
    history.capture(app.broker)
    old, new = history.flows()
    assert (old.status, old.vanished, new.status) == ("stuck", True, "done")
    assert statuses(history, "order-1") == ["done"]
    assert (
        history.flow("order-1", at=then).why().status == history.flow(old).why().status == "stuck"
    )


def test_two_brokers_never_mix(on_bull, on_bunqueue, history):
    on_bull.stuck_orders([1])
    on_bunqueue.add(on_bunqueue.order(1))
    for app in (on_bull, on_bunqueue, on_bull):
        history.capture(app.broker)
    assert [flow.vanished for flow in history.flows()] == [False, False]
    with pytest.raises(bq.InvalidInput, match="more than one broker"):
        history.flow("order-1")
    assert history.flow("order-1", broker=on_bull.broker).why().blockers[0].cause == "failed"
    assert [flow.cause for flow in history.flows(broker=on_bunqueue.broker)] == ["no-worker"]


@pytest.mark.parametrize("payloads", [False, True])
def test_payloads_are_stored_only_if_asked(app, history, tmp_path, payloads):
    app.stuck_orders([1], data={"email": "ana@example.com"})
    history.capture(app.broker, payloads=payloads)
    saved = history.flow("order-1").save(tmp_path / "flow.json").read_text()
    assert ("ana@example.com" in saved) is payloads


def test_like_errors_from_different_passes_are_one_group(on_bull, history):
    for number in (1042, 1043):
        on_bull.stuck_orders([number])
        history.capture(on_bull.broker)
    (group,) = history.flows().groups
    assert group.title == on_bull.broker.flows().groups[0].title


def test_flows_past_the_limit_are_not_taken_for_vanished(app, history):
    app.stuck_orders(range(6))
    history.capture(app.broker)
    assert not history.capture(app.broker, limit=2).complete
    assert not history.flows().complete
    assert [flow.on_broker for flow in history.flows()] == [True] * 6


def test_a_chain_is_one_run_as_its_steps_are_removed(on_bunqueue, history):
    on_bunqueue.add(chain(node("a", removeOnComplete=True), node("b"), node("c")))
    on_bunqueue.serve()
    for _ in "abc":
        history.capture(on_bunqueue.broker)
        on_bunqueue.finish()
    history.capture(on_bunqueue.broker)
    assert [(flow.root, flow.status) for flow in history.flows()] == [("a", "done")]


def finished_runs(app, history, numbers):
    for number in numbers:
        app.add(app.order(number))
        app.finish("pay")
        app.finish()
    history.capture(app.broker)
    app.wipe("q", "pay")


def test_the_history_gives_an_eta_and_shows_a_hung_job(app, history, tmp_path):
    finished_runs(app, history, range(4))
    broker = app.connect(history=history)
    app.serve("pay")
    app.add(app.order("early"))
    assert broker.flow("order-early").why().eta is None
    app.wipe("q", "pay")
    finished_runs(app, history, [5])
    app.add(app.order(6))
    app.take("pay")
    flow = broker.flow("order-6")
    eta = flow.why().eta
    assert flow.captured_at <= eta.earliest <= eta.at <= eta.latest
    assert bq.load(flow.save(tmp_path / "flow.json")).why() == flow.why()
    assert broker.why("order-6").eta.runs == broker.refresh(flow).why().eta.runs == 5
    with broker.watch(flow, poll=0.01) as watch:
        assert next(watch.checks()).flow.why().eta.runs == 5

    impatient = app.connect(history=history, patience=0.01)
    eventually(lambda: impatient.why("order-6").blockers[0].cause == "hung", seconds=100)
    assert app.connect(patience=0.01).why("order-6").status == "running"
    slow = history.compare(impatient.flow("order-6"))[0]
    assert (slow.queue, slow.name, slow.runs) == ("pay", "charge", 5)
    assert slow.running > 20 * slow.usual_running


def test_a_history_that_is_out_of_reach_does_not_keep_anyone_from_a_flow(on_bull, tmp_path):
    on_bull.stuck_orders([1])
    broker = on_bull.connect(history=tmp_path / "flows.db")
    (tmp_path / "flows.db").write_text("spoilt " * 100)
    flow = broker.flow("order-1")
    assert flow.why().status == "stuck"
    assert "history" in [finding.code for finding in flow.findings]


@pytest.mark.parametrize("payloads", [False, True])
def test_a_progress_message_is_stored_only_with_payloads(on_bull, history, payloads):
    on_bull.add(on_bull.order(1))
    on_bull.driver.call("charge-1", "updateProgress", {"email": "ana@example.com"}, queue="pay")
    history.capture(on_bull.broker, payloads=payloads)
    messages = [job.progress_message for job in history.flow("order-1").jobs.values()]
    assert ("ana@example.com" in str(messages)) is payloads
