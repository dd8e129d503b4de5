"""Reads the whole broker for a tab: when it is entered, after a write, and now and then."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import traitlets

from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.links import Tool
from bqflow_widget.errors import Cancelled
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget import messages
from bqflow_widget.widget.session import Session

T = TypeVar("T")

RESCAN_SECONDS = 60.0
_REST_PER_SCAN = 20
"""A slow scan is repeated only after so many times its length, to spare the broker."""


class ScanningTab(traitlets.HasTraits, Generic[T]):
    """A subclass gives `_read` and `_draw`."""

    found = traitlets.Any(None, help="The result of the last scan that finished.")

    def __init__(
        self, session: Session, tool: Tool, draw_work: Callable[[messages.Work], object]
    ) -> None:
        super().__init__()
        self._session, self.tool = session, tool
        self.scanner = session.resources.runner()
        self.entry: Entry | None = None
        """That of the investigation, if the result is from its file."""
        self._scanned_at: float | None = None
        self._due, self._writes_seen = 0.0, 0
        self.scanner.watch_status(lambda work: draw_work(self._worded(work)))
        session.observe(self._entered, "tool")
        session.observe(self._flow_written, "flow_writes")

    def _read(self, fresh: bool, progress: OnProgress, cancel: threading.Event) -> Reading[T]:
        """Runs in the background. Only the broker may answer a `fresh` scan."""
        raise NotImplementedError

    def _draw(self) -> None:
        raise NotImplementedError

    def scan(self) -> None:
        """Asks the broker, whatever an investigation has."""
        self._scan(fresh=not self._session.is_offline)

    def show_recorded(self, found: T, entry: Entry) -> None:
        self.scanner.cancel()
        self.scanner.error = None
        self._scanned(Reading(found, entry), 0)
        self._session.tool = self.tool

    def _worded(self, work: messages.Work) -> messages.Work:
        if self.scanner.error and self.found is None:
            work["error"] = self._session.explain(self.scanner.error)
        return work | {"label": work["label"].removeprefix("Scanning: ")}

    def _scan(self, *, fresh: bool) -> None:
        started = time.monotonic()
        self._due, self._writes_seen = started + RESCAN_SECONDS, self._writes
        self.scanner.start(
            "Scanning",
            partial(self._read, fresh),
            lambda found: self._scanned(found, time.monotonic() - started),
        )

    @property
    def _writes(self) -> int:
        return len(self._session.broker.record) if self._session.broker else 0

    def _cancel(self) -> None:
        self.scanner.cancel()
        self._due = math.inf
        if self.found is None:
            self.scanner.error = Cancelled("The scan was cancelled before it finished.")

    def _entered(self, _: object) -> None:
        if self.found is None or self._due == math.inf:
            self._due = 0
        self._scan_if_due()

    def _flow_written(self, _: object) -> None:
        """A scan that is under way may have passed the jobs before they changed."""
        self._due = 0
        if self._session.tool == self.tool and not self._session.abandoned:
            self.scan()

    def _scan_if_due(self) -> None:
        """The browser asks only while the tab is visible, so a hidden tab causes no scans."""
        is_due = time.monotonic() >= self._due or self._writes > self._writes_seen
        if is_due and self._session.tool == self.tool and not (self.scanner.busy or self.entry):
            self._scan(fresh=self.found is not None)

    def _scanned(self, reading: Reading[T], seconds: float) -> None:
        self.entry, self._scanned_at = reading.entry, None if reading.entry else time.time()
        self.found = reading.value
        self._due += _REST_PER_SCAN * seconds
        self._draw()
