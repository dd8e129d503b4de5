"""An incident notebook in real JupyterLab, which tells the cell, and nbclient, which does not."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from nbformat.v4 import new_code_cell, new_notebook

import bqflow_widget as bq
from bqflow_widget.flow.wording import clock
from tests.support.commands import execute
from tests.support.jupyter import jupyter  # noqa: F401
from tests.support.sites import bull_site, bunqueue_site, site  # noqa: F401

BEFORE, RETRY, AFTER = 1, 2, 3
_SELECT = """([index, source]) => {
    const {content, model} = jupyterapp.shell.currentWidget;
    content.deselectAll();
    content.activeCellIndex = index;
    if (source) model.cells.get(index).sharedModel.setSource(source);
}"""
_RESTART = "async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }"
_STORY = "before.jobs[key].state, after.jobs[key].state, len(broker.record)"


@pytest.fixture
def incident(site, tmp_path):  # noqa: F811
    """A has failed. To close `wire` stops the broker, as the notebook sees it."""

    def fail():
        site.driver.drain("q", {"A": "status code 401"})
        assert site.state("A") == "failed"

    site.add(site.node("P", site.node("A")))
    fail()
    port = urlsplit(site.driver.url).port
    wire, path = site.proxy(port), tmp_path / "case.bqflow"
    url = site.driver.url.replace(f":{port}", f":{wire.port}")
    variables = {"BQFLOW_URL": url, "BQFLOW_TCP": str(getattr(site.driver, "tcp", ""))}
    cells = [
        "import bqflow_widget as bq\n"
        f"broker = bq.connect(writable=True, investigation={str(path)!r})\n"
        f"key = {site.key('A')!r}",
        "before = broker.flow(key)",
        "broker.job(key).retry(confirm=True)",
        "after = broker.flow(key)",
    ]
    return SimpleNamespace(cells=cells, variables=variables, path=path, wire=wire, fail=fail)


def run_cell(notebook, index, source=None):
    """Gives the text below it. With `source`, the cell is edited first."""
    notebook.page.evaluate(_SELECT, [index, source])
    notebook.command("notebook:run-cell")
    cells = notebook.page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
    outputs = cells[index]["outputs"]
    return "\n".join(
        "\n".join(output["traceback"]) if "traceback" in output else output["data"]["text/plain"]
        for output in outputs
    )


def test_jupyterlab_repeats_no_write_and_says_how_to_get_the_present(jupyter, site, incident):  # noqa: F811
    first, *rest = incident.cells
    first = f"import os\nos.environ.update({incident.variables!r})\n{first}"
    story = ("failed", "waiting", 1)
    with jupyter.notebook(first, *rest, "pass", "pass") as notebook:
        assert notebook.value(_STORY) == story
        read, *_, write, _ = bq.investigation(incident.path).entries
        incident.fail()

        said = run_cell(notebook, RETRY)
        assert "Nothing was sent" in said
        assert clock(write.at) in said
        said = run_cell(notebook, BEFORE, "before = broker.flow(key)  # Edited.")
        for expected in ("case.bqflow", clock(read.at), "with broker.investigation.fresh():"):
            assert expected in said
        notebook.run_all()
        assert notebook.value(_STORY) == story
        assert site.state("A") == "failed"

        fresh = "with broker.investigation.fresh():\n    "
        assert run_cell(notebook, 4, fresh + "now = broker.flow(key)") == ""
        assert notebook.value("now.jobs[key].state") == "failed"
        run_cell(notebook, 5, fresh + incident.cells[RETRY])
        assert site.state("A") == "waiting"
        incident.fail()

        incident.wire.close()
        notebook.page.evaluate(_RESTART)
        notebook.wait_for_kernel()
        notebook.run_all()
        assert notebook.value(_STORY) == ("failed", "waiting", 2)
        assert site.state("A") == "failed"
        said = run_cell(notebook, AFTER, "broker.flow(key + '2')")
        assert "NotRecorded" in said
        assert read.call in said
        assert "bqflow_widget" not in said, "a traceback was shown"


def test_nbclient_repeats_no_write_and_needs_no_broker(site, incident, tmp_path):  # noqa: F811
    def run_all(cells, variables):
        notebook = new_notebook(cells=list(map(new_code_cell, [*cells, f"({_STORY})"])))
        return execute(notebook, tmp_path, variables)

    story = "('failed', 'waiting', 1)"
    first = run_all(incident.cells, incident.variables)
    assert first.endswith(story)
    assert "case.bqflow" not in first
    incident.fail()

    no_url = "import os; del os.environ['BQFLOW_URL']"
    again = [*incident.cells, f"print(({_STORY}))", no_url, *incident.cells]
    later = run_all(again, incident.variables)
    assert (later.count(story), later.count("Nothing was sent")) == (2, 2)
    assert site.state("A") == "failed"
