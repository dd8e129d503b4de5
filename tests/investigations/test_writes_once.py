"""A recorded write is never sent again, and a new one is checked against the broker."""

import threading
from contextlib import suppress
from functools import partial

import pytest

import bqflow_widget as bq
from bqflow_widget.actions.operator import Operator
from bqflow_widget.actions.repair.running import RepairRun
from bqflow_widget.api.recorder import Recorder
from tests.support.investigations import facts, fail


class Killed(BaseException):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "case.bqflow"


def plans(broker, key):
    job, flow = broker.job(key), broker.flow(key)
    job.preview("retry")
    return job, flow, broker.repair(flow)


def test_a_plan_from_the_file_can_be_carried_out(site, path):
    (key,) = fail(site, "A")
    plans(site.connect(investigation=path, writable=False), key)

    *_, repair = plans(site.connect(investigation=path), key)

    assert [step.outcome for step in repair.run(confirm=True).steps] == ["done"]
    assert site.state("A") == "waiting"


def test_a_plan_from_the_file_is_checked_against_the_broker(site, path):
    (key,) = fail(site, "A")
    plans(site.connect(investigation=path), key)
    site.broker.job(key).retry(confirm=True)
    site.driver.drain("q")

    job, flow, repair = plans(site.connect(investigation=path), key)

    assert job.seen.state == flow.jobs[key].state == "failed"
    with pytest.raises(bq.ActionRefused):
        job.retry(confirm=True)
    assert [step.outcome for step in repair.run(confirm=True).steps] == ["refused"]
    assert site.state("A") == "completed"


def test_a_plan_from_the_file_does_not_repair_a_later_failure(site, path):
    (key,) = fail(site, "A")
    plans(site.connect(investigation=path), key)
    site.broker.job(key).retry(confirm=True)
    site.driver.drain("q", {"A": "another error"})

    *_, repair = plans(site.connect(investigation=path), key)

    assert [step.outcome for step in repair.run(confirm=True).steps] == ["refused"]
    assert site.state("A") == "failed"


def test_a_kill_between_sending_and_storing(site, path, monkeypatch, capsys):
    (key,) = fail(site, "A")

    def die(*arguments):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "_finish", die)
        with pytest.raises(Killed):
            site.connect(investigation=path).job(key).retry(confirm=True)
    assert site.driver.drain("q", {"A": "a new incident"}) == ["A"]

    for broker in (site.connect(investigation=path), bq.connect(investigation=path)):
        for _ in range(2):
            with pytest.raises(bq.OutcomeUnknown, match="not sent again"):
                broker.job(key).retry(confirm=True)
    assert site.state("A") == "failed"
    assert "outcome unknown" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["cancel", "interrupt", "kill"])
def test_a_repair_that_ended_early_is_continued(site, path, kernel, monkeypatch, ending):
    fail(site, "A", "B", "C")
    cancel, run_plan = threading.Event(), Operator.run_plan

    def repair(broker, **hooks):
        return broker.repair(broker.find(error="401")).run(confirm=True, rate=None, **hooks)

    def rest(broker, result):
        if isinstance(result, bq.OutcomeUnknown):
            return repair(broker)
        return result.remaining().run(confirm=True)

    def stop(run):
        if cancel.is_set():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Operator, "run_plan", lambda *given: (run_plan(*given), cancel.set())[0])
        if ending == "kill":
            patch.setattr(Recorder, "_finish", lambda *given: None)
        live = site.connect(investigation=path)
        hooks = {"cancel": cancel} if ending == "cancel" else {}
        if not hooks:
            patch.setattr(RepairRun, "_wait_to_write", stop)
        with suppress(KeyboardInterrupt):
            kernel.run("repair", lambda: repair(live, **hooks))
    (first,) = site.driver.drain("q", dict.fromkeys("ABC", "a new incident"))

    def notebook(broker):
        result = kernel.run("repair", lambda: repair(broker))
        return result, kernel.run("rest", lambda: rest(broker, result))

    story = notebook(site.connect(investigation=path))

    assert isinstance(story[0], bq.OutcomeUnknown) == (ending == "kill")
    assert {each: site.state(each) for each in "ABC"} == {
        each: "failed" if each == first else "waiting" for each in "ABC"
    }
    assert facts(notebook(bq.connect(investigation=path))) == facts(story)


def test_two_connections_share_a_case(site, path):
    first, second = fail(site, "A", "B")

    def notebook(connect):
        case = bq.investigation(path)
        reader = connect(investigation=case, writable=False)
        writer = connect(investigation=case, writable=True)
        before = reader.flow(first)
        writer.job(first).retry(confirm=True)
        with pytest.raises(bq.ActionRefused, match="read-only"):
            reader.job(second).retry(confirm=True)
        writer.job(second).log("looked at")
        return before, reader.flow(first), list(reader.record), list(writer.record)

    story = notebook(site.connect)

    assert [flow.jobs[first].state for flow in story[:2]] == ["failed", "waiting"]
    assert facts(notebook(bq.connect)) == facts(notebook(site.connect)) == facts(story)
    assert len(site.broker.details(second).logs) == 1


def test_a_write_that_a_read_only_connection_refused_is_made_later(site, path):
    (key,) = fail(site, "A")
    with pytest.raises(bq.ActionRefused):
        site.connect(investigation=path, writable=False).job(key).retry(confirm=True)

    made = site.connect(investigation=path).job(key).retry(confirm=True)

    assert site.state("A") == "waiting"
    assert bq.investigation(path).connect().job(key).retry(confirm=True) == made


def test_a_cell_whose_arguments_differ_each_time_writes_once(site, path, kernel):
    (key,) = fail(site, "A")

    for now in ("at 9:00", "at 9:05"):
        broker = site.connect(investigation=path)
        kernel.run("note", lambda broker=broker, now=now: broker.job(key).log(now))

    assert len(site.broker.details(key).logs) == 1


def test_cells_that_are_run_out_of_order_repair_no_new_incident(site, path, kernel):
    (key,) = fail(site, "A")
    cells = {
        "repair": lambda broker: broker.repair(broker.find(error="401")).run(confirm=True).steps,
        "note": lambda broker: broker.job(key).log("repaired"),
    }

    def run(*names):
        broker = site.connect(investigation=path)
        return {name: kernel.run(name, partial(cells[name], broker)) for name in names}

    story = run("repair", "note")
    site.driver.drain("q")
    fail(site, "B", "C")

    assert run("note", "repair") == story
    assert (site.state("B"), site.state("C")) == ("failed", "failed")
