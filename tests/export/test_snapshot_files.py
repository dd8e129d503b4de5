import gzip
import json
import math
import os
import stat
import subprocess
import sys
import tracemalloc

import pytest

import bqflow_widget as bq
from bqflow_widget.export.snapshot_format import MAX_NESTING, VERSION
from tests.support.bunqueue import driven_bunqueue, node
from tests.support.flows import flow_of, hostile, snapshot, stuck


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.slow
def test_a_saved_flow_tells_the_same_story_after_its_broker_is_gone(tmp_path):
    with driven_bunqueue(token="s3cret-token") as driver:
        children = [node("a", queue="a", data={"shop": 7}), node("b"), node("c", queue="idle")]
        driver.push(node("P", *children))
        driver.send("AddLog", id="a", message="connecting")
        driver.fail("a", "ECONNRESET")
        driver.complete(result={"rows": 3})
        with bq.connect(driver.url, token="s3cret-token") as broker:
            live = broker.flow("b")
    path = live.save(tmp_path / "incident.json")

    loaded = bq.load(path)
    assert snapshot(loaded) == snapshot(live)
    assert loaded.why() == live.why()
    assert loaded.critical_path() == live.critical_path()
    assert [blocker.cause for blocker in loaded.why().blockers] == ["failed", "no-worker"]
    assert (loaded.jobs["a"].data, loaded.jobs["b"].result) == ({"shop": 7}, {"rows": 3})
    assert [line.message for line in loaded.logs["a"]] == ["connecting"]
    assert b"s3cret" not in path.read_bytes()


def test_a_capped_flow_is_still_incomplete_from_its_file(latest_bunqueue, tmp_path):
    latest_bunqueue.push(node("P", *[node(f"c{n}") for n in range(9)]))
    with bq.connect(latest_bunqueue.url) as broker:
        capped = broker.flow("c1", max_jobs=4)
    loaded = bq.load(capped.save(tmp_path / "capped.json"))
    assert not loaded.complete
    assert loaded.findings == capped.findings
    assert snapshot(loaded).capped_at == 4


@pytest.mark.parametrize(("name", "packed"), [("a.json", 0), ("a.json.gz", 1), ("A.GZ", 1)])
def test_the_ending_chooses_gzip(tmp_path, name, packed):
    content = stuck().save(tmp_path / name).read_bytes()
    assert json.loads(gzip.decompress(content) if packed else content)["version"] == VERSION
    assert snapshot(bq.load(str(tmp_path / name))) == snapshot(stuck())


def test_saving_again_gives_the_same_bytes(tmp_path):
    first = stuck().save(tmp_path / "first.json.gz")
    assert bq.load(first).save(tmp_path / "second.json.gz").read_bytes() == first.read_bytes()


def rewritten(text, **style):
    return json.dumps(json.loads(text), ensure_ascii=False, **style)


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(lambda text: rewritten(text).encode("utf-8-sig"), id="bom"),
        pytest.param(lambda text: rewritten(text).encode("utf-16"), id="powershell"),
        pytest.param(lambda text: rewritten(text, indent="\t").encode(), id="indented"),
        pytest.param(lambda text: rewritten(text, sort_keys=True).encode(), id="sorted"),
        pytest.param(lambda text: f"\n\n{text}\n \n".encode(), id="blank-lines"),
        pytest.param(lambda text: gzip.compress(text.encode()), id="gzip-under-a-plain-name"),
        pytest.param(
            lambda text: text.replace("T12:00:00Z", "T14:00:00+02:00").encode(), id="local-time"
        ),
    ],
)
def test_a_file_as_people_save_it_again_loads_the_same(tmp_path, resave):
    path = stuck().save(tmp_path / "flow.json")
    content = resave(path.read_text())
    assert content != path.read_bytes()
    path.write_bytes(content)
    assert snapshot(bq.load(path)) == snapshot(stuck())
    assert bq.load(path).to_svg() == stuck().to_svg()


