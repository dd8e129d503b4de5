"""An investigation's file survives kills, full disks, read-only folders and other kernels."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import bqflow_widget as bq
from bqflow_widget.errors import InvestigationError
from bqflow_widget.investigations.codec import Body
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.investigations.file import InvestigationFile
from tests.investigations.files import READ, SOURCE, answers, keep, unpacked
from tests.investigations.regenerate import SAMPLE, notebook
from tests.support.bullmq import node
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401

ROOT = Path(__file__).parents[2]
NOBODY = 65534

# A limit on file size is a full disk. With SIGXFSZ at its default, it is a kill in mid-write.
UNTIL_FULL = """
import os, random, resource, signal, sys
from pathlib import Path
from bqflow_widget.errors import InvestigationError
from tests.investigations.files import keep

folder, action = Path(sys.argv[1]), getattr(signal, sys.argv[2])
for limit in [0, 2000, 9000, *range(25_000, 100_000, 9000), 1_500_000]:
    if not (child := os.fork()):
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        size = 3_000_000 if limit > 10**6 else 7000  # The larger outgrows SQLite's cache.
        try:
            for number in range(99):
                keep(folder / str(limit), (number, random.randbytes(size)))
                print(limit, flush=True)
        except InvestigationError as error:
            os._exit(0 if "full" in str(error) else 1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == (0 if action == signal.SIG_IGN else -signal.SIGXFSZ), (limit, status)
"""
KERNEL = """
import sys
import bqflow_widget as bq

url, path, own = sys.argv[1:]
broker = bq.connect(url, writable=True, investigation=path)
job = broker.job("bull:q:A")
print("ready", flush=True)
input()
for number in range(15):
    try:
        job.log(f"line {number}")
    except bq.OutcomeUnknown:  # The other kernel is sending it.
        pass
    broker.find(f"{own} {number}")
"""


@pytest.fixture
def folder():
    """Unlike `tmp_path`, it is within another user's reach."""
    with TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def read_only(folder):
    """Modes do not hold root back, so root becomes another user."""
    paths, user = [folder, *folder.iterdir()], os.geteuid()
    for path in paths:
        path.chmod(0o555)
    os.seteuid(user or NOBODY)
    try:
        with pytest.raises(PermissionError):
            (folder / "new").touch()
        yield
    finally:
        os.seteuid(user)
        for path in paths:
            path.chmod(0o700)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("was_empty", [False, True])
def test_only_its_owner_can_read_it(tmp_path, was_empty):
    path, mask = tmp_path / "case.bqflow", os.umask(0)
    try:
        if was_empty:
            path.touch()
        assert bq.investigation(path).entries == ()
        assert path.exists() == was_empty
        keep(path, 1)
    finally:
        os.umask(mask)
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"], ids=["kill", "full disk"])
def test_only_the_entry_under_way_is_lost(folder, action):
    command = [sys.executable, "-c", UNTIL_FULL, folder, action]
    stored = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    paths, before = [path for path in folder.iterdir() if path.name.isdigit()], contents(folder)
    expected = {path: list(range(stored.stdout.split().count(path.name))) for path in paths}
    assert max(map(len, expected.values())) > 5
    assert action == "SIG_IGN" or any(name.endswith("-journal") for name in before)

    with read_only(folder):
        assert {path: [number for number, _ in answers(path)] for path in paths} == expected
    assert contents(folder) == before
    for path, numbers in expected.items():
        assert [number for number, _ in answers(keep(path, ("next", b"")))] == [*numbers, "next"]


def test_it_plays_back_from_a_read_only_folder(folder):
    path = shutil.copy(SAMPLE, folder)
    expected = notebook(bq.connect(investigation=path, writable=True))
    with read_only(folder):
        seen = notebook(bq.connect(investigation=path, writable=True))
    assert seen["after"].jobs == expected["after"].jobs


def test_a_read_only_file_costs_no_answer_and_lets_no_write_through(bull6, folder, capsys):
    bull6.add(node("A"))
    broker = bull6.connect(writable=True, investigation=folder / "case.bqflow")
    job = broker.job("bull:q:A")
    broker.flow(job.key)
    with read_only(folder):
        assert job.get_logs() == ()
        with pytest.raises(InvestigationError, match=r"read-only.*not sent"):
            job.log("once")
    assert "not kept" in capsys.readouterr().err
    assert bull6.connect().job(job.key).get_logs() == ()


def test_two_kernels_keep_every_entry_and_send_each_write_once(bull6, tmp_path):
    bull6.add(node("A"))
    path, pipes = tmp_path / "case.bqflow", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", KERNEL, bull6.url, path]
    with (
        subprocess.Popen([*command, "left"], cwd=ROOT, bufsize=0, **pipes) as left,
        subprocess.Popen([*command, "right"], cwd=ROOT, bufsize=0, **pipes) as right,
    ):
        assert [left.stdout.readline(), right.stdout.readline()] == [b"ready\n"] * 2
        left.stdin.write(b"\n"), right.stdin.write(b"\n")
        assert [left.wait(), right.wait()] == [0, 0]
    lines = [line.message for line in bull6.connect().job("bull:q:A").get_logs()]
    assert sorted(lines) == sorted(f"line {number}" for number in range(15))
    names = [entry.name for entry in bq.investigation(path).entries]
    assert (names.count("job.log"), names.count("find")) == (15, 30)
    assert len(answers(path)) == len(names)


def test_a_call_reads_no_entry_again_but_for_a_write_that_has_ended(tmp_path, monkeypatch):
    path = tmp_path / "case.bqflow"
    other = InvestigationFile(path)
    with other.writing(SOURCE):
        finished, dropped, _killed = (other.store(READ, None) for _ in range(3))
        for _ in range(2000):
            other.store(READ, Body(b"1"))
    file, parsed, parse = InvestigationFile(path), [], Entry.model_validate
    monkeypatch.setattr(Entry, "model_validate", lambda given: parsed.append(1) or parse(given))
    with other.writing(SOURCE):
        other.store(finished.model_copy(update={"outcome": "done"}), Body(b"2"))
        other.drop(dropped)
    for _ in range(3):
        file.load()
    assert len(parsed) == 1
    assert list(file.entries.items()) == list(other.entries.items())


def test_the_jobs_of_a_flow_that_is_read_many_times_are_stored_once(site, tmp_path):  # noqa: F811
    children = [site.node(f"c{n}", data={"n": os.urandom(9).hex()}) for n in range(600)]
    site.add(site.node("P", *children))
    path = tmp_path / "case.bqflow"
    broker = site.connect(investigation=path)
    flow = broker.flow(site.key("P"))
    for _ in range(5):
        broker.refresh(flow)
    assert len(broker.investigation.entries) == 6
    held = unpacked(path)
    assert {held.count(job.data["n"].encode()) for job in list(flow.jobs.values())[1::20]} == {1}


@pytest.mark.parametrize(
    "pasted",
    [
        "{name}",
        " {name}\r\n",
        '"{home}/{name}"',
        "'~/{name}'",
        "\ufeff“./{name}”",
        "link",
        "a/../{name}",
    ],
)
def test_a_path_as_people_paste_it(tmp_path, monkeypatch, pasted):
    name = "störung #7 ?mode=ro 100%25.bqflow"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(name)
    case = bq.investigation(pasted.format(name=name, home=tmp_path))
    monkeypatch.chdir("/")
    keep(case.path, "answer")
    assert answers(tmp_path / name) == ["answer"]
    assert len(case.entries) == 1


@pytest.mark.parametrize(
    "given", ["", ".", "a\0b", "x" * 300, "pipe", "file/case", 7, "\ud800"], ids=ascii
)
def test_a_path_that_cannot_be_used(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    Path("file").touch()
    with pytest.raises(bq.InvalidInput):
        bq.investigation(given)
