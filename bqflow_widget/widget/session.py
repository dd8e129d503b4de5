"""One explorer's state, and the loads that fill it."""

import threading
from collections.abc import Callable

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.history import History, looking_for
from bqflow_widget.api.links import Tool
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.reading.load import MAX_JOBS
from bqflow_widget.widget.early_verdict import EarlyVerdict
from bqflow_widget.widget.kept import open_kept
from bqflow_widget.widget.runner import Work, explain
from bqflow_widget.widget.shared_state import GONE, Outdated, SharedState


class Session(SharedState):
    """Opens and refreshes flows in the background."""

    def __init__(
        self,
        broker: Broker | None = None,
        flow: Flow | None = None,
        *,
        history: History | None = None,
        max_jobs: int = MAX_JOBS,
        owns_broker: bool = False,
    ) -> None:
        super().__init__(broker, history, owns_broker=owns_broker)
        self._max_jobs = max_jobs
        self._reopen: Callable[[], None] | None = None
        self.loader = self.runner()
        self.early = EarlyVerdict(self.lock, self.loader, self.runner())
        if flow is not None:
            self.show(flow)

    def open(
        self,
        job_id: str,
        queue: str | None = None,
        *,
        select: str | None = None,
        tool: Tool | None = "explore",
        failed: Callable[[Exception], None] | None = None,
    ) -> None:
        """Loads the flow of a job in the background, then shows it in `tool`.

        An error is shown, unless `failed` takes it.
        """
        if self.broker is None and self.history is None:
            self._select_recorded(job_id, select, tool, failed or self.report)
            return
        with self.lock:
            self._load(
                f"Opening {one_line(job_id, 60)}",
                lambda progress, cancel: self._read(job_id, queue, progress, cancel),
                lambda flow: self.show(flow, select=select, tool=tool),
                failed or self.report,
            )
            self._reopen = lambda: self.open(job_id, queue, select=select, tool=tool, failed=failed)

    def _read(
        self, job_id: str, queue: str | None, progress: OnProgress, cancel: threading.Event
    ) -> Flow:
        """From the broker, or else from the history."""
        broker, history = self.broker, self.history
        if broker is None:
            assert history is not None
            return open_kept(history, job_id, queue)
        try:
            progress = self.early.beside(broker, job_id, queue, progress, cancel)
            return broker.flow(job_id, queue, self._max_jobs, progress=progress, cancel=cancel)
        except JobNotFound as missing:
            if history:
                with looking_for(missing):
                    return open_kept(history, job_id, queue, broker)
            raise

    def replace(self, read: Work[Flow]) -> None:
        """Shows another reading of the same flow, with the view as it is."""
        self._reopen = None
        self._load("Reading the history", read, self._refreshed, self.report)

    def refresh(self) -> None:
        """Reads the flow again in the background. The view stays as it is until that succeeds."""
        with self.lock:
            broker, flow = self.broker, self.flow
            if self._reopen and (self.loader.busy or flow is None):
                self._reopen()
            elif (kept := self.kept) and (history := self.history):
                self.replace(lambda *_: open_kept(history, kept.run.run))
            elif broker is not None and flow is not None:
                self._reopen = None
                self._load(
                    "Refreshing",
                    lambda progress, cancel: broker.refresh(flow, progress=progress, cancel=cancel),
                    self._refreshed,
                    self._not_refreshed,
                )

    def follow(self) -> None:
        """After a write: reads the flow again, and is live at least until it is done."""
        with self.lock:
            self.refresh()
            self.stay_live_until_done()

    def close(self) -> None:
        super().close()
        self._reopen = None

    def _refreshed(self, flow: Flow) -> None:
        with self.hold_trait_notifications():
            self.loads += 1
            self.update(flow)

    def _not_refreshed(self, error: Exception) -> None:
        why = GONE if isinstance(error, JobNotFound) else Outdated(explain(error))
        with self.hold_trait_notifications():
            self.mark_outdated(why)
            self.error = why.message

    def _load(
        self,
        label: str,
        read: Work[Flow],
        done: Callable[[Flow], None],
        failed: Callable[[Exception], None],
    ) -> None:
        self.error = ""
        self.early.drop()
        self.loader.start(label, lambda *hooks: analysed(read(*hooks)), done, failed)


def analysed(flow: Flow) -> Flow:
    """Fills the flow's caches. Call it in the background, so that the lock is held briefly."""
    flow.why(), flow.findings
    return flow
