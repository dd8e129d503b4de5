"""BullMQ's own scripts and statements, which its Python package ships."""

from importlib.util import find_spec
from pathlib import Path

from bqflow_widget.errors import MissingDependency


def official_source(*path: str) -> str:
    # Found without importing the package, which takes most of a second.
    spec = find_spec("bullmq")
    file = spec and spec.origin and Path(spec.origin).parent.joinpath(*path)
    if not file or not file.is_file():
        raise MissingDependency(
            "Writing to BullMQ needs release 3.4 of the package bullmq. "
            "Install it with: pip install 'bqflow-widget[bullmq]'"
        )
    return file.read_text(encoding="utf-8")
