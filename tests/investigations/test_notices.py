"""The line under a cell."""

from datetime import UTC, datetime

import IPython.display
import pytest

from bqflow_widget.investigations import notebook
from bqflow_widget.investigations.entries import Cell, Entry


@pytest.fixture
def shown(monkeypatch):
    """The latest form of a cell's output."""
    bundle = {}
    monkeypatch.setattr(notebook, "current_cell", lambda: Cell(id="a", execution="1"))
    for name in ("display", "update"):
        monkeypatch.setattr(IPython.display.DisplayHandle, name, lambda _, b, raw: bundle.update(b))
    return bundle


def play(notices, name, kind="read", outcome="answered"):
    entry = Entry(at=datetime.now(UTC), name=name, kind=kind, outcome=outcome, key=name)
    notices.played_back("<i>.bqflow", entry, differs=False, has_broker=True)


def test_many_reads_hide_neither_a_write_nor_a_warning(shown):
    notices = notebook.Notices()
    for number in range(100):
        play(notices, f"read{number}")
        if number == 50:
            play(notices, "job.retry", "write", "unknown")
            notices.say("The disk is full.")
    reads, writes, warning = shown["text/plain"].splitlines()
    assert "97 more" in reads
    assert "job.retry() (outcome unknown)" in writes
    assert warning == "The disk is full."


def test_names_stay_text(shown):
    play(notebook.Notices(), "<img src=x>")
    assert "&lt;i&gt;.bqflow" in shown["text/html"]
    assert "<img" not in shown["text/html"]
