import copy
import enum
import json
import uuid
from datetime import timedelta
from types import MappingProxyType

import httpx
import numpy as np
import pytest

import bqflow_widget as bq
from tests.creation.inputs import job, pushed, stored, writable
from tests.support.bunqueue import RUNTIMES, driven_bunqueue
from tests.support.proxy import proxy_to

MIB = 2**20
ONE_OF_EACH = [
    ("add", job("p", job("a"), job("b"))),
    ("add_bulk", [job("p", job("a")), job("b")]),
    ("add_chain", [job("a"), job("b"), job("c")]),
    ("add_bulk_then", [job("a"), job("b")], job("c")),
    ("add_tree", job("r", job("a"), job("b"))),
]


def test_each_method_is_recorded_and_its_flows_can_be_opened(broker):
    for method, *arguments in ONE_OF_EACH:
        before = copy.deepcopy(arguments)
        created = getattr(broker, method)(*arguments)
        assert arguments == before
        flows = [broker.flow(root) for root in created.roots]
        assert [flow.root.key for flow in flows] == list(created.roots)
        assert {key for flow in flows for key in flow.jobs} == set(created.keys)
        assert not [f for flow in flows for f in flow.findings if f.severity == "error"]
        assert {uuid.UUID(key).version for key in created.keys} == {7}
        entry = broker.record[-1]
        assert (entry.call, entry.target) == (f"{method}(3 jobs)", created.root)
        assert (entry.outcome, entry.message) == ("done", "Created 3 jobs in q.")


@pytest.mark.parametrize(
    ("settings", "words"), [({"writable": False}, "writable=True"), ({"tcp": None}, "tcp=")]
)
def test_a_connection_that_cannot_write_adds_nothing(latest_bunqueue, settings, words):
    with writable(latest_bunqueue, **settings) as broker:
        for method, *arguments in ONE_OF_EACH:
            with pytest.raises(bq.ActionRefused, match=words):
                getattr(broker, method)(*arguments)
            assert len(broker.plan(method, *arguments)) == 3
        assert [entry.outcome for entry in broker.record] == ["refused"] * 5
    assert pushed(latest_bunqueue) == 0


def test_another_brokers_port_gets_nothing(latest_bunqueue):
    with driven_bunqueue() as other, writable(latest_bunqueue, tcp=other.tcp) as broker:
        with pytest.raises(bq.TargetMismatch):
            broker.add(job("p", job("a")))
        assert pushed(other) == pushed(latest_bunqueue) == 0


@pytest.mark.parametrize("place", [0, 5])
def test_one_taken_id_refuses_the_whole_flow(bunqueue, broker, place):
    broker.add(job("first", jobId="taken"))
    children = [job("c", jobId="taken" if n == place else f"c{n}") for n in range(6)]
    with pytest.raises(bq.ActionRefused, match=rf'children\[{place}\].opts.jobId: .*"taken"'):
        broker.add(job("p", *children))
    assert pushed(bunqueue) == 1
    assert broker.record[-1].outcome == "refused"


def test_large_integers_do_not_poison_a_job(bunqueue, broker):
    numbers = [2**31 - 1, 2**31, 2**32, -(2**31) - 1, 1_798_220_843_500, 2**53 - 1, 1 - 2**53]
    data = {"n": numbers, "deep": {"at": (np.int64(2**40),)}}
    key = broker.add(job("p", data=data, delay=2**33, timestamp=4_102_444_800_000)).root
    single = broker.add_job("q", data, ttl=2**33)
    listing = httpx.get(f"{bunqueue.url}/queues/q/jobs/list").json()["jobs"]
    expected = {"n": numbers, "deep": {"at": [2**40]}}
    assert {each["id"]: each["data"] for each in listing} == {key: expected, single: expected}
    assert broker.flow(key).root.data["n"] == numbers


