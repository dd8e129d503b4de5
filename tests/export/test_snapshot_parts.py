"""Jobs can be stored apart from their snapshot, and come back exactly."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.export.snapshot_jobs import decode_jobs, encode_jobs
from tests.support.flows import stuck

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


LATE = b'[{"key":"a","id":"a","state":"delayed","due_at":"9999-12-31T23:59:59-23:00"}]'


@pytest.mark.parametrize("content", [b"", b"\xff", b"{}", b"[1]", b"[" * 9999, LATE], ids=len)
def test_a_damaged_part_is_refused(content):
    with pytest.raises(BadSnapshot):
        decode_jobs(content)
