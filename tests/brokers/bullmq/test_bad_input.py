"""Each mistake gets a quick error that names its cause, and a password is never shown."""

import subprocess
import sys
import traceback
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bqflow_widget as bq
from bqflow_widget.brokers.bullmq.redis.address import parse_url
from bqflow_widget.brokers.bullmq.rows import FIELDS
from bqflow_widget.demo.process import free_ports
from tests.support.bullmq import driven_bullmq, node
from tests.support.proxy import http_reply, proxy_to

SECRET = "hunter2-Zq9"


def told(caught):
    """All that a notebook would print for the error."""
    return "".join(traceback.format_exception(caught.value))


@pytest.fixture(scope="module")
def locked():
    with driven_bullmq("--requirepass", SECRET, password=SECRET) as bull:
        bull.add(node("P", node("A")))
        bull.drain(errors={"A": "boom"})
        yield bull


def with_login(bull, login):
    return bull.url.replace("://", f"://{login}@")


@pytest.mark.parametrize(
    ("login", "words"),
    [
        (f":{SECRET}x", "refused the user name or password"),
        (f"nobody:{SECRET}", "refused the user name or password"),
        (":", "wants a password"),
    ],
)
def test_wrong_login(locked, login, words):
    with pytest.raises(bq.AuthError, match=words) as caught:
        locked.connect(with_login(locked, login)).flow("P")
    assert SECRET not in told(caught)


def test_password_where_none_is_wanted(bull6):
    with pytest.raises(bq.AuthError, match="has no password"):
        bull6.connect(with_login(bull6, f":{SECRET}")).flow("P")


def test_database_out_of_range(bull6):
    with pytest.raises(bq.InvalidInput, match="refused database 99"):
        bull6.connect(f"{bull6.url}/99").flow("P")


def test_unreachable_server():
    (port,) = free_ports(1)
    broker = bq.connect(f"redis://:{SECRET}@127.0.0.1:{port}")
    with pytest.raises(bq.BrokerUnavailable, match=f"Could not connect to .*:{port}") as caught:
        broker.flow("P")
    assert SECRET not in told(caught)


@pytest.mark.parametrize(
    "reply",
    [http_reply(400, "<html>"), b"+OK\r\n" * 9, b"*1\r\n:1\r\n" * 9, b"$-7\r\n", b"\x00\xff" * 9],
)
def test_something_else_on_the_port(bull6, reply):
    with proxy_to(bull6.server.port) as proxy:
        proxy.on_request = lambda data: reply
        with pytest.raises(bq.BrokerUnavailable, match="does not speak as Redis"):
            bull6.connect(f"redis://127.0.0.1:{proxy.port}").flow("P")


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:{SECRET}/x@127.0.0.1",
        f"redis://:12/{SECRET}@127.0.0.1",
        f"redis://:12#{SECRET}@127.0.0.1",
        f"redis://user:12?{SECRET}@127.0.0.1",
        f"redis://:[{SECRET}@127.0.0.1",
        f"redis://user:{SECRET}",
        f"redis://:{SECRET}@",
        f"redis://:{SECRET}@127.0.0.1:99999",
        f"redis://:{SECRET}@127.0.0.1:0",
        f"redis://:{SECRET}@127.0.0.1/queue",
        f"redis://:{SECRET}@127.0.0.1?ssl=true",
    ],
)
def test_broken_url_is_not_quoted(url):
    with pytest.raises(bq.InvalidInput, match="Redis URL") as caught:
        bq.connect(url)
    assert SECRET not in told(caught)


@pytest.mark.parametrize(
    ("url", "keywords", "words"),
    [
        ("redis://127.0.0.1", {"prefix": ""}, "prefix must be text"),
        ("redis://127.0.0.1", {"prefix": 5}, "prefix must be text"),
        ("redis://127.0.0.1?prefix=a", {"prefix": "b"}, "Give only one"),
        ("redis://127.0.0.1", {"version": 4}, "version must be 5, 6 or None"),
        ("redis://127.0.0.1", {"ca": "ca.pem"}, "rediss://"),
        ("rediss://127.0.0.1", {"ca": "absent.pem"}, "PEM"),
        ("redis://127.0.0.1", {"tcp": 6789}, "does not apply to BullMQ"),
    ],
)
def test_wrong_settings(url, keywords, words):
    with pytest.raises(bq.InvalidInput, match=words):
        bq.connect(url, **keywords)


