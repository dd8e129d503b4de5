"""Follows the event streams of some queues."""

import threading
from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.server import Caller, Server
from bqflow_widget.errors import BrokerError, Cancelled
from bqflow_widget.flow.wording import one_line
from bqflow_widget.protocols.reading import StreamEvent
from bqflow_widget.protocols.task import Task

_BATCH = 1000
_STREAM = ":events"
_LAST_IN_A_MILLISECOND = 2**32


class RedisEvents:
    has_every_queue = False

    def __init__(
        self, server: Server, prefix: str, queues: Collection[str], since: datetime | None
    ) -> None:
        self._closed = threading.Event()
        self._caller = Caller(server, Task(cancel=self._closed))
        self._names = KeyNames(self._caller, prefix)
        self._last_ids = self._ends(self._names, queues)
        if since:
            before = f"{round(since.timestamp() * 1000) - 1}-{_LAST_IN_A_MILLISECOND}"
            self._last_ids = dict.fromkeys(self._last_ids, before)
        # The queues of one flow share a slot, so there is seldom more than one group.
        self._groups = self._caller.by_slot(self._last_ids)
        # Shorter than the time-out, so that a quiet stream is not taken for a frozen server.
        self._block = max(1, int(min(server.timeout / 4, 2) * 1000))
        if len(self._groups) > 1:
            self._block = min(self._block, 100)

    def __iter__(self) -> Iterator[StreamEvent]:
        try:
            while self._groups:
                for streams in self._groups:
                    yield from self._next(streams)
            self._closed.wait()
        except Cancelled:
            return

    def close(self) -> None:
        self._closed.set()

    def _ends(self, names: KeyNames, queues: Collection[str]) -> dict[str, str]:
        meanings = [(key, ":" in name) for name in queues for key in names.queue_keys(name)]
        streams = [key + _STREAM for key, _ in meanings]
        newest = self._caller.ask_each(
            [("XREVRANGE", key, "+", "-", "COUNT", 1) for key in streams]
        )
        return {
            stream: entries[0][0] if entries else "0-0"
            for stream, (_, unsure), entries in zip(streams, meanings, newest, strict=True)
            if isinstance(entries, list) and (entries or not unsure)
        }

    def _next(self, streams: list[str]) -> Iterator[StreamEvent]:
        ids = [self._last_ids[stream] for stream in streams]
        read: Command = ("XREAD", "COUNT", _BATCH, "BLOCK", self._block, "STREAMS")
        (reply,) = self._caller.ask(streams[0], [(*read, *streams, *ids)])
        if isinstance(reply, Refusal):
            raise BrokerError(f"Redis refused to show the events: {one_line(str(reply))}.")
        for stream, entries in reply or ():
            queue = stream.removesuffix(_STREAM)
            for entry_id, values in entries:
                self._last_ids[stream] = entry_id
                fields = dict(zip(values[::2], values[1::2], strict=True))
                if fields.get("event", "drained") != "drained":
                    job_id = fields.get("jobId", "")
                    yield StreamEvent(
                        fields["event"],
                        f"{queue}:{job_id}" if job_id else "",
                        _time(entry_id),
                        fields.get("failedReason"),
                        queue=self._names.queue_name(queue),
                        id=job_id,
                        name=fields.get("name", ""),
                    )


def _time(entry_id: str) -> datetime:
    return datetime.fromtimestamp(min(int(entry_id.partition("-")[0]) / 1000, 2**37), UTC)
