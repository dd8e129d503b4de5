"""Carries out a Job method: check, plan, confirm, look again, send, and look once more."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bqflow_widget.actions import outcome
from bqflow_widget.actions.arguments import checked_arguments, for_record, known_action
from bqflow_widget.actions.gates import ACTIONS, READ_ONLY, closed_because
from bqflow_widget.actions.guard import Guard, Write
from bqflow_widget.actions.planning import plan_for
from bqflow_widget.actions.preview import Preview, preview_of, refused_preview
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.actions.surroundings import Surroundings
from bqflow_widget.actions.writer import ActionPlan, Command, Writer, WriteSession
from bqflow_widget.errors import (
    ActionRefused,
    BqflowError,
    ConfirmationRequired,
    InvalidInput,
    JobNotFound,
)
from bqflow_widget.flow.job import ABSENT, Job, missing_job
from bqflow_widget.flow.wording import named, one_line, some_jobs
from bqflow_widget.protocols.reading import Backend
from bqflow_widget.protocols.task import Task

_LOOK_AGAIN = "Nothing was sent. Look at it again, with job.refresh(), and then decide."


@dataclass
class Shown:
    """What the user last saw. A write is refused if the broker no longer agrees."""

    job: Job
    previews: dict[str, Preview] = field(default_factory=dict)

    def note(self, now: Job) -> None:
        """Takes in a newer reading, unless it is of another job that has the same id."""
        if now.state not in ABSENT and not outcome.is_another(self.job, now):
            self.job = now
        elif now.state == "missing":
            self.job = self.job.model_copy(update={"state": now.state, "reason": now.reason})


class Done(NamedTuple):
    entry: ActionEntry
    changed: bool


class Operator:
    def __init__(self, backend: Backend, writer: Writer, guard: Guard) -> None:
        self.backend = backend
        self.writer = writer
        self.guard = guard

    def read(self, job: Job, task: Task | None = None) -> Job:
        """The job as it is now, or `missing`. Raises if it cannot be read."""
        try:
            return self.backend.reader(task or Task()).find(job.key, None)
        except JobNotFound:
            return missing_job(job.key, job.id)

    def valid_actions(self, job: Job) -> tuple[str, ...]:
        gates = self.writer.write_rules.gates
        return tuple(action for action in ACTIONS if not closed_because(action, job, gates))

    def why_not(self, action: str, job: Job) -> str | None:
        """Reads nothing, so it can enable a button; a preview may still find a reason."""
        return (
            closed_because(known_action(action), job, self.writer.write_rules.gates)
            or self.obstacle
        )

    @property
    def obstacle(self) -> str | None:
        return self.writer.obstacle if self.guard.writable else READ_ONLY

    def preview(self, shown: Shown, action: str, given: Mapping[str, Any]) -> Preview:
        arguments = self._checked(action, given)
        job = self.read(shown.job)
        shown.note(job)
        shown.previews.pop(action, None)
        try:
            plan = self._plan(shown.job, job, action, arguments)
        except ActionRefused as refusal:
            return refused_preview(action, shown.job, str(refusal))
        shown.previews[action] = preview = preview_of(plan, self.obstacle)
        return preview

    def run(self, shown: Shown, action: str, given: Mapping[str, Any], confirm: Any = True) -> Done:
        with self.guard.write(action, shown.job.key) as write:
            write.state_before = shown.job.state
            arguments = self._checked(action, given)
            write.arguments = for_record(arguments)
            if obstacle := self.obstacle:
                raise ActionRefused(obstacle)
            plan = self._plan(shown.job, self.read(shown.job), action, arguments)
            _require_confirmation(shown, plan, confirm)
            with self.writer.channel() as channel:
                sent = [self._send(step, channel, write) for step in plan.steps]
            write.message = outcome.account(plan) if any(sent) else "There was nothing to change."
            self._look_afterwards(shown, plan, write)
        assert write.entry
        return Done(write.entry, any(sent))

    def _checked(self, action: str, given: Mapping[str, Any]) -> dict[str, Any]:
        arguments = checked_arguments(action, given)
        self.writer.check(action, arguments)
        return arguments

    def _plan(self, shown: Job, job: Job, action: str, arguments: Mapping[str, Any]) -> ActionPlan:
        if changed := outcome.difference(shown, job):
            raise ActionRefused(f"{changed} {_LOOK_AGAIN}")
        if closed := closed_because(action, job, self.writer.write_rules.gates):
            raise ActionRefused(f"{action} is not possible for {named(shown)}. {closed}")
        return plan_for(action, job, arguments, Surroundings(self.backend, self.writer))

    def _send(self, step: Command, channel: WriteSession, write: Write) -> bool:
        # No command takes a precondition, so nothing may come between this read and the command.
        now = channel.read(step.job)
        if changed := outcome.difference(step.job, now):
            raise ActionRefused(changed if write.commands_made else f"{changed} {_LOOK_AGAIN}")
        changed_something = write.send(
            lambda: channel.send(step._replace(job=now)),
            lambda: outcome.has_landed(step, self.read(step.job)) or None,
        )
        write.steps_made.append(f"{step.action} of {named(step.job)}")
        return changed_something

    def _look_afterwards(self, shown: Shown, plan: ActionPlan, write: Write) -> None:
        shown.previews.clear()
        # The write is made, whether or not the broker still answers.
        with suppress(BqflowError):
            now = self.read(plan.job)
            shown.note(now)
            write.state_after = now.state
            if surprise := outcome.surprise(Command(plan.action, plan.job, plan.arguments), now):
                write.message = f"{surprise} {write.message}"


def _require_confirmation(shown: Shown, plan: ActionPlan, confirm: Any) -> None:
    if not ACTIONS[plan.action].needs_confirmation:
        return
    if not isinstance(confirm, bool):
        raise InvalidInput(f"confirm must be True or False, not {one_line(repr(confirm), 40)}.")
    earlier = shown.previews.get(plan.action)
    shown.previews[plan.action] = preview = preview_of(plan)
    if not confirm:
        raise ConfirmationRequired(
            f"{preview}\nNothing has changed. To go ahead, call it with confirm=True.", preview
        )
    if earlier:
        agreed = {*earlier.removes, *earlier.releases}
        if more := [job for job in (*plan.removes, *plan.releases) if job.key not in agreed]:
            raise ConfirmationRequired(
                f"The flow has changed since the preview: this now affects {some_jobs(more)} "
                f"too.\n{preview}\nNothing has changed. To go ahead, confirm again.",
                preview,
            )
