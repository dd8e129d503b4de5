"""The id box takes anything, and the graph's search looks in data and errors."""

import json
from contextlib import closing

import pytest

from bqflow_widget.widget.conditions import conditions
from bqflow_widget.widget.controllers import Controllers
from bqflow_widget.widget.session import Session


class Box:
    """An explorer's controllers, and the messages that they have sent."""

    def __init__(self, session):
        self.session, self.controllers, self.told = session, Controllers(session), []
        self.screen = self.controllers.screen
        self.screen.on_tell = self.told.append

    def send(self, command, **fields):
        self.screen.receive({"type": command, **fields})

    def do(self, command, **fields):
        self.send(command, **fields)
        assert self.session.loader.runner.wait(60)
        assert self.controllers.matches.searcher.wait(60)
        assert self.session.loader.runner.wait(60)  # A search for a number may open its job.
        return self.last("matches")

    def last(self, kind):
        return next((each[kind] for each in reversed(self.told) if kind in each), None)


@pytest.fixture
def box(either):
    node = either.node
    charge = node("charge", data={"order": {"id": 1042}, "to": "Zoë <b>"})
    either.add(node("order", charge, node("ship", data={"order": {"id": 77}}), queue="orders"))
    either.driver.drain("q", {"charge": "card declined"})
    with closing(Session(either.broker)) as session:
        yield Box(session)


def found(matches):
    return [(row["job"]["name"], row["field"], row["excerpt"]) for row in matches["rows"]]


def test_text_that_is_no_id_is_searched_for_and_leads_to_its_flow(box, either):
    matches = box.do("open", text=" ZOË ")
    assert found(matches) == [("charge", "data.to", "Zoë <b>")]
    assert matches["unfolded"]
    assert "1 failed" in matches["summary"]
    assert box.session.error == ""
    assert "Zo" not in json.dumps(box.screen.state, default=repr)

    matches = box.do("open_match", key=matches["rows"][0]["job"]["key"])
    assert (box.session.flow.root.id, box.session.selected) == ("order", either.key("charge"))
    assert not matches["unfolded"]
    assert box.do("open", text="ship") is None


def test_conditions_are_words_of_the_text(box):
    matches = box.do("open", text='state:failed error:"card declined" data.order.id=1042')
    assert found(matches) == [("charge", "data.order.id", "1042")]
    assert box.do("open", text="state:stuck") is None
    assert "not a state" in box.session.error
    assert conditions("myqueue:7 https://a/b?name=c") == {"text": "myqueue:7 https://a/b?name=c"}


def test_what_matches_nothing_gets_one_message(box):
    assert box.do("open", text="nobody") is None
    assert "nobody" in box.session.error
    assert box.session.error.endswith("A search of 3 jobs for that text found nothing.")
    assert "3 jobs" in box.do("open", text="name:nobody")["summary"]
    assert box.session.error == ""


def test_a_url_with_a_password_is_never_shown(box):
    box.do("open", text="https://me:secret@example.invalid/hook")
    assert "secret" not in json.dumps([box.told, box.screen.state], default=repr)


def test_a_number_that_is_an_id_and_an_order_is_left_to_the_user(bull6):
    for name, data in [("other", {}), ("charge", {"order": 1}), ("ship", {"order": 920})]:
        bull6.on_queue("q", "add", name, data)
    with closing(Session(bull6.connect())) as session:
        box = Box(session)
        for text in ("1", "#1", "1."):
            matches = box.do("open", text=text)
            assert found(matches) == [("other", "id", "1"), ("charge", "data.order", "1")]
            assert (session.flow, matches["unfolded"], bool(matches["choice"])) == (None, 1, 1)
        assert not box.do("open", text="2")["unfolded"]  # 920 only has that digit.
        assert session.flow.root.name == "charge"
        assert box.do("open", text="job #3") is None
        assert session.flow.root.name == "ship"
        assert box.do("open", text="77") is None
        assert "77" in session.error

        bull6.on_queue("second", "add", "namesake", {})
        matches = box.do("open", text="1")
        assert [field for _, field, _ in found(matches)] == ["id", "id", "data.order"]


def test_a_number_opens_as_an_id_when_the_search_has_not_reached_it(box, either):
    either.add(either.node("late"))
    either.link.on_request = lambda data: "hang"
    box.send("open", text="4711")
    assert box.last("matches")["unlisted_id"] == "4711"
    box.send("open_as_id")
    assert "4711" in box.session.loader.runner.label


