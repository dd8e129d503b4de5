"""Shows the selected job, and asks the broker for what a flow does not hold."""

from bqflow_widget.api.flow import analysis_of
from bqflow_widget.api.reading import JobDetails
from bqflow_widget.flow.job import ABSENT, Job
from bqflow_widget.widget.inspector_model import inspector_model
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.view import View


class Inspector:
    def __init__(self, session: Session, view: View) -> None:
        self._session, self._view = session, view
        self.reader = session.runner()
        self._asked: tuple[object, ...] = (None,)
        self._details: JobDetails | None = None
        self._lack = ""
        session.observe(self._follow, ["flow", "selected"])
        self._follow()

    def _follow(self, _: object = None) -> None:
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
            self._details, self._lack = None, "The job could not be read."
        elif job and broker:
            self._lack = "Reading…"
            self.reader.start(
                "Reading", lambda *_: broker.details(job.key), self._received, self._failed
            )
        else:
            self._lack = "A recording holds the logs of its first blockers only."

    def _received(self, details: JobDetails) -> None:
        self._details = details
        self._draw()

    def _failed(self, error: Exception) -> None:
        self._details, self._lack = None, explain(error)
        self._draw()

    def _draw(self) -> None:
        flow, job = self._session.flow, self._session.job
        if flow is None or job is None:
            self._view.inspector = None
        else:
            self._view.inspector = inspector_model(
                analysis_of(flow), job, self._details, self._lack
            )
