"""Writes this version's files in `kept/` again: `python -m tests.export.regenerate`.

Only for a format version that has not been released. The samples are read from real brokers.
"""

import json
from datetime import datetime, timedelta
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from msgspec import structs
from pydantic import AwareDatetime
from pydantic_core import to_jsonable_python

import bqflow_widget as bq
from bqflow_widget.export.snapshot_format import VERSION
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Snapshot
from tests.support import bullmq, bunqueue

KEPT = Path(__file__).with_name("kept")


JSON_TYPES = {
    **{str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"},
    **{datetime: "date-time", AwareDatetime: "date-time", timedelta: "duration", Any: "any"},
}


def kind(annotation, models):
    """A type in a few words. The models that it names are added to `models`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin in (Union, UnionType):
        return " | ".join(kind(part, models) for part in parts)
    if origin is tuple:
        return f"[{kind(parts[0], models)}]"
    if origin is dict:
        return "object" if parts[1] is Any else f"{{{kind(parts[1], models)}}}"
    if annotation in JSON_TYPES:
        return JSON_TYPES[annotation]
    if issubclass(annotation, tuple):
        parts = [kind(part, models) for part in get_type_hints(annotation).values()]
        lengths = range(len(parts) - len(annotation._field_defaults), len(parts) + 1)
        return " | ".join(f"({', '.join(parts[:length])})" for length in lengths)
    models.append(annotation)
    return annotation.__name__


def defaults(model):
    """By field; `...` for one that is required."""
    if model is Job:
        return {
            field.name: ... if field.required else getattr(Job(key="", id="", state=""), field.name)
            for field in structs.fields(Job)
        }
    return {
        name: ... if field.is_required() else field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }


def field_list():
    """Each field that a file can hold, with its type and its default."""
    lines, models = set(), [Snapshot]
    for model in models:
        annotations = get_type_hints(model)
        for name, default in defaults(model).items():
            line = f"{model.__name__}.{name}: {kind(annotations[name], models)}"
            if default is not ...:
                value = to_jsonable_python(default)
                line += ", optional" if isinstance(value, dict) else f" = {json.dumps(value)}"
            lines.add(line)
    return sorted(line for line in lines if not line.startswith("Snapshot.jobs:"))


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
    (KEPT / f"v{VERSION}-fields.txt").write_text("\n".join(field_list()) + "\n")
    record_bunqueue(KEPT / f"v{VERSION}-bunqueue.json")
    record_bullmq(KEPT / f"v{VERSION}-bullmq.json")
