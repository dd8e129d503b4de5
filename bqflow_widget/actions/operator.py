"""Carries out a Job method: check, plan, confirm, read again, send, and read once more."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from bqflow_widget.actions import outcome
from bqflow_widget.actions.catalog import make_action
from bqflow_widget.actions.editing import UpdateData
from bqflow_widget.actions.guard import READ_ONLY, Guard, Write
from bqflow_widget.actions.job_changes import difference, has_run_since, is_another, outdated
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.actions.planner import Planner
from bqflow_widget.actions.preview import Preview, preview_of
from bqflow_widget.actions.previewed import (
    LastPreviews,
    PreviewedEffects,
    PreviewSubject,
    ask_again,
)
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.errors import (
    ActionRefused,
    BqflowError,
    ConfirmationRequired,
    InvalidInput,
    JobNotFound,
)
from bqflow_widget.flow.job import ABSENT, Job, missing_job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.action import Action, ActionPlan, JobAction
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task
from bqflow_widget.protocols.writing import Writer, WriteSession


class SeenJob:
    """What the user last saw. A write is refused if the broker no longer agrees."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.with_data = job
        """The job as it was when the user last saw its data. An edit is compared with this."""

    def reset(self, job: Job) -> None:
        """Accepts the job as it is, even if it is another one under the same id."""
        self.job = self.with_data = job

    @property
    def basis(self) -> Job:
        """The state and the data that the user saw, which a write must still find."""
        kept = {"data": self.with_data.data, "has_payloads": self.with_data.has_payloads}
        return replace(self.job, **kept)

    def note(self, now: Job) -> None:
        """Updates the job from a newer read, unless its id now belongs to another job."""
        if now.state not in ABSENT and not is_another(self.job, now):
            self.job = now
            if not self.with_data.has_payloads:
                self.with_data = now
        elif now.state == "missing":
            self.job = replace(self.job, state=now.state, reason=now.reason)


