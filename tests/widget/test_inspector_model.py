from msgspec.structs import replace

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.widget.inspector_model import inspector_model
from tests.support.flows import stuck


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