PASTED = ["#1042", "1042.", "1042,", "(1042)", "[#1042]:", "order #1042", "Order no. 1042."]
PASTED += ["order 1042", "Order ID: 1042", "Ticket #1042 is late!", "“#1042”?"]


def test_what_a_ticket_puts_around_a_number_changes_nothing(box, either):
    box.do("open", text="order")
    for text in PASTED:
        assert [job.name for job in either.broker.find(text)] == ["charge"], text
        assert found(box.do("open", text=text)) == [("charge", "data.order.id", "1042")], text
        box.send("find", request="r", text=text, start=0)
        assert [row["name"] for row in box.last("found")["rows"]] == ["charge"], text
    for text in ("HTTP 1042", "order 104", "invoice #77"):
        assert not either.broker.find(text), text


def test_an_id_with_punctuation_opens_before_the_id_without_it(box, either):
    for job_id in ("#5", "mail.", "mail"):
        either.add(either.node(job_id))
    for text, job_id in [("#5", "#5"), ("mail.", "mail."), ("mail,", "mail"), ("(ship)", "ship")]:
        assert box.do("open", text=text) is None
        assert either.key(job_id) in box.session.flow.jobs
    assert "mail." in [job.id for job in either.broker.find("mail.")]


def test_back_steps_past_a_flow_that_has_been_deleted(box, either):
    for job_id in ("gone", "last"):
        either.add(either.node(job_id))
    for text in ("ship", "gone", "last", "gone", "last"):
        box.do("open", text=text)
    either.broker.job(either.key("gone")).remove(confirm=True)
    box.do("back")
    assert box.session.flow.root.id == "order"
    assert "gone" in box.session.error
    box.do("forward")
    assert (box.session.flow.root.id, box.session.error) == ("last", "")
    assert not box.screen.state["toolbar"]["can_forward"]


def test_matches_show_as_they_arrive_and_outlast_a_cancel(box, either):
    either.driver.fill("q", 3000)
    either.add(either.node("late", data={"to": "zoë"}))
    early = []

    def tell(message):
        box.told.append(message)
        if not early and (message.get("matches") or {}).get("rows"):
            early.append(message["matches"])
            box.send("stop_search")

    box.screen.on_tell = tell
    matches = box.do("open", text="zoë")
    assert early[0]["work"]["label"]
    assert "incomplete" in matches["summary"]
    assert found(matches) == found(early[0])


def test_a_recording_and_the_graph_are_searched_by_data_and_error(box, either):
    with closing(Session(flow=either.broker.flow("ship"))) as session:
        recording = Box(session)
        assert found(recording.do("open", text="zoë")) == [("charge", "data.to", "Zoë <b>")]
        for text, place in [("1042", "data.order.id: 1042"), ("charge DECLINED", "error: card")]:
            recording.send("find", request="r", text=text, start=0)
            (row,) = recording.last("found")["rows"]
            assert (row["name"], row["where"][: len(place)]) == ("charge", place)
        for text, names in [
            ("state:failed", ["charge"]),
            ("state:failed ship", []),
            ("queue:q data.order.id:77", ["ship"]),
            ("state:fai", []),
        ]:
            recording.send("find", request="r", text=text, start=0)
            assert [row["name"] for row in recording.last("found")["rows"]] == names


def test_the_timeline_follows_a_repeated_search_and_not_a_new_one(box, either):
    def charted(command, **fields):
        box.do(command, **fields)
        assert box.controllers.matches.timeline.runner.wait(60)
        chart = box.last("matches")["chart"]
        return chart and [row.id for row in chart["rows"] if row.id]

    assert charted("open", text="data.order.id:1042") is None
    assert not box.last("matches")["can_chart"]
    either.add(either.node("refund", queue="refunds", data={"order": {"id": 1042}}))
    box.do("search_again")
    expected = [either.key("charge"), either.key("refund", "refunds")]
    assert charted("chart_matches", on=True) == expected
    assert box.last("matches")["chart"]["status"] == "stuck"
    either.add(either.node("mail", queue="refunds", data={"order": {"id": 1042}}))
    assert len(charted("search_again")) == 3
    assert charted("open", text="queue:refunds") is None
