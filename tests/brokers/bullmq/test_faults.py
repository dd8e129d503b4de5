"""Redis frozen, killed and restarted, and a network that is slow or cuts replies short."""

import gc
import signal
import threading
from contextlib import ExitStack, contextmanager

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.bullmq import redis_server
from tests.support.bullmq import driving, large_flow, node
from tests.support.bunqueue import eventually
from tests.support.flows import snapshot
from tests.support.proxy import proxy_to
from tests.support.verdicts import assert_time_to_reconnect

WRITE = b"\r\nEVAL\r\n"


@pytest.fixture
def proxy(bull6):
    with proxy_to(bull6.server.port) as proxy:
        proxy.url = f"redis://127.0.0.1:{proxy.port}"
        yield proxy


class Fragile:
    """A Redis of its own, which keeps its data across a restart."""

    def __init__(self, stack, folder):
        self._stack = stack
        self._frozen = False
        self._flags = ["--appendonly", "yes", "--appendfsync", "always", "--dir", str(folder)]
        self.server = stack.enter_context(redis_server(*self._flags))
        self.bull = stack.enter_context(driving(self.server))

    def freeze(self):
        self._frozen = True
        self.server.process.send_signal(signal.SIGSTOP)

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()

    def recover(self):
        if self._frozen:
            self.server.process.send_signal(signal.SIGCONT)
        else:
            self.server.process.wait()  # A kill on the proxy's thread may still be under way.
            again = redis_server(*self._flags, port=self.server.port)
            self.server = self._stack.enter_context(again)
        eventually(lambda: not self.bull.redis.info("persistence")["loading"])


@pytest.fixture
def fragile(tmp_path):
    with ExitStack() as stack:
        yield Fragile(stack, tmp_path)


def writes_sent(proxy):
    return sum(WRITE in request for request in proxy.requests)


@pytest.mark.parametrize(("fault", "words"), [("freeze", "within 2 s"), ("kill", "onnect")])
def test_fault_during_a_load(fragile, fault, words):
    fragile.bull.add(large_flow(3, 20))
    broker = fragile.bull.connect(timeout=2)

    def strike(progress):
        if progress.done == 4:
            getattr(fragile, fault)()

    with pytest.raises(bq.BrokerUnavailable, match=words):
        broker.flow("report", "reports", progress=strike)
    fragile.recover()
    assert len(broker.flow("report").jobs) == 64


def test_restart_between_calls_is_not_noticed(fragile):
    fragile.bull.add(node("A", delay=600_000))
    job = fragile.bull.connect(writable=True).job("A")
    fragile.kill()
    fragile.recover()
    assert job.promote().state_after == "waiting"


def test_workers_are_given_time_to_reconnect_after_a_restart(fragile):
    fragile.bull.add(node("P", node("A", timestamp=1_000_000)))
    fragile.kill()
    fragile.recover()
    assert_time_to_reconnect(fragile.bull.connect, fragile.bull.key("A"))
    broker = fragile.bull.connect()
    assert len({snapshot(broker.flow("P")).facts.queues["q"].restarted_at for _ in "abc"}) == 1


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_fault_during_a_live_view(fragile, fault):
    fragile.bull.add(node("P", node("A")))
    with fragile.bull.connect(timeout=2).watch("P", poll=0.2) as watch:
        updates = watch.checks(timeout=90)
        good = next(updates).flow
        getattr(fragile, fault)()
        lost = next(update for update in updates if not update.connected)
        assert (lost.flow.jobs, "Redis" in lost.problem) == (good.jobs, True)
        fragile.recover()
        fragile.bull.work()
        assert next(u for u in updates if u.flow.why().status == "done" and u.problem is None)


@pytest.mark.parametrize(("fault", "lines"), [("freeze", 1), ("kill", 0)])
def test_fault_during_a_write(fragile, fault, lines):
    fragile.bull.add(node("A"))
    with proxy_to(fragile.server.port) as proxy:
        broker = fragile.bull.connect(f"redis://127.0.0.1:{proxy.port}", writable=True, timeout=2)
        job = broker.job("A")
        proxy.on_request = lambda data: getattr(fragile, fault)() if WRITE in data else None
        with pytest.raises(bq.OutcomeUnknown):
            job.log("once")
        fragile.recover()
        eventually(lambda: len(job.get_logs()) == lines)
        assert (writes_sent(proxy), broker.record[-1].outcome) == (1, "unknown")


@pytest.mark.parametrize("fault", ["cut-reply", "lose-reply", "hang", "drop"])
@pytest.mark.parametrize("at", [b"HELLO", b"SCAN", b"EVAL_RO", b"CLIENT\r\n$4\r\nLIST", b"MULTI"])
def test_spoilt_reply_during_a_load(bull6, proxy, fault, at):
    bull6.add(node("P", node("A")))
    proxy.fault_once(fault, at)
    with pytest.raises(bq.BrokerUnavailable):
        bull6.connect(proxy.url, timeout=0.2 if fault == "hang" else 10).flow("P")
    proxy.on_request = lambda data: None
    assert bull6.connect(proxy.url).flow("P").why().status == "stuck"


