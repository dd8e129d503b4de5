import pytest
from msgspec.structs import replace

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.snapshot import Rules, Source
from bqflow_widget.widget.inspector_model import inspector_model
from tests.support.flows import changed, flow_of, stuck


def test_earlier_attempts_and_the_worker_are_shown():
    flow = stuck(
        earlier_stacks={"a": (("Error: socket hang up", "    at run (job.js:7:3)"),)},
        worker={"a": "eu-1"},
    )
    job = replace(flow.jobs["a"], attempts=2)
    model = inspector_model(analysis_of(flow), job, None, "")
    facts = {section["title"]: dict(section["facts"]) for section in model["sections"]}
    assert facts["Failed attempts"] == {"Attempt 1": "socket hang up", "Attempt 2": "boom · eu-1"}
    assert facts["Details"]["Worker"] == "eu-1"


def test_the_inspector_does_not_repeat_the_banner():
    flow = stuck()
    verdict, model = flow.why(), inspector_model(analysis_of(flow), flow.jobs["a"], None, "")
    assert flow.jobs["a"].error in verdict.headline
    assert model["error"] == ""
    assert not (model["why"] and model["why"]["cause"])
    later = [remedy.text for remedy in verdict.blockers[0].remedies[1:]]
    assert model["advice"]["steps"] == later
    assert model["advice"]["next_time"] == list(verdict.prevention) != []


@pytest.mark.parametrize(("error", "in_the_banner"), [("ECONNRESET", 0), ("HTTP 422", 1)])
def test_later_steps_are_never_shown_without_the_first(error, in_the_banner):
    flow = flow_of(
        {"R": None, "P": "R", "a": "P"},
        states={"R": "waiting-children", "P": "failed", "a": "failed"},
        error={"a": error, "P": "child a failed"},
        policies={"a": ("failParentOnFailure",)},
    )
    (blocker,) = flow.why().blockers
    assert [remedy.key for remedy in blocker.remedies if remedy.action == "retry"] == ["a", "P"]
    advice = inspector_model(analysis_of(flow), flow.jobs["a"], None, "")["advice"]
    assert advice["steps"] == [remedy.text for remedy in blocker.remedies[in_the_banner:]]


def test_an_alternative_that_heads_the_list_stands_alone():
    source = Source(kind="Broker", address="", rules=Rules(can_detach_failed=True))
    flow = changed(stuck(error={"a": "ECONNRESET"}), source=source)
    assert flow.why().blockers[0].remedies[1].text.startswith("Or detach")
    (step,) = inspector_model(analysis_of(flow), flow.jobs["a"], None, "")["advice"]["steps"]
    assert step.startswith("Detach")
