"""Writes this version's files in `kept/` again: `python -m tests.export.regenerate`.

Only for a format version that has not been released. The samples are read from real brokers.
"""

import json
from pathlib import Path

import bqflow_widget as bq
from bqflow_widget.export import snapshot_schema as schema
from tests.support import bullmq, bunqueue

KEPT = Path(__file__).with_name("kept")


def kind(field):
    """A JSON schema in a few words, which do not move with pydantic's way of spelling it."""
    if "$ref" in field:
        return field["$ref"].rsplit("/", 1)[1]
    if "anyOf" in field:
        return " | ".join(map(kind, field["anyOf"]))
    if "enum" in field:
        return " | ".join(map(repr, field["enum"]))
    if "prefixItems" in field:
        return f"({', '.join(map(kind, field['prefixItems']))})"
    if "items" in field:
        return f"[{kind(field['items'])}]"
    if isinstance(field.get("additionalProperties"), dict):
        return f"{{{kind(field['additionalProperties'])}}}"
    return field.get("format") or field.get("type", "any")


def field_list():
    """Each field of the schema, with its type and its default."""
    lines = set()
    for top in (schema.Snapshot, schema.Job):
        whole = top.model_json_schema()
        for record, definition in {top.__name__: whole, **whole.get("$defs", {})}.items():
            required = definition.get("required", ())
            for name, field in definition["properties"].items():
                default = field.get("default", {})
                rest = ", optional" if isinstance(default, dict) else f" = {json.dumps(default)}"
                lines.add(f"{record}.{name}: {kind(field)}{'' if name in required else rest}")
    return sorted(lines)


def order(node):
    """One child for each thing that a queue may do to it."""
    queues = {"charge": "payments", "label": "labels", "receipt": "paused", "index": "search"}
    children = [node(name, queue=queue, data={"order": 1043}) for name, queue in queues.items()]
    return node("order", *children, node("remind", queue="mail", delay=600_000), queue="orders")


def record_bunqueue(path):
    with bunqueue.driven_bunqueue() as driver:
        driver.fill("search", 2)
        driver.push(order(bunqueue.node))
        driver.send("AddLog", id="charge", message="calling the gateway")
        driver.fail("payments", "gateway timed out")
        driver.complete("labels", {"pages": 1})
        driver.send("Pause", queue="paused")
        driver.send("RateLimit", queue="search", limit=1, duration=600_000)
        driver.register_worker("search", name="indexer")
        driver.pull("search")
        with bq.connect(driver.url, tcp=driver.tcp) as broker:
            broker.flow("label").save(path)


def record_bullmq(path):
    with bullmq.driven_bullmq(major=6) as driver:
        driver.fill("search", 2)
        driver.add(order(bullmq.node))
        driver.drain("payments", {"charge": "gateway timed out"})
        driver.drain("labels")
        driver.on_queue("paused", "pause")
        driver.on_queue("search", "setGlobalRateLimit", 1, 600_000)
        driver.idle_worker("search", name="indexer")
        # Redacted, because its stack traces name this machine's folders.
        driver.connect().flow("label", "labels").redact("order", keep_errors=False).save(path)


if __name__ == "__main__":
    (KEPT / f"v{schema.VERSION}-fields.txt").write_text("\n".join(field_list()) + "\n")
    record_bunqueue(KEPT / f"v{schema.VERSION}-bunqueue.json")
    record_bullmq(KEPT / f"v{schema.VERSION}-bullmq.json")
