"""A confirmed write while it is being sent. It runs on, whatever becomes of its explorer."""

import threading
from concurrent.futures import wait

from bqflow_widget.protocols.task import (
    CANCEL_CHECK_SECONDS,
    OnProgress,
    Progress,
    Task,
    in_background,
)
from bqflow_widget.widget.writes.write import PreviewedWrite, Send, Write

# Writes that outlast their cell. By address, since a cell that is run again often reconnects.
UNDER_WAY: dict[str, "Sending"] = {}


class Sending:
    def __init__(
        self, address: str, write: Write, previewed: PreviewedWrite | None, send: Send
    ) -> None:
        self.write, self.previewed = write, previewed
        self._stop = threading.Event()
        self._progress: Progress | None = None

        def run() -> object:
            try:
                return send(progress=self._store_progress, cancel=self._stop)
            finally:
                if write.outlasts_cell:
                    del UNDER_WAY[address]

        if write.outlasts_cell:
            UNDER_WAY[address] = self
        self._result = in_background(run)

    def stop(self) -> None:
        """The write still ends with a result, which says how far it got."""
        self._stop.set()

    def result(self, progress: OnProgress, cancel: threading.Event) -> object:
        """Waits for the end. `cancel` ends only the waiting."""
        while not wait([self._result], CANCEL_CHECK_SECONDS).done:
            Task(cancel=cancel).check()
            if self._progress:
                progress(self._progress)
        return self._result.result()

    def _store_progress(self, progress: Progress) -> None:
        self._progress = progress
