"""What an explorer must release when it closes: threads, subscriptions and perhaps its broker."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from bqflow_widget.api.broker import Broker
from bqflow_widget.widget.lock import StateLock
from bqflow_widget.widget.runner import Runner


class Resources:
    def __init__(self, lock: StateLock, owned_broker: Broker | None) -> None:
        self.closed = False
        self._lock, self._owned_broker = lock, owned_broker
        self._releases = ExitStack()

    def runner(self) -> Runner:
        """A new runner. Its work is independent of other runners', and is cancelled on `close`."""
        runner = Runner(self._lock, self._spawn)
        self.on_close(runner.close)
        return runner

    def on_close(self, release: Callable[[], object]) -> None:
        self._releases.callback(release)

    def close(self) -> None:
        with self._lock:
            self.closed = True
        self._releases.close()
        self._close_broker()

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._close_broker()  # Work that outlived the explorer may have reconnected.

        threading.Thread(target=run, name="bqflow-explorer", daemon=True).start()

    def _close_broker(self) -> None:
        if self.closed and self._owned_broker:
            self._owned_broker.close()
