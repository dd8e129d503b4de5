"""The examples of the README and of docs/ run, and their links lead somewhere.

With MANUAL_OF set to a commit, the pages are that commit's, and the code is still today's.
"""

import os
import re
import subprocess
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from markdown_it import MarkdownIt

from bqflow_widget.demo.bullmq import bullmq_demo
from bqflow_widget.demo.bunqueue import bunqueue_demo
from tests.support.commands import BQFLOW, ROOT, execute

TREE = ROOT
if commit := os.environ.get("MANUAL_OF"):
    checkout = TemporaryDirectory()  # Removed when the tests end.
    TREE = Path(checkout.name)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", TREE], input=archive, check=True)
PAGES = [*sorted(TREE.glob("*.md")), *sorted(TREE.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, language):
    return [each.content for each in tokens(page) if each.info.strip() == language]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def unchanging_demo():
    with bunqueue_demo() as demo:
        yield demo


@pages_with("python")
def test_the_python_examples_run_in_a_notebook(page, tmp_path, request):
    examples = blocks(page, "python")
    code = "".join(examples)
    with ExitStack() as stack:
        if "writable" in code:
            variables = stack.enter_context(bunqueue_demo()).environment
        else:
            variables = request.getfixturevalue("unchanging_demo").environment
        if "BQFLOW_REDIS_URL" in code:
            variables["BQFLOW_REDIS_URL"] = stack.enter_context(bullmq_demo()).url
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, examples)))
        execute(notebook, tmp_path, variables)
    assert [cell.execution_count for cell in notebook.cells] == list(range(1, len(examples) + 1))


@pages_with("console")
def test_the_command_line_examples_run(page, tmp_path, unchanging_demo):
    env = os.environ | unchanging_demo.environment
    env["PATH"] = f"{BQFLOW.parent}{os.pathsep}{env['PATH']}"
    for command in re.findall(r"^\$ (bqflow .*)", "".join(blocks(page, "console")), re.MULTILINE):
        run = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True)
        assert (command, run.stderr) == (command, b"")
        assert run.stdout


def anchors(page):
    """As GitHub makes them from headings."""
    titles = [text.content for tag, text in pairwise(tokens(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(page, target):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    inline = [child for each in tokens(page) for child in each.children or []]
    targets = {child.attrs.get("href") or child.attrs.get("src") or "" for child in inline}
    own = {target for target in targets if "://" not in target}
    assert {target for target in own if not leads_somewhere(page, target)} == set()


def test_the_pages_that_the_code_and_notebooks_name_exist():
    files = [
        file
        for folder in ("benchmarks", "bqflow_widget", "notebooks", "scripts", "tests")
        for pattern in ("*.py", "*.ipynb")
        for file in (ROOT / folder).rglob(pattern)
    ]
    texts = [file.read_text(encoding="utf-8") for file in files]
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named
    assert {page for page in named if not (ROOT / page).exists()} == set()
