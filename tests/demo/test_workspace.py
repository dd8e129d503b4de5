"""The demo's copies of the notebooks follow the package, and never lose an edit."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from bqflow_widget.demo import workspace


def write(path, *cells):
    nbformat.write(new_notebook(cells=list(cells)), path)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the demo of a version, and gives each copy's text and what the user was told."""
    shipped = tmp_path / "shipped"
    (shipped / "recorded").mkdir(parents=True)
    monkeypatch.setattr(workspace, "shipped_notebooks", lambda: shipped)

    def start(version):
        write(shipped / "tour.ipynb", new_code_cell(version))
        (shipped / "recorded/flow.json").write_text(version)
        told = []
        folder = workspace.prepare(tmp_path / "copies", told.append)
        assert (folder / "recorded/flow.json").read_text() == version
        copies = folder.glob("*.ipynb")
        return {path.stem: nbformat.read(path, 4).cells[0].source for path in copies}, told

    return start


def test_a_copy_that_was_only_run_follows_the_package(start, tmp_path):
    start("one")
    tour = tmp_path / "copies/tour.ipynb"
    write(tour, new_code_cell("one", outputs=[new_output("stream", text="1")]), new_code_cell())
    assert start("one") == ({"tour": "one"}, [])
    assert nbformat.read(tour, 4).cells[0].outputs
    assert start("two") == ({"tour": "two"}, [])
    tour.unlink()
    assert start("two") == ({"tour": "two"}, [])


def test_an_edited_copy_stays_and_gets_the_new_version_beside_it_once(start, tmp_path):
    start("one")
    write(tmp_path / "copies/tour.ipynb", new_code_cell("mine"))
    assert start("one") == ({"tour": "mine"}, [])
    told = ["You have edited tour.ipynb, so its new version is tour-new.ipynb."]
    assert start("two") == ({"tour": "mine", "tour-new": "two"}, told)
    assert start("two") == ({"tour": "mine", "tour-new": "two"}, [])
    assert start("three") == ({"tour": "mine", "tour-new": "three"}, told)
    write(tmp_path / "copies/tour-new.ipynb", new_code_cell("also mine"))
    assert start("four")[0] == {"tour": "mine", "tour-new": "also mine", "tour-new2": "four"}


@pytest.mark.parametrize("content", [b"mine", b"\xff", b"[]", b'{"cells": [{}]}'])
def test_a_file_of_unknown_origin_is_kept(tmp_path, content):
    (tmp_path / "tour.ipynb").write_bytes(content)
    workspace.prepare(tmp_path)
    assert (tmp_path / "tour.ipynb").read_bytes() == content
