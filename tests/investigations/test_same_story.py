"""What a later run is given, and what it is never given."""

import shutil
from functools import partial

import pytest

import bqflow_widget as bq
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.investigations import attempt, behind_a_proxy, cut, facts, fail, mend


def incident(broker, key):
    found = broker.find(error="401")
    seen = [broker.flow(key), broker.flows(), found, found.flows(), broker.doctor()]
    seen += [attempt(lambda: broker.flow(f"{key}-none")), attempt(broker.job(key).retry)]
    repair = broker.repair(found)
    planned, result = repr(repair), repair.run(confirm=True, reason="INC-7")
    return facts([*seen, planned, result, result.wait(0), broker.flow(key), list(broker.record)])


def state(flow, key):
    return flow.jobs[key].state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "case.bqflow"


def test_with_the_broker_gone_or_on_a_new_incident(site, path, monkeypatch, capsys):
    """Cases 72 and 73."""
    (key,) = fail(site, "A")
    wire, settings = behind_a_proxy(site)
    story = incident(site.connect(**settings, investigation=path), key)
    assert (site.state("A"), capsys.readouterr().err) == ("waiting", "")

    site.driver.drain("q", {"A": "status code 401"})
    fail(site, "B")
    wire.requests.clear()
    assert incident(site.connect(**settings, investigation=path), key) == story
    assert (site.state("A"), site.state("B"), wire.requests) == ("failed", "failed", [])
    said = capsys.readouterr().err
    assert path.name in said
    assert "Nothing was sent" in said

    cut(wire)
    (elsewhere := path.parent / "elsewhere").mkdir()
    shutil.move(path, elsewhere)
    monkeypatch.chdir(elsewhere)
    assert incident(site.connect(**settings, investigation=path.name), key) == story
    assert incident(bq.connect(investigation=path.name), key) == story


def test_no_token_is_needed(path):
    with driven_bunqueue(token="s3cret") as driver:
        driver.push(node("A"))
        with bq.connect(driver.url, token="s3cret", investigation=path) as broker:
            first = broker.flow("A")
        with bq.connect(driver.url, investigation=path) as broker:
            assert facts(broker.flow("A")) == facts(first)
            with pytest.raises(bq.AuthError):
                broker.details("A")
            assert len(broker.investigation.entries) == 1


def test_a_call_that_the_file_lacks(site, path):
    (key,) = fail(site, "A")
    wire, settings = behind_a_proxy(site)
    live = site.connect(**settings, investigation=path)
    flow, job = live.flow(key), live.job(key)
    live.flows(), live.details(key), live.find(error="401")
    cut(wire)

    for broker in (live, bq.connect(investigation=path, writable=True)):
        with pytest.raises(bq.NotRecorded, match=r"(?s)503.*nearest[^;]*401") as lacking:
            broker.find(error="503")
        assert len("\n".join(lacking.value._render_traceback_()).splitlines()) <= 3
        with pytest.raises(bq.NotRecorded, match=r"job\.retry"):
            broker.job(job.seen).retry(confirm=True)
    with pytest.raises(bq.NotRecorded, match="watch"):
        next(iter(broker.watch(flow)))
    assert not any(entry.is_write for entry in broker.investigation.entries)


def test_a_failure_to_connect_is_not_kept(site, path, monkeypatch):
    (key,) = fail(site, "A")
    wire, settings = behind_a_proxy(site)
    broker = site.connect(**settings, investigation=path)
    flow = broker.flow(key)

    def cut_once_it_waits(*arguments, **named):
        cut(wire)
        return checks(*arguments, **named)

    checks = bq.Watch.checks
    monkeypatch.setattr(bq.Watch, "checks", cut_once_it_waits)
    with pytest.raises(bq.WaitTimeout):
        broker.wait(flow, "done", timeout=2)
    with pytest.raises(bq.BrokerUnavailable):
        broker.details(key)
    assert broker.doctor().status == "error"
    with broker.watch(flow, poll=0.01) as watch:
        assert not next(iter(watch)).connected

    assert [entry.name for entry in broker.investigation.entries] == ["flow"]
    mend(wire)
    assert broker.details(key).job.state == "failed"
    assert broker.doctor().status != "error"


