"""Shows the selected job, and asks the broker for what a flow does not hold."""

import time
from datetime import timedelta
from functools import partial

from bqflow_widget.api.details import JobDetails
from bqflow_widget.api.explorer_recorder import Reading
from bqflow_widget.api.flow import analysis_of
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.flow.wording import clock
from bqflow_widget.investigations.entries import Entry
from bqflow_widget.widget.inspector_model import departed_model, inspector_model
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session

LOG_SECONDS = 2.0
_SAME_TIME = timedelta(seconds=2)


class Inspector:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self.reader = session.resources.runner()
        self._asked: tuple[object, ...] = (None,)
        self._asked_at = 0.0
        self._failed_to_read = False
        self._details: JobDetails | None = None
        self._details_entry: Entry | None = None
        self._why_no_details = ""
        session.watch(["flow", "selected"], self._follow)
        session.observe(lambda _: self._draw(), "outdated")

    def _follow(self) -> None:
        job = self._session.job
        # Not for every live change: a job that reports progress would use up the request budget.
        loads = self._session.loads
        which = (job.key, self._session.entry) if job else None
        asked = (which, job.state, job.attempts, job.finished_at, loads) if job else (None,)
        if asked != self._asked or (job and self._is_due(job)):
            if asked[0] != self._asked[0]:
                self._details = None
            self._asked = asked
            self._ask(job)
        self._draw()

    def _is_due(self, job: Job) -> bool:
        """A log line has no event, so a running job's log is read as Live reads the flow."""
        wanted = job.state == "active" or self._failed_to_read
        return wanted and not self.reader.busy and time.monotonic() > self._asked_at + LOG_SECONDS

    def _ask(self, job: Job | None) -> None:
        broker = None if self._session.history_flow else self._session.broker
        entry = self._session.entry
        self._asked_at, self._failed_to_read = time.monotonic(), False
        self.reader.cancel()
        if job and job.state in ABSENT:
            self._details, self._why_no_details = None, "The job could not be read."
        elif job and broker:
            self._why_no_details = "Reading…"
            # The log is of the same time as the flow: both from the file, or both from the broker.
            read = partial(self._session.read, fresh=not entry, beside=entry)
            self.reader.start(
                "Reading",
                lambda _, cancel: read(lambda: broker.details(job.key, cancel=cancel)),
                self._received,
                self._failed,
            )
        else:
            self._why_no_details = "A recording keeps logs only for its first blockers."

    def _received(self, reading: Reading[JobDetails]) -> None:
        self._details, self._details_entry = reading
        self._draw()

    def _failed(self, error: Exception) -> None:
        self._details, self._why_no_details = None, explain(error)
        self._failed_to_read = True
        self._draw()

    def _when(self) -> str:
        of_flow, of_log = self._session.entry, self._details_entry if self._details else None
        when = self._session.when(of_flow)
        if of_flow and of_log and abs(of_log.at - of_flow.at) > _SAME_TIME:
            return f"{when}. The log and raw JSON were read at {clock(of_log.at)}"
        return when

    def _draw(self) -> None:
        flow, job = self._session.flow, self._session.job
        model = None
        if flow and job:
            model = inspector_model(
                analysis_of(flow), job, self._details, self._why_no_details, self._when()
            )
            if self._session.is_gone:
                model["advice"] = None
        elif self._session.removed_job:
            model = departed_model(self._session.removed_job)
        self._screen.show(inspector=model)
