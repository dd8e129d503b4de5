"""Reads whose answers have the shape that BullMQ's own `Job` gives them."""

from abc import ABC, abstractmethod
from typing import Any

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bullmq.rows import LONG_OPTION_NAMES, parse_result
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named

EVENTS_SEARCHED = 10_000
"""For the result of a job that has removed itself."""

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


class StoredJobQueries(ABC):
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
