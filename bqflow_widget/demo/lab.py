"""JupyterLab on loopback, open on one notebook."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from bqflow_widget.demo.process import LOOPBACK, free_ports, listening, wait_until
from bqflow_widget.errors import BqflowError

_SHUTDOWN_SECONDS = 20
# Keeps JupyterLab's question about its news from covering the tour.
_CONFIG = str(Path(__file__).parent / "jupyter_config")


@dataclass(frozen=True)
class Lab:
    link: str
    process: subprocess.Popen[bytes]


def lab_installed() -> bool:
    return find_spec("jupyterlab") is not None


@contextmanager
def jupyter_lab(
    folder: Path, notebook: str, variables: Mapping[str, str], *, open_browser: bool
) -> Iterator[Lab]:
    """Its kernels see `variables` in place of the user's own broker settings."""
    (port,) = free_ports(1)
    token = secrets.token_hex(24)
    page = f"/lab/tree/{notebook}"
    command = [sys.executable, "-m", "jupyterlab", f"--ip={LOOPBACK}", f"--port={port}"]
    command += ["--ServerApp.port_retries=0", "--allow-root", "--Application.log_level=ERROR"]
    command += [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url={page}"]
    command += ["--MappingKernelManager.transport_encryption=auto"]
    command += [] if open_browser else ["--no-browser"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("BQFLOW_")}
    env |= {**variables, "JUPYTER_TOKEN": token, "JUPYTER_PREFER_ENV_PATH": "1"}
    config_path = [env.get("JUPYTER_CONFIG_PATH"), _CONFIG]
    env["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, config_path))
    # In a session of its own it misses Ctrl-C, and gets just the one request to stop below.
    process = subprocess.Popen(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        if not wait_until(lambda: listening(port), process):
            raise BqflowError("JupyterLab did not start. Check that `jupyter lab` works here.")
        yield Lab(f"http://{LOOPBACK}:{port}{page}?token={token}", process)
    finally:
        process.terminate()  # Unlike a kill, this lets it stop its kernels.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SHUTDOWN_SECONDS)
        process.kill()
        process.wait()
