"""The demo's copies of the notebooks follow the package, and never lose an edit."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

import bqflow_widget as bq
from bqflow_widget.demo import workspace
from tests.support.bunqueue import node
from tests.support.proxy import proxy_to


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


@pytest.mark.slow
def test_each_start_records_anew_and_keeps_the_earlier_files(latest_bunqueue, tmp_path):
    def record(url, name):
        with bq.connect(url, investigation=tmp_path / name) as broker:
            broker.flow("A")

    latest_bunqueue.push(node("P", node("A")))
    record(latest_bunqueue.url, "production.bqflow")
    (tmp_path / "notes.bqflow").write_text("not an investigation")
    told, contents = [], []
    for _ in range(3):
        with proxy_to(latest_bunqueue.server.port) as demo:  # At a new address each time.
            workspace.start_over(tmp_path, demo.url, told.append)
            record(demo.url, "mine.bqflow")
            record(demo.url, "output/outage.bqflow")
        contents.append((tmp_path / "mine.bqflow").read_bytes())
    mine = ["mine.earlier-1", "mine.earlier-2", "mine"]
    assert [(tmp_path / f"{name}.bqflow").read_bytes() for name in mine] == contents
    assert {path.stem for path in tmp_path.glob("*.bqflow")} == {*mine, "production", "notes"}
    assert len(list(tmp_path.glob("output/*"))) == 3
    assert len(told) == 4
