"""The same commands on BullMQ."""

import json
from pathlib import Path

import pytest

from bqflow_widget.demo.bullmq import bullmq_demo, redis_server


@pytest.fixture(scope="module")
def url():
    with bullmq_demo() as demo:
        yield demo.url


@pytest.mark.parametrize(
    "job", [["bull:payments:charge-1043"], ["label-1043"], ["label-1043", "--queue=shipping"]]
)
def test_why_takes_a_key_or_an_id(bqflow, url, job):
    result = bqflow("why", url, *job, "--json")
    assert result.exit_code == 4
    assert json.loads(result.stdout)["blockers"][0]["keys"] == ["bull:payments:charge-1043"]


def test_a_listed_root_can_be_saved_reported_and_compared(bqflow, url):
    listed = json.loads(bqflow("flows", url, "--name=etl-tuesday", "--json").stdout)
    (flow,) = listed["flows"]
    bqflow("save", url, flow["root"], "-o", "tuesday.json")
    bqflow("report", "tuesday.json", "-o", "tuesday.html")
    assert "does not exist in table refunds" in Path("tuesday.html").read_text()
    assert "Began to fail" in bqflow("diff", url, "etl-monday", "tuesday.json").stdout


def test_a_wrong_prefix_names_the_right_one(bqflow, url):
    result = bqflow("why", url, "order-1043", "--prefix=app")
    assert result.exit_code == 2
    assert 'connect with --prefix "bull"' in result.stderr


def test_no_time_left_is_listed_where_nothing_expires(bqflow, url):
    assert bqflow("flows", url, "--name=video").stdout.split()[:4] == [
        "Root",
        "Name",
        "Age",
        "Jobs",
    ]


def test_a_password_is_in_no_message(bqflow):
    with redis_server("--requirepass", "right") as server:
        url = server.url.replace("//", "//:wrong-secret@")
        for words in (["why", url, "job"], ["why", url], ["why", "job", url], ["flows", url]):
            result = bqflow(*words, "--json")
            assert result.exit_code == 2
            assert "secret" not in result.output
