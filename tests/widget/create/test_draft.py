"""The Create tab's state, with no widget and no broker running."""

import json
from contextlib import closing

import pytest

from bqflow_widget import BrokerUnavailable
from bqflow_widget.widget.create.draft import Draft
from bqflow_widget.widget.session import Session
from tests.creation.inputs import job


@pytest.fixture
def draft(offline):
    with closing(Session(offline)) as session:
        draft = Draft(session, offline)
        # These tests edit without the session's lock, so the template's review must be over.
        assert draft.checker.wait(20)
        yield draft


def test_each_method_keeps_its_text_and_a_reset_can_be_undone(draft):
    template = draft.text
    draft.edit("half a flow")
    draft.choose("add_chain")
    assert draft.text not in (template, "half a flow")
    draft.choose("add")
    draft.reset()
    assert draft.text == template
    draft.reset()
    assert (draft.text, draft.before_reset) == ("half a flow", None)


def test_only_a_reviewed_text_is_sent_and_a_refusal_may_be_tried_again(draft):
    draft.edit(json.dumps(job("p")), pause=60)
    draft.create()
    assert (draft.sent, draft.writer.busy) == (False, False)
    draft.edit(draft.text, pause=0)
    assert draft.checker.wait(20)
    draft.create()
    assert draft.writer.wait(20)
    assert isinstance(draft.outcome, BrokerUnavailable)
    assert draft.can_create
