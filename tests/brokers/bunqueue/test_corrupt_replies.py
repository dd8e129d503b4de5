"""Snapshots that no sound broker sends, put in place of a real broker's replies."""

import contextlib
import json
import struct

import httpx
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bqflow_widget as bq
from bqflow_widget.brokers.bunqueue import frames
from bqflow_widget.brokers.bunqueue.wire import parse_job
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.outcomes import errors, finding, outcome
from tests.support.proxy import http_reply, proxy_to

ABSENT = object()


@pytest.fixture(scope="module")
def shared():
    with driven_bunqueue() as driver:
        driver.push(node("P", node("A"), node("B")))
        driver.register_worker("q")
        yield driver


@pytest.fixture(scope="module")
def sound(shared):
    return {key: httpx.get(f"{shared.url}/jobs/{key}").json()["job"] for key in "PAB"}


@pytest.fixture
def corrupted(shared, sound, connect):
    """The flow from `start`, with fields of one job changed."""

    def flow(start, job_id, **changes):
        raw = {k: v for k, v in {**sound[job_id], **changes}.items() if v is not ABSENT}
        reply = http_reply(200, json.dumps({"ok": True, "job": raw}))
        with proxy_to(shared.server.port) as proxy:
            proxy.on_request = lambda data: reply if f"/jobs/{job_id} ".encode() in data else None
            return connect(proxy.url).flow(start)

    return flow


PARTIAL = [
    ({"parentId": ABSENT}, "no parentId"),
    ({"childrenIds": ABSENT}, "no childrenIds"),
    ({"dependsOn": ABSENT}, "no dependsOn"),
    ({"dependsOn": None}, "dependsOn is not a list"),
    ({"childrenIds": [7]}, "childrenIds is not a list of ids"),
    ({"parentId": 7}, "parentId is neither"),
    ({"state": "asleep"}, "asleep"),
    ({"id": "other"}, "another job"),
    ({"createdAt": 1e30}, "malformed"),
    ({"timeline": [None]}, "wrong type"),
]


@pytest.mark.parametrize(("changes", "words"), PARTIAL)
def test_a_partial_seed_or_root_is_an_error(corrupted, changes, words):
    for job_id in "AP":
        with pytest.raises(bq.MalformedReply, match=words):
            corrupted("A", job_id, **changes)


@pytest.mark.parametrize(("changes", "words"), PARTIAL)
def test_a_partial_referenced_job_is_unavailable(corrupted, changes, words):
    flow = corrupted("A", "B", **changes)
    assert (flow.jobs["B"].state, flow.complete) == ("unavailable", False)
    assert words in finding(flow, "malformed").message
    assert flow.why().status == "unknown"


@pytest.mark.parametrize(
    ("job_id", "changes"),
    [
        ("B", {"parentId": None}),
        ("P", {"childrenIds": ["B"], "dependsOn": ["B"]}),
        ("P", {"dependsOn": ["A"]}),
    ],
)
def test_links_that_disagree(corrupted, job_id, changes):
    assert errors(corrupted("A", job_id, **changes)) == {"backlink"}


def test_a_link_given_twice_is_one_edge(corrupted):
    flow = corrupted("A", "P", childrenIds=["A", "B", "A"])
    assert finding(flow, "duplicate-link").keys == ("P",)
    assert len(flow.edges) == 2


def test_two_policies(corrupted):
    flow = corrupted("P", "A", failParentOnFailure=True, ignoreDependencyOnFailure=True)
    assert (errors(flow), finding(flow, "policy-conflict").keys) == ({"policy-conflict"}, ("A",))


def test_parents_that_name_each_other_end_the_climb(corrupted):
    assert errors(corrupted("A", "P", parentId="A")) == {"backlink", "cycle"}


def test_only_the_brokers_own_words_make_a_job_missing(shared, connect):
    with proxy_to(shared.server.port) as proxy:
        refusal = http_reply(404, '{"ok": false, "error": "database is locked"}')
        proxy.on_request = lambda data: refusal if b"/jobs/B " in data else None
        flow = connect(proxy.url).flow("A")
    assert (flow.jobs["B"].state, errors(flow)) == ("unavailable", {"unreadable"})


def test_an_unreadable_root_leaves_the_verdict_open(shared, connect):
    with proxy_to(shared.server.port) as proxy:
        proxy.fault_once(http_reply(500, '{"ok": false, "error": "oops"}'), b"/jobs/P ")
        flow = connect(proxy.url).flow("A")
    assert (flow.root.id, flow.complete, flow.why().status) == ("A", False, "unknown")


def test_workers_that_cannot_be_listed_give_unknown(shared, connect):
    with proxy_to(shared.server.port) as proxy:

        def before_each_look(progress):
            if progress.stage.endswith("the queues"):
                proxy.fault_once(http_reply(200, '{"ok": true}'), b"/workers")

        flow = connect(proxy.url).flow("A", progress=before_each_look)
    assert outcome(flow) == ("unknown", ("unknown", "A", "B"))
    assert "The workers could not be read" in flow.why().blockers[0].evidence[-1]


def test_a_reply_past_the_size_limit_is_refused(shared, connect):
    with proxy_to(shared.server.port) as proxy:
        proxy.fault_once(http_reply(200, b" " * (65 * 2**20)))
        with pytest.raises(bq.MalformedReply, match="64 MiB"):
            connect(proxy.url).flow("A")


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (struct.pack(">I", 2**32 - 1), "64 MiB"),
        (struct.pack(">I", 1) + b"\xc1", "not a Bunqueue reply"),
        (struct.pack(">I", 5) + b"\xdd\xff\xff\xff\xff", "not a Bunqueue reply"),
        (frames.encode({"ok": False, "error": "Frame too large"}), "Frame too large"),
    ],
)
def test_a_bad_frame_falls_back_to_http(shared, connect, frame, words):
    with proxy_to(shared.tcp) as proxy:
        proxy.fault_once(frame, b"GetJob")
        flow = connect(shared, tcp=proxy.port).flow("A")
    assert (len(flow.jobs), flow.complete) == (3, True)
    assert words in finding(flow, "tcp-unused").message


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)


@given(data=st.data())
def test_any_snapshot_gives_a_job(sound, data):
    changes = data.draw(st.dictionaries(st.sampled_from(sorted(sound["A"])), JSON, max_size=3))
    state = data.draw(st.sampled_from(["failed", "completed", "active"]))
    job = parse_job({**sound["A"], "state": state, **changes}, "A")
    assert job.key == "A"
    assert (job.state == "unavailable") == bool(job.reason)


@given(value=JSON, noise=st.binary(max_size=6), place=st.integers(0, 40))
def test_any_frame_gives_a_reply_or_our_error(value, noise, place):
    body = msgpack.packb({"ok": True, "job": value})
    with contextlib.suppress(bq.MalformedReply):
        reply = frames.as_json_data(
            frames.decode(body[:place] + noise + body[place + len(noise) :])
        )
        assert json.loads(json.dumps(reply, allow_nan=False)) == reply


def test_undefined_fields_are_left_out_at_any_depth():
    undefined = msgpack.ExtType(0, b"\0")
    job = {"a": undefined, "data": {"b": undefined, "list": [undefined]}, "z": undefined}
    reply = frames.decode(msgpack.packb({"jobs": [job, {"id": "B", "z": undefined}]}))
    assert frames.as_json_data(reply) == {"jobs": [{"data": {"list": [None]}}, {"id": "B"}]}


def test_half_of_an_emoji_is_read_over_http(corrupted):
    assert corrupted("A", "B", data={"cut": "\ud83d"}).jobs["B"].data == {"cut": "\ud83d"}
