"""Opens and refreshes a session's flow in the background."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from bqflow_widget.api.flow import Flow
from bqflow_widget.api.history import looking_for
from bqflow_widget.api.links import Tool
from bqflow_widget.errors import BqflowError, BrokerUnavailable, JobNotFound
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget.early_verdict import EarlyVerdict
from bqflow_widget.widget.history_flow import HistoryFlow, read_from_history
from bqflow_widget.widget.recorded_flow import RecordedFlow, with_its_entry
from bqflow_widget.widget.runner import Work, explain

if TYPE_CHECKING:
    from bqflow_widget.widget.session import Session

T = TypeVar("T")


class Outdated(NamedTuple):
    """Why the flow on screen could not be read again."""

    message: str
    gone: bool = False
    """Nothing can be done to its jobs."""
    is_outage: bool = False
    """It is from the history only because the broker did not answer."""


GONE = Outdated("This flow is no longer on the broker.", gone=True)
FROM_HISTORY = Outdated("The broker no longer has this job, so this is from the history.", True)


def from_history(flow: HistoryFlow) -> Outdated:
    if not flow.outage:
        return FROM_HISTORY
    message = f"The broker did not answer, so this is from the history. {flow.outage}"
    return Outdated(message, gone=True, is_outage=True)


class FlowLoader:
    def __init__(self, session: "Session", max_jobs: int) -> None:
        self._session, self._max_jobs = session, max_jobs
        self._reopen: Callable[[], None] | None = None
        """Repeats the last `open`, for a refresh that comes before it has succeeded."""
        self.runner = session.resources.runner()
        self.early = EarlyVerdict(session.lock, self.runner, session.resources.runner())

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

        A scheduler's id opens the overview. An error is shown, unless `failed` takes it.
        """
        session = self._session

        def not_opened(error: Exception) -> None:
            if isinstance(error, JobNotFound) and error.scheduler:
                self._reopen = None
                # Setting the same scheduler again would tell no observer.
                session.requested_scheduler = None
                session.requested_scheduler = error.scheduler
            else:
                (failed or session.report)(error)

        if session.broker is None and session.history is None:
            session.select_in_recording(job_id, select, tool, failed or session.report)
            return
        with session.lock:
            self._load(
                f"Opening {one_line(job_id, 60)}",
                lambda progress, cancel: self._read(job_id, queue, progress, cancel),
                lambda flow: session.show(flow, select=select, tool=tool),
                not_opened,
            )
            self._reopen = lambda: self.open(job_id, queue, select=select, tool=tool, failed=failed)

    def _read(
        self, job_id: str, queue: str | None, progress: OnProgress, cancel: threading.Event
    ) -> Flow:
        """From the broker, or else from the history."""
        broker, history = self._session.broker, self._session.history
        if broker is None:
            assert history is not None
            return read_from_history(history, job_id, queue)
        try:
            progress = self.early.watch_load(broker, job_id, queue, progress, cancel)
            ask = partial(
                broker.flow, job_id, queue, self._max_jobs, progress=progress, cancel=cancel
            )
            return with_its_entry(self._session.read(ask))
        except JobNotFound as missing:
            if history:
                with looking_for(missing):
                    return read_from_history(history, job_id, queue, broker)
            raise
        except BrokerUnavailable as error:
            if history:
                with suppress(BqflowError):  # The outage stays the news.
                    flow = read_from_history(history, job_id, queue, broker)
                    flow.outage = explain(error).strip()
                    return flow
            raise

    def replace(self, read: Work[Flow]) -> None:
        """Shows another reading of the same flow, with the view as it is."""
        self._reopen = None
        self._load("Reading the history", read, self._refreshed, self._session.report)

    def read_entry(self, read: Work[T], done: Callable[[T], None]) -> None:
        """Reads an entry of the investigation, in place of any load."""
        self._reopen, self._session.error = None, ""
        self.runner.start("Reading the entry", read, done, self._session.report)

    def refresh(self) -> None:
        """Reads the flow again in the background. The view stays as it is until that succeeds."""
        session = self._session
        with session.lock:
            broker, flow = session.broker, session.flow
            if self._reopen and (self.runner.busy or flow is None):
                self._reopen()
            elif (version := session.history_flow) and version.outage:
                self.open(version.run.root, select=session.selected, tool=None)
            elif (version := session.history_flow) and (history := session.history):
                self.replace(lambda *_: read_from_history(history, version.run.run))
            elif broker is not None and flow is not None and not session.is_offline:
                self._reopen = None
                self._load(
                    "Refreshing",
                    lambda progress, cancel: broker.refresh(flow, progress=progress, cancel=cancel),
                    self._refreshed,
                    self._not_refreshed,
                )

    def refresh_from_cell(self) -> None:
        """Under Run All, a cell's refresh gives what it gave when it was recorded."""
        with self._session.lock:
            recorder, flow = self._session.recorder, self._session.flow
            shown = self._session.entry
            if recorder and flow and shown and (entry := recorder.next_refresh(flow, shown)):
                answer = partial(recorder.recording.answer, entry)
                self.read_entry(lambda *_: analysed(RecordedFlow(answer(), entry)), self._refreshed)
            else:
                self.refresh()

    def refresh_and_follow(self) -> None:
        """After a write: reads the flow again, and is live at least until it is done."""
        with self._session.lock:
            self.refresh()
            self._session.stay_live_until_done()

    def _refreshed(self, flow: Flow) -> None:
        with self._session.hold_trait_notifications():
            self._session.loads += 1
            self._session.update(flow)

    def _not_refreshed(self, error: Exception) -> None:
        session = self._session
        why = GONE if isinstance(error, JobNotFound) else Outdated(explain(error))
        with session.hold_trait_notifications():
            session.mark_outdated(why)
            session.error = why.message

    def _load(
        self,
        label: str,
        read: Work[Flow],
        done: Callable[[Flow], None],
        failed: Callable[[Exception], None],
    ) -> None:
        self._session.error = ""
        self.early.drop()
        self.runner.start(label, lambda *hooks: analysed(read(*hooks)), done, failed)


def analysed(flow: Flow) -> Flow:
    """Fills the flow's caches. Call it in the background, so that the lock is held briefly."""
    flow.why(), flow.findings
    return flow
