"""A job is a struct, and programs may use it as they would a pydantic model."""

import copy
import json
import pickle
import weakref
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from bqflow_widget.flow.job import Job, Transition, moment, unchecked_job

AT = datetime(2023, 11, 14, 22, 13, 20, 123000, UTC)
JOB = Job(
    key="q:a",
    id="a",
    state="failed",
    children=["b"],
    data={"rows": [1]},
    created_at=1_700_000_000_123,
    timeline=[("waiting", 1_700_000_000_123)],
)
NOT_DEFAULT = {
    "key": "q:a",
    "id": "a",
    "state": "failed",
    "children": ["b"],
    "data": {"rows": [1]},
    "created_at": "2023-11-14T22:13:20.123000Z",
    "timeline": [["waiting", "2023-11-14T22:13:20.123000Z", None, None, None]],
}


def test_the_constructor_converts_its_arguments():
    assert (JOB.children, JOB.created_at) == (("b",), AT)
    assert JOB.timeline == (Transition("waiting", AT),)


@pytest.mark.parametrize(
    "bad", [{"state": "asleep"}, {"colour": 1}, {"created_at": datetime(2020, 1, 1)}]
)
def test_the_constructor_refuses_a_bad_field(bad):
    fields = {"key": "a", "id": "a", "state": "waiting", **bad}
    with pytest.raises(ValidationError, match=next(iter(bad))):
        Job(**fields)


def test_both_ways_to_build_one_agree():
    at = moment(1_700_000_000_123)
    job = unchecked_job(
        **NOT_DEFAULT
        | {"created_at": at, "children": ("b",), "timeline": (Transition("waiting", at),)},
        options={},
    )
    assert job == JOB
    assert job.timeline[0].at == AT
    assert job.model_dump_json() == JOB.model_dump_json()


def test_it_cannot_be_changed():
    with pytest.raises(ValidationError, match="frozen"):
        JOB.state = "completed"
    with pytest.raises(ValidationError, match="frozen"):
        del JOB.state


def test_copies_are_equal():
    assert pickle.loads(pickle.dumps(JOB)) == copy.copy(JOB) == copy.deepcopy(JOB) == JOB
    assert JOB.model_copy().data is JOB.data is not JOB.model_copy(deep=True).data
    renamed = JOB.model_copy(update={"name": "x"})
    assert (renamed.name, JOB.name, renamed == JOB) == ("x", "", False)


def test_it_answers_to_pydantics_older_names():
    assert Job.parse_obj(JOB.dict()) == Job.parse_raw(JOB.json()) == JOB.copy() == JOB
    assert Job.validate(JOB.dict()) == Job.construct(**vars(JOB)) == JOB
    assert (JOB.schema(), JOB.model_extra) == (Job.model_json_schema(), None)


def test_it_is_dumped_and_read_back_as_a_model_is():
    assert JOB.model_dump(mode="json", exclude_defaults=True) == NOT_DEFAULT
    assert json.loads(JOB.model_dump_json(exclude_unset=True)) == NOT_DEFAULT
    assert JOB.model_dump(include={"id", "created_at"}) == {"id": "a", "created_at": AT}
    assert Job.model_validate(JOB.model_dump()) == JOB
    assert Job.model_validate_json(JOB.model_dump_json()) == JOB
    assert list(dict(JOB)) == list(vars(JOB)) == list(Job.model_fields)
    assert list(Job.model_json_schema()["properties"]) == list(Job.model_fields)


def test_pydantics_functions_take_it_for_a_model():
    assert to_jsonable_python([JOB], exclude_none=True) == [
        JOB.model_dump(mode="json", exclude_none=True)
    ]
    assert (JOB.model_fields, JOB.model_computed_fields) == (Job.model_fields, {})
    texts = {"key": "a", "id": "a", "state": "failed", "attempts": "2"}
    assert Job.model_validate_strings(texts).attempts == 2
    assert weakref.ref(JOB)() is JOB


def test_it_can_be_a_field_of_a_model():
    class Report(BaseModel):
        job: Job

    report = Report(job=JOB)
    assert report.job is JOB
    assert report.model_dump(include={"job": {"id"}}) == {"job": {"id": "a"}}
    assert Report.model_validate_json(report.model_dump_json()) == report
    assert TypeAdapter(list[Job]).validate_python([NOT_DEFAULT]) == [JOB]
