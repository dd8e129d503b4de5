"""New flows from old ones, on the same broker and on another."""

import struct
from datetime import UTC, datetime

import msgpack
import pytest

import bqflow_widget as bq
from tests.support.bunqueue import chain, driven_bunqueue

WHEN = datetime(2026, 3, 1, 12, 30, 0, 250_000, UTC)
TYPED = {"at": msgpack.Timestamp.from_datetime(WHEN), "blob": b"\x00\xff", "n": 1}


def failed_order(site):
    node = site.node
    charge = node("charge", data={"cents": "abc"}, priority=2, removeOnComplete=True)
    label = node("label", data={"to": "Zoë"}, ignoreDependencyOnFailure=True)
    site.add(node("order", charge, label, queue="p", data={"order": 1042}))
    site.driver.drain("q", {"charge": "cents is not a number"})
    return site.broker.flow("order", "p")


def by_name(broker, created):
    return {job.name: job for job in broker.flow(created.root).jobs.values()}


def stored(driver, job_id):
    """The job's data with its types, without the link keys."""
    body = msgpack.packb({"cmd": "GetJob", "id": job_id})
    driver._socket.sendall(struct.pack(">I", len(body)) + body)
    (size,) = struct.unpack(">I", driver._replies.read(4))
    data = msgpack.unpackb(driver._replies.read(size))["job"]["data"]
    return {key: value for key, value in data.items() if not key.startswith("__")}


def test_a_replay_with_corrected_data_finishes_and_leaves_the_old_flow(every_site):
    site, old = every_site, failed_order(every_site)
    fixed = {site.key("charge"): {"cents": 8900}}
    offered = any(r.edit_data == "replay" for r in old.why().blockers[0].remedies)
    assert offered == (site.broker.kind == "Bunqueue")
    with pytest.raises(bq.ConfirmationRequired, match="succeeded: label") as asked:
        site.broker.replay(old, data=fixed)
    assert asked.value.preview.changes == ('charge: data.cents: "abc" → 8900',)
    created = site.broker.replay(old, data=fixed, confirm=True)
    new = by_name(site.broker, created)
    assert set(created.origins) == set(old.jobs)
    assert not set(created.keys) & set(old.jobs)
    assert (new["charge"].data, new["label"].data) == ({"cents": 8900}, {"to": "Zoë"})
    assert (new["charge"].priority, new["charge"].options["removeOnComplete"]) == (2, True)
    assert new["label"].policies == ("ignoreDependencyOnFailure",)
    site.work_until(lambda: site.state(new["order"].id, "p") == "completed", "qp")
    assert site.state("charge") == "failed"
    assert "8900" not in repr(site.broker.record)


def test_unfinished_only_says_which_results_are_not_seen(site):
    old = failed_order(site)
    with pytest.raises(bq.ConfirmationRequired, match="order will not see the result of label"):
        site.broker.replay(old, unfinished_only=True)
    created = site.broker.replay(old, unfinished_only=True, confirm=True)
    assert set(by_name(site.broker, created)) == {"order", "charge"}
    with pytest.raises(bq.InvalidInput, match="label cannot be changed"):
        site.broker.replay(old, {"label": {}}, unfinished_only=True, again=True, confirm=True)


def test_a_saved_flow_replays_on_the_other_kind_of_broker(bunqueue_site, bull_site, tmp_path):
    for source, target in [(bunqueue_site, bull_site), (bull_site, bunqueue_site)]:
        target.driver.drain("q")
        source.driver.drain("q")
        old = bq.load(failed_order(source).save(tmp_path / f"{source.broker.kind}.json"))
        created = target.broker.replay(old, confirm=True)
        assert by_name(target.broker, created)["order"].data == {"order": 1042}
        assert any(note.endswith(": priority.") for note in created.notes)


def test_a_flow_without_all_its_data_is_refused(site):
    old, broker = failed_order(site), site.broker
    for flow, why in [
        (old.redact("order"), "redacted"),
        (broker.flow("order", "p", payloads=False), "payloads=False"),
        (broker.flow("order", "p", max_jobs=2), "incomplete"),
    ]:
        with pytest.raises(bq.ActionRefused, match=why):
            broker.replay(flow, confirm=True)
    with pytest.raises(bq.ActionRefused, match="read-only"):
        site.connect(writable=False).replay(old, confirm=True)
    with pytest.raises(bq.InvalidInput, match="'cents' matches 0 jobs"):
        broker.replay(old, data={"cents": 1}, confirm=True)
    with pytest.raises(bq.InvalidInput, match=r"charge, data\.at: .* is not JSON"):
        broker.replay(old, data={"charge": {"at": WHEN}}, confirm=True)
    assert len(broker.flows()) == 1


