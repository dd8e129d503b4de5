"""Files that a release has written must open whole in every later one.

The files of a released version in `kept/` never change. `regenerate.py` writes the others.
"""

import gzip
import json
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from typing import get_args

import pytest

import bqflow_widget as bq
from bqflow_widget.export.snapshot_format import VERSION
from bqflow_widget.flow import snapshot as snapshot_models
from bqflow_widget.reading.load import MAX_JOBS, job_limit
from tests.export.regenerate import KEPT, field_list
from tests.support.flows import snapshot

MANUAL = Path(__file__).parents[2] / "docs" / "formats.md"
# Each has a `file` that the first release saved, with its `status` and its `blockers`.
# Those named "generated-" hold random facts; the others were read from real brokers.
with gzip.open(KEPT / "v1-verdicts.jsonl.gz") as lines:
    V1_CASES = {case["name"]: case for case in map(json.loads, lines)}


V1_SENTENCES = {"lifetime_note", "missing_advice", "stranded_advice", "unseen", "rate_limit"}


def assert_holds(new, old):
    """All that the old document says is in the new one, but for sentences that became values."""
    sentences = V1_SENTENCES if old.pop("version") == 1 else ()
    pairs = [(new, old)]
    for now, then in pairs:
        if isinstance(then, dict):
            pairs += [(now[name], then[name]) for name in then if name not in sentences]
        elif isinstance(then, list):
            assert len(now) >= len(then)
            pairs += zip_longest(now, then)  # A transition may have gained its trailing nulls.
        else:
            assert now == then


def written(folder, text):
    (folder / "old.json").write_text(text)
    return folder / "old.json"


def test_the_models_are_the_format_of_this_version():
    assert field_list() == (KEPT / f"v{VERSION}-fields.txt").read_text().splitlines(), (
        "A stored model has changed. If this version is released, raise VERSION and add a "
        "step to UPGRADES. Then run `python -m tests.export.regenerate`, and update the manual."
    )


@pytest.mark.parametrize("name", V1_CASES)
def test_a_version_1_file_keeps_its_facts_its_status_and_its_causes(name, tmp_path):
    case = V1_CASES[name]
    flow = bq.load(written(tmp_path, case["file"]))
    assert flow.why().status == case["status"]
    assert [[b.cause, list(b.keys), b.needs_person] for b in flow.why().blockers] == case[
        "blockers"
    ]
    again = flow.save(tmp_path / "new.json")
    assert_holds(json.loads(again.read_bytes()), json.loads(case["file"]))
    assert snapshot(bq.load(again)) == snapshot(flow)


@pytest.mark.parametrize("sample", sorted(KEPT.glob("*.json")), ids=lambda path: path.stem)
def test_a_kept_file_opens_whole(sample, tmp_path):
    again = bq.load(sample).save(tmp_path / "again.json")
    assert_holds(json.loads(again.read_bytes()), json.loads(sample.read_bytes()))


@pytest.mark.parametrize("broker", ["bunqueue", "bullmq"])
def test_a_file_with_no_patience_is_stuck_at_a_paused_queue_ahead(broker, tmp_path):
    document = json.loads((KEPT / f"v3-{broker}.json").read_bytes())
    del document["source"]["patience"]
    root, *children = sorted(document["jobs"], key=lambda job: "parent" in job)
    for job in children:
        job["state"] = "delayed" if job["name"] == "remind" else "completed"
    queues = document["facts"]["queues"]
    for paused, status in ((False, "running"), (True, "stuck")):
        queues[root["queue"]] = {"paused": paused}
        assert bq.load(written(tmp_path, json.dumps(document))).why().status == status


def test_a_version_3_file_from_postgresql_gets_the_rule_that_it_implied(tmp_path):
    document = json.loads((KEPT / "v3-bullmq.json").read_bytes())
    for loss, kept in (("eviction", False), ("deletion", True)):
        document["source"]["rules"]["loses_jobs_by"] = loss
        flow = bq.load(written(tmp_path, json.dumps(document)))
        assert snapshot(flow).source.rules.keeps_links_to_missing is kept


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
