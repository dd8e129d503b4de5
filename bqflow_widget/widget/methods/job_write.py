"""An action on one job, as a `Write`, and the card that confirms it."""

import inspect
from collections.abc import Mapping
from threading import Event
from typing import Any, NamedTuple

import traitlets
from markupsafe import Markup

from bqflow_widget.actions.catalog import ACTIONS
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.actions.retrying import Promote, Retry
from bqflow_widget.api.broker import Broker
from bqflow_widget.api.flow import Flow
from bqflow_widget.api.job_handle import JobHandle
from bqflow_widget.errors import ActionRefused, BqflowError, ConfirmationRequired, InvalidInput
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.task import OnProgress
from bqflow_widget.widget import markup, parts
from bqflow_widget.widget.methods import python_line
from bqflow_widget.widget.runner import explain
from bqflow_widget.widget.session import Session
from bqflow_widget.widget.writes.card import ConfirmationCard, state_words
from bqflow_widget.widget.writes.confirmation import WriteState
from bqflow_widget.widget.writes.write import PreviewedWrite, Write


class ActionResult(NamedTuple):
    message: str
    job_before: Job
    problem: str = ""
    """Why the second of two steps was not made, or may not have been."""


class JobWrite(Write):
    """What it follows is the job, once that has completed or failed since the write."""

    def __init__(self, handle: JobHandle, action: str, arguments: Mapping[str, Any]) -> None:
        self.handle, self.action, self.arguments = handle, action, arguments
        self.title = self.title_for(action, handle.seen)
        self.can_stop = "cancel" in inspect.signature(getattr(handle, action)).parameters

    @staticmethod
    def title_for(action: str, job: Job) -> str:
        return f"{ACTIONS[action].label}: {named(job)}"

    @property
    def python(self) -> str:
        return python_line.job_call(self.handle.key, self.action, self.arguments)

    @property
    def runs_the_job(self) -> bool:
        """Such a write has worked only once the job has completed."""
        return self.action in (Retry.name, Promote.name)

    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        preview = self.handle.preview(self.action, cancel=cancel, **self.arguments)
        label = f"Yes, {ACTIONS[self.action].label.lower()}"
        return PreviewedWrite(preview, self.send, label, bool(preview.removes or preview.releases))

    def send(self, progress: OnProgress, cancel: Event) -> ActionResult:
        extra: dict[str, object] = {"progress": progress, "cancel": cancel} if self.can_stop else {}
        if ACTIONS[self.action].needs_confirmation:
            extra["confirm"] = True
        before = self.handle.seen
        answer = getattr(self.handle, self.action)(**self.arguments, **extra)
        if isinstance(answer, ActionEntry):
            return ActionResult(answer.message, before)
        has = "no longer has a" if answer else "had no"
        return ActionResult(f"{named(self.handle.seen)} {has} deduplication key.", before)

    def asks_again(self, refusal: ActionRefused) -> bool:
        return isinstance(refusal, ConfirmationRequired)

    def after_preview(self, session: Session, preview: Preview) -> None:
        """Refreshes a graph that the preview has shown to be out of date."""
        drawn = session.flow.jobs.get(preview.key) if session.flow else None
        if not preview.effects or (drawn and drawn.state != self.handle.seen.state):
            session.loader.refresh()

    def after_sending(self, session: Session, outcome: object) -> None:
        if not isinstance(outcome, InvalidInput):
            session.loader.refresh_and_follow()

    def follow_in(self, flow: Flow, result: ActionResult, followed: Job | None) -> Job | None:
        before = followed or result.job_before
        now = flow.jobs.get(before.key)
        return now if now and _has_run_since(before, now) else followed

    def outcome(self, result: ActionResult, followed: Job | None, when: Markup) -> Markup:
        message, job = result.message, followed
        if result.problem and not job:
            return markup.note(message, when, "\n", markup.tag("b", result.problem), kind="warning")
        if job and not job.succeeded:
            what = "then failed" if job.state == "failed" else "then failed an attempt"
            since = f"{named(job)} {what}: {one_line(job.error or 'no reason is recorded', 300)}"
            return markup.note(message, when, "\n", markup.tag("b", since), kind="error")
        if not job and self.runs_the_job:
            return markup.note(message, when, "\nWaiting for the job to finish.")
        since = f"\n{named(job)} then completed." if job else ""
        return markup.note(message, when, since, kind="ok")


class EditAndRetry(JobWrite):
    """Replaces a failed job's data, then retries the job. One preview shows both."""

    @staticmethod
    def title_for(action: str, job: Job) -> str:
        return f"Edit data and retry: {named(job)}"

    @property
    def python(self) -> str:
        return f"{super().python}\n{python_line.job_call(self.handle.key, Retry.name, {})}"

    @property
    def runs_the_job(self) -> bool:
        return True

    def preview(self, broker: Broker, progress: OnProgress, cancel: Event) -> PreviewedWrite:
        edit = super().preview(broker, progress, cancel).preview
        if edit.allowed:
            retry = self.handle.preview(Retry.name, cancel=cancel)
            edit = edit.model_copy(
                update={
                    "effects": edit.effects + retry.effects,
                    "warnings": edit.warnings + retry.warnings,
                    "refusal": retry.refusal,
                }
            )
        both = edit.model_copy(update={"title": "What will happen"})
        return PreviewedWrite(both, self.send, "Yes, save the data and retry")

    def send(self, progress: OnProgress, cancel: Event) -> ActionResult:
        edited = super().send(progress, cancel)
        try:
            retried = self.handle.retry(confirm=True)
        except BqflowError as error:
            # Raising it would hide that the data has changed.
            return edited._replace(problem=f"The retry is not confirmed. {explain(error)}")
        return edited._replace(message=f"{edited.message} {retried.message}")


class JobWriteCard(ConfirmationCard):
    """Closes when another flow is opened or, with `of_selection`, another job is selected."""

    def __init__(self, session: Session, broker: Broker, *, of_selection: bool) -> None:
        super().__init__(session, broker)
        self.children = [self._words, self._buttons]
        self._start_drawing()
        session.observe(lambda _: self.confirmation.dismiss(), "opened")
        if of_selection:
            session.observe(self._selection_changed, "selected")

    def preview(self, job: Job, action: str, **arguments: object) -> None:
        self.confirmation.preview(JobWrite(self.broker.job(job), action, arguments))

    def _selection_changed(self, change: traitlets.Bunch) -> None:
        # A removal clears the selection, and its outcome must stay on screen.
        state = self.confirmation.state
        if not (change.new is None and state and state.has_ended):
            self.confirmation.dismiss()

    def _draw_body(self, state: WriteState | None) -> None:
        words = state_words(state, with_title=True) if state else Markup()
        if words and state and isinstance(write := state.write, JobWrite) and not state.has_ended:
            words += python_line.shown(write.python)
        self._say(words or markup.busy(self.confirmation.runner.status["label"]))
        has_ended = bool(state and state.has_ended)
        parts.set_class(self, "bqf-card", not has_ended)
        parts.set_class(self, "bqf-outcome", has_ended)


def _has_run_since(before: Job, now: Job) -> bool:
    if now.succeeded:
        return not before.succeeded
    is_new = (now.attempts, now.finished_at) != (before.attempts, before.finished_at)
    return is_new and (now.state == "failed" or (now.state == "delayed" and bool(now.error)))