def test_chains_and_sibling_dependencies_keep_their_order(bunqueue_site, bull_site):
    site, node = bunqueue_site, bunqueue_site.node
    site.add(chain(*[node(f"s{n}") for n in range(120)]))
    site.add(node("P", node("a", queue="d"), node("b", queue="d", after=["a"]), queue="d"))
    site.driver.complete()
    site.driver.fail()
    steps, family = site.broker.flow("s0"), site.broker.flow("P")
    new = by_name(site.broker, site.broker.replay(steps, unfinished_only=True, confirm=True))
    assert (len(new), new["s1"].state, new["s2"].depends_on) == (119, "waiting", (new["s1"].key,))
    new = by_name(
        site.broker, site.broker.replay(steps, jobs={"s1": None}, again=True, confirm=True)
    )
    assert new["s2"].depends_on == (new["s0"].key,)
    new = by_name(bull_site.broker, bull_site.broker.replay(steps, confirm=True))
    assert (new["s0"].state, new["s1"].children) == ("waiting", (new["s0"].key,))
    new = by_name(site.broker, site.broker.replay(family, confirm=True))
    assert new["b"].depends_on == (new["a"].key,)
    with pytest.raises(bq.ActionRefused, match="cannot make b wait for a"):
        bull_site.broker.replay(family, confirm=True)


def test_a_missing_child_must_be_given_again_or_left_out(bunqueue_site):
    site, node = bunqueue_site, bunqueue_site.node
    site.add(node("P", node("a", name="page"), node("b", name="page"), queue="p"))
    site.driver.send("Cancel", id="b")
    site.driver.drain()
    old = site.broker.flow("P")
    assert [(r.replay, r.key) for r in old.why().blockers[0].remedies] == [(True, "b")]
    with pytest.raises(bq.ActionRefused, match=r"gone.*its data"):
        site.broker.replay(old, confirm=True)
    created = site.broker.replay(old, {"b": {"page": 2}}, unfinished_only=True, confirm=True)
    assert by_name(site.broker, created)["page"].data == {"page": 2}
    assert len(site.broker.replay(old, jobs={"b": None}, again=True, confirm=True).jobs) == 2


def test_dates_and_binary_data_stay_as_they_were(bunqueue_site):
    site = bunqueue_site
    data = TYPED | {"text": "2026-03-01T12:30:00.250Z"}
    site.add(site.node("P", site.node("a", data=data), queue="p"))
    old = site.broker.flow("P")
    created = site.broker.replay(old, {"a": old.jobs["a"].data | {"n": 2}}, confirm=True)
    assert stored(site.driver, created.keys[created.origins.index("a")]) == data | {"n": 2}


@pytest.mark.parametrize("number", [2**40, 2**60 + 1])
def test_a_bigint_is_named_since_no_flow_can_hold_one(bunqueue_site, number):
    site = bunqueue_site
    site.add(site.node("a"), site.node("another", queue="readable"))
    site.driver.send("Update", id="a", data={"user": {"id": number}})
    with pytest.raises(bq.InvalidInput, match=r"a, data\.user\.id: .* as text"):
        site.broker.replay(site.broker.flow("a"), confirm=True)


def test_where_a_type_cannot_be_told_the_field_is_named(bunqueue_site, bull_site, tmp_path):
    bunqueue_site.add(bunqueue_site.node("a", data=TYPED))
    old = bq.load(bunqueue_site.broker.flow("a").save(tmp_path / "a.json"))
    with (
        driven_bunqueue() as laptop,
        bq.connect(laptop.url, tcp=laptop.tcp, writable=True) as other,
    ):
        for broker in (other, bull_site.broker):
            with pytest.raises(bq.InvalidInput, match=r"a, data\.at: this may have been a Date"):
                broker.replay(old, confirm=True)
            plain = broker.replay(old, typed=False, confirm=True)
            assert broker.job(plain.root).seen.data == old.root.data
        assert stored(laptop, other.replay(old, typed=True, again=True, confirm=True).root) == TYPED


def test_a_large_integer_stays_on_bullmq_and_is_named_elsewhere(bull_site, bunqueue_site):
    broker = bull_site.broker
    old = broker.flow(broker.add({"name": "a", "queueName": "q", "data": {"id": 2**60 + 1}}).root)
    assert broker.job(broker.replay(old, confirm=True).root).seen.data == {"id": 2**60 + 1}
    with pytest.raises(bq.InvalidInput, match=r"data\.id: .* beyond 2\*\*53"):
        bunqueue_site.broker.replay(old, confirm=True)
