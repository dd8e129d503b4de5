"""What the scripts share: a virtual environment that holds a lock file's packages and bqflow."""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*command, advice, **options):
    """Runs a set-up step, and ends the script with `advice` if it fails."""
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=ROOT, **options).returncode:
        sys.exit(f"`{shlex.join(words)}` failed. {advice}")


def put_first_on_path(python):
    os.environ["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
    return python


def activate(name, lock):
    """Brings the environment `name` up to date, puts it first on PATH and gives its Python."""
    if sys.version_info < (3, 11):  # noqa: UP036 (any python3 may run this)
        script = f"scripts/{Path(sys.argv[0]).name}"
        sys.exit(f"bqflow needs Python 3.11 or later. Name one: python3.11 {script}")
    folder = ROOT / name
    python = folder / "bin/python"
    # An editable install holds the checkout's path, so it is made again after a move.
    inputs = (ROOT / lock).read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(folder)
    digest = hashlib.sha256(inputs).hexdigest()
    stamp = folder / "installed-from"
    if not (python.exists() and stamp.exists() and stamp.read_text() == digest):
        print(f"Installing {lock} into {name}; this takes a minute, once.", flush=True)
        if not (python.exists() and python.with_name("pip").exists()):
            advice = "On Debian and Ubuntu, install the package python3-venv."
            run(sys.executable, "-m", "venv", folder, advice=advice)
        install = [python, "-m", "pip", "install", "-qq", "--no-deps", "--no-compile"]
        advice = "Check that pip can reach its package index."
        run(*install, "--require-hashes", "--requirement", lock, advice=advice)
        run(*install, "--editable", ".", advice=advice)
        stamp.write_text(digest)
    return put_first_on_path(python)


def activate_dev():
    return activate(".venv", "requirements/dev.txt")


def activate_with_uv(name, lock, base_python):
    """As `activate`, on another Python. It takes seconds, with the uv that `.venv` holds."""
    uv = activate_dev().with_name("uv")
    python = ROOT / name / "bin/python"
    advice = "Check that uv can reach its package index."
    run(uv, "venv", "-q", "--allow-existing", "--python", base_python, name, advice=advice)
    run(uv, "pip", "sync", "-q", "--python", python, "--require-hashes", lock, advice=advice)
    run(uv, "pip", "install", "-q", "--python", python, "--no-deps", "-e", ".", advice=advice)
    return put_first_on_path(python)
