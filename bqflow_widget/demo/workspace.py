"""The folder of notebooks and recorded samples that the demo opens."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from itertools import chain, count
from pathlib import Path
from string import digits

from platformdirs import user_data_path

from bqflow_widget.errors import InvalidInput, InvestigationError
from bqflow_widget.export.disk import os_reason, shown, write_whole
from bqflow_widget.investigations.file import InvestigationFile

TOUR = "tour.ipynb"
RECORDED = "recorded/samples.ipynb"

_LEDGER = ".bqflow-copies"
"""The digest of every file that was ever copied into the folder."""
_BROKERS = ".bqflow-brokers"
"""The address of every broker that the demo has started for the folder."""
# The files of the first release, which kept no ledger.
_COPIED_WITHOUT_A_LEDGER = {
    "2052e806c7f2dccb", "7adbd79b245119ee", "82e752d3a6231613", "8d28ad4cb1918523",
    "955e9a7b039efba8", "96240e2d1435a518", "9872170760014021", "be52ecb51598c0c5",
    "bee35ea2adbeb6b3", "d9ff39b9b8cd9101", "ef7698f9f52904b9",
}  # fmt: skip


def shipped_notebooks() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    here = Path(__file__).parent
    packaged = here / "notebooks"
    return packaged if packaged.is_dir() else here.parents[1] / "notebooks"


def prepare(folder: Path | None = None, tell: Callable[[str], object] = lambda _: None) -> Path:
    """Brings the copies in `folder` up to date. One that the user has edited is never replaced."""
    folder = folder or user_data_path("bqflow") / f"notebooks-{version('bqflow-widget')}"
    shipped = shipped_notebooks()
    sources = [*shipped.glob("*.ipynb"), *shipped.glob("recorded/*.*")]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ledger = folder / _LEDGER
        copied = set(ledger.read_text(errors="replace").split()) if ledger.exists() else set()
        for source in sorted(filter(Path.is_file, sources)):
            copy = folder / source.relative_to(shipped)
            if beside := _update(source, copy, copied | _COPIED_WITHOUT_A_LEDGER):
                tell(f"You have edited {copy.name}, so its new version is {beside.name}.")
            copied.add(_digest(source))
        write_whole(ledger, "\n".join(sorted(copied)).encode())
    except OSError as error:
        raise InvalidInput(
            f"Could not copy the notebooks to {shown(folder)}: {os_reason(error)}. "
            "Choose another folder."
        ) from error
    return folder.resolve()


def start_over(folder: Path, address: str, tell: Callable[[str], object] = lambda _: None) -> None:
    """Renames the investigations of the demo's earlier brokers, so that notebooks record anew.

    A file belongs to one broker, and each start has a new one. Those of other brokers stay.
    """
    ledger = folder / _BROKERS
    try:
        earlier = set(ledger.read_text(errors="replace").split()) if ledger.exists() else set()
        for path in sorted([*folder.glob("*.bqflow"), *folder.glob("output/*.bqflow")]):
            if not path.stem.rstrip(digits).endswith(".earlier-") and _broker_of(path) in earlier:
                names = (path.with_suffix(f".earlier-{n}.bqflow") for n in count(1))
                kept = path.rename(next(name for name in names if not name.exists()))
                tell(f"{path.relative_to(folder)} is from an earlier demo. It is now {kept.name}.")
        write_whole(ledger, "\n".join(sorted({*earlier, address})).encode())
    except OSError as error:
        raise InvalidInput(
            f"Could not write to {shown(folder)}: {os_reason(error)}. Choose another folder."
        ) from error


def _broker_of(path: Path) -> str | None:
    with suppress(InvestigationError):
        if source := InvestigationFile(path).source:
            return source.address
    return None


def _update(source: Path, copy: Path, copied: set[str]) -> Path | None:
    """Gives the place of the new version, if it had to go beside an edited copy."""
    latest = _digest(source)
    name, _, ending = copy.name.partition(".")
    others = (copy.with_name(f"{name}-new{n if n > 1 else ''}.{ending}") for n in count(1))
    for place in chain([copy], others):
        found = _digest(place) if place.exists() else None
        if found == latest:
            break
        if found is None or found in copied:
            write_whole(place, source.read_bytes())
            return None if place == copy else place
        if latest in copied:  # The user has had this version.
            break
    return None


def _digest(path: Path) -> str:
    """Of a notebook, only the cells' text counts: to run it and save it is not to edit it."""
    content = path.read_bytes()
    if path.suffix == ".ipynb":
        with suppress(ValueError, LookupError, TypeError):
            texts = ("".join(cell["source"]) for cell in json.loads(content)["cells"])
            content = json.dumps(list(filter(None, texts))).encode()
    return hashlib.sha256(content).hexdigest()[:16]
