"""Files that a release has written must open in every later one, and mean the same.

Nothing in `kept/` is ever changed or deleted. A new format version adds its own files there.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.export.snapshot_format import VERSION
from bqflow_widget.flow.snapshot import Snapshot

KEPT = Path(__file__).with_name("kept")
MANUAL = Path(__file__).parents[2] / "docs" / "snapshot-format.md"


def kind(schema):
    """A JSON schema in a few words, which do not move with pydantic's way of spelling it."""
    if "$ref" in schema:
        return schema["$ref"].rsplit("/", 1)[1]
    if "anyOf" in schema:
        return " | ".join(map(kind, schema["anyOf"]))
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if "items" in schema:
        return f"[{kind(schema['items'])}]"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"{{{kind(schema['additionalProperties'])}}}"
    limits = [f"{name}={schema[name]}" for name in schema if name.startswith(("min", "max", "pat"))]
    return " ".join([schema.get("format") or schema.get("type", "any"), *limits])


def fields_now():
    """Each field with its type and its default, which a file leaves out."""
    schema = Snapshot.model_json_schema()
    for model, definition in {"Snapshot": schema, **schema["$defs"]}.items():
        fields = definition.get("properties") or dict(enumerate(definition["prefixItems"]))
        for name, field in fields.items():
            required = name in definition.get("required", range(definition.get("minItems", 0)))
            default = field.get("default")
            shown = "" if isinstance(default, dict) else f" = {json.dumps(default)}"
            optional = shown if "default" in field and shown else ", optional"
            yield f"{model}.{name}: {kind(field)}{'' if required else optional}"


def test_the_models_are_the_format_of_this_version():
    kept = (KEPT / f"v{VERSION}-fields.txt").read_text().splitlines()
    assert sorted(fields_now()) == kept, (
        "A model has changed, and with it the snapshot format. Raise VERSION, upgrade older "
        "documents in from_document, add the new version's files to kept/, and update the manual."
    )


def test_the_manual_names_every_field():
    manual = MANUAL.read_text("utf-8")
    names = {line.split(":")[0].split(".")[1] for line in fields_now()}
    assert {name for name in names if not name.isdigit() and f"`{name}`" not in manual} == set()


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
