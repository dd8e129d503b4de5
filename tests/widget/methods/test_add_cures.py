"""The buttons for an add that was dropped or made twice, and what the id box says of its id."""

import time
from contextlib import closing

from bqflow_widget.widget.methods.offers import offers
from bqflow_widget.widget.session import Session
from tests.brokers.bullmq.test_repeated_adds import BETWEEN_ADDS, add, batch
from tests.widget.test_matches import Box


def actions(flow):
    return [offer.action for offer in offers(flow)]


def test_only_a_finished_job_is_asked_to_give_up_its_id(bull6):
    broker = bull6.connect(writable=True)
    add(bull6, jobId="A")
    add(bull6, jobId="A")
    assert actions(broker.flow("A")) == []
    bull6.drain()
    flow = broker.flow("A")
    assert actions(flow) == ["replay", "remove_flow"]
    created = broker.replay(flow, confirm=True)
    assert [bull6.key(job_id) for job_id in bull6.drain()] == [created.root]


def test_a_key_is_removed_only_once_its_job_has_finished(bull6):
    broker = bull6.connect(writable=True)
    for _ in range(2):
        kept = add(bull6, deduplication={"id": "sync", "ttl": 600_000})
    assert actions(broker.flow(kept)) == []
    bull6.drain()
    add(bull6, deduplication={"id": "sync", "ttl": 600_000})
    assert actions(broker.flow(kept)) == ["remove_deduplication_key"]
    broker.job(kept).remove_deduplication_key()
    assert actions(broker.flow(kept)) == []


def test_exact_copies_are_removed_and_a_child_with_new_data_is_not(bull6):
    broker = bull6.connect(writable=True)
    bull6.add(batch("job", "job", "job"))
    first = set(broker.flow("batch-7").jobs)
    time.sleep(BETWEEN_ADDS)
    again = batch("job", "job", "job")
    again["children"][2]["data"] = {"n": "corrected"}
    bull6.add(again)
    for _ in range(2):
        (offer,) = (each for each in offers(broker.flow("batch-7")) if each.action == "remove")
        broker.job(offer.key).remove(confirm=True)
    flow = broker.flow("batch-7")
    assert "remove" not in actions(flow)
    assert [job.data for key, job in flow.jobs.items() if key not in first] == [{"n": "corrected"}]


def test_the_id_box_explains_a_dropped_id_beside_what_the_search_finds(bull6):
    add(bull6, jobId="first", data={"next": "second"}, deduplication={"id": "sync"})
    add(bull6, jobId="second", deduplication={"id": "sync"})
    with closing(Session(bull6.connect())) as session:
        assert len(Box(session).do("open", text="second")["rows"]) == 1
        assert bull6.key("first") in session.error
