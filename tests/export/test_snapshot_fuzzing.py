"""Whatever a file holds, it is refused with a BqflowError, or else all of the flow works."""

import gzip
import json
import math
import random
from pathlib import Path

import pytest

import bqflow_widget as bq

KEPT = sorted(Path(__file__).with_name("kept").glob("*.json"))
ODD_VALUES = [
    *[None, True, 0, -1, 0.5, 10**30, 10**400, 1e308, math.nan, -math.inf],
    *["", " ", "\ud800", "\x1b[2J", "x" * 5000, [], {}, [[]], [None], {"": {}}, ["\ud800"]],
    *["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "9999-12-31T23:59:59Z"],
    *["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "P999999999D", "-P999999999D", "PT0S"],
    *["failed", "missing", "unavailable", "active", "delayed", "waiting-children"],
]


def places(value):
    """Every container in the document, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def with_odd_values(content, chance):
    document = json.loads(content)
    for _ in range(chance.randint(1, 3)):
        spots = list(places(document))
        holder, key = chance.choice(spots)
        alike = [other[name] for other, name in spots if type(other[name]) is type(holder[key])]
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(chance.choice(chance.choice([alike, ODD_VALUES]))))
    return json.dumps(document).encode()


def with_odd_bytes(content, chance):
    data = bytearray(chance.choice([content, gzip.compress(content)]))
    start = chance.choice([chance.randrange(12), chance.randrange(len(data))])
    data[start : start + chance.randrange(4)] = chance.randbytes(chance.randrange(4))
    return bytes(data)


def use(flow, original, folder):
    for value in (flow, flow.critical_path(), original.diff(flow), flow.diff(original)):
        "".join(value._repr_mimebundle_().values()).encode()
    flow.to_html().encode()
    flow.to_pandas()
    flow.to_cytoscape(folded=True)
    saved = flow.save(folder / "again.json")
    assert bq.load(saved).why() == flow.why()
    assert flow.redact(keep_errors=False).why().status == flow.why().status


@pytest.mark.parametrize("spoil", [with_odd_values, with_odd_bytes])
@pytest.mark.parametrize("sample", KEPT, ids=lambda path: path.stem)
def test_only_a_bqflow_error_escapes(sample, spoil, tmp_path):
    original, content, path = bq.load(sample), sample.read_bytes(), tmp_path / "spoilt.json"
    outcomes = set()
    for seed in range(120):
        path.write_bytes(spoil(content, random.Random(seed)))
        try:
            flow = bq.load(path)
        except bq.BqflowError as error:
            outcomes.add("refused" if str(error).isprintable() else repr(error))
        else:
            outcomes.add("opened")
            use(flow, original, tmp_path)
    assert outcomes == {"refused", "opened"}