@pytest.mark.parametrize("name", ["flow", "flows", "find"])
def test_a_reading_that_the_brokers_death_cuts_short_is_not_kept(site, path, name):
    job = site.node
    site.add(job("P", job("A", job("C", queue="c"), queue="a"), job("B", queue="b")))
    wire, settings = behind_a_proxy(site)
    arguments = {"flow": [site.key("P")], "flows": [], "find": [site.key("P")[-1]]}[name]
    whole = getattr(site.connect(**settings), name)(*arguments)
    requests = len(wire.requests)

    for last in sorted({requests * part // 5 for part in range(1, 5)}):
        wire.requests.clear()
        wire.on_request = lambda data, last=last: "drop" if len(wire.requests) > last else None
        broker = site.connect(**settings, investigation=path)
        answer = attempt(partial(getattr(broker, name), *arguments))
        if isinstance(answer, bq.BqflowError) or not answer.complete:
            assert broker.investigation.entries == ()

    mend(wire)
    assert getattr(broker, name)(*arguments).complete == whole.complete is True


def test_a_reading_that_a_limit_cuts_short_is_kept(site, path):
    fail(site, "A", "B")
    found = site.connect(investigation=path).find(error="401", limit=1)

    assert not found.complete
    assert facts(bq.connect(investigation=path).find(error="401", limit=1)) == facts(found)


def test_refresh_wait_and_fresh_reach_the_present_and_keep_the_evidence(site, path):
    (key,) = fail(site, "A")
    site.connect(investigation=path).flow(key)
    site.broker.job(key).retry(confirm=True)

    def notebook(broker):
        before = broker.flow(key)
        with broker.investigation.fresh():
            again = broker.flow(key)
        waited = broker.wait(before, ["stuck", "running", "unknown"])
        flows = [before, again, broker.refresh(before), waited, broker.flow(key)]
        return [state(flow, key) for flow in flows]

    story = ["failed", "waiting", "waiting", "waiting", "failed"]
    assert notebook(site.connect(investigation=path)) == story
    site.driver.drain("q")
    assert notebook(bq.connect(investigation=path)) == story
    assert notebook(broker := site.connect(investigation=path)) == story
    assert state(broker.refresh(broker.flow(key)), key) == "completed"


def test_a_new_cell_that_refreshes_takes_no_other_cells_answer(site, path, kernel):
    (key,) = fail(site, "A")
    live = site.connect(investigation=path)
    kernel.run("old", lambda: live.job(key).get_state())
    site.broker.job(key).retry(confirm=True)

    later = site.connect(investigation=path)

    assert kernel.run("new", lambda: later.job(key).get_state()) == "waiting"
    assert kernel.run("old", lambda: later.job(key).get_state()) == "failed"


def test_a_cell_keeps_its_reading_when_a_write_is_left_out_or_put_above_it(site, path, kernel):
    (key,) = fail(site, "A")
    cells = {
        "before": lambda broker: state(broker.flow(key), key),
        "only before": lambda broker: broker.details(key).job.state,
        "fix": lambda broker: broker.job(key).retry(confirm=True).outcome,
        "after": lambda broker: state(broker.flow(key), key),
    }

    def run(broker, *names):
        return [kernel.run(name, partial(cells[name], broker)) for name in names]

    offline = partial(bq.connect, investigation=path)
    assert run(site.connect(investigation=path), *cells) == ["failed", "failed", "done", "waiting"]
    assert run(offline(), "before", "after") == ["failed", "waiting"]
    assert run(offline(), "after", "before") == ["waiting", "failed"]
    assert run(offline(), "fix", "only before") == ["done", "failed"]
    assert run(site.connect(investigation=path), "fix", "only before") == ["done", "waiting"]


def test_a_refusal_that_was_tried_again_spoils_no_later_cell(site, path, kernel):
    (key,) = fail(site, "A")

    def run(broker):
        kernel.run("ask", lambda: broker.job(key).retry())
        return facts(kernel.run("read", lambda: broker.flow(key)))

    story = run(live := site.connect(investigation=path))
    kernel.run("ask", lambda: live.job(key).retry())

    assert run(later := site.connect(investigation=path)) == story
    assert list(later.record) == list(live.record)


def test_another_brokers_file_is_refused(site, path):
    (key,) = fail(site, "A")
    site.connect(investigation=path).flow(key)
    before = path.read_bytes()

    with pytest.raises(bq.InvestigationError, match=site.broker.address):
        site.connect(**behind_a_proxy(site)[1], investigation=path)
    assert path.read_bytes() == before


def test_with_a_pin_and_a_history(site, path, tmp_path):
    (key,) = fail(site, "A")
    history, pin = tmp_path / "history.db", tmp_path / "pin.json"
    live = site.connect(investigation=path, history=history)
    first, checkup = live.flow(key, pin=pin), live.doctor()
    site.broker.job(key).retry(confirm=True)

    assert live.flow(key, pin=pin).jobs == first.jobs
    pin.unlink()
    for given in ({}, {"history": history}):
        offline = bq.connect(investigation=path, **given)
        assert offline.flow(key, pin=pin).jobs == first.jobs == bq.load(pin).jobs
        assert facts(offline.doctor()) == facts(checkup)
