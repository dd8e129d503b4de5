"""Saves the demo's flows to notebooks/recorded/. Run it with `.venv/bin/python`."""

import gzip
from pathlib import Path

import bqflow_widget as bq
from bqflow_widget.demo import npm
from bqflow_widget.demo.bunqueue import bunqueue_demo

FOLDER = Path(__file__).resolve().parent.parent / "notebooks/recorded"
FILES = [
    "import-download.json",
    "newsletter.json",
    "order-1043.json",
    "release.json",
    "report.json.gz",
]


def without_local_paths(content):
    """Stack traces name the folders of the machine that made the recording."""
    for folder in (npm.DEMO_RUNTIME, npm.install()):
        content = content.replace(bytes(folder), b"/srv/workers")
    return content


with bunqueue_demo() as demo, bq.connect(demo.url, tcp=demo.tcp) as broker:
    for name in FILES:
        plain = broker.flow(name.partition(".")[0]).save(FOLDER / name.removesuffix(".gz"))
        content = without_local_paths(plain.read_bytes())
        plain.unlink()
        (FOLDER / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
