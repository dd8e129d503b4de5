"""Records post-mortem.ipynb's investigation on the demo broker. Run it with `.venv/bin/python`."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

from bqflow_widget.demo import npm
from bqflow_widget.demo.bunqueue import bunqueue_demo
from bqflow_widget.investigations.codec import Body
from bqflow_widget.investigations.file import InvestigationFile

FOLDER = Path(__file__).resolve().parent.parent / "notebooks"
FILE = "recorded/checkouts.bqflow"


def without_local_paths(content):
    """Stack traces name the folders of the machine that made the recording."""
    for folder in (npm.DEMO_RUNTIME, npm.install()):
        content = content.replace(bytes(folder), b"/srv/workers")
    return content


notebook = nbformat.read(FOLDER / "post-mortem.ipynb", as_version=4)
for cell in notebook.cells:
    live = "bq.connect(writable=True, investigation=case)"
    cell.source = cell.source.replace("case.connect()", live)

with TemporaryDirectory() as work, bunqueue_demo() as demo:
    settings = {name: value for name, value in os.environ.items() if not name.startswith("BQFLOW_")}
    NotebookClient(notebook).execute(cwd=work, env=settings | demo.environment)
    recorded, clean = InvestigationFile(Path(work, FILE)), InvestigationFile(Path(work, "clean"))
    with clean.writing(recorded.source):
        for entry in recorded.entries.values():
            text, job_chunks = recorded.body(entry)
            body = Body(without_local_paths(text), list(map(without_local_paths, job_chunks)))
            clean.store(entry, body)
    shutil.copyfile(clean.path, FOLDER / FILE)
