"""Errors group by what they mean, and the verdict says where and how they came about."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bqflow_widget.flow.job import Job
from bqflow_widget.flow.verdict.error_groups import error_groups, error_text
from tests.flow.verdict.error_corpus import mistakes
from tests.support.flows import flow_of


def failed(*errors):
    return [Job(key=f"j{n}", id=f"j{n}", state="failed", error=e) for n, e in enumerate(errors)]


def test_no_errors_are_joined_and_only_plain_words_split_one():
    joined, split = mistakes()
    assert joined == []
    assert len(split) == 11
    assert all("<word>" in line or "<b62>" in line for line in split)


def test_a_group_has_one_id_whatever_else_failed():
    (alone,) = error_groups(failed("no file /a/b.pdf"))
    among, other = error_groups(failed("disk full", "no file /c/d.pdf", "no file /e/f.pdf"))
    assert alone.id == among.id != other.id
    assert (alone.message, among.message) == ("no file /a/b.pdf", "no file …")
    assert (among.example, among.keys) == ("no file /c/d.pdf", ("j1", "j2"))


def test_errors_that_differ_only_far_in_stay_apart():
    assert len(error_groups(failed("word " * 100 + "too long", "word " * 100 + "no credit"))) == 2


@pytest.mark.parametrize(
    ("stack", "text"),
    [
        (("TypeError", "    at run (job.js:7:3)"), "TypeError"),
        (("AggregateError: ", "at run (job.js:7:3)"), "AggregateError"),
        (("Traceback (most recent call last):", '  File "a.py"', "TimeoutError"), "TimeoutError"),
    ],
)
def test_an_error_with_no_message_gives_its_class(stack, text):
    assert error_text(Job(key="a", id="a", state="failed", stack=stack)) == text


@given(st.text(alphabet="{}[]\"':,\\ a1/.", max_size=60))
def test_any_broken_body_has_a_group(body):
    (group,) = error_groups(failed('{"a":' + body))
    assert group.keys == ("j0",)


def batch(failed_on, completed_on):
    workers = {f"c{n}": worker for n, worker in enumerate([*failed_on, *completed_on])}
    bad = list(workers)[: len(failed_on)]
    return flow_of(
        {"P": None} | dict.fromkeys(workers, "P"),
        states={"P": "waiting-children"} | dict.fromkeys(bad, "failed"),
        error=dict.fromkeys(bad, "boom"),
        worker=workers,
    )


@pytest.mark.parametrize(
    ("failed_on", "completed_on", "blamed"),
    [
        (["b"] * 4, ["a"] * 6, "worker 'b'"),
        (["api-v2-x", "api-v2-y"] * 3, ["api-v1-x", "api-v1-y"] * 3, "workers 'api-v2-*'"),
        (["w-1", "w-2"] * 3, ["w-1", "w-2", "w-3"] * 3, None),
        (["b"] * 2, ["a", "b"] * 10, None),
        (["b"] * 9, ["b"] * 9, None),
        (["b"], ["a"] * 50, None),
        ([None] * 9, ["a"] * 9, None),
    ],
)
def test_a_worker_is_named_only_beyond_chance(failed_on, completed_on, blamed):
    verdict = batch(failed_on, completed_on).why()
    assert verdict.headline.partition(", all on ")[2] == (f"{blamed}: boom" if blamed else "")
