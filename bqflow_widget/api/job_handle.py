"""The Job methods."""

import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, TypeVar, cast

from bqflow_widget.actions import waiting
from bqflow_widget.actions.catalog import ACTIONS, action_named, why_invalid
from bqflow_widget.actions.operator import Operator, SeenJob
from bqflow_widget.actions.preview import Preview
from bqflow_widget.actions.previewed import PreviewedEffects
from bqflow_widget.actions.record import ActionEntry
from bqflow_widget.api.door import Door
from bqflow_widget.api.pasted import Seconds, seconds
from bqflow_widget.creation.problems import expected
from bqflow_widget.errors import BrokerUnavailable, ConfirmationRequired, InvalidInput, JobNotFound
from bqflow_widget.flow.job import Job, LogLine, State
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.calls import Call, CallKind
from bqflow_widget.protocols.reading import JobQueries
from bqflow_widget.protocols.task import OnProgress, Task

T = TypeVar("T")

_LONGEST_WAIT = 3_600


class JobHandle:
    """One job on the broker. Get one from `broker.job(key)`.

    Every method asks the broker. A write is refused if the job's queue, state or creation time
    is no longer that of `seen`; otherwise it gives its entry in `broker.record`.
    """

    def __init__(self, job: Job, door: Door, operator: Operator) -> None:
        self._seen = SeenJob(job)
        self._door, self._operator = door, operator

    @property
    def key(self) -> str:
        return self._seen.job.key

    @property
    def seen(self) -> Job:
        """The job as you last saw it: at `refresh`, `get_state`, a preview, a wait or a write."""
        return self._seen.job

    def refresh(self) -> Job:
        """Reads the job again, and accepts it as it is now, even if it is another under this id."""
        now = self._call("refresh", self._present, "refresh")
        self._seen.reset(now)
        return now

    def get_state(self) -> State:
        """`missing` if the broker no longer has the job."""
        now = self._call("get_state", lambda: self._operator.read(self.seen), "refresh")
        self._seen.note(now)
        return now.state

    def is_waiting(self) -> bool:
        """As in the official clients, this is false for a `prioritized` job."""
        return self.get_state() == "waiting"

    def is_active(self) -> bool:
        return self.get_state() == "active"

    def is_delayed(self) -> bool:
        return self.get_state() == "delayed"

    def is_completed(self) -> bool:
        return self.get_state() == "completed"

    def is_failed(self) -> bool:
        return self.get_state() == "failed"

    def is_waiting_children(self) -> bool:
        return self.get_state() == "waiting-children"

    def to_json(self) -> dict[str, Any]:
        """What the official client's `toJSON` gives."""
        return self._query("to_json", lambda job: self._queries().to_json(job))

    def as_json(self) -> dict[str, Any]:
        """What the official client's `asJSON` gives: data, options and numbers as text."""
        return self._query("as_json", lambda job: self._queries().as_json(job))

    def get_logs(self) -> tuple[LogLine, ...]:
        return self._query("get_logs", lambda job: self._door.backend.reader(Task()).logs(job.key))

    def get_dependencies(self) -> dict[str, Any]:
        """The children: `processed` with their results, and `unprocessed`."""
        return self._query("get_dependencies", lambda job: self._queries().dependencies(job))

    def get_dependencies_count(self) -> dict[str, int]:
        return {kind: len(children) for kind, children in self.get_dependencies().items()}

    def get_children_values(self) -> dict[str, Any]:
        """The results of the children that have completed."""
        return self._query("get_children_values", lambda job: self._queries().children_values(job))

    def get_failed_children_values(self) -> dict[str, str]:
        """The errors of the children that failed with `continueParentOnFailure`."""
        return self._query(
            "get_failed_children_values", lambda job: self._queries().failed_children_values(job)
        )

    def get_ignored_children_failures(self) -> dict[str, str]:
        """The errors of the children that failed with `ignoreDependencyOnFailure`."""
        return self._query(
            "get_ignored_children_failures",
            lambda job: self._queries().ignored_children_failures(job),
        )

    def get_parent_result(self, key: str | None = None) -> Any:
        """The result of the one job that runs before this one, or of `key`. None if it has none."""
        return self._query("get_parent_result", lambda job: self._only_result(job, key), of=key)

    def get_parent_results(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """By key, the results that exist of the jobs that run before this one, or of `keys`."""
        asked = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else keys
        return self._query(
            "get_parent_results",
            lambda job: self._results(job, job.depends_on if asked is None else asked),
            of=asked,
        )

    def wait_until_finished(
        self, timeout: Seconds = 30, *, cancel: threading.Event | None = None
    ) -> Any:
        """The job's result. `timeout` is in seconds, and at most an hour.

        Raises `JobFailed` as soon as it has failed for good, `WaitTimeout`, or `Cancelled`.
        """
        if (limit := seconds(timeout, "timeout", allow_zero=True)) > _LONGEST_WAIT:
            raise expected(f"seconds from 0 to {_LONGEST_WAIT:,}", limit, "timeout")
        return self._call_and_see(
            "wait_until_finished",
            lambda: waiting.result_of(self._seen, self._operator, limit, Task(cancel=cancel)),
            "refresh",
        )

    @property
    def valid_actions(self) -> tuple[str, ...]:
        """The methods that the gates allow in the state of `seen`, given a writable connection."""
        rules = self._operator.writer.write_rules
        return tuple(name for name in ACTIONS if not why_invalid(ACTIONS[name], self.seen, rules))

    def why_not(self, action: str) -> str | None:
        """Why the gates or the connection rule out an action on `seen`. Reads nothing."""
        rules = self._operator.writer.write_rules
        return why_invalid(action_named(action), self.seen, rules) or self._operator.obstacle

    def preview(
        self, action: str, /, *, cancel: threading.Event | None = None, **arguments: Any
    ) -> Preview:
        """What a method would do, or why it would be refused. It works when read-only too.

        If you then confirm, and the method would do more than this says, you are asked again.
        """
        return self._call_and_see(
            "preview",
            lambda: self._operator.preview(self._seen, action, arguments, Task(cancel=cancel)),
            action=action,
            **arguments,
        )

    def retry(self, *, confirm: bool = False) -> ActionEntry:
        """Runs a failed job again. Refused until its children are done."""
        return self._write("retry", confirm)

    def promote(self) -> ActionEntry:
        """Makes a delayed job ready now."""
        return self._write("promote")

    def remove_child_dependency(self, *, confirm: bool = False) -> ActionEntry:
        """Detaches this job from its parent, which will run without its result."""
        return self._write("remove_child_dependency", confirm)

    def remove_unprocessed_children(
        self,
        *,
        confirm: bool = False,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> ActionEntry:
        """Deletes the children that have not started, and the unstarted jobs below them."""
        return self._write("remove_unprocessed_children", confirm, Task(progress, cancel))

    def remove(
        self,
        *,
        confirm: bool = False,
        progress: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> ActionEntry:
        """Deletes the job, and lets its parent go on. Refused if another job waits for it."""
        return self._write("remove", confirm, Task(progress, cancel))

    def update_data(self, data: Any, *, confirm: bool = False) -> ActionEntry:
        """Replaces the job's data. Its links to the flow stay."""
        return self._write("update_data", confirm, data=data)

    def update_progress(
        self, progress: float | dict[str, Any], message: str | None = None
    ) -> ActionEntry:
        """Sets a number from 0 to 100, with a message if you like, or a dict of JSON data."""
        return self._write("update_progress", progress=progress, message=message)

    def change_delay(self, delay: float | timedelta) -> ActionEntry:
        """Makes the job due this many milliseconds from now."""
        return self._write("change_delay", delay=delay)

    def change_priority(self, priority: int, lifo: bool | None = None) -> ActionEntry:
        """`lifo=True` puts the job before the others of that priority."""
        return self._write("change_priority", priority=priority, lifo=lifo)

    def log(self, message: str, level: Literal["info", "warn", "error"] = "info") -> ActionEntry:
        return self._write("log", message=message, level=level)

    def clear_logs(self, keep: int = 0) -> ActionEntry:
        """Deletes all but the newest `keep` lines."""
        return self._write("clear_logs", keep=keep)

    def remove_deduplication_key(self) -> bool:
        """Whether the job had a key."""
        name = "remove_deduplication_key"
        return self._call_and_see(
            name, lambda: self._operator.run(self._seen, name, {}, True).changed, "write"
        )

    def resume_queue(self) -> ActionEntry:
        """Resumes the paused queue that the job is in, for all of its jobs."""
        return self._write("resume_queue")

    def __repr__(self) -> str:
        return f"<JobHandle {named(self.seen)}: last seen {self.seen.state}>"

    def _write(
        self, action: str, confirm: bool = True, task: Task | None = None, **arguments: Any
    ) -> ActionEntry:
        return self._call_and_see(
            action,
            lambda: self._operator.run(self._seen, action, arguments, confirm, task).entry,
            "write",
            **arguments,
            confirm=None if confirm is True else confirm,
        )

    def _call(
        self, name: str, work: Callable[[], T], kind: CallKind = "read", /, **arguments: Any
    ) -> T:
        return self._door.call(Call(f"job.{name}", {"key": self.key, **arguments}, kind), work)

    def _call_and_see(
        self, name: str, work: Callable[[], T], kind: CallKind = "read", /, **arguments: Any
    ) -> T:
        """For work that also changes what the user has seen, which is then part of its result."""
        seen, operator = self._seen, self._operator

        def with_what_was_seen() -> tuple[Any, Job, Job, dict[str, PreviewedEffects]]:
            result: Any
            try:
                result = work()
            except ConfirmationRequired as unconfirmed:  # It shows a preview, so that counts too.
                result = unconfirmed
            return result, seen.job, seen.with_data, dict(operator.previews.of(seen))

        result, seen.job, seen.with_data, previews = self._call(
            name, with_what_was_seen, kind, **arguments
        )
        if previews != operator.previews.of(seen):
            operator.restore_previews(seen, previews)
        if isinstance(result, ConfirmationRequired):
            raise result
        return cast(T, result)

    def _query(self, name: str, ask: Callable[[Job], T], **arguments: Any) -> T:
        return self._call(name, lambda: ask(self._present()), **arguments)

    def _queries(self) -> JobQueries:
        return self._operator.backend.reader(Task()).job_queries()

    def _present(self) -> Job:
        job = self._operator.read(self.seen)
        if job.state == "missing":
            raise JobNotFound(f"The broker no longer has {named(self.seen)}.")
        return job

    def _only_result(self, job: Job, key: str | None) -> Any:
        keys = job.depends_on if key is None else [key]
        if len(keys) != 1:
            raise InvalidInput(
                f"{named(job)} runs after {len(keys):,} jobs, not one. "
                "Give a key, or use get_parent_results()."
            )
        return self._results(job, keys).get(keys[0])

    def _results(self, job: Job, keys: Iterable[str]) -> dict[str, Any]:
        wanted = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        if not all(isinstance(key, str) and key for key in wanted):
            raise InvalidInput("A job's key must be text that is not empty.")
        read = self._operator.backend.reader(Task()).read(dict.fromkeys(wanted, job))
        return {key: read[key].result for key in wanted if _readable(read[key]).has_result}


def _readable(job: Job) -> Job:
    if job.state == "unavailable":
        raise BrokerUnavailable(f"{named(job)} cannot be read: {one_line(job.reason or '', 500)}")
    return job
