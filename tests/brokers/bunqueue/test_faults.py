"""An unhealthy broker or network gives a true message or an honestly incomplete flow."""

import gc
import signal
import threading
import time

import pytest

import bqflow_widget as bq
from bqflow_widget.brokers.bunqueue import budget
from bqflow_widget.protocols.task import Task
from tests.support.bunqueue import driven_bunqueue, eventually, node
from tests.support.outcomes import errors, finding, outcome
from tests.support.proxy import http_reply, proxy_to


def wide(size, root="P"):
    return node(root, *[node(f"{root}-{n}") for n in range(size)], queue="parents")


@pytest.mark.parametrize("tcp", [False, True])
@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_a_broker_that_stops_during_a_load(latest_bunqueue, connect, blow, tcp):
    process = latest_bunqueue.server.process
    latest_bunqueue.push(wide(500))

    def strike(progress):
        if progress.stage == "Reading jobs":
            process.send_signal(blow)

    with proxy_to(latest_bunqueue.server.port) as proxy:
        broker = connect(proxy.url, tcp=latest_bunqueue.tcp if tcp else None, timeout=2)
        flow = broker.flow("P", progress=strike)
        assert len(proxy.requests) <= 5, "a dead broker is not asked about each job"
        assert (flow.complete, errors(flow), flow.why().status) == (
            False,
            {"unreadable"},
            "unknown",
        )
        assert flow.why().counts == {"waiting-children": 1, "unavailable": 500}
        if blow == signal.SIGSTOP:
            process.send_signal(signal.SIGCONT)
            assert broker.flow("P").complete


def test_a_frozen_broker_is_said_to_time_out(latest_bunqueue, connect):
    latest_bunqueue.server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(bq.BrokerUnavailable, match=r"did not answer within 0\.3 s"):
        connect(latest_bunqueue, timeout=0.3).flow("P")


def test_the_next_call_after_a_restart_uses_both_ports_again(connect, tmp_path):
    flags = ["--data-path", str(tmp_path / "jobs.db")]
    with driven_bunqueue(flags=flags) as first:
        first.push(node("P", node("A", durable=True), durable=True))
        broker = connect(first, tcp=True)
        before = broker.flow("A")
    with driven_bunqueue(flags=flags, ports=[first.server.port, first.tcp]):
        after = broker.flow("A")
    assert set(after.jobs) == set(before.jobs)
    assert [f.code for f in after.findings] == ["expires"]


@pytest.mark.parametrize("fault", ["hang", "cut-reply", "drop"])
def test_one_lost_reply_costs_one_job_which_is_not_called_missing(latest_bunqueue, connect, fault):
    latest_bunqueue.push(node("P", node("A"), node("B")))
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.fault_once(fault, b"/jobs/A ")
        broker = connect(proxy.url, timeout=2)
        flow = broker.flow("P")
        assert [job.state for job in flow.jobs.values()][1:] == ["unavailable", "waiting"]
        assert (errors(flow), flow.complete) == ({"unreadable"}, False)
        assert broker.flow("P").complete


@pytest.mark.parametrize("fault", ["hang", "cut-reply"])
def test_a_lost_frame_moves_the_load_to_http(latest_bunqueue, connect, fault):
    latest_bunqueue.push(wide(500))
    with proxy_to(latest_bunqueue.tcp) as proxy:
        proxy.fault_once(fault, b"GetJobs")
        broker = connect(latest_bunqueue, tcp=proxy.port, timeout=2)
        flow = broker.flow("P")
        assert (len(flow.jobs), flow.complete) == (501, True)
        assert finding(flow, "tcp-unused")
        assert "tcp-unused" not in [f.code for f in broker.flow("P").findings]


