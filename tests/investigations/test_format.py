"""Files that a release has written must open whole in every later one.

The files of a released version in `kept/` never change. `regenerate.py` writes the others.
"""

import json
import shutil
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.investigations.database import VERSION
from bqflow_widget.investigations.file import InvestigationFile
from tests.investigations.regenerate import KEPT, SAMPLE, field_list, notebook, type_names


@pytest.fixture(params=sorted(KEPT.glob("*.bqflow")), ids=lambda path: path.stem)
def sample(request, tmp_path):
    return Path(shutil.copy(request.param, tmp_path))


def assert_holds(new, old):
    if isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name])
    elif isinstance(old, list):
        is_set = old[:1] == ["set"]
        for pair in zip(
            *[sorted(each, key=str) if is_set else each for each in (new, old)], strict=True
        ):
            assert_holds(*pair)
    else:
        assert new == old


def test_the_stored_types_are_the_format_of_this_version():
    assert field_list() == (KEPT / f"v{VERSION}-fields.txt").read_text().splitlines(), (
        "A stored type has changed. Follow 'Changing a file format' in docs/architecture.md."
    )


def test_the_sample_holds_every_stored_type():
    assert type_names(InvestigationFile(SAMPLE)) == set(CODEC.types)


def test_every_answer_of_a_kept_file_opens_whole(sample):
    file = InvestigationFile(sample)
    assert len(file.entries) > 20
    for entry in file.entries.values():
        old = file.body(entry)
        new = CODEC.encode(CODEC.decode(old))
        for now, then in zip([new.text, *new.job_chunks], [old.text, *old.job_chunks], strict=True):
            assert_holds(json.loads(now), json.loads(then))


def test_the_notebook_of_a_kept_file_plays_back_and_leaves_it_as_it_is(sample):
    before = sample.read_bytes()
    broker = bq.connect(investigation=sample, writable=True)
    seen = notebook(broker)
    assert [seen[name].jobs["charge"].state for name in ("flow", "after")] == ["failed", "waiting"]
    assert [job.error for job in seen["found"]] == ["gateway timed out"]
    assert [flow.root for flow in seen["flows"]] == ["order"]
    assert [(step.key, step.outcome) for step in seen["result"].steps] == [("charge", "done")]
    assert any("INC-1042" in action.arguments for action in broker.record)
    assert sample.read_bytes() == before
