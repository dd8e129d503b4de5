"""Bunqueue's server-sent events, as hints to read a job again."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from httpx_sse import ServerSentEvent

from bqflow_widget.brokers.bunqueue.http import ServerEvents
from bqflow_widget.protocols.reading import Event

_ABOUT_QUEUES = ("queue:paused", "queue:resumed", "worker:connected", "worker:disconnected")


class BunqueueEvents:
    def __init__(self, stream: ServerEvents) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Event]:
        return filter(None, map(_hint, self._stream))

    def close(self) -> None:
        self._stream.close()


def _hint(frame: ServerSentEvent) -> Event | None:
    topic, _, kind = frame.event.partition(":")
    if frame.event in _ABOUT_QUEUES:
        return Event(kind, "", datetime.now(UTC))
    if topic != "job":
        return None
    try:
        data = json.loads(frame.data)
        error = data.get("error")
        return Event(kind, str(data["jobId"]), datetime.now(UTC), error and str(error))
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None  # The slow poll will see whatever this was about.
