"""Reads whose answers have the shape that BullMQ's own `Job` gives them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bullmq.rows import LONG_OPTION_NAMES, parse_result
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.wording import named
from bqflow_widget.protocols.reading import Ending

EVENTS_SEARCHED = 10_000
"""For the end of a job that has removed itself."""
MOVES = ("waiting", "active", "delayed", "waiting-children", "completed", "failed", "removed")
"""The events that give a job a new state, and the one for a client's removal of it."""

_COUNTS = {
    "delay": "delay",
    "priority": "priority",
    "timestamp": "timestamp",
    "attemptsStarted": "ats",
    "attemptsMade": "atm",
    "stalledCounter": "stc",
}
_TEXTS = {
    "parentKey": "parentKey",
    "failedReason": "failedReason",
    "deferredFailure": "defa",
    "deduplicationId": "deid",
    "repeatJobKey": "rjk",
    "processedBy": "pb",
}
_TELEMETRY = {"tm": "metadata", "omc": "omitContext"}
_NOT_IN_AS_JSON = ("delay", "priority", "deferredFailure", "processedBy", "queueQualifiedName")
_TEXT_IN_AS_JSON = ("data", "failedReason", "stacktrace", "returnvalue")


class Move(NamedTuple):
    job_id: str
    event: str
    error: str | None


class StoredJobQueries(ABC):
    @abstractmethod
    def recent_moves(self, jobs: Sequence[Job]) -> Iterator[Move]:
        """Newest first, for jobs of one queue. Those of its other jobs may come too."""

    @abstractmethod
    def result_in_events(self, job: Job) -> tuple[Any] | None:
        """`(result,)` if the last event before the job's removal says that it completed."""

    @abstractmethod
    def stored(self, job: Job) -> dict[str, str]:
        """The job's fields, named as in its hash on Redis. Empty if it is gone."""

    @abstractmethod
    def ignored_children_failures(self, job: Job) -> dict[str, str]: ...

    def to_json(self, job: Job) -> dict[str, Any]:
        stored = self.stored(job)
        if not stored:
            raise JobNotFound(f"The broker no longer has {named(job)}.")
        stored.setdefault("atm", stored.get("attemptsMade", ""))
        return {
            "id": job.id,
            "name": stored.get("name"),
            "queueQualifiedName": job.key[: -len(job.id) - 1],
            "data": json_value(stored.get("data"), {}),
            "opts": _options(json_value(stored.get("opts"), {})),
            "progress": json_value(stored.get("progress"), 0),
            "returnvalue": json_value(stored.get("returnvalue")),
            "stacktrace": json_value(stored.get("stacktrace"), []),
            **{name: json_value(stored.get(field), 0) for name, field in _COUNTS.items()},
            **{name: stored[field] for name, field in _TEXTS.items() if stored.get(field)},
            **{
                name: json_value(stored[name])
                for name in ("parent", "processedOn", "finishedOn")
                if stored.get(name)
            },
        }

    def as_json(self, job: Job) -> dict[str, Any]:
        return {
            name: stringify(value) if name in _TEXT_IN_AS_JSON else value
            for name, value in self.to_json(job).items()
            if name not in _NOT_IN_AS_JSON
        }

    def endings(self, gone: Sequence[Job]) -> dict[str, Ending]:
        queues: defaultdict[str, dict[str, Job]] = defaultdict(dict)
        for job in gone:
            queues[job.key.removesuffix(job.id)][job.id] = job
        found: dict[str, Ending] = {}
        for left in queues.values():
            for move in self.recent_moves(list(left.values())):
                if move.event == "removed":
                    if own := left.get(move.job_id):
                        found[own.key] = Ending(False, removed_by_hand=True)
                elif (own := left.pop(move.job_id, None)) and move.event in FINISHED:
                    error = (move.error or "") if move.event == "failed" else None
                    found[own.key] = Ending(move.event == "completed", error, own.key in found)
                if not left:
                    break
        return found

    def catch_result(self, job: Job) -> AbstractContextManager[Callable[[], tuple[Any] | None]]:
        return nullcontext(lambda: self.result_in_events(job))

    def failed_children_values(self, job: Job) -> dict[str, str]:
        """BullMQ keeps the failures of both tolerant policies in one place."""
        return self.ignored_children_failures(job)


def json_value(text: str | None, default: Any = None) -> Any:
    return parse_result(text).get("result", default)


def _options(stored: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"attempts": 0}
    for name, value in (stored or {}).items():
        if name in _TELEMETRY:
            options.setdefault("telemetry", {})[_TELEMETRY[name]] = value
        else:
            options[LONG_OPTION_NAMES.get(name, name)] = value
    return options
