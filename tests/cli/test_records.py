"""`bqflow save`, `report` and `diff`."""

import json
from pathlib import Path

import pytest

import bqflow_widget as bq
from bqflow_widget.demo.workspace import shipped_notebooks
from tests.support.bunqueue import node

ORDER = shipped_notebooks() / "recorded/order-1043.json"


@pytest.fixture
def nights(demo, tmp_path):
    """The snapshots of two runs of one pipeline."""
    with bq.connect(demo.url) as broker:
        return [broker.flow(f"etl-{day}").save(tmp_path / day) for day in ("monday", "tuesday")]


@pytest.fixture
def broker(latest_bunqueue):
    latest_bunqueue.push(node("P", node("A", data={"card": "4242"})))
    latest_bunqueue.fail()
    return latest_bunqueue


@pytest.mark.parametrize("name", ["flow.json", "flow.json.gz", "no-ending"])
def test_a_saved_flow_answers_with_the_broker_gone(bqflow, broker, name):
    assert bqflow("save", broker.url, "A", "-o", name).exit_code == 0
    broker.server.process.kill()
    result = bqflow("why", name)
    assert result.exit_code == 4
    assert "boom" in result.stdout
    assert bq.load(name).jobs["A"].data == {"card": "4242"}


def test_the_default_name_is_safe_and_tells_the_time(bqflow, latest_bunqueue, tmp_path):
    latest_bunqueue.push(node("../up", node("A")))
    result = bqflow("save", latest_bunqueue.url, "A", "--tcp", latest_bunqueue.tcp, "--json")
    (path,) = tmp_path.glob("up-20*T*Z.json")
    about = {"status": "stuck", "root": "../up", "jobs": 2, "complete": True}
    assert json.loads(result.stdout) == {"path": path.name, **about}


@pytest.mark.parametrize(
    ("command", "options", "remaining"),
    [
        ("save", [], {"nothing was charged", "EUR", "gateway timed out"}),
        ("save", ["--redact"], {"gateway timed out"}),
        ("save", ["--keep=currency"], {"EUR", "gateway timed out"}),
        ("save", ["--drop-errors"], set()),
        ("report", [], {"nothing was charged", "gateway timed out"}),
        ("report", ["--redact"], {"gateway timed out"}),
        ("report", ["--drop-errors"], set()),
    ],
)
def test_redaction_leaves_only_what_was_asked_for(bqflow, command, options, remaining):
    result = bqflow(command, ORDER, "-o", "out", *options)
    text = Path("out").read_text()
    secrets = {"nothing was charged", "EUR", "gateway timed out"}
    assert {secret for secret in secrets if secret in text} == remaining
    assert ("What remains" in result.stdout) == bool(options)


def test_a_report_is_one_page_with_the_verdict(bqflow, broker, tmp_path):
    assert bqflow("report", broker.url, "P").exit_code == 0
    (page,) = tmp_path.glob("P-*.html")
    assert "boom" in page.read_text()


@pytest.mark.parametrize("words", ["report a.json -o ./a.json", "diff a.json a.json --svg a.json"])
def test_a_snapshot_is_never_replaced_by_its_picture(bqflow, words):
    Path("a.json").write_bytes(ORDER.read_bytes())
    assert bqflow(*words.split()).exit_code == 2
    assert Path("a.json").read_bytes() == ORDER.read_bytes()


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff\x00", b'{"format": "bqflow'])
def test_a_file_that_is_no_snapshot_is_named(bqflow, content):
    Path("bad.json").write_bytes(content)
    result = bqflow("why", "bad.json")
    assert result.exit_code == 2
    assert "bad.json" in result.stderr


def test_flows_lists_snapshots(bqflow, nights):
    data = json.loads(bqflow("flows", *nights, "--json").stdout)
    assert [(flow["root"], flow["status"]) for flow in data["flows"]] == [
        ("etl-tuesday", "stuck"),
        ("etl-monday", "done"),
    ]
    assert 3000 < data["flows"][0]["time_left"] < 3600


def test_diff_of_two_runs(bqflow, nights):
    result = bqflow("diff", *nights, "--svg", "changes.svg")
    assert result.exit_code == 0
    assert "Began to fail: extract-refunds" in result.stdout
    assert "extract-refunds" in Path("changes.svg").read_text()
    assert bqflow("diff", *nights, "--exit-code").exit_code == 7
    assert bqflow("diff", nights[0], nights[0], "--exit-code").exit_code == 0


def test_diff_against_the_broker_in_each_form(bqflow, broker):
    bqflow("save", broker.url, "P", "-o", "before.json")
    broker.send("MoveToWait", id="A")
    broker.complete()
    broker.complete()
    bare = broker.url.removeprefix("http://")
    for words, variables in [
        ([broker.url, "before.json"], {}),
        (["before.json", broker.url], {}),
        (["before.json", broker.url, "A"], {}),
        ([bare, "before.json", "P"], {}),
        (["before.json"], {"BQFLOW_URL": broker.url}),
    ]:
        data = json.loads(bqflow("diff", *words, "--json", **variables).stdout)
        assert (data["status_before"], data["status_after"]) == ("stuck", "done")