def test_a_download_that_was_unpacked_but_not_renamed_loads(tmp_path):
    path = stuck().save(tmp_path / "flow.json").rename(tmp_path / "flow.json.gz")
    assert bq.load(path).why().status == "stuck"


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "payload",
    [
        {"ratio": math.nan, "limits": [math.inf, -math.inf], "text": "NaN"},
        {"id": 2**64 + 1, "googol": 10**100, "tiny": 5e-324, "zero": -0.0, "whole": 1.0},
        {"cut emoji": "\ud83d", "\udc00": "\x00 😀 \u2028"},
        {"verbatim": {"data": "NaN"}, "format": None},
        *[0, False, "", [], {}],
        pytest.param(nested(MAX_NESTING), id="deep"),
    ],
)
def test_awkward_payloads_survive_in_strict_json(tmp_path, payload):
    flow = stuck(data={"a": payload}, result={"b": payload}, has_result={"b": True})
    path = flow.save(tmp_path / "flow.json")
    json.loads(path.read_text("ascii"), parse_constant=refuse)
    jobs = bq.load(path).jobs
    assert repr(jobs["a"].data) == repr(jobs["b"].result) == repr(payload)


def test_hostile_text_survives_in_every_field(tmp_path):
    assert snapshot(bq.load(hostile().save(tmp_path / "flow.json"))) == snapshot(hostile())


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        pytest.param(nested(MAX_NESTING + 1), "nested more than 500", id="deep"),
        pytest.param(10**5000, "a value that JSON cannot", id="long"),
    ],
)
def test_what_could_not_be_opened_is_not_saved(tmp_path, payload, cause):
    path = stuck().save(tmp_path / "flow.json")
    flow = stuck(data={"a": payload})
    with pytest.raises(bq.InvalidInput, match=f"{cause}.*redact"):
        flow.save(path)
    assert snapshot(bq.load(path)) == snapshot(stuck())
    assert bq.load(flow.redact().save(path)).why().status == "stuck"


@pytest.mark.slow
def test_a_save_that_runs_out_of_room_leaves_the_old_file_whole(tmp_path):
    path = stuck().save(tmp_path / "flow.json")
    old = path.read_bytes()
    script = f"""if True:
        import resource
        from tests.support.flows import stuck
        flow = stuck(data={{"a": "x" * 100_000}})
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        flow.save({str(path)!r})
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InvalidInput: Could not write" in run.stderr
    assert "file too large" in run.stderr
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["flow.json", "flow.json.gz"])
def test_a_save_holds_one_job_in_memory_at_a_time(tmp_path, name):
    parents = {"P": None} | {f"c{n}": "P" for n in range(200)}
    flow = flow_of(parents, data=dict.fromkeys(parents, "x" * 100_000))
    tracemalloc.start()
    try:
        flow.save(tmp_path / name)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 * 100_000


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_VALUES"])
def test_a_save_that_passes_a_limit_midway_leaves_the_old_file(tmp_path, monkeypatch, limit):
    path = stuck().save(tmp_path / "flow.json")
    old = path.read_bytes()
    monkeypatch.setattr(f"bqflow_widget.export.snapshot_file.{limit}", 2000)
    with pytest.raises(bq.InvalidInput, match="over the limit"):
        stuck(data={"b": [0] * 2000}).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def test_an_interrupted_save_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    path = tmp_path / "flow.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        stuck().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_save_keeps_a_link_and_a_private_mode(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    stuck().save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert bq.load(real).root.key == "P"


def test_a_save_makes_its_folders_and_knows_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert stuck().save("~/incidents/flow.json") == tmp_path / "incidents" / "flow.json"
    assert bq.load("~/incidents/flow.json").root.key == "P"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "a folder"), ("pipe", "a device"), ("nul\0", "embedded null"), ("x" * 300, "too long")],
)
def test_a_path_that_is_no_file_is_refused_both_ways(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    for use in (stuck().save, bq.load):
        with pytest.raises(bq.InvalidInput, match=cause):
            use(tmp_path / name)


@pytest.mark.parametrize("path", [None, 3, b"flow.json"])
def test_what_is_no_path_is_refused(path):
    for use in (stuck().save, bq.load):
        with pytest.raises(bq.InvalidInput, match="is not a file path"):
            use(path)
