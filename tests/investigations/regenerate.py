"""Writes this version's files in `kept/` again: `python -m tests.investigations.regenerate`.

Only for a format version that has not been released. The sample is read from a real broker.
"""

import re
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from inspect import signature
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel

import bqflow_widget as bq
from bqflow_widget.api.stored_types import CODEC
from bqflow_widget.flow.job import Job, Transition
from bqflow_widget.investigations.database import VERSION
from bqflow_widget.investigations.entries import Cell, Entry, Position
from bqflow_widget.investigations.file import InvestigationFile
from tests.export import regenerate as snapshots
from tests.support import bunqueue
from tests.support.flows import at, snapshot, stuck

KEPT = Path(__file__).with_name("kept")
SAMPLE = KEPT / f"v{VERSION}.bqflow"
NAMES = {
    **CODEC.names,
    **{kind: kind.__name__ for kind in (Job, Transition, Entry, Cell, Position)},
}


def type_name(annotation):
    """By the stored names, which stay when a class is renamed."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin is None:
        return NAMES.get(annotation) or getattr(annotation, "__name__", "...")
    inner = [type_name(part) for part in parts]
    is_union = "Union" in str(origin)
    return " | ".join(inner) if is_union else f"{origin.__name__}[{', '.join(inner)}]"


def defaults(kind):
    """By field; `...` for one that is required."""
    if kind is Job or issubclass(kind, BaseModel):
        return snapshots.defaults(kind)
    if is_dataclass(kind):
        made = {f.name: f.default_factory() for f in fields(kind) if f.default_factory != MISSING}
        return {f.name: ... if f.default is MISSING else f.default for f in fields(kind)} | made
    return {name: kind._field_defaults.get(name, ...) for name in kind._fields}


def field_list():
    """Each type that a file can hold, and each field with its type and its default."""
    lines = []
    for kind, name in NAMES.items():
        lines.append(name)
        maker = CODEC.types[name].from_fields if name in CODEC.types else kind
        if not has_fields(kind) or (maker is not kind and not issubclass(kind, BaseModel)):
            lines += [f"{name}.{field}" for field in signature(maker).parameters if field != "kept"]
        else:
            hints = get_type_hints(kind)
            for place, (field, default) in enumerate(defaults(kind).items()):
                label = f"{place}-{field}" if kind in (Transition, Position) else field
                shown = "" if default is ... else f" = {default_text(default)}"
                lines.append(f"{name}.{label}: {type_name(hints[field])}{shown}")
    return sorted(lines)


def has_fields(kind):
    return kind is Job or is_dataclass(kind) or issubclass(kind, BaseModel | tuple)


def default_text(default):
    return f"{NAMES[type(default)]}()" if type(default) in NAMES else repr(default)


def notebook(broker):
    """The calls of the sample. They must find their entries in every later release."""
    flow, found = broker.flow("label"), broker.find(error="timed out")
    seen = {"flow": flow, "found": found, "flows": broker.flows(), "why": broker.why("label")}
    broker.details("charge"), broker.get_flow("order"), broker.doctor(), found.flows()
    broker.overview().problems[0].jobs()
    found.in_common()
    broker.job("charge").preview("retry"), broker.job("charge").get_logs()
    broker.crons(), broker.webhooks(), broker.workers(), broker.health(), broker.storage()
    broker.dlq("payments"), broker.dlq_stats("payments"), broker.dlq_config("payments")
    broker.queues(), broker.queue_counts("search"), broker.queue_limits("search")
    broker.stall_config("search")
    with suppress(bq.JobNotFound):
        broker.flow("nowhere")
    with suppress(bq.ConfirmationRequired):
        broker.replay(flow)
    seen["result"] = broker.repair(found).run(confirm=True, reason="INC-1042")
    seen["result"].wait(0)
    seen["after"] = broker.flow("label")
    created = broker.add({"name": "audit", "queueName": "audits"})
    broker.remove_flow(broker.flow(created.keys[0]), confirm=True)
    return seen


def type_names(file):
    texts = b"".join(file.body(entry).text for entry in file.entries.values())
    return {name.decode() for name in re.findall(rb'\{"\$":"(\w+)"', texts)}


def example(annotation):
    """A value of a type that the notebook does not meet, with only its required fields."""
    plain = {str: "text", int: 1, float: 1.5, bool: True, Job: stuck().root, bq.Flow: stuck()}
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return parts[0]
    if origin:
        return example(parts[0]) if "Union" in str(origin) else origin()
    if annotation in plain:
        return plain[annotation]
    if issubclass(annotation, Exception):
        return annotation("An example.")
    if "time" in annotation.__name__:
        return at(1) - at(0) if annotation.__name__ == "timedelta" else at(0)
    if not has_fields(annotation):
        return annotation(snapshot(stuck()))
    hints = get_type_hints(annotation)
    required = [name for name, default in defaults(annotation).items() if default is ...]
    return annotation(**{name: example(hints[name]) for name in required})


def record(path):
    path.unlink(missing_ok=True)
    with bunqueue.driven_bunqueue() as driver:
        driver.push(snapshots.order(bunqueue.node))
        driver.send("AddLog", id="charge", message="calling the gateway")
        driver.fail("payments", "gateway timed out")
        driver.complete("labels", {"pages": 1})
        driver.send("RateLimit", queue="search", limit=1, duration=600_000)
        driver.register_worker("search", name="indexer")
        with bq.connect(driver.url, tcp=driver.tcp, writable=True, investigation=path) as broker:
            notebook(broker)
    file = InvestigationFile(path)
    rest = [example(CODEC.types[name].kind) for name in sorted({*CODEC.types} - type_names(file))]
    entry = Entry(at=at(0), name="other types", kind="read", outcome="answered", key="none")
    with file.writing(file.source):
        file.store(entry, CODEC.encode([*rest, b"\x00", {1: frozenset("a")}]))


if __name__ == "__main__":
    (KEPT / f"v{VERSION}-fields.txt").write_text("\n".join(field_list()) + "\n")
    record(SAMPLE)
