"""Real JupyterLab, Notebook and Voilà on loopback, driven in Chromium.

from tests.support.jupyter import jupyter  # noqa: F401

def test_something(jupyter):
    with jupyter.notebook("import bqflow_widget as bq", "e = bq.explore(...); e") as notebook:
        notebook.page.get_by_role("tab", name="Timeline").click()
        notebook.until("e.tool == 'timeline'")
"""

import ast
import itertools
import json
import secrets
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import nbformat
import pytest
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect, sync_playwright

import bqflow_widget
from bqflow_widget.demo.process import LOOPBACK, free_ports, running
from tests.support.bunqueue import eventually

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_EVALUATE = """async (code) => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    const request = {...code, silent: false, store_history: false};
    return (await kernel.requestExecute(request).done).content;
}"""
_KERNEL_READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === "connected" && kernel.status === "idle";
}"""


class Notebook:
    """One open notebook. `page` is Playwright's; `errors` are what widgets left uncaught."""

    def __init__(self, page, path):
        self.page, self.path = page, path
        self.errors = []
        page.on("pageerror", self._note)

    def _note(self, error):
        if "blob:" in (error.stack or ""):  # Where anywidget code runs. Jupyter has its own errors.
            self.errors.append(error.stack)

    @property
    def explorer(self):
        return self.page.locator(".bqflow").first

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, arguments],
        )

    def wait_for_kernel(self):
        self.page.wait_for_function(_KERNEL_READY)

    def run_all(self):
        self.command("notebook:run-all-cells")
        cells = self.page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        errors = ["\n".join(one["traceback"]) for one in outputs if one["output_type"] == "error"]
        assert not errors, errors[0]

    def run(self, code, expression="None"):
        """Runs code in the kernel, outside any cell, and gives the value of an expression."""
        reply = self.page.evaluate(
            _EVALUATE, {"code": code, "user_expressions": {"value": f"repr(({expression}))"}}
        )
        outcome = reply["user_expressions"]["value"] if reply["status"] == "ok" else reply
        assert outcome["status"] == "ok", "\n".join(outcome.get("traceback", [str(outcome)]))
        return ast.literal_eval(ast.literal_eval(outcome["data"]["text/plain"]))

    def value(self, expression):
        """The expression's value in the kernel, which must be made of literals."""
        return self.run("", expression)

    def until(self, expression):
        eventually(lambda: self.value(f"bool({expression})"), PATIENCE_MS / 1000)

    def save(self):
        self.command("docmanager:save")
        return nbformat.read(self.path, as_version=4)

    def set_theme(self, theme):
        """To "light" or "dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {theme.title()}")
        is_light = json.dumps(theme == "light")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", is_light)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def card(self, key):
        """The node of a job in the graph."""
        return self.page.locator(f".bqf-node[data-id={json.dumps(key, ensure_ascii=False)}]")


class Jupyter:
    def __init__(self, url, token, folder, browser):
        self.url, self.folder, self.browser = url, folder, browser
        self._token = token
        self._numbers = itertools.count(1)

    @contextmanager
    def notebook(self, *cells, front_end="lab", run=True, **page_options):
        """A new notebook of code cells, run. `front_end` is "lab", "notebook" or "voila"."""
        document = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        document.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        with self.open(document, front_end=front_end, **page_options) as notebook:
            if run and front_end != "voila":
                notebook.wait_for_kernel()
                notebook.run_all()
            yield notebook

    @contextmanager
    def open(self, document, *, front_end="lab", trusted=False, size=(1400, 1000), scale=1):
        """Opens a notebook document, with whatever outputs it has, and runs nothing."""
        name = f"notebook-{next(self._numbers)}"
        path = self.folder / "work" / f"{name}.ipynb"
        document.metadata.title = name  # Or the signature of an equal notebook would trust it.
        nbformat.write(document, path)
        if trusted:
            notary = NotebookNotary(data_dir=str(self.folder / "data"))
            notary.sign(nbformat.read(path, as_version=4))
            notary.store.close()
        self._write_settings()
        route = {
            "lab": f"lab/workspaces/{name}/tree",
            "notebook": "notebooks",
            "voila": "voila/render",
        }[front_end]
        try:
            with self.page(size, scale) as page:
                notebook = Notebook(page, path)
                page.goto(f"{self.url}/{route}/{path.name}?token={self._token}")
                if front_end != "voila":
                    page.locator(".jp-Notebook .jp-Cell").first.wait_for()
                    page.evaluate("async () => { await jupyterapp.restored }")
                if front_end == "lab":
                    page.evaluate("jupyterapp.shell.collapseLeft()")
                yield notebook
        finally:
            self._stop_kernels()

    @contextmanager
    def page(self, size=(1400, 1000), scale=1):
        """An empty page that reaches nothing but this machine."""
        viewport = {"width": size[0], "height": size[1]}
        with self.browser.new_context(viewport=viewport, device_scale_factor=scale) as context:
            context.set_default_timeout(PATIENCE_MS)
            yield context.new_page()

    def _write_settings(self):
        shutil.rmtree(self.folder / "config" / "lab" / "user-settings", ignore_errors=True)
        for plugin, values in _SETTINGS.items():
            file = (
                self.folder / f"config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))

    def _stop_kernels(self):
        headers = {"Authorization": f"token {self._token}"}
        with httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False) as api:
            for kernel in api.get("/api/kernels").json():
                api.delete(f"/api/kernels/{kernel['id']}")


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is not on PATH. scripts/test installs it."
    offline = f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[offline])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def running_jupyter(**environment):
    """A server with none of the user's settings. Its kernels get `environment`."""
    (port,), token = free_ports(1), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="bqflow-jupyter-") as name:
        folder = Path(name)
        (folder / "work").mkdir()
        command = [
            *[sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"],
            *[f"--ip={LOOPBACK}", f"--port={port}", "--ServerApp.port_retries=0"],
            f"--ServerApp.root_dir={folder / 'work'}",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        own = {
            # Kernels run the code under test, even if another checkout is the installed one.
            "PYTHONPATH": str(Path(bqflow_widget.__file__).parents[1]),
            "JUPYTER_TOKEN": token,
            "JUPYTER_CONFIG_DIR": str(folder / "config"),
            "JUPYTER_DATA_DIR": str(folder / "data"),
            "IPYTHONDIR": str(folder / "ipython"),
            "XDG_STATE_HOME": str(folder / "state"),
        }
        with running(command, ports=[port], env=own | environment), chromium() as browser:
            yield Jupyter(f"http://{LOOPBACK}:{port}", token, folder, browser)


# Not for the whole session: while Playwright is open, `asyncio.run` fails in its thread.
@pytest.fixture(scope="module")
def jupyter():
    with running_jupyter() as server:
        yield server
