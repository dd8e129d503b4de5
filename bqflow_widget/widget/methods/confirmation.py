"""One action, from its preview to its outcome."""

import inspect
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import traitlets

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.errors import ConfirmationRequired, InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget.runner import Observable
from bqflow_widget.widget.session import Session


class Request(NamedTuple):
    handle: JobHandle
    action: str
    arguments: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"{ACTIONS[self.action].label}: {named(self.handle.seen)}"

    @property
    def can_stop(self) -> bool:
        return "cancel" in inspect.signature(getattr(self.handle, self.action)).parameters

    def send(self, progress: OnProgress, cancel: threading.Event) -> str:
        """Calls the public method, and gives what came of it."""
        extra: dict[str, object] = {"progress": progress, "cancel": cancel} if self.can_stop else {}
        if ACTIONS[self.action].needs_confirmation:
            extra["confirm"] = True
        outcome = getattr(self.handle, self.action)(**self.arguments, **extra)
        if isinstance(outcome, ActionEntry):
            return outcome.message
        has = "no longer has a" if outcome else "had no"
        return f"{named(self.handle.seen)} {has} deduplication key."


class Stage(NamedTuple):
    """With nothing but a request, its preview is being read."""

    request: Request
    preview: Preview | None = None
    outdated: bool = False
    """The preview replaces one that was confirmed after the flow had changed."""
    writing: bool = False
    outcome: str | Exception | None = None
    ended_at: datetime | None = None
    sequel: Job | None = None
    """The job, if it has completed or failed since the write."""


class Confirmation(Observable):
    """While a write is under way, it takes no requests."""

    stage = traitlets.Instance(Stage, allow_none=True)

    def __init__(self, session: Session, *, of_selection: bool) -> None:
        super().__init__()
        self._session = session
        self.runner = session.resources.runner()
        self._before: Job | None = None
        session.observe(lambda _: self.dismiss(), "opened")
        session.observe(self._follow_job, "flow")
        if of_selection:
            session.observe(self._follow_selection, "selected")

    def preview(self, job: Job, action: str, arguments: Mapping[str, Any] | None = None) -> None:
        if request := self._request(job, action, arguments or {}):
            self.stage = Stage(request)
            self.runner.start(
                f"Checking what would follow. {request.title}",
                lambda _, cancel: request.handle.preview(
                    action, cancel=cancel, **request.arguments
                ),
                lambda preview: self._offer(request, preview),
                lambda error: self.set_trait("stage", _ended(request, error)),
            )

    def apply(self, job: Job, action: str, arguments: Mapping[str, Any]) -> None:
        """Writes at once, unless the action needs a second click."""
        if is_previewed(action):
            self.preview(job, action, arguments)
        elif request := self._request(job, action, arguments):
            self._write(request)

    def confirm(self, offer: Stage) -> None:
        # The second click of a double click arrives after its offer is gone.
        if offer is self.stage and offer.preview and offer.preview.allowed:
            self._write(offer.request)

    def dismiss(self) -> None:
        if not (self.stage and self.stage.writing):
            self.runner.cancel()
            self.stage = None

    def _follow_selection(self, change: traitlets.Bunch) -> None:
        # A removal clears the selection, and must not take its own outcome away.
        if not (change.new is None and self.stage and self.stage.outcome):
            self.dismiss()

    def _follow_job(self, _: object) -> None:
        stage, before, flow = self.stage, self._before, self._session.flow
        if stage and isinstance(stage.outcome, str) and before and flow:
            now = flow.jobs.get(before.key)
            if now and _has_run_since(before, now):
                self._before, self.stage = now, stage._replace(sequel=now)

    def _request(self, job: Job, action: str, arguments: Mapping[str, Any]) -> Request | None:
        broker = self._session.broker
        if broker is None or (self.stage and self.stage.writing):
            return None
        return Request(broker.job(job), action, arguments)

    def _offer(self, request: Request, preview: Preview, *, outdated: bool = False) -> None:
        self.stage = Stage(request, preview, outdated)
        drawn = self._session.flow.jobs.get(preview.key) if self._session.flow else None
        if not preview.effects or (drawn and drawn.state != request.handle.seen.state):
            self._session.loader.refresh()

    def _write(self, request: Request) -> None:
        def ended(outcome: str | Exception) -> None:
            if isinstance(outcome, ConfirmationRequired):
                self._offer(request, outcome.preview, outdated=True)
            else:
                self.stage = _ended(request, outcome)
            if not isinstance(outcome, InvalidInput):
                self._session.loader.refresh_and_follow()

        self._before = request.handle.seen
        self.stage = Stage(request, writing=True)
        self.runner.start(request.title, request.send, ended, ended)


def is_previewed(action: str) -> bool:
    return ACTIONS[action].needs_confirmation or ACTIONS[action].previewed


def _ended(request: Request, outcome: str | Exception) -> Stage:
    return Stage(request, outcome=outcome, ended_at=datetime.now(UTC))


def _has_run_since(before: Job, now: Job) -> bool:
    if now.succeeded:
        return not before.succeeded
    is_new = (now.attempts, now.finished_at) != (before.attempts, before.finished_at)
    return is_new and (now.state == "failed" or (now.state == "delayed" and bool(now.error)))
