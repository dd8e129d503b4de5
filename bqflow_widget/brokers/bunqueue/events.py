"""Bunqueue's server-sent events, as hints to read a job again."""

import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime

import httpx
from httpx_sse import EventSource, ServerSentEvent

from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.job import moment
from bqflow_widget.protocols.reading import StreamEvent

_ABOUT_QUEUES = ("queue:paused", "queue:resumed", "worker:connected", "worker:disconnected")


class BunqueueEvents:
    has_every_queue = True

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._socket: socket.socket = response.extensions["network_stream"].get_extra_info("socket")
        self._closed = self._reading = False

    def __iter__(self) -> Iterator[StreamEvent]:
        self._reading = True
        with suppress(httpx.HTTPError, httpx.StreamError), closing(self._response):
            yield from filter(None, map(_hint, EventSource(self._response).iter_sse()))
        if not self._closed:
            raise BrokerUnavailable("The broker's event stream was cut.")

    def close(self) -> None:
        self._closed = True
        # Closing alone would not wake a thread that is blocked in a read.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        if not self._reading:
            self._response.close()


def _hint(frame: ServerSentEvent) -> StreamEvent | None:
    topic, _, kind = frame.event.partition(":")
    if frame.event in _ABOUT_QUEUES:
        return StreamEvent(kind, "", datetime.now(UTC))
    if topic != "job":
        return None
    try:
        data = json.loads(frame.data)
        key, error, stamp = str(data["jobId"]), data.get("error"), data.get("timestamp")
        return StreamEvent(
            kind,
            key,
            moment(stamp) if isinstance(stamp, int | float) else datetime.now(UTC),
            error and str(error),
            queue=str(data.get("queue", "")),
            id=key,
            waits_for=tuple(map(str, data.get("dependsOn") or ())),
        )
    except (ValueError, KeyError, AttributeError, TypeError, OverflowError, RecursionError):
        return None  # The slow poll will see whatever this was about.
