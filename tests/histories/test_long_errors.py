"""A history stores only so much of an error."""

import base64
import random
from pathlib import Path

import pytest

from bqflow_widget.flow.job import Job, Transition
from bqflow_widget.flow.stacks import PYTHON_START, thrown
from bqflow_widget.flow.verdict.error_groups import error_pattern
from bqflow_widget.histories.long_errors import _shortened


def noise(seed, length=100_000):
    return base64.b32encode(random.Random(seed).randbytes(length * 5 // 8)).decode()


def test_long_errors_take_little_room_and_keep_their_group(app, history):
    errors = {f"charge-{n}": f"Bad gateway: {noise(n)}" for n in range(10)}
    empty = Path(history.location).stat().st_size
    app.add(*map(app.order, range(10)))
    app.drain("pay", errors)
    history.capture(app.broker)
    assert Path(history.location).stat().st_size - empty < 10 * 25_000
    kept, live = (each.flow("order-3").why().blockers[0].error for each in (history, app.broker))
    assert kept.id == live.id
    assert not history.capture(app.broker)


@pytest.mark.parametrize(
    "error",
    [
        "declined",
        noise(1),
        "outer" + "\n    at frame (file.js:1:1)" * 500 + "\ncaused by: timeout",
        "Invalid query:" + " " * 5000 + "unknown column",
    ],
    ids=["short", "long", "frames", "indented"],
)
def test_a_cut_error_stays_in_its_group_and_is_cut_once(error):
    attempts = 25
    job = Job(
        key="a",
        id="a",
        state="failed",
        error=error,
        stack=(PYTHON_START, *['  File "a.py", line 1'] * 900, f"ValueError: {error}"),
        earlier_stacks=((f"Error: {error}", "    at run (a.js:1:1)"),) * attempts,
        timeline=(Transition("failed", None, error=error),) * attempts,
    )
    short = _shortened(job)
    assert len(repr(short)) < 35_000
    assert error_pattern(short) == error_pattern(job)
    assert thrown(short.stack).startswith(f"ValueError: {error[:5]}")
    assert [stack[-1] for stack in short.earlier_stacks] == ["    at run (a.js:1:1)"] * attempts
    assert _shortened(short) == short
