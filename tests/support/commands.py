"""Runs `bqflow demo` and notebooks as a user does: in processes of their own."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from nbclient import NotebookClient

from tests.support.bunqueue import eventually

ROOT = Path(__file__).parents[2]
BQFLOW = Path(sys.executable).with_name("bqflow")


class Launched:
    """A command in a process group of its own, as a terminal starts it."""

    def __init__(self, process, log):
        self.process, self._log = process, log
        self._descendants = set()

    @property
    def output(self):
        return self._log.read_text()

    def says(self, pattern):
        """Waits for the pattern in the output, and gives its match."""

        def match():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.output)
            assert found or not ended, self.output
            return found

        return eventually(match, 150)

    def descendants(self):
        """Those that run now, and those seen by earlier calls."""
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))
        return self._descendants

    def descendant(self, word):
        """Waits for one with `word` in its command line."""

        def find():
            for process in self.descendants():
                with suppress(psutil.NoSuchProcess):
                    if word in " ".join(process.cmdline()[1:]):
                        return process
            return None

        return eventually(find, 150)

    def survivors(self):
        return [process for process in self._descendants if _alive(process)]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


def _alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def own_jupyter_folders(folder):
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR", "XDG_DATA_HOME")
    return {name: str(folder / name.lower()) for name in names}


@contextmanager
def launched(command, folder, **variables):
    log = folder / "output.log"
    # Under nohup, the command would inherit an ignored SIGHUP. It does not inherit a handler.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | own_jupyter_folders(folder) | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    running = Launched(process, log)
    try:
        yield running
    finally:
        running.descendants()
        process.kill()
        process.wait()
        for survivor in running.survivors():
            with suppress(psutil.NoSuchProcess):
                survivor.kill()


def execute(notebook, folder, variables):
    """Runs every cell in a new kernel, and gives the text of all the outputs."""
    client = NotebookClient(notebook, timeout=150, startup_timeout=150, kernel_name="python3")
    client.execute(cwd=str(folder), env=os.environ | variables)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    # A display method that raises leaves an error output, and the cell still succeeds.
    assert not [output for output in outputs if output.output_type == "error"]
    return "\n".join(
        output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs
    )
