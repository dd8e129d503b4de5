"""The panels' controllers, with no widget, broker or browser."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bqflow_widget.widget.controllers import Controllers
from bqflow_widget.widget.session import Session
from tests.support.flows import flow_of, stuck


@pytest.fixture
def session():
    with closing(Session(flow=stuck())) as session:
        yield session


@pytest.fixture
def screen(session):
    return Controllers(session).screen


def python(*arguments):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_typescript_types_are_those_of_the_python():
    python("scripts/generate_types.py", "--check")


@pytest.mark.slow
def test_controllers_import_no_widget():
    modules = python("-c", "import sys, bqflow_widget.widget.controllers; print(*sys.modules)")
    assert {"ipywidgets", "anywidget"}.isdisjoint(modules.split())


def test_a_click_reaches_every_panel_and_back_undoes_it(screen):
    told = []
    screen.on_tell = told.append
    screen.receive({"type": "show", "key": "b"})
    assert screen.state["selected"] == screen.state["inspector"]["key"] == "b"
    assert screen.state["toolbar"]["link"] == "root=P&node=b&mode=explore"
    assert [next(iter(message)) for message in told] == ["reveal", "answered"]
    screen.receive({"type": "back"})
    assert (screen.state["selected"], screen.state["toolbar"]["can_forward"]) == ("a", True)


def test_a_command_that_fails_is_shown_until_it_is_dismissed(screen):
    screen.receive({"type": "tool", "tool": "create"})
    assert "A recording has no 'create' tool" in screen.state["work"]["error"]
    screen.receive({"type": "dismiss"})
    assert (screen.state["work"]["error"], screen.state["tool"]) == ("", "explore")


def test_the_timeline_works_only_while_shown_and_starts_afresh_on_another_flow(session, screen):
    assert "timeline" not in screen.state
    screen.receive({"type": "tool", "tool": "timeline"})
    screen.receive({"type": "zoom", "left": 0.2, "right": 0.4})
    for command in ("select", "zoom_to"):
        screen.receive({"type": command, "key": "gone since"})
    session.update(stuck())
    assert screen.state["timeline"]["zoomed"]
    assert (screen.state["selected"], session.error) == ("a", "")
    assert "rich" not in repr(screen.state["timeline"])

    session.show(flow_of({"other": None}), tool="explore")
    assert [row.id for row in screen.state["timeline"]["rows"]] == ["P", "a", "b"]
    session.tool = "timeline"
    assert [row.id for row in screen.state["timeline"]["rows"]] == ["other"]
    assert not screen.state["timeline"]["zoomed"]
