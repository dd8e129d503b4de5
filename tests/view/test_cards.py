import pytest

from bqflow_widget.view.cards import job_card
from tests.support.shapes import snapshot_of

UUID = "01a2cb33-557f-7f07-8000-5d7539acbdfb"


@pytest.mark.parametrize(
    ("name", "job_id", "title", "subtitle"),
    [
        ("job", UUID, "etl", "id …39acbdfb"),
        ("", "1043", "etl", "id 1043"),
        ("job", "order-7", "order-7", "etl"),
        ("publish", UUID, "publish", "etl · …39acbdfb"),
    ],
)
def test_a_card_is_headed_by_what_tells_the_job_apart(name, job_id, title, subtitle):
    fields = {"name": {job_id: name}, "queue": {job_id: "etl"}}
    card = job_card(snapshot_of({job_id: None}, **fields).jobs[job_id])
    assert (card.title, card.subtitle) == (title, subtitle)
