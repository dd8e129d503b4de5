"""What the user did not edit stays as it was, and nobody else's edit is overwritten."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bqflow_widget as bq
from bqflow_widget.actions.data_edits import described_changes
from bqflow_widget.brokers.bullmq.stored_data import data_to_send
from tests.actions.helpers import raw
from tests.support import bullmq
from tests.support.bunqueue import node

ADD = """
    const data = {
        z: 1, when: new Date(1700000000123), due: new Date(0), file: Buffer.from("hi"),
        nan: NaN, huge: 2 ** 70, gone: undefined, text: "2020-01-01T00:00:00.000Z",
        list: ["drop", new Date(5000), undefined, { at: new Date(7000), n: 1 }],
    };
    const children = [{ name: "a", queueName: "a", data, opts: { jobId: "a" } }];
    await producer.add({ name: "P", queueName: "q", data: {}, children });
"""
SEEN_BY_A_WORKER = """
    function show(v) {
        if (v instanceof Date) return `Date ${+v}`;
        if (v instanceof Uint8Array) return `bytes ${[...v]}`;
        if (Array.isArray(v)) return v.map(show);
        if (!v || typeof v !== "object") return `${typeof v} ${v}`;
        return Object.keys(v).filter((k) => !k.startsWith("__")).map((k) => [k, show(v[k])]);
    }
    return new Promise((done) => {
        new client.Worker("a", async (job) => done(show(job.data)), { connection });
    });
