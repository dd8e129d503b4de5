"""The verdict of a large flow, while its graph is still being read."""

import threading
from functools import partial

import traitlets

from bqflow_widget.api.broker import Broker
from bqflow_widget.flow.verdict.values import Verdict
from bqflow_widget.protocols.task import OnProgress, Progress
from bqflow_widget.widget.lock import StateLock
from bqflow_widget.widget.runner import Observable, Runner

_MANY_JOBS = 1000


class EarlyVerdict(Observable):
    """Dropped when the load ends. Its errors are not shown, since the load reports its own."""

    verdict = traitlets.Instance(Verdict, allow_none=True)

    def __init__(self, lock: StateLock, loader: Runner, runner: Runner) -> None:
        super().__init__()
        self._lock, self._runner = lock, runner
        loader.observe(lambda change: None if change.new else self.drop(), "label")

    def drop(self) -> None:
        self._runner.cancel()
        self.verdict = None

    def watch_load(
        self,
        broker: Broker,
        job_id: str,
        queue: str | None,
        show: OnProgress,
        load: threading.Event,
    ) -> OnProgress:
        """A `progress` for the load, which asks for the verdict once the flow proves large."""
        asked = False

        def why(_: OnProgress, cancel: threading.Event) -> Verdict:
            def cancel_if_large(report: Progress) -> None:
                if _is_large(report):
                    cancel.set()

            return broker.why(job_id, queue, progress=cancel_if_large, cancel=cancel)

        def progress(report: Progress) -> None:
            nonlocal asked
            show(report)
            if not asked and _is_large(report):
                asked = True
                with self._lock:
                    if not load.is_set():
                        self._runner.start("Asking why", why, partial(self.set_trait, "verdict"))

        return progress


def _is_large(report: Progress) -> bool:
    return (report.total or 0) >= _MANY_JOBS