def test_reads_stay_on_http_until_the_transport_is_selected(latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A")))
    requests = connect(latest_bunqueue, tcp=True)._backend.reader(Task()).requests
    sample = requests.jobs(["P", "A"])["A"]
    assert requests.listing("q", "waiting", 0, 10)
    assert not requests.on_tcp
    requests.select_transport(sample)
    assert requests.on_tcp


def test_a_reply_that_trickles_times_out(latest_bunqueue, connect):
    latest_bunqueue.push(node("P"))
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.trickle = 0.005
        with pytest.raises(bq.BrokerUnavailable, match="did not answer within 1 s"):
            connect(proxy.url, timeout=1).flow("P")


@pytest.mark.parametrize("tcp", [False, True])
def test_backs_off_while_the_broker_is_rate_limiting(connect, tcp):
    env = {"RATE_LIMIT_MAX_REQUESTS": "8", "RATE_LIMIT_WINDOW_MS": "400"}
    with driven_bunqueue(env=env) as driver:
        driver.push(wide(18))
        stages = []
        flow = connect(driver, tcp=tcp, timeout=30).flow(
            "P", progress=lambda p: stages.append(p[0])
        )
    assert (len(flow.jobs), flow.complete) == (19, True)
    assert any("rate limiting" in stage for stage in stages)


def test_a_rate_limit_that_lasts_is_named(connect):
    with driven_bunqueue(env={"RATE_LIMIT_MAX_REQUESTS": "5"}) as driver:
        driver.push(wide(18))
        broker = connect(driver, timeout=1)
        assert "rate limit is used up" in finding(broker.flow("P"), "unreadable").message
        with pytest.raises(bq.BrokerUnavailable, match="rate limit is used up"):
            broker.flow("P")


def test_our_own_budget_holds_requests_back(latest_bunqueue, connect, monkeypatch):
    monkeypatch.setattr(budget, "_WINDOW_SECONDS", 0.5)
    latest_bunqueue.push(wide(12))
    times = []
    with proxy_to(latest_bunqueue.server.port) as proxy:
        broker = connect(proxy.url, requests_per_minute=5)
        proxy.on_request = lambda data: times.append(time.monotonic())
        start = time.monotonic()
        assert broker.flow("P").complete
    assert all(sent - start >= 0.5 * (number // 5) for number, sent in enumerate(times))
    assert len(times) > 10


def test_a_token_that_is_revoked_midway(latest_bunqueue, connect):
    latest_bunqueue.push(wide(3))
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.fault_once(http_reply(401, '{"ok":false,"error":"Unauthorized"}'), b"/jobs/P-1 ")
        with pytest.raises(bq.AuthError, match="refused the token"):
            connect(proxy.url, token="old").flow("P")


def test_a_job_that_makes_http_answer_500_costs_one_node(bunqueue, connect):
    bunqueue.push(wide(1500))
    bunqueue.send("Update", id="P-777", data={"at": 2**40})
    with proxy_to(bunqueue.server.port) as proxy:
        flow = connect(proxy.url).flow("P")
    assert finding(flow, "unreadable").keys == ("P-777",)
    assert (len(flow.jobs), flow.complete) == (1501, False)
    assert len(proxy.requests) <= 100
    with pytest.raises(bq.BqflowError, match="tcp="):
        connect(bunqueue).flow("P-777")
    over_tcp = connect(bunqueue, tcp=True).flow("P-777")
    assert (over_tcp.complete, over_tcp.jobs["P-777"].data) == (True, {"at": 2**40})


def test_a_child_that_completes_between_two_reads_strands_nobody(bunqueue, connect):
    bunqueue.push(node("P", node("A")))
    bunqueue.register_worker("q")
    bunqueue.pull()
    unfinished = ["A"]

    def finish(progress):
        if progress.stage == "Reading jobs" and unfinished:
            bunqueue.send("ACK", id=unfinished.pop())

    flow = connect(bunqueue).flow("P", progress=finish)
    assert outcome(flow) == ("running", ("backlog", "P"))


@pytest.mark.parametrize("tcp", [False, True])
def test_a_flow_that_runs_while_it_is_read_never_looks_broken(latest_bunqueue, connect, tcp):
    driver = latest_bunqueue
    groups = [wide(60, f"g{n}") for n in range(25)]
    driver.push(node("root", *groups, queue="parents"))
    driver.register_worker("q", "parents")

    def work():
        while driver.state("root") != "completed":
            for queue in ("q", "parents"):
                if jobs := driver.send("PULLB", queue=queue, count=7)["jobs"]:
                    driver.send("ACKB", ids=[job["id"] for job in jobs])
            time.sleep(0.01)

    worker = threading.Thread(target=work)
    worker.start()
    broker = connect(driver, tcp=tcp, requests_per_minute=100_000)
    while worker.is_alive():
        flow = broker.flow("root")
        assert (len(flow.jobs), errors(flow)) == (1526, set())
        assert flow.why().status in ("running", "done", "unknown"), flow.why()
    assert broker.flow("root").why().status == "done"


@pytest.mark.parametrize("tcp", [False, True])
def test_a_cancel_or_an_interrupt_leaves_the_connection_usable(latest_bunqueue, connect, tcp):
    latest_bunqueue.push(wide(3000))
    cancel = threading.Event()
    with proxy_to(latest_bunqueue.tcp if tcp else latest_bunqueue.server.port) as proxy:
        broker = connect(latest_bunqueue, tcp=proxy.port) if tcp else connect(proxy.url)
        with pytest.raises(bq.Cancelled):
            broker.flow("P", cancel=cancel, progress=lambda p: p.done > 1 and cancel.set())

        def interrupt(data):
            if b"P-0" in data:
                proxy.on_request = lambda data: None
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return "hang"
            return None

        proxy.on_request = interrupt
        with pytest.raises(KeyboardInterrupt):
            broker.flow("P")
        flow = broker.flow("P")
    assert (len(flow.jobs), flow.complete, gc.isenabled()) == (3001, True, True)


@pytest.mark.parametrize("at", [b"GET /jobs/P ", b"GET /workers", b"Hello", b"GetJob"])
def test_a_cancel_ends_a_wait_for_a_silent_server(latest_bunqueue, connect, at):
    latest_bunqueue.push(node("P", node("A")))
    cancel, tcp = threading.Event(), not at.startswith(b"GET ")
    with proxy_to(latest_bunqueue.tcp if tcp else latest_bunqueue.server.port) as proxy:
        proxy.on_request = lambda data: (cancel.set() or "hang") if at in data else None
        target = {"target": latest_bunqueue, "tcp": proxy.port} if tcp else {"target": proxy.url}
        with pytest.raises(bq.Cancelled):
            connect(**target, timeout=3600).flow("P", cancel=cancel)


def test_a_cancel_ends_a_wait_for_a_flow(latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A")))
    cancel, waits = threading.Event(), []

    def cancel_the_wait(progress):
        if progress.stage == "Waiting for the flow":
            waits.append(progress[1:])
            cancel.set()

    broker = connect(latest_bunqueue)
    with pytest.raises(bq.Cancelled):
        broker.wait("P", "done", timeout=3600, progress=cancel_the_wait, cancel=cancel)
    assert waits == [(0, 2)]


def test_the_garbage_collector_is_on_while_a_reply_is_awaited(latest_bunqueue, connect):
    latest_bunqueue.push(wide(40))
    enabled = set()
    with proxy_to(latest_bunqueue.server.port) as proxy:
        proxy.on_request = lambda data: enabled.add(gc.isenabled())
        broker = connect(proxy.url)
        assert (len(broker.flow("P").jobs), len(broker.flows())) == (41, 1)
    assert enabled == {True}


def test_large_payloads_are_read_in_smaller_pages(latest_bunqueue, connect):
    latest_bunqueue.push(wide(40))
    for n in range(1, 39):
        latest_bunqueue.send("Update", id=f"P-{n}", data={"blob": "x" * 2 * 2**20})
    for tcp in (False, True):
        flow = connect(latest_bunqueue, tcp=tcp, timeout=60).flow("P")
        assert flow.complete
        assert len(flow.jobs["P-20"].data["blob"]) == 2 * 2**20


def test_a_second_read_is_never_answered_from_an_earlier_listing(latest_bunqueue, connect):
    driver = latest_bunqueue
    driver.push(node("root", *[wide(20, f"g{n}") for n in range(30)], queue="parents"))
    driver.drain(errors={"g7-7": "boom"})
    driver.until("g29", "waiting")
    driver.drain("parents")
    unfinished = ["g7-7"]

    def finish(progress):
        """Runs the flow to its end once the parents have been listed as blocked."""
        if progress.total == 631 and unfinished:
            driver.send("MoveToWait", id=unfinished.pop())
            driver.drain()
            eventually(
                lambda: driver.drain("parents") is None or driver.state("root") == "completed"
            )
            time.sleep(1.6)  # Jobs that have only just finished are read a third time.

    flow = connect(driver).flow("root", progress=finish)
    assert (unfinished, outcome(flow)) == ([], ("done",))
