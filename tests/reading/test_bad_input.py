"""What people paste works; what cannot work gets an error that names the cause."""

import contextlib
import logging
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bqflow_widget as bq
from bqflow_widget.api.pasted import clean_id
from bqflow_widget.demo.process import free_ports
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.outcomes import finding
from tests.support.proxy import http_reply, proxy_to

SECRET = "s3cret-t0ken"


@pytest.fixture(scope="module")
def shared():
    with driven_bunqueue() as driver:
        driver.push(node("P", node("A"), node("7")))
        yield driver


@pytest.mark.parametrize(
    "pasted", [" A ", "A\r\n", '"A"', "'A'\n", "`A`", "“A”", '  "A",', "\ufeffA\u200b", "\xa0A", 7]
)
def test_an_id_as_it_is_pasted(shared, connect, pasted):
    assert connect(shared).flow(pasted).root.id == "P"


@pytest.mark.parametrize(
    "form",
    ["{url}/", "{bare}", " {url}\n", '"{url}"', "{bare}/", "HTTP://{bare}", "{url}/?root=P#top"],
)
def test_a_url_as_it_is_pasted(shared, connect, form):
    broker = connect(form.format(url=shared.url, bare=shared.url.removeprefix("http://")))
    assert (broker.address, broker.flow("A").root.id) == (shared.url, "P")


@pytest.mark.parametrize("form", ["{}", ":{}", " {}\n", "127.0.0.1:{}", "tcp://127.0.0.1:{}"])
def test_a_tcp_port_as_it_is_pasted(shared, connect, form):
    flow = connect(shared, tcp=form.format(shared.tcp)).flow("A")
    assert [f.code for f in flow.findings] == ["expires"]


def test_the_environment_names_the_broker(monkeypatch):
    with driven_bunqueue(token=SECRET) as driver:
        driver.push(node("A"))
        monkeypatch.setenv("BQFLOW_URL", f"{driver.url}\n")
        monkeypatch.setenv("BQFLOW_TOKEN", f"Bearer {SECRET}\n")
        monkeypatch.setenv("BQFLOW_TCP", str(driver.tcp))
        with bq.connect(writable=True) as broker:
            assert not broker.flow("A").findings
            assert broker.why_not_writable is None
        assert "tcp=" in bq.connect(driver.url, writable=True).why_not_writable


def test_the_environments_token_goes_only_to_the_environments_broker(monkeypatch, connect):
    with driven_bunqueue(token=SECRET) as driver, proxy_to(driver.server.port) as other:
        driver.push(node("A"))
        monkeypatch.setenv("BQFLOW_TOKEN", SECRET)
        assert connect(other.url).flow("A").complete  # No broker is named, so it is for any.
        for named in (f"{driver.url}/", driver.url.removeprefix("http://")):
            monkeypatch.setenv("BQFLOW_URL", named)
            assert connect(driver.url).flow("A").complete
        for named in (driver.url, f"{other.url}/staging", "redis://127.0.0.1:1", "http://:"):
            monkeypatch.setenv("BQFLOW_URL", named)
            # The broker behind the proxy would accept the token, had it been sent.
            with pytest.raises(bq.AuthError, match="BQFLOW_URL"):
                connect(other.url).flow("A")
        assert connect(other.url, token=SECRET).flow("A").complete


def test_no_broker_at_all():
    with pytest.raises(bq.InvalidInput, match="BQFLOW_URL"):
        bq.connect().flow("A")


@pytest.mark.parametrize(
    ("job_id", "error", "words"),
    [
        ("nobody", bq.JobNotFound, "has no job 'nobody'"),
        ("a b", bq.InvalidInput, "contains ' '.*tcp="),
        ("a/b", bq.InvalidInput, "contains '/'"),
        ("a%20b", bq.InvalidInput, "contains '%'"),
        ("..", bq.InvalidInput, "segment"),
        ("x" * 2000, bq.InvalidInput, "1,024 characters"),
        ("  ", bq.InvalidInput, "empty"),
        (None, bq.InvalidInput, "must be text"),
    ],
)
def test_an_id_that_cannot_be_read(shared, connect, job_id, error, words):
    with proxy_to(shared.server.port) as proxy, pytest.raises(error, match=words):
        connect(proxy.url).flow(job_id)
    # The job, and the broker's size: a crowded one denies some jobs that it has.
    # Then the queues, the crons' queues and the crons, since the id may be a cron's name.
    assert len(proxy.requests) == (5 if error is bq.JobNotFound else 0)


def test_a_job_of_another_queue(shared, connect):
    with pytest.raises(bq.JobNotFound, match="in the queue 'q', not 'mail'"):
        connect(shared).flow("A", queue="mail")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "ftp://127.0.0.1"}, "ftp://"),
        ({"url": "http://127.0.0.1:port"}, "host and port"),
        ({"url": "http://"}, "host and port"),
        ({"url": f"http://me:{SECRET}/x@127.0.0.1"}, "percent-encode"),
        ({"url": ""}, "empty"),
        ({"tcp": "127.0.0.1"}, "never guessed"),
        ({"tcp": 70_000}, "65,535"),
        ({"tcp": True}, "whole number"),
        ({"timeout": 0}, "timeout"),
        ({"token": f"{SECRET}\u00e9"}, "token"),
        ({"storage": "mysql"}, "postgres"),
        ({"prefix": "bull"}, "does not apply to Bunqueue"),
        ({"writable": "no"}, "True or False"),
        ({"url": "https://127.0.0.1", "ca": "no-such.pem"}, "PEM"),
        ({"url": "redis://127.0.0.1", "tcp": 1}, "does not apply to BullMQ"),
    ],
)
def test_settings_that_cannot_work(settings, words):
    with pytest.raises(bq.InvalidInput, match=words) as caught:
        bq.connect(**{"url": "http://127.0.0.1:1", **settings})
    assert SECRET not in str(caught.value)


