"""Shows the selected job, and asks the broker for what a flow does not hold."""

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.api.reading import JobDetails
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.widget.inspector_model import inspector_model
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.screen import Screen
from bqflow_widget.widget.session import Session


class Inspector:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session, self._screen = session, screen
        self.reader = session.runner()
        self._asked: tuple[object, ...] = (None,)
        self._details: JobDetails | None = None
        self._why_no_details = ""
        session.watch(["flow", "selected"], self._follow)

    def _follow(self) -> None:
        job = self._session.job
        # Not for every live change: a job that reports progress would use up the request budget.
        asked = (job.key, job.state, job.attempts, self._session.loads) if job else (None,)
        if asked != self._asked:
            if asked[0] != self._asked[0]:
                self._details = None
            self._asked = asked
            self._ask(job)
        self._draw()

    def _ask(self, job: Job | None) -> None:
        broker = self._session.broker
        self.reader.cancel()
        if job and job.state in ABSENT:
            self._details, self._why_no_details = None, "The job could not be read."
        elif job and broker:
            self._why_no_details = "Reading…"
            self.reader.start(
                "Reading",
                lambda _, cancel: broker.details(job.key, cancel=cancel),
                self._received,
                self._failed,
            )
        else:
            self._why_no_details = "A recording holds the logs of its first blockers only."

    def _received(self, details: JobDetails) -> None:
        self._details = details
        self._draw()

    def _failed(self, error: Exception) -> None:
        self._details, self._why_no_details = None, explain(error)
        self._draw()

    def _draw(self) -> None:
        flow, job = self._session.flow, self._session.job
        model = None
        if flow and job:
            model = inspector_model(analysis_of(flow), job, self._details, self._why_no_details)
        self._screen.show(inspector=model)