def test_trickling_reply_ends_within_the_time_out(bull6, proxy):
    bull6.add(node("A", data="x" * 100_000))
    broker = bull6.connect(proxy.url, timeout=2)
    broker.flow("A")
    proxy.on_request = lambda data: setattr(proxy, "trickle", 0.01 * (b"EVAL_RO" in data))
    with pytest.raises(bq.BrokerUnavailable, match="did not answer within 2 s"):
        broker.flow("A")
    proxy.on_request, proxy.trickle = lambda data: None, 0
    assert broker.flow("A").root.data == "x" * 100_000


def test_cancel_ends_a_wait_for_a_silent_server(bull6, proxy):
    cancel = threading.Event()
    proxy.on_request = lambda data: cancel.set() or "hang"
    with pytest.raises(bq.Cancelled):
        bull6.connect(proxy.url, timeout=3600).flow("P", cancel=cancel)


def test_cancel_ends_a_silent_tls_handshake(bull6, proxy):
    cancel = threading.Event()
    proxy.on_request = lambda data: cancel.set() or b""
    with pytest.raises(bq.Cancelled):
        bull6.connect(f"rediss://127.0.0.1:{proxy.port}", timeout=3600).flow("P", cancel=cancel)


def test_garbage_collector_is_on_while_a_reply_is_awaited(bull6, proxy):
    bull6.add(node("P", node("A")))
    enabled = set()
    proxy.on_request = lambda data: enabled.add(gc.isenabled())
    broker = bull6.connect(proxy.url)
    assert (len(broker.flow("P").jobs), len(broker.flows()), enabled) == (2, 1, {True})


def test_interrupted_cell_leaves_no_reply_for_the_next_call(bull6, monkeypatch):
    bull6.add(large_flow(2, 400))
    broker = bull6.connect()
    whole = broker.flow("report").jobs

    def interrupt(key, *rest):
        if "fetch" in key:
            raise KeyboardInterrupt
        return whole[key]

    with monkeypatch.context() as patch:
        patch.setattr("bqflow_widget.brokers.bullmq.decoding.job_from", interrupt)
        with pytest.raises(KeyboardInterrupt):
            broker.flow("report")
    assert broker.flow("report").jobs == whole


@pytest.mark.parametrize("fault", ["lose-reply", "cut-reply"])
def test_write_whose_reply_is_lost_is_found_out_and_not_repeated(bull6, proxy, fault):
    broker = bull6.connect(proxy.url, writable=True)
    proxy.fault_once(fault, WRITE)
    assert broker.add(node("P", node("A"))).keys == ("bull:q:P", "bull:q:A")
    bull6.drain(errors={"A": "boom"})
    proxy.fault_once(fault, WRITE)
    assert broker.job("A").retry(confirm=True).outcome == "done"
    assert (writes_sent(proxy), bull6.drain()) == (2, ["A", "P"])


def test_write_that_may_not_have_arrived_is_unknown(bull6, proxy):
    proxy.fault_once("drop", WRITE)
    with pytest.raises(bq.OutcomeUnknown):
        bull6.connect(proxy.url, writable=True).add(node("A"))
    assert (writes_sent(proxy), bull6.contents()) == (1, {})


@pytest.mark.parametrize(
    "reply",
    [b"-LOADING Redis is loading\r\n", b"-BUSY running a script\r\n", b"-CLUSTERDOWN x\r\n"],
)
def test_server_that_is_not_ready(bull6, proxy, reply):
    bull6.add(node("A"))
    broker = bull6.connect(proxy.url, writable=True)
    proxy.fault_once(reply, b"EVAL_RO")
    with pytest.raises(bq.BrokerUnavailable, match="is not ready"):
        broker.flow("A")
    proxy.fault_once(reply, WRITE)
    with pytest.raises(bq.ActionRefused, match="Nothing was changed"):
        broker.job("A").log("line")


def test_user_that_is_revoked_midway(bull6):
    bull6.add(node("P", node("A")))
    broker = bull6.connect(bull6.user())
    broker.flow("P")
    connections = {own["id"] for own in bull6.redis.client_list() if own["user"] == "guest"}
    bull6.redis.execute_command("ACL", "DELUSER", "guest")
    # Redis replies first, and closes the user's connections afterwards.
    eventually(lambda: not connections & {client["id"] for client in bull6.redis.client_list()})
    with pytest.raises(bq.AuthError):
        broker.flow("P")
    bull6.user()
    assert broker.flow("P").complete


@pytest.mark.parametrize("limited", [False, True])
def test_flow_that_runs_while_it_is_read_shows_no_fault(bull, limited):
    bull.add(large_flow(15, 30))
    broker = bull.connect(bull.user() if limited else None)
    bull.work("reports", "regions", "fetch")

    def read():
        flow = broker.flow("report", "reports")
        assert (len(flow.jobs), flow.findings) == (466, ())
        assert flow.why().status in ("running", "unknown", "done")
        return flow.why().status == "done"

    eventually(read, 90)


@contextmanager
def leaving_nothing_behind(bull):
    def connections():
        return {client["id"] for client in bull.redis.client_list()}

    before, threads = connections(), set(threading.enumerate())
    yield
    eventually(lambda: connections() <= before and set(threading.enumerate()) <= threads)


def test_closing_leaves_no_socket_or_thread(bull6):
    bull6.add(node("P", node("A")))
    with leaving_nothing_behind(bull6):
        brokers = [bq.connect(bull6.url) for _ in range(10)]
        for broker in brokers:
            with broker, broker.watch("P") as watch:
                next(watch.checks())