"""


def test_bunqueue_keeps_the_types_of_javascript(deployment):
    driver, broker = deployment
    driver.official(ADD)
    job = broker.job(broker.flow("a").jobs["a"])
    data = json.loads(json.dumps(job.seen.data))
    data.update(z=2, due="2030-01-01T00:00:00Z", copy=data["when"])
    del data["list"][0]
    data["list"][2]["n"] = 2
    job.update_data(dict(sorted(data.items())), confirm=True)
    assert driver.official(SEEN_BY_A_WORKER) == [
        ["z", "number 2"],
        ["when", "Date 1700000000123"],
        ["due", "Date 1893456000000"],
        ["file", "bytes 104,105"],
        ["nan", "number NaN"],
        ["huge", "number 1.1805916207174113e+21"],
        ["gone", "undefined undefined"],
        ["text", "string 2020-01-01T00:00:00.000Z"],
        ["list", ["Date 5000", "undefined undefined", [["at", "Date 7000"], ["n", "number 2"]]]],
        ["copy", "Date 1700000000123"],
    ]


def test_bunqueue_keeps_a_bigint(driver, broker):
    driver.push(node("other", queue="a", delay=600_000))
    driver.push(node("a", queue="a"))
    driver.send("Update", id="a", data={"z": 1, "id": 2**60 + 1})
    job = broker.job("a")
    with pytest.raises(bq.InvalidInput, match=r"data\.z: .*as text"):
        job.update_data(job.seen.data | {"z": 2**63}, confirm=True)
    job.update_data(job.seen.data | {"z": 2}, confirm=True)
    assert raw(driver, "a")["data"] == {"z": 2, "id": 2**60 + 1}


def test_bullmq_keeps_the_text_of_every_other_value(redis_bull):
    redis_bull.add(bullmq.node("a"))
    rest = r'"f":1.0,"id":12345678901234567891,"p":0.10000000000000000001,"cut":"\ud83d","2":[1e3]}'
    redis_bull.redis.hset("bull:q:a", "data", '{"z":1,' + rest)
    job = redis_bull.connect(writable=True).job("a")
    with pytest.raises(bq.InvalidInput, match=r"data\.id: .* is beyond 2"):
        job.update_data(job.seen.data | {"id": 2**60}, confirm=True)
    job.update_data(job.seen.data | {"z": 2}, confirm=True)
    assert redis_bull.redis.hget("bull:q:a", "data") == '{"z":2,' + rest


@pytest.fixture(params=["bunqueue", "bullmq"])
def any_broker(request):
    """A writable connection with the waiting job "a"."""
    if request.param == "bunqueue":
        broker = request.getfixturevalue("broker")
    else:
        broker = request.getfixturevalue("bull6").connect(writable=True)
    broker.add({"name": "a", "queueName": "q", "data": {"x": 1, "y": 1}, "opts": {"jobId": "a"}})
    return broker


def test_an_update_shows_its_difference_and_spares_other_changes(any_broker):
    mine, theirs = any_broker.job("a"), any_broker.job("a")
    assert mine.preview("update_data", data={"x": 2, "z": True}).changes == (
        "data.x: 1 → 2",
        "data.y: deleted, was 1",
        "data.z: added, true",
    )
    theirs.update_data({"x": 1, "y": 5}, confirm=True)
    assert mine.is_waiting()
    refusal = mine.preview("update_data", data={"x": 2, "y": 1}).refusal
    assert "Someone else has changed" in refusal
    assert "refresh" not in refusal
    with pytest.raises(bq.ActionRefused, match=r"Someone else.*job\.refresh\(\)"):
        mine.update_data({"x": 2, "y": 1}, confirm=True)
    assert theirs.refresh().data == {"x": 1, "y": 5}
    mine.update_data({"x": 2, "y": 5}, confirm=True)
    mine.update_data({"x": 3}, confirm=True)
    assert "had this data already" in mine.update_data({"x": 3}, confirm=True).message
    assert theirs.refresh().data == {"x": 3}


MARK = "zq7marker"
PLANTED = [
    MARK,
    json.dumps({"card": MARK}),
    f'{{"{MARK}": 1, "{MARK}": 2}}',
    {MARK: MARK},
    {f"__{MARK}": 1},
    {MARK: {MARK: float("nan")}},
    {MARK: 2**60},
    [MARK],
    {(MARK,): 1},
]


def test_no_data_reaches_the_record(any_broker, tmp_path):
    broker, job = any_broker, any_broker.job("a")
    tree = {"name": "n", "queueName": "q"}
    calls = [
        lambda value: job.update_data(value),
        lambda value: job.update_data(value, confirm=True),
        lambda value: job.update_data({}, confirm=value),
        job.update_progress,
        job.change_delay,
        job.change_priority,
        job.clear_logs,
        job.log,
        lambda value: job.log("line", value),
        *(broker.add, broker.add_bulk, broker.add_chain, broker.add_tree),
        lambda value: broker.add(tree | {"data": value}),
        lambda value: broker.add(tree | {"opts": value}),
        lambda value: broker.add(tree, value),
        lambda value: broker.add_bulk_then([tree | {"data": value}], value),
    ]
    if hasattr(broker, "add_job"):
        calls += [
            lambda value: broker.add_job("q", value),
            lambda value: broker.add_job(json.dumps(str(value))),
            lambda value: broker.add_jobs("q", value),
            lambda value: broker.add_jobs("q", [{"data": value}]),
            lambda value: broker.add_cron("c", "q", value, repeat_every=3_600_000),
        ]
    for call in calls:
        for value in PLANTED:
            try:
                call(value)
            except bq.BqflowError:
                job.refresh()
    record = broker.record
    assert len(record) > len(calls) * len(PLANTED)
    assert {entry.outcome for entry in record} == {"done", "refused"}
    outputs = [
        repr(record),
        record._repr_html_(),
        record.save(tmp_path / "record.json").read_text(),
        broker.flow("a").redact(keep_errors=False).to_html(actions=record),
    ]
    assert not [line for output in outputs for line in output.splitlines() if MARK in line]


def test_saving_the_record_replaces_only_a_record(bull6, tmp_path):
    first, second = (bull6.connect(writable=True) for _ in range(2))
    for broker in (first, second):
        broker.add({"name": "n", "queueName": "q"})
    file = tmp_path / "notes.json"
    file.write_text('{"cells": []}')
    with pytest.raises(bq.InvalidInput, match="holds something else"):
        first.record.save(file)
    assert file.read_text() == '{"cells": []}'
    first.record.save(file, overwrite=True)
    first.add({"name": "n", "queueName": "q"})
    first.record.save(file, overwrite=False)
    with pytest.raises(bq.InvalidInput, match="holds another record"):
        second.record.save(file, overwrite=False)
    assert len(json.loads(second.record.save(file).read_text())) == 1


def test_an_insertion_in_a_list_is_one_change():
    assert described_changes([1, 2, 3], [1, True, 2, 3]) == ["data[1]: added, true"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from(["", "é", 0.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@given(JSON, JSON)
def test_any_edit_gives_the_data_that_was_asked_for(old, new):
    sent = json.loads(data_to_send(new, json.dumps(old, indent=1)))
    assert json.dumps(sent, sort_keys=True) == json.dumps(new, sort_keys=True)
