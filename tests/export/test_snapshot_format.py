"""Files that a release has written must open in every later one, and mean the same.

The files of a released version in `kept/` never change. `regenerate.py` writes the others.
"""

import gzip
import json
from datetime import timedelta
from pathlib import Path
from typing import get_args

import pytest

import bqflow_widget as bq
from bqflow_widget.export.snapshot_format import VERSION
from bqflow_widget.flow import snapshot as snapshot_models
from bqflow_widget.reading.load import MAX_JOBS, job_limit
from tests.export.regenerate import KEPT, field_list
from tests.support.flows import snapshot

MANUAL = Path(__file__).parents[2] / "docs" / "snapshot-format.md"
# Each has a `file` that the first release saved, and the `verdict` and `findings` that it gave.
# Those named "generated-" hold random facts; the others were read from real brokers.
with gzip.open(KEPT / "v1-verdicts.jsonl.gz") as lines:
    V1_CASES = {case["name"]: case for case in map(json.loads, lines)}


def written(folder, text):
    (folder / "old.json").write_text(text)
    return folder / "old.json"


def test_the_models_are_the_format_of_this_version():
    assert field_list() == (KEPT / f"v{VERSION}-fields.txt").read_text().splitlines(), (
        "A stored model has changed. If this version is released, raise VERSION and add a "
        "step to UPGRADES. Then run `python -m tests.export.regenerate`, and update the manual."
    )


@pytest.mark.parametrize("name", V1_CASES)
def test_a_version_1_file_gives_the_verdict_that_it_gave(name, tmp_path):
    case = V1_CASES[name]
    flow = bq.load(written(tmp_path, case["file"]))
    assert flow.why().model_dump(mode="json", exclude_defaults=True) == case["verdict"]
    assert [finding.message for finding in flow.findings] == case["findings"]
    assert snapshot(bq.load(flow.save(tmp_path / "new.json"))) == snapshot(flow)


def test_version_1_sentences_become_facts(tmp_path):
    flows = [snapshot(bq.load(written(tmp_path, case["file"]))) for case in V1_CASES.values()]
    queues = [queue for flow in flows for queue in flow.facts.queues.values()]
    assert "other" not in {gap.kind for queue in queues for gap in queue.unseen}
    limiters = {queue.rate_limit.limiter for queue in queues if queue.rate_limit}
    assert limiters == set(get_args(snapshot_models.Limiter))
    capped = [flow for flow in flows if job_limit(flow) != MAX_JOBS]
    assert capped
    assert all(job_limit(flow) == len(flow.jobs) for flow in capped)
    assert {flow.errors_redacted for flow in flows} == {True, False}


def test_a_version_1_file_serves_as_a_pin_and_is_left_as_it_is(tmp_path):
    old = (KEPT / "v1-bunqueue.json").read_text()
    pin = written(tmp_path, old)
    with bq.connect() as broker:
        assert broker.flow("charge", pin=pin).why() == bq.load(pin).why()
    assert pin.read_text() == old


def test_the_manual_names_every_field():
    manual = MANUAL.read_text("utf-8")
    names = {line.split(":")[0].split(".")[1] for line in field_list()}
    assert {name for name in names if f"`{name}`" not in manual} == set()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_version_has_a_kept_file_from_each_broker(version):
    documents = [json.loads(path.read_bytes()) for path in KEPT.glob(f"v{version}-*.json")]
    assert {document["version"] for document in documents} == {version}
    assert {document["source"]["kind"] for document in documents} == {"Bunqueue", "BullMQ"}


@pytest.mark.parametrize("broker", ["bunqueue", "bullmq"])
def test_this_version_writes_its_kept_files_as_they_are(broker, tmp_path):
    kept = KEPT / f"v{VERSION}-{broker}.json"
    again = bq.load(kept).save(tmp_path / "again.json")
    assert json.loads(again.read_bytes()) == json.loads(kept.read_bytes())


def test_a_version_1_file_from_bunqueue():
    flow = bq.load(KEPT / "v1-bunqueue.json")
    causes = {blocker.keys[0]: blocker.cause for blocker in flow.why().blockers}
    assert flow.why().status == "stuck"
    assert (causes["charge"], causes["receipt"]) == ("failed", "paused")
    assert (causes["index"], causes["remind"]) == ("concurrency", "delayed")
    assert flow.why().expires_at == flow.root.created_at + timedelta(hours=1)
    charge = flow.jobs["charge"]
    assert (charge.error, charge.attempts) == ("gateway timed out", 2)
    assert charge.data == {"cents": 8900, "city": "Zürich"}
    assert flow.logs["charge"][0].message == "calling the gateway"
    assert flow.jobs["label"].result == {"pages": 1}
    assert flow.jobs["audit"].succeeded
    assert [step.key for step in flow.critical_path()] == ["charge", "notify", "order"]
    assert flow.critical_path()[0].running >= timedelta(milliseconds=100)


def test_a_version_1_file_from_bullmq():
    flow = bq.load(KEPT / "v1-bullmq.json")
    causes = {blocker.keys[0]: blocker.cause for blocker in flow.why().blockers}
    assert flow.why().status == "stuck"
    assert causes["bull:packages:package"] == "will-fail"
    assert causes["bull:signing:sign"] == "no-worker"
    origin = flow.jobs["bull:builds:compile"]
    assert (origin.id, origin.error) == ("compile", "out of memory")
    assert origin.policies == ("failParentOnFailure",)
    assert flow.jobs["bull:builds:lint"].result == {"warnings": 0}
    assert repr(flow.jobs["bull:signing:sign"].data) == f"{{'ratio': nan, 'serial': {2**64 + 1}}}"
