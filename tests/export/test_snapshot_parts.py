"""Jobs, and the rest of a snapshot, can be stored apart and come back exactly."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

import bqflow_widget as bq
from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.export.snapshot_format import decode_snapshot, encode_head
from bqflow_widget.export.snapshot_jobs import decode_jobs, encode_jobs
from tests.export.regenerate import KEPT
from tests.support.flows import hostile, snapshot, stuck

SAMPLES = sorted(KEPT.glob("*.json"))
TEXTS = st.text(max_size=5) | st.sampled_from(["\ud83d", "a\udc00", "verbatim"])
PAYLOADS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "data": PAYLOADS,
        "result": PAYLOADS,
        "options": st.dictionaries(TEXTS, PAYLOADS, max_size=2),
        "progress": st.floats(),
        "error": TEXTS,
    },
)


@given(st.lists(FIELDS, max_size=3))
def test_any_jobs_come_back_exactly(changes):
    jobs = [replace(stuck().root, **fields) for fields in changes]
    content = encode_jobs(jobs)
    json.loads(content, parse_constant=pytest.fail)
    # As text, since NaN equals nothing and 1 equals both 1.0 and True.
    assert [repr(astuple(job)) for job in decode_jobs(content)] == [
        repr(astuple(job)) for job in jobs
    ]


@pytest.mark.parametrize("flow", [hostile(), bq.load(SAMPLES[-1])], ids=["hostile", "real"])
def test_a_snapshot_comes_back_from_its_parts(flow):
    whole = snapshot(flow)
    jobs = decode_jobs(encode_jobs(whole.jobs.values()))
    assert decode_snapshot(encode_head(whole), jobs) == whole


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_the_parts_of_every_version_open(sample):
    head = json.loads(sample.read_bytes())
    jobs = decode_jobs(json.dumps(head.pop("jobs")).encode())
    opened, expected = decode_snapshot(json.dumps(head).encode(), jobs), snapshot(bq.load(sample))
    assert encode_head(opened) == encode_head(expected)
    assert encode_jobs(jobs) == encode_jobs(expected.jobs.values())


LATE = b'[{"key":"a","id":"a","state":"delayed","due_at":"9999-12-31T23:59:59-23:00"}]'


@pytest.mark.parametrize("content", [b"", b"\xff", b"{}", b"[1]", b"[" * 9999, LATE], ids=len)
def test_a_damaged_part_is_refused(content):
    with pytest.raises(BadSnapshot):
        decode_jobs(content)
    with pytest.raises(BadSnapshot):
        decode_snapshot(content, [])
