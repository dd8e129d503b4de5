"""Installs a locked set of npm packages into the user's cache folder."""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from bqflow_widget.errors import MissingDependency

DEMO_RUNTIME = Path(__file__).parent / "runtime"


def install(project: Path = DEMO_RUNTIME) -> Path:
    """The folder that holds `project`'s node_modules, installed now if need be."""
    digest = hashlib.sha256((project / "package-lock.json").read_bytes()).hexdigest()
    folder = user_cache_path("bqflow", ensure_exists=True) / f"npm-{digest[:16]}"
    if folder.exists():
        return folder
    npm = shutil.which("npm")
    if npm is None:
        raise MissingDependency(
            "npm was not found, and the demo broker comes from it. "
            "Install Node.js, which includes npm, and try again."
        )
    # Installing beside the target and renaming keeps an interrupted run from looking finished.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch) / "project"
        staged.mkdir()
        for name in ("package.json", "package-lock.json"):
            shutil.copy(project / name, staged)
        run = subprocess.run(
            [npm, "ci", "--ignore-scripts"], cwd=staged, capture_output=True, text=True
        )
        if run.returncode:
            raise MissingDependency(f"`npm ci` failed. Check npm's settings.\n{run.stderr}")
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process finished first.
                raise
    return folder


def bun() -> Path:
    """Bun's own binary: strict npm settings refuse the script that would link it."""
    binaries = sorted(install().glob("node_modules/@oven/bun-*/bin/bun*"))
    if not binaries:
        raise MissingDependency("npm has no build of Bun for this platform.")
    return binaries[0]
