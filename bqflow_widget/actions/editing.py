"""The actions that change a job's data, schedule or log, or its queue."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from bqflow_widget.actions.data_edits import NOTHING, changes, described_changes, overwrites, same
from bqflow_widget.actions.js_json import stringify
from bqflow_widget.creation import checks
from bqflow_widget.creation.checks import checked
from bqflow_widget.creation.data import DataReader
from bqflow_widget.creation.problems import Path, Problem, expected
from bqflow_widget.errors import ActionRefused
from bqflow_widget.flow.job import QUEUED, UNFINISHED, Job, awaits
from bqflow_widget.flow.wording import clock, count, named, one_line, span
from bqflow_widget.protocols.action import Action, ActionPlan, AllowedStates, FormField
from bqflow_widget.protocols.plan_context import PlanContext

_LOG_LEVELS = ("info", "warn", "error")
_PLACES = {"unchanged": None, "first in its priority": True, "last in its priority": False}
_MOST_DATA = 10 * 2**20
_MOST_LOG_CHARACTERS = 65_536
_MOST_PROGRESS_BYTES = 65_536
_MOST_PROGRESS_VALUES = 10_000
_DEEPEST_PROGRESS = 32
_UNSAFE_KEYS = ("__proto__", "constructor", "prototype")
_LONGEST_DELAY = 365 * 24 * 3_600_000


class UpdateData(Action):
    name = "update_data"
    label = "Update data"
    summary = "Replaces the job's data."
    done = "Replaced the data of {}."
    allowed_states = AllowedStates(
        UNFINISHED, "This broker cannot change the data of a job that has finished."
    )
    needs_confirmation = True
    fields = (FormField("data", "Data", "json", lambda job: job.data),)
    hint = "Values that you do not edit keep their types. The job stays in its flow."

    def __init__(self, data: object) -> None:
        self.data = checked(DataReader(_MOST_DATA, _MOST_DATA, any_integer=True), data, "data")

    def conflict(self, seen: Job, now: Job) -> str | None:
        if seen.has_payloads and now.has_payloads and overwrites(seen.data, now.data, self.data):
            return (
                f"Someone else has changed the data of {named(now)} since you saw it, and this "
                "would overwrite that change."
            )
        return None

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        job = plan.job
        # An integer that JavaScript would round may stay where it is, but may not be written.
        for path, _, new in changes(job.data, self.data, ("data",)):
            if new is not NOTHING:
                checked(DataReader(_MOST_DATA, _MOST_DATA), new, *path)
        if job.has_payloads and same(job.data, self.data):
            plan.effects.append(f"Changes nothing: {named(job)} has this data already.")
            plan.done = f"{named(job)} had this data already."
            return
        plan.effects.append(
            f"Replaces the data of {named(job)}. The broker keeps no copy of the old data."
        )
        if job.has_payloads:
            plan.changes = described_changes(job.data, self.data)
        if plan.job.state == "active":
            plan.warnings.append(
                "The job is running with the old data. Only a later attempt will see the new data."
            )

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.has_payloads and same(now.data, self.data) and not same(now.data, before.data)


class UpdateProgress(Action):
    name = "update_progress"
    label = "Update progress"
    summary = "Sets the job's progress."
    done = "Set the progress of {}."
    effect = "Sets the progress of {}, until its worker next reports."
    allowed_states = AllowedStates(
        frozenset({"active"}), "Only an active job has progress to report."
    )
    fields = (
        FormField("progress", "Progress", "json", lambda job: _tidy(job.progress)),
        FormField("message", "Message", "text", placeholder="optional, and only with a number"),
    )
    hint = "A number from 0 to 100, or a JSON object."

    def __init__(self, progress: object, message: object = None) -> None:
        if isinstance(progress, Mapping):
            if message is not None:
                why = "cannot go with progress that is a dict, which takes its place. Put it inside"
                raise Problem(why, "message")
            _refuse_unless_plain(progress)
            self.progress = checked(DataReader(_MOST_DATA, _MOST_DATA), progress, "progress")
            _limit_bytes(stringify(self.progress), "progress")
        elif checks.is_number(progress, 0, 100):
            self.progress = _tidy(progress)
        else:
            raise expected("a number from 0 to 100, or a dict", progress, "progress")
        if isinstance(message, str):
            _limit_bytes(checked(checks.unicode, message, "message"), "message")
        elif message is not None:
            raise expected("text", message, "message")
        self.message = message


class ChangeDelay(Action):
    name = "change_delay"
    label = "Change delay"
    summary = "Sets when the job is due."
    done = "Changed the delay of {}."
    allowed_states = AllowedStates(QUEUED, "Only a waiting or delayed job can be given a delay.")
    moves_job = True
    fields = (FormField("delay", "Run in", "duration", lambda job: 60),)
    hint = "Counted from now."

    def __init__(self, delay: object) -> None:
        self.delay: int = round(checked(checks.milliseconds(_LONGEST_DELAY), delay, "delay"))

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        job, delay = plan.job, timedelta(milliseconds=self.delay)
        if not delay:
            plan.effects.append(f"Makes {named(job)} ready to run now.")
            return
        due = context.reader.now() + delay
        plan.effects.append(f"Delays {named(job)} for {span(delay)}, until {clock(due)}.")
        if (lifetime := context.rules.blocked_lifetime) is None:
            return
        search = context.waiters([job.key])
        for waiter in [context.parent(job), *search.jobs]:
            if waiter and awaits(waiter, job) and waiter.created_at:
                expires = waiter.created_at + lifetime
                if expires <= due:
                    raise ActionRefused(
                        f"That delay is too long. {named(waiter)} waits for this job, and the "
                        f"broker deletes it at {clock(expires)} if it is still blocked. Choose a "
                        f"shorter delay. {context.rules.lifetime_note}".strip()
                    )
        if not search.exhaustive:
            plan.warnings.append(
                "Not every blocked job could be checked. If one of them waits for this job, the "
                f"broker deletes that job {span(lifetime)} after it was created."
            )

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.due_at != before.due_at and now.attempts == before.attempts


class ChangePriority(Action):
    name = "change_priority"
    label = "Change priority"
    summary = "Moves the job up or down its queue."
    done = "Changed the priority of {}."
    allowed_states = AllowedStates(QUEUED, "Only a waiting or delayed job can be given a priority.")
    moves_job = True
    fields = (
        FormField("priority", "Priority", "number", lambda job: job.priority),
        FormField("lifo", "Place", "choice", choices=_PLACES),
    )

    def __init__(self, priority: object, lifo: object = None) -> None:
        try:  # The range is the broker's to check.
            self.priority = checks.integer(-checks.MAX_SAFE_INTEGER)(priority)
        except Problem:
            raise expected("a whole number", priority, "priority") from None
        self.lifo = lifo if lifo is None else checked(checks.boolean, lifo, "lifo")

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        change = f"from {plan.job.priority:,} to {self.priority:,}"
        plan.effects.append(f"Changes the priority of {named(plan.job)} {change}.")

    def took_effect(self, before: Job, now: Job) -> bool:
        return now.priority == self.priority != before.priority


class Log(Action):
    name = "log"
    label = "Add log line"
    summary = "Adds a note to the job's log."
    done = "Added a log line to {}."
    effect = "Adds a line to the log of {}."
    fields = (
        FormField("message", "Line", "lines", placeholder="What you did, and why"),
        FormField("level", "Level", "choice", choices={level: level for level in _LOG_LEVELS}),
    )

    def __init__(self, message: object, level: object = "info") -> None:
        self.message: str = checked(checks.text(_MOST_LOG_CHARACTERS), message, "message")
        self.level: str = checked(checks.one_of(*_LOG_LEVELS), level, "level")

    @staticmethod
    def warn_if_full(plan: ActionPlan, context: PlanContext, most: int) -> None:
        if context.reader.log_length(plan.job.key) >= most:
            plan.warnings.append(
                f"The job's log keeps only {count(most, 'line')}, so the oldest line is dropped."
            )


class ClearLogs(Action):
    name = "clear_logs"
    label = "Clear logs"
    summary = "Deletes the job's log, or its older lines."
    done = "Cleared the log of {}."
    previewed = True
    fields = (FormField("keep", "Keep", "number", lambda job: 0),)
    hint = "How many of the newest lines stay."

    def __init__(self, keep: object = 0) -> None:
        self.keep: int = checked(checks.integer(0, 1_000_000), keep, "keep")

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        lines = context.reader.log_length(plan.job.key)
        target, kept = named(plan.job), min(lines, self.keep)
        plan.deleted_log_lines = lines - kept
        if kept == lines:
            plan.effects.append(f"Deletes nothing: the log of {target} has {count(lines, 'line')}.")
            plan.done = f"Deleted nothing: the log of {target} has {count(lines, 'line')}."
        elif kept:
            older = f"{count(lines - kept, 'older line')} from the log of {target}"
            plan.effects.append(f"Permanently deletes {older}, and keeps the newest {kept:,}.")
            plan.done = f"Deleted {older}, and kept the newest {kept:,}."
        else:
            plan.effects.append(f"Permanently deletes the log of {target}: {count(lines, 'line')}.")


class RemoveDeduplicationKey(Action):
    name = "remove_deduplication_key"
    label = "Remove deduplication key"
    summary = "Lets a duplicate of the job be added."
    done = "Removed the deduplication key of {}."
    effect = "Frees the deduplication key of {}, if it has one, so that a duplicate can be added."


class ResumeQueue(Action):
    name = "resume_queue"
    label = "Resume queue"
    summary = "Resumes the job's whole queue."
    done = "Resumed the queue {}."

    @staticmethod
    def target(job: Job) -> str:
        return one_line(job.queue)

    def prepare(self, plan: ActionPlan, context: PlanContext) -> None:
        queue = self.target(plan.job)
        facts = context.reader.facts([plan.job]).queues.get(plan.job.queue)
        if facts and facts.paused is False:
            raise ActionRefused(f"The queue {queue} is not paused.")
        ready = f"its {count(facts.ready, 'ready job')}" if facts and facts.ready else "its jobs"
        plan.effects += [
            f"Resumes the whole queue {queue}, not just this flow. Workers can then take {ready}.",
            "First check why the queue was paused.",
        ]


def _tidy(number: float) -> float:
    return int(number) if number % 1 == 0 else float(number)


def _refuse_unless_plain(progress: object) -> None:
    """Progress has tighter bounds than data. A cycle ends at the bound on nesting."""
    pending: list[tuple[Any, Path]] = [(progress, ("progress",))]
    values = 1
    while pending:
        part, path = pending.pop()
        if not isinstance(part, Mapping | list | tuple):
            continue
        if type(part) not in (dict, list, tuple):
            raise Problem(f"is a {type(part).__name__}; use a plain dict or list", *path)
        if len(path) > _DEEPEST_PROGRESS:
            why = f"is nested more than {_DEEPEST_PROGRESS} levels deep, or contains itself"
            raise Problem(why, "progress")
        if (values := values + len(part)) > _MOST_PROGRESS_VALUES:
            why = f"holds more than {_MOST_PROGRESS_VALUES:,} values, or contains itself"
            raise Problem(why, "progress")
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            if key in _UNSAFE_KEYS:
                raise Problem("this key is unsafe in JavaScript; rename it", *path, key)
            pending.append((item, (*path, key if isinstance(key, int) else str(key))))


def _limit_bytes(text: str, name: str) -> None:
    if (size := len(text.encode())) > _MOST_PROGRESS_BYTES:
        raise Problem(f"takes {size:,} bytes as UTF-8; the limit is {_MOST_PROGRESS_BYTES:,}", name)
