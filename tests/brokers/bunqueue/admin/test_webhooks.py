"""Every URL here is a loopback server of the test, and Bunqueue refuses those.

So a real broker shows the refusal, and a proxy that answers in its place shows the rest.
"""

import json
import socket
import traceback

import pytest

import bqflow_widget as bq
from tests.creation.inputs import answering
from tests.support.proxy import http_reply, proxy_to

SECRET = "hush-" + "signing-key"
HIDDEN = "hush-" + "path"


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        yield f"http://me:{HIDDEN}@127.0.0.1:{receiver.getsockname()[1]}/{HIDDEN}?key={HIDDEN}"


@pytest.fixture
def stand_in(latest_bunqueue):
    """A connection whose webhooks are kept here: (broker, the hooks, the TCP proxy)."""
    hooks = []

    def add(request):
        hook = {name: request.get(name) for name in ("url", "events", "queue", "secret")}
        hooks.append(hook | {"id": f"w{len(hooks)}", "createdAt": 1_798_220_843_500.0})
        return {"ok": True, "data": hook | {"webhookId": hooks[-1]["id"], "createdAt": 1.7e12}}

    def listing(data):
        body = json.dumps({"ok": True, "data": {"webhooks": hooks}})
        return http_reply(200, body) if b"/webhooks" in data else None

    with (
        proxy_to(latest_bunqueue.tcp) as tcp,
        proxy_to(latest_bunqueue.server.port) as http,
        bq.connect(http.url, tcp=tcp.port, writable=True) as broker,
    ):
        tcp.on_request, http.on_request = answering("AddWebhook", add), listing
        yield broker, hooks, tcp


def assert_nothing_shows(broker, *things):
    shown = [repr(things), *map(str, things), json.dumps(broker.record.to_json())]
    for thing in things:
        if isinstance(thing, Exception):
            shown += traceback.format_exception(thing)
    assert "hush" not in "".join(shown)


def test_the_brokers_refusal_is_passed_on(broker, url):
    with pytest.raises(bq.ActionRefused, match="cannot point to localhost") as refusal:
        broker.add_webhook(url, ["job.failed"], secret=SECRET)
    assert broker.webhooks() == []
    assert_nothing_shows(broker, refusal.value)


def test_the_secret_reaches_the_broker_and_nothing_else(stand_in, url):
    broker, hooks, _ = stand_in
    added = broker.add_webhook(
        f" {url}\n", ["job.failed", "job.completed"], queue="q", secret=SECRET
    )
    assert (hooks[0]["url"], hooks[0]["secret"]) == (url, SECRET)
    (listed,) = broker.webhooks()
    assert (listed.id, listed.url, listed.queue) == (added.id, url, "q")
    assert listed.events == ("job.failed", "job.completed")
    assert broker.record[-1].target == listed.origin
    assert listed.origin.startswith("http://127.0.0.1:")
    assert listed.origin in repr(listed)
    assert_nothing_shows(broker, added, listed)


def test_a_lost_reply_is_settled_by_a_new_webhook_only(stand_in, url):
    broker, hooks, tcp = stand_in
    add = tcp.on_request
    tcp.on_request = lambda data: add(data) and "drop"
    assert broker.add_webhook(url, "job.failed").id == "w0"
    tcp.fault_once("drop", b"AddWebhook")
    with pytest.raises(bq.OutcomeUnknown) as unknown:
        broker.add_webhook(url, "job.failed", secret=SECRET)
    assert len(hooks) == 1
    assert_nothing_shows(broker, unknown.value)


def test_a_malformed_listing_shows_no_url(stand_in, url):
    broker, hooks, _ = stand_in
    hooks.append({"url": url})
    with pytest.raises(bq.BrokerUnavailable, match=r"data\.webhooks\[0\]") as error:
        broker.webhooks()
    assert_nothing_shows(broker, error.value)


def test_bad_arguments_show_no_secret(offline, url):
    bad = {
        "url: expected a URL": (url.replace("http", "ftp"), "job.failed", SECRET),
        r"events\[0\]: did you mean job.failed\?": (url, ["job:failed"], SECRET),
        "events: name at least one": (url, [], SECRET),
        "secret: expected text": (url, "job.failed", SECRET.encode()),
        "secret: cannot be empty": (url, "job.failed", ""),
    }
    for message, (address, events, secret) in bad.items():
        with pytest.raises(bq.InvalidInput, match=message) as refusal:
            offline.add_webhook(address, events, secret=secret)
        assert_nothing_shows(offline, refusal.value)