def test_a_dead_host(connect):
    (port,) = free_ports(1)
    with pytest.raises(bq.BrokerUnavailable, match=f"Could not connect to http://127.0.0.1:{port}"):
        connect(f"127.0.0.1:{port}").flow("A")


def test_swapped_ports(bunqueue, connect):
    bunqueue.push(node("A"))
    with pytest.raises(bq.BrokerUnavailable, match="looks like Bunqueue's TCP port"):
        connect(f"127.0.0.1:{bunqueue.tcp}", tcp=bunqueue.server.port).flow("A")
    flow = connect(bunqueue, tcp=bunqueue.server.port).flow("A")
    assert "TCP port" in finding(flow, "tcp-unused").message


def test_the_tcp_port_of_another_broker_is_not_read(shared, latest_bunqueue, connect):
    latest_bunqueue.push(node("P", node("A"), node("impostor")))
    flow = connect(shared, tcp=latest_bunqueue.tcp).flow("A")
    assert set(flow.jobs) == {"P", "A", "7"}
    assert "another broker" in finding(flow, "tcp-unused").message


def test_a_url_with_a_wrong_path(shared, connect):
    with pytest.raises(bq.BqflowError, match="extra path"):
        connect(f"{shared.url}/dashboard").flow("A")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (http_reply(200, "<html>Sign in</html>", "text/html"), "not a dashboard or login page"),
        (http_reply(502, "<h1>Bad Gateway</h1>", "text/html"), "HTTP 502.*proxy"),
        (http_reply(301, "", "text/html"), "Redirects are not followed"),
        (http_reply(200, "[1, 2]"), "not what Bunqueue sends"),
        (http_reply(200, '{"ok": false, "error": "disk full"}'), "disk full"),
        (http_reply(200, "[" * 100_000), "nested too deeply"),
    ],
    ids=["login", "gateway", "redirect", "foreign", "not-ok", "deep"],
)
def test_a_reply_that_is_not_the_brokers(shared, connect, reply, words):
    with proxy_to(shared.server.port) as proxy:
        proxy.on_request = lambda data: reply
        with pytest.raises(bq.BqflowError, match=words):
            connect(proxy.url).flow("A")


@pytest.mark.parametrize("version", ["2.8.59", "2.9.5"])
def test_tokens_work_and_show_nowhere(connect, caplog, tmp_path, version):
    caplog.set_level(logging.DEBUG)
    with driven_bunqueue(version, token=SECRET) as driver:
        driver.push(node("P", node("A")))
        with pytest.raises(bq.AuthError, match="wants a token"):
            connect(driver).flow("A")
        with pytest.raises(bq.AuthError, match="refused the token") as wrong:
            connect(driver, token=f"{SECRET}x", tcp=True).flow("A")
        with pytest.raises(bq.AuthError, match="user name and password") as login:
            connect(driver.url.replace("//", f"//me:{SECRET}@")).flow("A")
        broker = connect(driver, token=SECRET, tcp=True)
        flow = broker.flow("A")
    flow.save(tmp_path / "flow.json")
    shown = [repr(broker), repr(vars(broker._backend)), repr(flow), caplog.text]
    shown += [*traceback.format_exception(wrong.value), *traceback.format_exception(login.value)]
    assert SECRET not in "".join([*shown, (tmp_path / "flow.json").read_text()])
    assert [f.code for f in flow.findings] == ["expires"]


def test_a_token_for_a_broker_that_wants_none(shared, connect):
    assert len(connect(shared, token=SECRET, tcp=True).flow("A").findings) == 1


URL_PARTS = ["http://", "https://", "127.0.0.1", "[::1]", ":", "/", "@", "[", "80", "%", "é", " "]


@given(st.lists(st.sampled_from(URL_PARTS) | st.text(max_size=3)).map("".join), st.text())
def test_any_text_gives_a_connection_or_our_error(url, other):
    for settings in ({"url": url}, {"url": "127.0.0.1", "tcp": url, "token": other}):
        with contextlib.suppress(bq.InvalidInput), bq.connect(**settings) as broker:
            # Making the client parses the URL again, and sends nothing.
            assert broker.kind == "BullMQ" or broker._backend.http.client.base_url.scheme in (
                "http",
                "https",
            )


@given(st.text() | st.text(" \n\"'`,<>a"))
def test_cleaning_an_id_twice_changes_nothing(text):
    with contextlib.suppress(bq.InvalidInput):
        cleaned = clean_id(text)
        assert cleaned in text
        assert clean_id(cleaned) == cleaned
