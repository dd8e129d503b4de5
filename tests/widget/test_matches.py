"""The id box takes anything, and the graph's search looks in data and errors."""

import json
from contextlib import closing

import pytest

from bqflow_widget.widget.controllers import Controllers
from bqflow_widget.widget.matches import conditions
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
    assert (matches["summary"], matches["unfolded"]) == ("1 job among 3: 1 failed", True)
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
    assert box.do("open", text="name:nobody")["summary"] == "No match among 3 jobs."
    assert box.session.error == ""


def test_a_url_with_a_password_is_never_shown(box):
    box.do("open", text="https://me:secret@example.invalid/hook")
    assert "secret" not in json.dumps([box.told, box.screen.state], default=repr)


def test_a_number_that_is_an_id_is_searched_for_too(bull6):
    bull6.on_queue("q", "add", "other", {})
    bull6.on_queue("q", "add", "charge", {"order": 1})
    with closing(Session(bull6.connect())) as session:
        matches = Box(session).do("open", text="1")
        assert session.flow.root.name == "other"
    assert found(matches) == [("charge", "data.order", "1"), ("other", "id", "1")]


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
