"""The folder of notebooks and recorded samples that the demo opens."""

import shutil
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_data_path

from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import os_reason, shown

TOUR = "tour.ipynb"
RECORDED = "recorded/samples.ipynb"


def shipped_notebooks() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    here = Path(__file__).parent
    packaged = here / "notebooks"
    return packaged if packaged.is_dir() else here.parents[1] / "notebooks"


def prepare(folder: Path | None = None) -> Path:
    """Copies in the shipped files that `folder` lacks. One that is there may hold edits."""
    folder = folder or user_data_path("bqflow") / f"notebooks-{version('bqflow-widget')}"
    shipped = shipped_notebooks()
    try:
        for source in [*shipped.glob("*.ipynb"), *shipped.glob("recorded/*.*")]:
            target = folder / source.relative_to(shipped)
            if source.is_file() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
    except OSError as error:
        raise InvalidInput(
            f"Could not copy the notebooks to {shown(folder)}: {os_reason(error)}. "
            "Choose another folder."
        ) from error
    return folder.resolve()
