"""A service and its readers share one SQLite file, as different users."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import bqflow_widget as bq

SERVICE, READER, GROUP = 61_001, 61_002, 61_000
# The first use is root's, since the other users may not be able to import anything.
AS_USER = """
import os, sys, tempfile
import bqflow_widget as bq

path, user, group, umask, keep = sys.argv[1], *map(int, sys.argv[2:])
with tempfile.TemporaryDirectory() as folder:
    bq.history(folder + "/first.db", keep=1).flows()
if os.geteuid() == 0:
    os.setgroups([group])
    os.setgid(user)
    os.setuid(user)
os.umask(umask)
history = bq.history(path, keep=keep or None)
history.flows()
print(history.keep.seconds)
"""


def run_as(user, path, *, umask, keep=0):
    arguments = map(str, (path, user, GROUP, umask, keep))
    done = subprocess.run(
        [sys.executable, "-c", AS_USER, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.fixture
def path():
    """In a folder such as the manual's service gets. Only root can make it another user's."""
    with tempfile.TemporaryDirectory() as name:
        if os.geteuid() == 0:
            os.chown(name, SERVICE, GROUP)
        Path(name).chmod(0o2770)
        yield Path(name, "flows.db")


@pytest.mark.parametrize(("umask", "mode"), [(0o007, 0o660), (0o022, 0o644), (0o077, 0o600)])
def test_the_file_has_the_mode_that_the_umask_allows(path, umask, mode):
    before = os.umask(umask)
    try:
        bq.history(path, keep=60)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_reader_in_the_group_leaves_nothing_behind(path):
    run_as(SERVICE, path, umask=0o007, keep=60)
    assert run_as(READER, path, umask=0o022) == 60
    assert list(path.parent.iterdir()) == [path]


def test_the_service_goes_on_after_a_reader_that_may_not_write(path):
    run_as(SERVICE, path, umask=0o007, keep=60)
    path.chmod(0o440)
    assert run_as(READER, path, umask=0o022) == 60
    assert len(list(path.parent.iterdir())) == 3
    path.chmod(0o640)  # As the first release made it.
    assert run_as(SERVICE, path, umask=0o007, keep=120) == 120
    assert list(path.parent.iterdir()) == [path]
