"""PostgreSQL with two brokers, TLS, and a reverse proxy."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import bqflow_widget as bq
from tests.support.bunqueue import chain, eventually, node
from tests.support.outcomes import actions, errors, outcome
from tests.support.tls import tls_bunqueue


@pytest.fixture(params=["postgres", None])
def on_postgres(request, postgres_pair, connect):
    """One broker's driver, and a connection to the other's URL and the first's TCP port."""
    first, second = postgres_pair
    return first, connect(second, tcp=first.tcp, storage=request.param)


def reaches(broker, job_id, expected):
    """Each broker learns of the other's writes a moment later."""
    flows = []
    try:
        eventually(lambda: flows.append(broker.flow(job_id)) or outcome(flows[-1]) == expected)
    finally:
        assert outcome(flows[-1]) == expected
    assert not [f for f in flows[-1].findings if f.code == "tcp-unused"]
    return flows[-1]


def test_a_flow_past_postgres_short_listings(postgres_pair, connect):
    first, second = postgres_pair
    first.push(node("P", *[node(f"c{n}") for n in range(700)], queue="parents"))
    first.push(chain(*[node(f"s{n}", queue="steps") for n in range(300)]))
    first.drain(errors={"c650": "boom"})
    for broker in (connect(second), connect(second, tcp=True)):
        flow = reaches(broker, "c3", ("stuck", ("failed", "c650")))
        assert (len(flow.jobs), flow.complete, errors(flow)) == (701, True, set())
        assert len(broker.flow("s0").jobs) == 300
        assert [(each.root, each.cause) for each in broker.flows()] == [
            ("P", "failed"),
            ("s0", "no-worker"),
        ]


def test_verdicts_on_postgres(on_postgres):
    driver, broker = on_postgres
    driver.push(node("G", node("P", node("A", queue="a", failParentOnFailure=True))))
    reaches(broker, "G", ("stuck", ("no-worker", "A")))
    driver.register_worker("a", "b", "c", "q")
    reaches(broker, "G", ("running", ("backlog", "A")))
    driver.send("Pause", queue="a")
    reaches(broker, "G", ("stuck", ("paused", "A")))
    driver.send("Resume", queue="a")
    driver.fail("a")
    flow = reaches(broker, "G", ("stuck", ("failed", "A")))
    assert actions(flow.why().blockers[0]) == [("retry", "A", True), ("retry", "P", False)]
    driver.send("MoveToWait", id="A")
    driver.complete("a")
    driver.send("MoveToWait", id="P")
    # P now reads `waiting-children`, though a worker can take it.
    reaches(broker, "G", ("running", ("backlog", "P")))
    driver.complete(), driver.complete()
    reaches(broker, "G", ("done",))

    driver.push(node("R", node("gone", queue="b", removeOnComplete=True), node("on", queue="b")))
    driver.complete("b"), driver.pull("b")
    assert not errors(reaches(broker, "R", ("running", ("active", "on"))))

    driver.push(node("S", node("soon", queue="c", delay=50)))
    reaches(broker, "S", ("running", ("backlog", "soon")))


def test_a_watch_sees_what_the_other_broker_did(postgres_pair, connect):
    first, second = postgres_pair
    first.push(node("P", node("A")))
    broker = connect(second)
    flow = broker.flow("P")
    finisher = threading.Timer(0.5, lambda: (first.complete(), first.complete()))
    finisher.start()
    assert broker.wait(flow, "done").root.state == "completed"
    finisher.join()


@pytest.mark.parametrize("version", ["2.8.59", "2.9.5"])
def test_tls_with_a_private_ca_and_a_token(tmp_path, connect, version):
    with tls_bunqueue(tmp_path, version, token="t") as (driver, ca):
        driver.push(node("P", node("A")))
        with pytest.raises(bq.BrokerUnavailable, match=r"not trusted.*ca="):
            connect(driver, token="t").flow("A")
        with pytest.raises(bq.BrokerUnavailable, match="https://"):
            connect(driver.url.replace("https", "http"), token="t").flow("A")
        broker = connect(driver, token="t", tcp=True, ca=ca)
        assert [f.code for f in broker.flow("A").findings] == ["expires"]
        with broker.watch("A", poll=600) as watch:
            checks = watch.checks(timeout=30)
            next(checks)
            driver.fail()
            assert any(update.flow.jobs["A"].state == "failed" for update in checks)


def test_https_for_a_plain_broker_is_explained(latest_bunqueue, connect):
    with pytest.raises(bq.BrokerUnavailable, match="speaks https"):
        connect(latest_bunqueue.url.replace("http", "https")).flow("A")


def test_behind_a_reverse_proxy_with_a_path_prefix_and_a_login(latest_bunqueue, connect):
    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/ops/queue")
            if path == self.path or self.headers["Authorization"] != "Basic bWU6cEBzcw==":
                self.send_error(401)
                return
            with httpx.stream("GET", latest_bunqueue.url + path) as reply:
                self.send_response(reply.status_code)
                self.send_header("Content-Type", reply.headers["content-type"])
                self.end_headers()
                for chunk in reply.iter_bytes():
                    self.wfile.write(chunk)

    latest_bunqueue.push(node("a@b+c", *[node(f"c{n}") for n in range(40)]))
    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/ops/queue"
        broker = connect(f"http://me:p%40ss@{address}/", tcp=latest_bunqueue.tcp)
        try:
            assert (len(broker.flow("c1").jobs), broker.address) == (41, f"http://{address}")
            assert [each.root for each in broker.flows()] == ["a@b+c"]
            with broker.watch("c1", poll=600) as watch:
                assert next(watch.checks(timeout=30)).problem is None
        finally:
            server.shutdown()
