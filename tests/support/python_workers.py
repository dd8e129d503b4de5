"""Workers of Python's bullmq, beside a driver that adds their jobs. Run it to install version 2."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

_VERSION_2 = Path(__file__).with_name("bullmq_python2") / "requirements.txt"


def install_version_2():
    """The folder to put on PYTHONPATH. The environment itself has version 3."""
    digest = hashlib.sha256(_VERSION_2.read_bytes()).hexdigest()
    folder = user_cache_path("bqflow", ensure_exists=True) / f"pip-{digest[:16]}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "packages")
            install = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps"]
            subprocess.run([*install, "--target", staged, "-r", _VERSION_2], check=True)
            with suppress(OSError):  # Another process finished first.
                staged.rename(folder)
    return folder


@contextmanager
def python_workers(bull, major, *queues, errors=None, result="ok", seconds=0, **options):
    """A process with a worker for each queue, which is killed at the end.

    Each job takes `seconds`, and fails if its id is in `errors`.
    """
    if bull.storage == "postgres":
        options |= {"backend": "postgres", "schema": bull.schema}
    else:
        options |= {"prefix": bull.prefix}
    settings = {"queues": queues or ["q"], "options": {"connection": bull.url, **options}}
    settings |= {"errors": errors or {}, "result": result, "seconds": seconds}
    script = Path(__file__).with_name("python_worker.py")
    older = {"PYTHONPATH": str(install_version_2())} if major == 2 else {}
    # -P keeps this folder's bullmq.py from hiding the package.
    command = [sys.executable, "-P", script, json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | older) as process:
        try:
            yield process
        finally:
            process.kill()


if __name__ == "__main__":
    install_version_2()