def test_password_appears_nowhere(locked, tmp_path):
    broker = locked.connect(with_login(locked, f"default:{SECRET}"), writable=True)
    flow = broker.flow("P")
    broker.job("A").log("looked at it")
    explorer = bq.explore(broker, "P")
    assert explorer.flow.root.id == "P"
    shown = [broker, broker.address, broker.record, broker.flows(), broker.job("A"), flow]
    shown += [flow.to_html(actions=broker.record), flow.save(tmp_path / "f.json").read_text()]
    shown += [explorer, explorer.get_manager_state(), vars(broker._backend.server)]
    explorer.close()
    assert SECRET not in repr(shown)
    assert not [path for path in tmp_path.rglob("*.*") if SECRET in path.read_text()]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (["bull:q:wait"], bq.InvalidInput, "holds a list that is not a job.*the queue bull:q"),
        (["meta", "q"], bq.InvalidInput, "holds a hash that is not a job"),
        (["bull:q:P:dependencies"], bq.InvalidInput, "belongs to the job bull:q:P"),
        (["session:9"], bq.InvalidInput, "holds a string that is not a job"),
        (["nope"], bq.JobNotFound, "2 queues.*removeOnComplete"),
        (["nope", "q"], bq.JobNotFound, "may have been removed"),
        (["nope", "qq"], bq.JobNotFound, "no such queue. The queues are q and work"),
        (["A", "work"], bq.JobNotFound, "Another queue has that id: bull:q:A"),
        (["x" * 5000], bq.InvalidInput, "past the limit"),
        (["a\ud800"], bq.InvalidInput, "not valid Unicode"),
    ],
)
def test_what_is_not_a_job(bull6, arguments, error, words):
    bull6.add(node("P", node("A"), node("B", queue="work")))
    bull6.redis.set("session:9", "x")
    with pytest.raises(error, match=words):
        bull6.connect().flow(*arguments)


def test_empty_database_says_so(bull6):
    with pytest.raises(bq.JobNotFound, match="Database 0 has no BullMQ queues"):
        bull6.connect().flow("P")


def test_without_the_extra_the_error_says_what_to_install():
    code = (
        "import sys; sys.modules['redis'] = None\n"
        "import bqflow_widget as bq; bq.connect('redis://127.0.0.1')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingDependency" in run.stderr
    assert "pip install 'bqflow-widget[bullmq]'" in run.stderr


@given(st.text(":/@?#[]%&=.0a\ud800é ", max_size=20) | st.text())
def test_any_url_is_parsed_or_refused(rest):
    with suppress(bq.InvalidInput):
        assert parse_url(f"redis://{rest}").node[0]


def test_any_id_and_any_hash_give_a_flow_or_our_own_error(bull6):
    broker = bull6.connect()
    values = st.sampled_from(
        ["", "-1", "1e999", "9" * 25, "null", "[]", "[1]", '{"delay":{}}', "{"]
    )
    fields = st.sampled_from([*FIELDS, "delay"])

    @settings(max_examples=200)
    @given(
        st.text(":*{}qAbul", max_size=9), st.dictionaries(fields, values | st.text(), max_size=3)
    )
    def check(job_id, spoilt):
        bull6.redis.delete("bull:q:A")
        bull6.redis.hset("bull:q:A", mapping={"name": "A", "timestamp": 1, **spoilt})
        for work in [
            lambda: broker.flow(job_id),
            lambda: broker.flow("A", "q").to_html(),
            lambda: broker.details("bull:q:A"),
            lambda: broker.job("A", "q").as_json(),
        ]:
            with suppress(bq.BqflowError):
                assert work()

    check()