class Operator:
    def __init__(self, backend: Backend, writer: Writer, guard: Guard) -> None:
        self.backend = backend
        self.writer = writer
        self.guard = guard
        self.previews = LastPreviews()

    def read(self, job: Job, task: Task | None = None) -> Job:
        """The job as it is now, or `missing`. Raises if it cannot be read."""
        try:
            return self.backend.reader(task or Task()).find(job.key, None)
        except JobNotFound:
            return missing_job(job.key, job.id)

    @property
    def obstacle(self) -> str | None:
        return self.writer.obstacle if self.guard.writable else READ_ONLY

    def planner(self, task: Task | None = None) -> Planner:
        return Planner(self.backend, self.writer, task or Task())

    def preview(
        self, seen: SeenJob, name: str, arguments: Mapping[str, Any], task: Task
    ) -> Preview:
        action = self._action(name, arguments)
        job = self.read(seen.job, task)
        seen.note(job)
        plan = self.planner(task).plan(action, seen.basis, job)
        if isinstance(plan, ActionRefused):
            return preview_of(ActionPlan(action, seen.job, []), plan.plain)
        self.previews.keep(seen, _subject(plan), PreviewedEffects.of(plan))
        return preview_of(plan, self.obstacle)

    def run(
        self,
        seen: SeenJob,
        name: str,
        arguments: Mapping[str, Any],
        confirm: Any,
        task: Task | None = None,
    ) -> Write:
        with self.guard.write(name, seen.job.key, seen.job.state) as write:
            self._begin(write, action := self._action(name, arguments))
            plan = self.planner(task).plan(action, seen.basis, self.read(seen.job, task))
            if isinstance(plan, ActionRefused):
                raise plan
            if action.needs_confirmation or action.previewed:
                self._require_confirmation(seen, plan, checked_confirm(confirm))
            self._carry_out(seen, plan, write, task)
            self.previews.forget(seen, _subject(plan))
        return write

    def restore_previews(self, seen: SeenJob, previews: Mapping[str, PreviewedEffects]) -> None:
        """A preview that came from a file limits the next write as any other does."""
        for call, effects in list(previews.items()):
            self.previews.keep(seen, PreviewSubject(call, _version_of(seen.job)), effects)

    def run_plan(self, plan: ActionPlan) -> ActionEntry:
        """Carries out one of `Planner.plan_all`'s plans. Confirming it is up to the caller.

        Such a plan may be old, so it is refused if the job has since run and failed again.
        """
        with self.guard.write(plan.action.name, plan.job.key, plan.job.state) as write:
            self._begin(write, plan.action)
            self._carry_out(SeenJob(plan.job), plan, write, one_of_many=True)
        return write.entry

    def _action(self, name: str, arguments: Mapping[str, Any]) -> Action:
        self.writer.check(action := make_action(name, arguments))
        return action

    def _require_confirmation(self, seen: SeenJob, plan: ActionPlan, confirm: bool) -> None:
        earlier = self.previews.get(seen, _subject(plan))
        change = earlier.exceeded_by(plan) if earlier else _unseen_children(seen.job, plan)
        self.previews.keep(seen, _subject(plan), PreviewedEffects.of(plan))
        require_confirm(confirm, preview := preview_of(plan))
        if change:
            raise ask_again(change, preview)

    def _begin(self, write: Write, action: Action) -> None:
        write.arguments = _for_record(action)
        if obstacle := self.obstacle:
            raise ActionRefused(obstacle)

    def _carry_out(
        self,
        seen: SeenJob,
        plan: ActionPlan,
        write: Write,
        task: Task | None = None,
        *,
        one_of_many: bool = False,
    ) -> None:
        now = None
        with self.writer.session() as session:
            for done, command in enumerate(plan.commands):
                # A cancel never comes between detaching a job and removing it.
                if task and (not done or command.job.key != plan.commands[done - 1].job.key):
                    task.report("Sending", done, len(plan.commands))
                self._send(command, session, write, unless_rerun=one_of_many)
            if one_of_many:  # One request, where a reader takes several.
                with suppress(BqflowError):
                    now = session.read(plan.job)
        write.message = outcome.summary(plan) if write.changed else "There was nothing to change."
        if isinstance(plan.action, UpdateData):
            seen.with_data = replace(plan.job, data=plan.action.data)
        # The write is made, whether or not the broker still answers.
        with suppress(BqflowError):
            seen.note(now := now or self.read(plan.job))
            write.state_after = now.state
            if race := outcome.race(plan, now):
                write.message = f"{race} {write.message}"

    def _send(
        self, command: JobAction, session: WriteSession, write: Write, *, unless_rerun: bool
    ) -> None:
        # BullMQ's write tests this read again, atomically. Bunqueue's commands take no
        # precondition, so nothing slow may come between the read and the command.
        action, job = command
        now = session.read(job)
        if changed := difference(job, now) or action.conflict(job, now):
            raise ActionRefused(changed) if write.commands_made else outdated(changed)
        if unless_rerun and job.state == "failed" and has_run_since(job, now):
            raise outdated(
                f"{named(job)} has been retried since the preview, and has failed again."
            )
        write.changed |= write.send(
            lambda: session.send(JobAction(action, now)),
            lambda: outcome.took_effect(command, self.read(job)) or None,
        )
        write.commands_described.append(f"{action.name} of {named(job)}")


def _for_record(action: Action) -> str:
    """The arguments as they would be typed, with only the size of what may be private."""

    def described(name: str, value: Any) -> str:
        private = name in ("data", "message") or isinstance(value, dict)
        return f"<{len(stringify(value).encode()):,} bytes>" if private else repr(value)

    given = vars(action).items()
    return ", ".join(
        f"{name}={described(name, value)}" for name, value in given if value is not None
    )


def checked_confirm(confirm: object) -> bool:
    if not isinstance(confirm, bool):
        raise InvalidInput(f"confirm must be True or False, not {one_line(repr(confirm), 40)}.")
    return confirm


def require_confirm(confirm: object, preview: Preview) -> None:
    if not checked_confirm(confirm):
        raise ConfirmationRequired(
            f"{preview.without_data()}\nNothing has changed.",
            preview,
            in_python="To go ahead, call it with confirm=True.",
        )


def _subject(plan: ActionPlan) -> PreviewSubject:
    call = f"{plan.action.name}({_for_record(plan.action)})"
    return PreviewSubject(call, _version_of(plan.job))


def _version_of(job: Job) -> Hashable:
    return job.key, job.created_at, job.state, job.finished_at


def _unseen_children(seen: Job, plan: ActionPlan) -> str | None:
    """With no preview, the job's own list of children is all that the user can have seen."""
    known = {seen.key, *seen.children}
    new = [job for job in plan.removes if job.parent == seen.key and job.key not in known]
    return PreviewedEffects().removes_more(new)
