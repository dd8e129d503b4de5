"""Reads the flow again after a write that may have changed it, from a form or from a cell."""

from bqflow_widget.actions.editing import ResumeQueue
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.broker import on_write
from bqflow_widget.protocols.task import Task
from bqflow_widget.widget.session import Session

_PAUSE_SECONDS = 0.3


class AfterWrites:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.pause = session.resources.runner()
        """Delays the refresh, so that many writes in a row cause only one."""
        self._was_not_running = False
        if session.broker:
            session.resources.on_close(on_write(session.broker, self._written))
        session.loader.runner.observe(self._loading, "label")
        session.observe(self._loaded, "loads")
        # A repair, replay or removal may have been sent by an earlier run of the cell.
        session.observe(lambda _: self._flow_written(), "flow_writes")

    def _written(self, entry: ActionEntry) -> None:
        session = self._session
        with session.lock:
            if session.flow is None or session.abandoned or entry.outcome == "refused":
                return
            if session.entry:  # What is from the file stays until the user asks for the present.
                return
            # A new job may be a child of any parent, and a queue may hold any flow's jobs.
            is_about_one_job = entry.state_before is not None and entry.action != ResumeQueue.name
            if entry.target in session.flow.jobs or not is_about_one_job:
                self._refresh_soon()

    def _flow_written(self) -> None:
        session = self._session
        if session.flow and not (session.abandoned or session.is_gone):
            self._refresh_soon()

    def _refresh_soon(self) -> None:
        self.pause.start(
            "Waiting", lambda _, cancel: Task(cancel=cancel).sleep(_PAUSE_SECONDS), self._refresh
        )

    def _refresh(self, _: object) -> None:
        session = self._session
        session.loader.refresh()
        self._was_not_running = bool(session.flow and session.flow.why().status != "running")

    def _loading(self, _: object) -> None:
        if self._session.loader.runner.busy:
            self.pause.cancel()
            self._was_not_running = False

    def _loaded(self, _: object) -> None:
        flow = self._session.flow
        if self._was_not_running and flow and flow.why().status == "running":
            self._session.stay_live_until_done()
