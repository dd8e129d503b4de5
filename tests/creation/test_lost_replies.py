"""A write whose reply is lost is looked for, and never sent again."""

from datetime import timedelta

import pytest

import bqflow_widget as bq
from bqflow_widget.actions import guard
from tests.creation.inputs import answering, job, pushed, writable
from tests.support.proxy import proxy_to


@pytest.fixture
def spoiled(bunqueue):
    with proxy_to(bunqueue.tcp) as proxy, writable(bunqueue, tcp=proxy.port) as broker:
        yield proxy, broker


@pytest.fixture
def no_patience(monkeypatch):
    monkeypatch.setattr(guard, "_LEAST_SECONDS", 0)


def times_sent(proxy, command):
    return sum(command in request for request in proxy.requests)


def test_a_flow_whose_reply_is_cut_is_found(bunqueue, spoiled):
    proxy, broker = spoiled
    trees = [
        ("lose-reply", job("p", job("a"), job("b"))),
        ("cut-reply", job("p", job("a"), job("b"))),
        ("cut-reply", job("p", job("a", jobId="a"), job("b", jobId="b"), jobId="p")),
    ]
    for number, (fault, tree) in enumerate(trees, 1):
        proxy.fault_once(fault, b"PUSHF")
        created = broker.add(tree)
        assert "reply was lost" in created.notes[0]
        assert set(broker.flow(created.root).jobs) == set(created.keys)
        assert (pushed(bunqueue), times_sent(proxy, b"PUSHF")) == (3 * number, number)
        assert broker.record[-1].outcome == "done"


def test_a_flow_whose_reply_never_comes_is_found(latest_bunqueue):
    with proxy_to(latest_bunqueue.tcp) as proxy:
        proxy.fault_once("hang", b"PUSHF")
        with writable(latest_bunqueue, tcp=proxy.port, timeout=3) as broker:
            assert len(broker.add_chain([job("a"), job("b")]).keys) == pushed(latest_bunqueue) == 2


def test_a_flow_that_is_not_found_is_unknown_and_named(bunqueue, spoiled, no_patience):
    proxy, broker = spoiled
    proxy.fault_once("drop", b"PUSHF")
    with pytest.raises(bq.OutcomeUnknown) as unknown:
        broker.add(job("p", job("a")))
    assert broker.record[-1].outcome == "unknown"
    assert broker.record[-1].target in str(unknown.value)
    assert (pushed(bunqueue), times_sent(proxy, b"PUSHF")) == (0, 1)
    assert broker.add(job("p", job("a"))).notes == ()
    assert times_sent(proxy, b"bqflow-check") == 2


def test_an_older_job_with_the_same_id_is_not_taken_for_ours(bunqueue, spoiled, no_patience):
    proxy, broker = spoiled
    broker.add(job("p", jobId="p"))
    proxy.fault_once("lose-reply", b"PUSHF")
    with pytest.raises(bq.ActionRefused, match="already exists"):
        broker.add(job("p", job("a", jobId="a"), jobId="p"))
    with pytest.raises(bq.OutcomeUnknown):
        broker.add(job("new", job("a"), job("b"), job("c"), job("p", jobId="p")))
    assert pushed(bunqueue) == 1


@pytest.mark.parametrize(
    "reply",
    [{"ok": False, "error": "Internal server error"}, {"ok": True}, {"ok": True, "data": [1]}],
)
def test_a_reply_that_settles_nothing_is_not_believed(latest_bunqueue, no_patience, reply):
    with (
        proxy_to(latest_bunqueue.tcp) as proxy,
        writable(latest_bunqueue, tcp=proxy.port) as broker,
    ):
        proxy.on_request = answering("PUSHF", lambda request: reply)
        with pytest.raises(bq.OutcomeUnknown):
            broker.add(job("p"))


def test_a_flow_is_unknown_while_the_broker_cannot_be_asked(latest_bunqueue):
    with (
        proxy_to(latest_bunqueue.tcp) as tcp,
        proxy_to(latest_bunqueue.server.port) as http,
        bq.connect(http.url, tcp=tcp.port, writable=True) as broker,
    ):
        tcp.fault_once("lose-reply", b"PUSHF")
        http.on_request = lambda data: "drop" if b"/jobs/" in data else None
        with pytest.raises(bq.OutcomeUnknown):
            broker.add(job("p"))
        assert latest_bunqueue.state(broker.record[-1].target) == "waiting"


SETTINGS = {
    b"Resume": lambda broker: broker.resume_queue("q"),
    b"RateLimit": lambda broker: broker.set_rate_limit("q", 5, timedelta(minutes=1)),
    b"RateLimitClear": lambda broker: broker.clear_rate_limit("q"),
    b"SetConcurrency": lambda broker: broker.set_concurrency("q", 2),
    b"ClearConcurrency": lambda broker: broker.clear_concurrency("q"),
    b"SetStallConfig": lambda broker: broker.set_stall_config("q", max_stalls=9),
    b"SetDlqConfig": lambda broker: broker.set_dlq_config("q", max_auto_retries=9),
    b"Cron": lambda broker: broker.add_cron("daily", "q", schedule="0 6 * * *"),
    b"PUSHB": lambda broker: broker.add_job("q", job_id="mine"),
}


def test_other_writes_are_unknown_if_unseen_and_done_if_seen(bunqueue, spoiled, monkeypatch):
    proxy, broker = spoiled
    bunqueue.send("Pause", queue="q")
    for command, write in SETTINGS.items():
        proxy.requests.clear()
        proxy.fault_once("drop", command)
        monkeypatch.setattr(guard, "_LEAST_SECONDS", 0)
        with pytest.raises(bq.OutcomeUnknown):
            write(broker)
        proxy.fault_once("lose-reply", command)
        monkeypatch.setattr(guard, "_LEAST_SECONDS", 20)
        write(broker)
        assert [entry.outcome for entry in broker.record[-2:]] == ["unknown", "done"]
        assert times_sent(proxy, command) == 2


def test_writes_that_leave_no_sure_sign_are_unknown(bunqueue, spoiled):
    proxy, broker = spoiled
    proxy.fault_once("lose-reply", b"PUSHB")
    with pytest.raises(bq.OutcomeUnknown):
        broker.add_job("q", delay=60_000)
    proxy.fault_once("lose-reply", b"PromoteJobs")
    with pytest.raises(bq.OutcomeUnknown):
        broker.promote_jobs("q")
    assert pushed(bunqueue) == 1
