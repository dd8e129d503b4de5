"""A confirmed operation while it writes. It outlasts the output of the cell that started it."""

import threading
from concurrent.futures import wait
from typing import Any

from bqflow_widget.protocols.task import (
    CANCEL_CHECK_SECONDS,
    OnProgress,
    Progress,
    Task,
    in_background,
)
from bqflow_widget.widget.panel_requests import FlowRequest
from bqflow_widget.widget.whole_flow.offers import Offer

# By the broker's address, since a cell that is run again often connects again.
_UNDER_WAY: dict[str, "Sending"] = {}


class Sending:
    """Any explorer of the same broker in this kernel can show it and stop it."""

    def __init__(
        self, address: str, request: FlowRequest, offer: Offer, settings: dict[str, Any]
    ) -> None:
        self.request, self.offer = request, offer
        self._stop = threading.Event()
        self._progress: Progress | None = None

        def send() -> object:
            try:
                return offer.send(progress=self._note, cancel=self._stop, **settings)
            finally:
                del _UNDER_WAY[address]

        _UNDER_WAY[address] = self
        self._outcome = in_background(send)

    @staticmethod
    def under_way(address: str) -> "Sending | None":
        return _UNDER_WAY.get(address)

    def stop(self) -> None:
        """It still ends with an outcome, which says how far it got."""
        self._stop.set()

    def outcome(self, progress: OnProgress, cancel: threading.Event) -> object:
        """Waits for the end. `cancel` ends only the waiting."""
        while not wait([self._outcome], CANCEL_CHECK_SECONDS).done:
            Task(cancel=cancel).check()
            if self._progress:
                progress(self._progress)
        return self._outcome.result()

    def _note(self, progress: Progress) -> None:
        self._progress = progress
