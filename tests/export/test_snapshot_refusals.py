import gzip
import json
import subprocess
import sys

import pytest

import bqflow_widget as bq
from bqflow_widget.export.snapshot_file import MAX_BYTES, MAX_VALUES
from bqflow_widget.export.snapshot_format import MAX_JOBS
from tests.support.flows import stuck

HEAD = b'{"format":"bqflow-snapshot","version":1,"jobs":'


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(bq.InvalidInput) as caught:
        bq.load(path)
    message = str(caught.value)
    assert path.name in message
    assert message.isprintable()
    return message


@pytest.fixture
def path(tmp_path):
    payload = {"text": "é😀\n", "number": -1.5e-7, "flags": [True, False, None], "inner": {}}
    return stuck(data={"a": payload}).save(tmp_path / "flow.json")


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda text: text.strip().encode(), id="as-saved"),
        pytest.param(lambda text: gzip.compress(text.encode()), id="gzip"),
        pytest.param(
            lambda text: json.dumps(json.loads(text), ensure_ascii=False, indent=1).encode(),
            id="indented",
        ),
    ],
)
def test_a_file_cut_at_any_byte_is_called_cut(path, form):
    whole = form(path.read_text())
    for size in range(2, len(whole)):
        assert "cut short" in refusal(path, whole[:size]), size


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"id,state\n1,failed\n", "it is not JSON"),
        (b"<!doctype html><title>Sign in</title>", "it is not JSON"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not Unicode text"),
        ('{"name": "Zürich"}'.encode("cp1252"), "save it as UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "git lfs pull"),
        (b'{"cells": [], "nbformat": 4}', 'has no "format": "bqflow-snapshot"'),
        (b"[1, 2]", 'has no "format"'),
        (b'{"format": "bqflow-snapshot",\n<<<<<<< HEAD\n"version": 1}', "line 2, column 1"),
        (b"{}\n{}", "line 2, column 1"),
        (b"\x1f\x8b\x08\x00" + b"not deflate" * 5, "gzip data is damaged"),
        pytest.param(HEAD + b"[" * 200_000, "nested more than 500", id="deep"),
        pytest.param(HEAD + b"9" * 100_000 + b"}", "too many digits", id="long-number"),
        pytest.param(HEAD + b"[" + b"0," * MAX_JOBS + b"0]}", "limit is 1,000,000", id="jobs"),
    ],
)
def test_a_foreign_or_broken_file_is_refused_with_its_cause(path, content, cause):
    assert cause in refusal(path, content)


def test_a_file_that_is_not_there_is_named(tmp_path):
    with pytest.raises(bq.InvalidInput, match=r"gone\.json.*no such file"):
        bq.load(tmp_path / "gone.json")


NOTE = {"code": "cap", "severity": "info", "message": "", "keys": ["x"]}
DEEP = "[" * 501 + "]" * 501


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: d.update(version=99, jobs="new"), "a newer bqflow saved it in format 99"),
        (lambda d: d.update(version=1, source=[]), "not those of format 1"),
        (lambda d: d.pop("version"), '"version" is not a number'),
        (lambda d: d.update(version=True), '"version" is not a number'),
        (lambda d: d.pop("captured_at"), "captured_at: Field required"),
        (lambda d: d.update(jobs={}), '"jobs" is not a list'),
        (lambda d: d.update(jobs=[]), '"root" names the job P'),
        (lambda d: d.update(start="x"), '"start" names the job x'),
        (lambda d: d.update(logs={"x": []}), '"logs" names the job x'),
        (lambda d: d.update(facts={"jobs": {"x": {}}}), '"facts" names the job x'),
        (lambda d: d.update(notes=[NOTE]), '"notes" names the job x'),
        (lambda d: d["jobs"].pop(2), "a link names the job b"),
        (lambda d: d["jobs"][0].update(parent="x"), "a parent link names the job x"),
        (lambda d: d["jobs"].append(d["jobs"][1]), "holds the job a twice"),
        (lambda d: d["jobs"][1].update(state="\x1b[2J"), "jobs.1.state: "),
        (
            lambda d: d["jobs"][1].update(colour="red"),
            "jobs.1: Object contains unknown field `colour`",
        ),
        (lambda d: d["jobs"][1].update(created_at="2026-03-01 11:00"), "jobs.1.created_at: "),
        (lambda d: d["jobs"][1].update(created_at="2026-03-01T11:00:00"), "timezone"),
        (
            lambda d: d["jobs"][1].update(timeline=[["x", "0001-01-01T00:00:00+23:00"]]),
            "1.timeline",
        ),
        (lambda d: d["logs"]["a"][0].update(at="0001-01-01T00:00:00+23:00"), "logs.a.0.at: "),
        (lambda d: d.update(capped_at=0), "capped_at: "),
        (lambda d: d.update(colour="red"), "colour: "),
        (lambda d: d["jobs"][1].update(due_at="9999-12-31T23:59:59-23:00"), "jobs.1.due_at: "),
        (lambda d: d.update(captured_at="9999-12-31T23:59:59Z"), "captured_at: Input"),
        (
            lambda d: d["source"].update(rules={"blocked_lifetime": "P999999999D"}),
            "lifetime: Input",
        ),
        (lambda d: d["jobs"][1].update(verbatim={"data": "{"}), "jobs.1.verbatim"),
        (lambda d: d["jobs"][1].update(data=json.loads(DEEP)), "payload of a is nested more"),
        (lambda d: d["jobs"][1].update(verbatim={"data": DEEP}), "payload of a is nested more"),
    ],
)
def test_an_edited_snapshot_is_refused_with_the_place(path, edit, cause):
    document = json.loads(path.read_text())
    edit(document)
    assert cause in refusal(path, json.dumps(document).encode())


@pytest.mark.slow
def test_files_past_the_limits_are_refused_within_a_memory_cap(tmp_path):
    def packed(name, piece, size):
        megabyte = gzip.compress(piece * (2**20 // len(piece)))
        (tmp_path / name).write_bytes(gzip.compress(HEAD + b"[") + megabyte * (size // 2**20))

    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    packed("bomb", b" ", 8 * MAX_BYTES)
    packed("swarm", b"[],", 2 * MAX_VALUES)
    packed("allowed-but-too-much", b"[],", MAX_VALUES)
    script = """if True:
        import resource, sys, psutil, bqflow_widget as bq
        load = bq.load
        cap = psutil.Process().memory_info().vms + 200 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for path in sys.argv[1:]:
            try:
                load(path)
            except bq.InvalidInput as error:
                print(error)
    """
    causes = {
        "huge": "over the limit of 512 MiB",
        "bomb": "over the limit of 512 MiB",
        "swarm": "over the limit of 30,000,000 JSON values",
        "allowed-but-too-much": "not enough memory",
    }
    command = [sys.executable, "-c", script, *causes]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for message, cause in zip(run.stdout.splitlines(), causes.values(), strict=True):
        assert cause in message