def test_every_id_that_is_accepted_can_be_read_over_http(bunqueue, broker):
    ids = [f"a{sign}b" for sign in "!$&'()*+,;=@~._-"] + ["...", "7", "x" * 1024]
    broker.add_bulk([job("j", jobId=key) for key in ids])
    with bq.connect(bunqueue.url) as over_http:
        assert [over_http.job(key).key for key in ids] == ids


def test_python_values_and_pasted_text_make_the_same_job(latest_bunqueue, latest):
    class Queue(enum.StrEnum):
        MAIL = "mail"

    clean = job("a\xa0b", queue="mail", data={"n": [1, 2.5]}, delay=90_000, attempts=2)
    text = json.dumps(clean, indent=2, ensure_ascii=False)
    variants = [
        clean,
        text,
        "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        text.replace("  ", "\xa0\xa0"),
        MappingProxyType(
            {
                "name": "a\xa0b",
                "queueName": Queue.MAIL,
                "data": {"n": (np.int32(1), np.float64(2.5))},
                "opts": {"delay": timedelta(seconds=90), "attempts": 2.0, "priority": None},
                "children": (child for child in ()),
            }
        ),
    ]
    jobs = [stored(latest_bunqueue, latest.add(variant).root) for variant in variants]
    assert [
        (j["name"], j["queue"], j["data"], j["maxAttempts"], j["runAt"] - j["createdAt"])
        for j in jobs
    ] == [("a\xa0b", "mail", {"n": [1, 2.5]}, 2, 90_000)] * len(variants)


def test_the_broker_takes_what_is_just_within_our_limits(bunqueue, broker):
    deep = job("leaf")
    for _ in range(100):
        deep = job("level", deep)
    nested = {}
    for _ in range(99):
        nested = {"in": nested}
    assert len(broker.add(deep).keys) == 101
    assert len(broker.add_chain(job("step") for _ in range(150)).keys) == 150
    key = broker.add(job("😀" * 128, queue="q" * 256, data=nested)).root
    assert stored(bunqueue, key)["data"] == nested
    broker.add(job("big", data={"s": "x" * (10 * MIB - len('{"s":""}'))}))
    assert pushed(bunqueue) == 101 + 150 + 2


@pytest.mark.parametrize("bunqueue", RUNTIMES, indirect=True)
def test_the_largest_flow_is_one_command(bunqueue):
    with proxy_to(bunqueue.tcp) as proxy, writable(bunqueue, tcp=proxy.port, timeout=60) as broker:
        created = broker.add(job("p", *[job("c") for _ in range(9999)]))
        sent = b"".join(proxy.requests)
    assert len(set(created.keys)) == pushed(bunqueue) == 10_000
    assert sent.count(b"\xa5PUSHF") == sent.count(b"PUSH") == 1


def test_links_that_take_data_over_the_limit_are_a_clean_refusal(latest_bunqueue, latest):
    with pytest.raises(bq.ActionRefused, match="too large"):
        latest.add(job("p", job("c", data={"s": "x" * (10 * MIB - 10)})))
    assert pushed(latest_bunqueue) == 0


def test_groups_are_refused_where_they_would_be_ignored():
    with driven_bunqueue("2.8.59") as old, writable(old) as broker:
        with pytest.raises(bq.ActionRefused, match=r"children\[0\].opts.group: .* 2\.9"):
            broker.add(job("p", job("c", group={"id": "g"})))
        assert pushed(old) == 0


def test_an_empty_list_sends_nothing(offline):
    for created in (offline.add_bulk([]), offline.add_chain("[]")):
        assert (created.keys, created.root) == ((), None)


def test_a_result_says_what_was_made_and_what_to_know(latest):
    created = latest.add(job("p", job("late", delay=7_200_000), jobId="p-1"))
    assert repr(created).startswith(
        '<Created by add: 2 jobs, root p-1>\nThe broker would delete "p"'
    )
    assert [(each.name, each.children) for each in created.jobs] == [
        ("p", created.keys[1:]),
        ("late", ()),
    ]
