"""The wheel, the sdist and a git URL each install with no Node, and draw a flow."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.support.commands import ROOT, launched
from tests.support.jupyter import PATIENCE_MS, chromium

UV = Path(sys.executable).with_name("uv")

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--directory", folder, cwd=ROOT)
    return folder


@pytest.fixture
def browser_without_node(tmp_path, monkeypatch):
    """Starts a browser, and then leaves on PATH only git and what git itself runs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in ("git", "basename", "sed", "uname"):
        (folder / program).symlink_to(shutil.which(program))
    with chromium() as browser:
        monkeypatch.setenv("PATH", str(folder))
        yield browser


def install(folder, requirement):
    """Makes an environment with only what `requirement` asks for, and gives its `bqflow`."""
    environment = folder / "environment"
    run(UV, "venv", "--python", sys.executable, environment, cwd=folder)
    locked = ["--constraints", ROOT / "requirements/dev.txt"]
    run(UV, "pip", "install", "--python", environment, *locked, requirement, cwd=folder)
    return environment / "bin/bqflow"


def built(dist, pattern):
    (path,) = dist.glob(pattern)
    return path


def test_the_wheel_holds_every_source_file_and_nothing_else(dist):
    listed = run(
        "git", "ls-files", "-co", "--exclude-standard", "bqflow_widget", "notebooks", cwd=ROOT
    )
    expected = {
        re.sub("^notebooks/", "bqflow_widget/demo/notebooks/", name)
        for name in listed.splitlines()
        if (ROOT / name).exists()
    }
    with ZipFile(built(dist, "*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_without_node_draws_a_flow_in_jupyterlab(
    source, dist, tmp_path, browser_without_node
):
    url = {
        "wheel": built(dist, "*.whl").as_uri(),
        "sdist": built(dist, "*.tar.gz").as_uri(),
        "git": f"git+{ROOT.as_uri()}",
    }[source]
    bqflow = install(tmp_path, f"bqflow-widget[lab] @ {url}")
    with launched([bqflow, "demo", "--no-browser"], tmp_path) as demo:
        page = browser_without_node.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(2 * PATIENCE_MS)
        page.goto(demo.says(r"JupyterLab: (\S+)")[1])
        page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu-item[data-command='runmenu:run-all']").click()
        expect(page.locator(".bqf-node[data-id='fetch-87-93']")).to_be_visible()
        expect(page.get_by_text("Jupyter news")).to_have_count(0)
        assert "WARNING" not in demo.output


def test_a_plain_wheel_runs_the_live_demo_and_names_what_else_it_needs(dist, tmp_path):
    bqflow = install(tmp_path, built(dist, "*.whl"))
    with launched([bqflow, "demo", "--folder=notebooks"], tmp_path) as demo:
        demo.says("Ready")
        assert "pip install jupyterlab" in demo.output
        url = demo.says(r"BQFLOW_URL=(\S+)")[1]
        assert run(bqflow, "why", url, "order-1042", cwd=tmp_path).startswith("DONE")
        run(bqflow, "report", "notebooks/recorded/order-1043.json", "-o", "a.html", cwd=tmp_path)
    assert "Payment gateway timed out" in (tmp_path / "a.html").read_text()
    refused = subprocess.run(
        [bqflow, "demo", "--bullmq", "--folder=."], cwd=tmp_path, capture_output=True, text=True
    )
    assert refused.returncode == 2
    assert "bqflow-widget[bullmq]" in refused.stderr
