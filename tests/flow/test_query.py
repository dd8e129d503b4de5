import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bqflow_widget.api.job_query import job_query
from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.job import Job

DATA = {
    "order": {"id": 1042, "total": 19.9, "zip": "01067", "version": "1.10", "ref": "1043"},
    "items": [{"sku": "A-1"}, {"sku": "B-2", "tags": ["gift", "fragile"]}],
    "user.email": "Ana@Example.com",
    "paid": True,
    "coupon": None,
    "snowflake": "1234567890123456789",
    "body": json.dumps({"to": {"name": "Jürgen"}}),
    "stock": {"WH-77": 3},
    "letter": "Maße " * 200 + "the Needle is here" + " filler" * 200,
}
JOB = Job(
    key="bull:pay:c-1042-x",
    id="c-1042-x",
    queue="pay",
    name="charge-card",
    state="failed",
    data=DATA,
    error="read ECONNRESET",
)


@pytest.mark.parametrize(
    ("text", "field", "excerpt"),
    [
        (1042, "data.order.id", "1042"),
        (' "ana@example.COM",\n', "data.user.email", "Ana@Example.com"),
        ("fragile", "data.items.1.tags.1", "fragile"),
        ("JÜRGEN", "data.body.to.name", "Jürgen"),
        ("wh-77", "data.stock", "WH-77"),
        ("econnreset", "error", "read ECONNRESET"),
        ("charge", "name", "charge-card"),
        ("42-x", "id", "c-1042-x"),
        ("bull:pay:c-1042-x", "id", "c-1042-x"),
    ],
)
def test_text_is_found_with_its_field(text, field, excerpt):
    assert job_query(text).match(JOB) == (field, excerpt)


def test_the_excerpt_of_a_long_text_shows_the_match():
    excerpt = job_query("needle").match(JOB).excerpt
    assert "the Needle is here" in excerpt
    assert len(excerpt) < 90


@pytest.mark.parametrize("text", [".*", "%", "a_1", "jurgen", "pay", '"id":'])
def test_text_is_no_pattern_and_is_not_sought_in_the_encoding(text):
    assert job_query(text).match(JOB) is None


@pytest.mark.parametrize(
    ("data", "matches"),
    [
        *[({"order.id": same}, True) for same in (1042, "1042", 1042.0, "1042.0")],
        *[({"order.id": other}, False) for other in (104, "104", "01042", None, True)],
        ({"order": {"id": 1042, "ref": 1043}}, True),
        ({"order": {"id": 1042, "ref": 1}}, False),
        ({"order.total": "19.90"}, True),
        ({"order.zip": 1067}, False),
        ({"order.version": "1.1"}, False),
        ({"snowflake": 1234567890123456789}, True),
        ({"snowflake": 1234567890123456788}, False),
        ({"items.sku": "b-2"}, True),
        ({"items.0.sku": "B-2"}, False),
        ({"items.1.tags": ["gift", "fragile"]}, True),
        ({"items.tags": ["gift", "heavy"]}, False),
        ({"user.email": "ana@example.com"}, True),
        ({"user.email": "ana"}, False),
        ({"paid": "true"}, True),
        ({"paid": 1}, False),
        ({"coupon": None}, True),
        ({"absent": None}, False),
        ({"body.to.name": "Jürgen"}, True),
    ],
)
def test_a_field_matches_what_a_person_means(data, matches):
    query = job_query(data=data)
    assert bool(query.match(JOB)) == matches
    assert not matches or query.may_match(json.dumps(DATA))


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({}, "Say what to find"),
        ({"text": "  "}, "is empty"),
        ({"error": "", "state": "failed"}, "is empty"),
        ({"text": {"id": 1}}, "name the argument"),
        ({"text": "\ud83d"}, "not valid Unicode"),
        ({"text": "x" * 9000}, "characters long"),
        ({"data": "id=1"}, "must be a dict"),
        ({"data": {}}, "nothing to look for"),
        ({"data": {"id": float("nan")}}, "finite number"),
        ({"data": {"id": list(range(200))}}, "more than 100"),
        ({"state": "stuck"}, "not a state"),
        ({"state": []}, "not a state"),
    ],
)
def test_a_mistake_is_named(asked, said):
    with pytest.raises(InvalidInput, match=said):
        job_query(**asked)


def _escaped(text):
    units = text.encode("utf-16-be").hex().upper()
    return "".join(f"\\u{units[n : n + 4]}" for n in range(0, len(units), 4))


TRICKY = 'aAsSkKiI1 /"\\<ßẞſİıΣσςéÉệﬁЖж山한글😀ǰᾳ\u212a\u0301\u0323\uf900'


@settings(max_examples=400)
@given(
    st.text(st.sampled_from(TRICKY) | st.characters(codec="utf-8"), min_size=1, max_size=6),
    st.sampled_from([str, str.upper, str.lower, str.casefold]),
    st.sampled_from(["NFC", "NFD"]),
    st.integers(0, 3),
)
def test_the_clues_never_rule_out_a_match(text, recased, form, start):
    typed = unicodedata.normalize(form, recased(text))[start:]
    for stored, wanted in [(text, typed), (typed, text)]:
        query = job_query(data={"v": wanted})
        part = type(query)(text=wanted)
        job = Job(key="", id="", state="waiting", data={"v": stored})
        encodings = [json.dumps(stored), json.dumps(stored, ensure_ascii=False), _escaped(stored)]
        for each in (query, part):
            if wanted and each.match(job):
                assert all(each.may_match(f"v {encoded}") for encoded in encodings)


@pytest.mark.parametrize("text", ["ana@example.com", "Иванов", "山田", "한글", "1042", "😀"])
def test_the_clues_rule_out_other_jobs_in_any_script(text):
    other = {"to": "bob@example.org", "names": ["Смит", "佐藤", "서울", "José"], "id": 7}
    assert not job_query(text).may_match(json.dumps(other))
    assert not job_query(text).may_match(json.dumps(other, ensure_ascii=False))
