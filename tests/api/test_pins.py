import pytest

import bqflow_widget as bq
from tests.support.bunqueue import node
from tests.support.flows import flow_of, snapshot, stuck
from tests.support.proxy import proxy_to


def test_a_pin_saves_once_and_then_needs_no_broker(latest_bunqueue, tmp_path):
    pin = tmp_path / "pins" / "incident.json.gz"
    latest_bunqueue.push(node("P", node("a")))
    latest_bunqueue.fail()
    with proxy_to(latest_bunqueue.server.port) as proxy, bq.connect(proxy.url) as broker:
        first = broker.flow("a", pin=pin)
        requests = len(proxy.requests)
        latest_bunqueue.send("MoveToWait", id="a")
        again = broker.flow("a", pin=pin)
        assert len(proxy.requests) == requests
        assert broker.flow("a").jobs["a"].state == "waiting"
    assert snapshot(again) == snapshot(first)
    assert bq.connect().flow(' "a"\n', "q", pin=str(pin)).why() == first.why()


def test_a_failed_read_leaves_no_pin(latest_bunqueue, tmp_path):
    with bq.connect(latest_bunqueue.url) as broker, pytest.raises(bq.JobNotFound):
        broker.flow("nothing", pin=tmp_path / "pin.json")
    assert not (tmp_path / "pin.json").exists()


def test_a_pin_opens_from_any_member(tmp_path):
    pin = stuck().save(tmp_path / "pin.json")
    assert snapshot(bq.connect().flow("b", pin=pin)).start == "b"


def test_a_queue_tells_apart_jobs_with_one_id(tmp_path):
    keys = {"bull:p:1": None, "bull:c:1": "bull:p:1"}
    flow = flow_of(keys, queue={"bull:p:1": "p", "bull:c:1": "c"})
    pin = flow.save(tmp_path / "pin.json")
    pin.write_text(
        pin.read_text().replace('"id":"bull:p:', '"id":"').replace('"id":"bull:c:', '"id":"')
    )
    for asked in [(1, "c"), ("bull:c:1", None), ("c:1", None)]:
        assert snapshot(bq.connect().flow(*asked, pin=pin)).start == "bull:c:1"


@pytest.mark.parametrize("asked", [("other", None), ("a", "other-queue")])
def test_a_pin_of_another_job_is_refused_and_kept(tmp_path, asked):
    pin = stuck().save(tmp_path / "pin.json")
    content = pin.read_bytes()
    with pytest.raises(bq.InvalidInput, match=r"does not hold the job .* the flow of P"):
        bq.connect().flow(*asked, pin=pin)
    assert pin.read_bytes() == content


def test_a_damaged_pin_is_not_overwritten(latest_bunqueue, tmp_path):
    latest_bunqueue.push(node("P"))
    pin = tmp_path / "notes.txt"
    pin.write_text("my notes")
    with bq.connect(latest_bunqueue.url) as broker, pytest.raises(bq.InvalidInput, match="JSON"):
        broker.flow("P", pin=pin)
    assert pin.read_text() == "my notes"
