"""Reads whose answers have the shape that BullMQ's own `Job` gives them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bqflow_widget.actions.js_json import stringify
from bqflow_widget.brokers.bullmq.redis.keys import collections_of, queue_key
from bqflow_widget.brokers.bullmq.redis.rows import LONG_OPTION_NAMES, parse_result
from bqflow_widget.brokers.bullmq.redis.server import Caller, Server
from bqflow_widget.errors import JobNotFound
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.wording import named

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
_EVENTS_SEARCHED = 10_000


class BullMQQueries:
    def __init__(self, server: Server) -> None:
        self._caller = Caller(server)

    def to_json(self, job: Job) -> dict[str, Any]:
        stored = self._caller.hash(job.key)
        if not stored:
            raise JobNotFound(f"The broker no longer has {named(job)}.")
        stored.setdefault("atm", stored.get("attemptsMade", ""))
        return {
            "id": job.id,
            "name": stored.get("name"),
            "queueQualifiedName": queue_key(job),
            "data": _value(stored.get("data"), {}),
            "opts": _options(_value(stored.get("opts"), {})),
            "progress": _value(stored.get("progress"), 0),
            "returnvalue": _value(stored.get("returnvalue")),
            "stacktrace": _value(stored.get("stacktrace"), []),
            **{name: _value(stored.get(field), 0) for name, field in _COUNTS.items()},
            **{name: stored[field] for name, field in _TEXTS.items() if stored.get(field)},
            **{
                name: _value(stored[name])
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

    def dependencies(self, job: Job) -> dict[str, Any]:
        awaited, _, _, unsuccessful = collections_of(job.key)
        return {
            # In this order, a child that ends meanwhile is not missed.
            "unprocessed": sorted(self._caller.one("SMEMBERS", awaited)),
            "processed": self.children_values(job),
            "failed": self._caller.one("ZRANGE", unsuccessful, 0, -1),
            "ignored": self.ignored_children_failures(job),
        }

    def children_values(self, job: Job) -> dict[str, Any]:
        results = self._caller.hash(f"{job.key}:processed")
        return {key: _value(text) for key, text in results.items()}

    def failed_children_values(self, job: Job) -> dict[str, str]:
        """BullMQ keeps the failures of both tolerant policies in one place."""
        return self.ignored_children_failures(job)

    def ignored_children_failures(self, job: Job) -> dict[str, str]:
        return self._caller.hash(f"{job.key}:failed")

    @contextmanager
    def catch_result(self, job: Job) -> Iterator[Callable[[], tuple[Any] | None]]:
        def from_events() -> tuple[Any] | None:
            stream = f"{queue_key(job)}:events"
            command = ("XREVRANGE", stream, "+", "-", "COUNT", _EVENTS_SEARCHED)
            for _, values in self._caller.one(*command):
                event = dict(zip(values[::2], values[1::2], strict=True))
                if event.get("jobId") == job.id and event.get("event") != "removed":
                    completed = event.get("event") == "completed"
                    return (_value(event.get("returnvalue")),) if completed else None
            return None

        yield from_events


def _value(text: str | None, default: Any = None) -> Any:
    return parse_result(text).get("result", default)


def _options(stored: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"attempts": 0}
    for name, value in (stored or {}).items():
        if name in _TELEMETRY:
            options.setdefault("telemetry", {})[_TELEMETRY[name]] = value
        else:
            options[LONG_OPTION_NAMES.get(name, name)] = value
    return options
