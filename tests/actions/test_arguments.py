"""Bad arguments fail before the broker is asked: the job here is on a port that refuses."""

from collections import OrderedDict
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bqflow_widget as bq


@pytest.fixture(scope="module")
def job(dead_port):
    with bq.connect(f"127.0.0.1:{dead_port}", tcp=dead_port, token="", writable=True) as broker:
        yield broker.job(bq.Job(key="a", id="a", state="active"))


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"in": value}
    return value


def cyclic():
    value = {"list": []}
    value["list"].append(value)
    return value


def doubling():
    value = [0]
    for _ in range(28):
        value = [value, value]
    return {"tree": value}


BAD_PROGRESS = {
    "below": (-0.1, "from 0 to 100"),
    "above": (100.5, "from 0 to 100"),
    "nan": (float("nan"), "from 0 to 100"),
    "bool": (True, "got true"),
    "text": ("50", "got the text"),
    "list": ([1], "got a list"),
    "cycle": (cyclic(), "contains itself"),
    "subclass": ({"a": OrderedDict()}, r"progress\.a: .*OrderedDict"),
    "proto": ({"a": [{"__proto__": 1}]}, r"progress\.a\[0\]\.__proto__"),
    "constructor": ({"constructor": 1}, "unsafe"),
    "prototype": ({"prototype": 1}, "unsafe"),
    "infinite": ({"a": float("inf")}, "JSON has no inf"),
    "date": ({"at": datetime.now(UTC)}, "not JSON"),
    "number key": ({1: 2}, "keys that are text"),
    "surrogate": ({"a": "\ud800"}, "surrogate"),
    "deep": (nested(33), "more than 32"),
    "many": ({"a": [0] * 9_999}, "10,000 values"),
    "doubling": (doubling(), "10,000 values"),
    "bytes": ({"t": "é" * 32_764 + "x"}, "65,537 bytes"),
}


@pytest.mark.parametrize("name", BAD_PROGRESS)
def test_bad_progress(job, name):
    progress, words = BAD_PROGRESS[name]
    with pytest.raises(bq.InvalidInput, match=words):
        job.update_progress(progress)


@pytest.mark.parametrize("progress", [0, 100, nested(32), {"a": [0] * 9_998}, {"t": "é" * 32_764}])
def test_progress_at_a_limit_gets_as_far_as_the_broker(job, progress):
    with pytest.raises(bq.BrokerUnavailable):
        job.update_progress(progress)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda job: job.update_progress({"a": 1}, "half"), "message: cannot go with"),
        (lambda job: job.update_progress(1, "é" * 32_769), "65,538 bytes"),
        (lambda job: job.update_progress(1, 5), "message: expected text"),
        (lambda job: job.update_data({"__mine": 1}, confirm=True), r"data\.__mine"),
        (lambda job: job.update_data({"t": "x" * 11 * 2**20}, confirm=True), "10 MiB"),
        (lambda job: job.change_delay(-5), "delay: expected milliseconds"),
        (lambda job: job.change_delay(timedelta(days=366)), "365 days"),
        (lambda job: job.change_priority("x"), "priority: expected a whole number"),
        (lambda job: job.change_priority(1_000_001), "1,000,000"),
        (lambda job: job.change_priority(1, lifo="yes"), "lifo"),
        (lambda job: job.log(""), "empty"),
        (lambda job: job.log("x" * 65_537), "65,536"),
        (lambda job: job.log("x", "warning"), "did you mean warn"),
        (lambda job: job.clear_logs(-1), "keep"),
        (lambda job: job.wait_until_finished(3601), "timeout"),
        (lambda job: job.wait_until_finished(None), "timeout"),
        (lambda job: job.preview("removeChildDependency"), "mean remove_child_dependency"),
        (lambda job: job.preview("change_delay"), "change_delay takes delay"),
        (lambda job: job.preview("retry", force=True), "takes no arguments"),
    ],
)
def test_other_bad_arguments(job, call, words):
    with pytest.raises(bq.InvalidInput, match=words):
        call(job)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)
METHODS = ["update_data", "update_progress", "change_delay", "change_priority", "log", "clear_logs"]


@settings(max_examples=200)
@given(method=st.sampled_from([*METHODS, "preview", "wait_until_finished"]), value=anything)
def test_only_our_errors_escape(job, method, value):
    with pytest.raises((bq.InvalidInput, bq.BrokerUnavailable)):
        getattr(job, method)(value)
