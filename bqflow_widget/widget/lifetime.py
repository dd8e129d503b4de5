"""What an explorer holds until it is closed: its lock, its threads and perhaps its broker."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.widget.lock import StateLock
from bqflow_widget.widget.runner import Observable, Runner, explain


class Lifetime(Observable):
    """Runs work, shows its errors, and ends all of it on `close`."""

    error = traitlets.Unicode("", help="Shown above the tabs until it is dismissed.")

    def __init__(self, owned: Broker | None) -> None:
        """The `owned` broker is closed with it."""
        super().__init__()
        self.lock = StateLock()
        self.closed = False
        self._owned = owned
        self._outage_error = ""
        self._closing = ExitStack()

    def runner(self) -> Runner:
        """A new runner, whose work is independent of the others' and ends with the session."""
        runner = Runner(self.lock, self._spawn)
        self.on_close(runner.close)
        return runner

    def _spawn(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._release_broker()  # Work that outlived the session may have reconnected.

        threading.Thread(target=run, name="bqflow-explorer", daemon=True).start()

    def report(self, error: BaseException) -> None:
        with self.lock:
            self.error = explain(error)
            if isinstance(error, BrokerUnavailable):
                self._outage_error = self.error

    @contextmanager
    def handling(self) -> Iterator[None]:
        """For click handlers: takes the lock, and shows errors that Jupyter would only log."""
        with self.lock:
            try:
                yield
            except Exception as error:
                self.report(error)

    def on_close(self, release: Callable[[], object]) -> None:
        self._closing.callback(release)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.unobserve_all()
        self._closing.close()
        self._release_broker()

    def _release_broker(self) -> None:
        if self.closed and self._owned:
            self._owned.close()
