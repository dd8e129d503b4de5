"""The Job methods that only read, with the official client's answers."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from bqflow_widget.brokers.bunqueue import job_json
from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.request import Request
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.errors import BqflowError, BrokerUnavailable, MalformedReply
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.wording import named, one_line
from bqflow_widget.protocols.reading import Ending, Reader

_READ_EVERY_SECONDS = 0.25


class BunqueueJobQueries:
    def __init__(self, reader: Reader, requests: Requests) -> None:
        self._reader = reader
        self._requests = requests

    def to_json(self, job: Job) -> dict[str, Any]:
        raw = self._reader.raw(job.key)
        try:
            # The client of 2.8 leaves a job's group out.
            with_group = bool(raw.get("groupId")) and not self._requests.is_version_2_8
            return job_json.to_json(raw, with_group=with_group)
        except (LookupError, TypeError, AttributeError):
            raise MalformedReply(f"The snapshot of {named(job)} lacks a field.") from None

    def as_json(self, job: Job) -> dict[str, Any]:
        return job_json.as_json(self.to_json(job))

    def dependencies(self, job: Job) -> dict[str, Any]:
        """A child that is gone, which the official client throws on, has its bare id."""
        children = self._reader.read(dict.fromkeys(job.children, job))
        processed, unprocessed = {}, []
        for child in (children[key] for key in job.children):
            if child.state == "unavailable":
                why = one_line(child.reason or "", 500)
                raise BrokerUnavailable(f"The child {named(child)} cannot be read: {why}")
            name = f"{child.queue}:{child.id}" if child.queue else child.id
            if child.state in FINISHED or child.succeeded:
                processed[name] = child.result
            else:
                unprocessed.append(name)
        return {"processed": processed, "unprocessed": unprocessed}

    def children_values(self, job: Job) -> dict[str, Any]:
        return self._requests_about(job).children_values(job.id)

    def failed_children_values(self, job: Job) -> dict[str, str]:
        return self._failures("GetFailedChildrenValues", job)

    def ignored_children_failures(self, job: Job) -> dict[str, str]:
        return self._failures("GetIgnoredChildrenFailures", job)

    def endings(self, gone: Sequence[Job]) -> dict[str, Ending]:
        return {}  # It keeps no past events.

    @contextmanager
    def catch_result(self, job: Job) -> Iterator[Callable[[], tuple[Any] | None]]:
        if job.options.get("removeOnComplete") and self._requests_about(job).on_tcp:
            tcp = self._requests.task.call(partial(Tcp, self._requests.settings), Tcp.close)
            with closing(tcp), _listening(tcp, job) as result:
                yield result
        else:
            yield lambda: None

    def _requests_about(self, job: Job) -> Requests:
        if not self._requests.transport_selected:
            self._requests.select_transport_by_job(job.id)
        return self._requests

    def _failures(self, cmd: str, job: Job) -> dict[str, str]:
        request = Request(None, lambda reply: dict(as_json_data(reply["values"])), cmd, id=job.id)
        return self._requests_about(job).ask(request)


@contextmanager
def _listening(tcp: Tcp, job: Job) -> Iterator[Callable[[], tuple[Any] | None]]:
    """Of a job that is removed as it completes, only the event on TCP has the result."""
    caught: list[tuple[Any]] = []
    over = threading.Event()

    def hear(event: object) -> None:
        match event:
            case {"eventType": "completed", "jobId": job.id, **rest}:
                caught.append((as_json_data(rest.get("data")),))

    def keep_reading() -> None:
        # Events are read along with replies, and a busy queue's must not pile up in the broker.
        with suppress(BqflowError):
            while not over.wait(_READ_EVERY_SECONDS):
                tcp.call("Ping")

    def result() -> tuple[Any] | None:
        with suppress(BqflowError):
            reply = tcp.call("WaitJob", id=job.id, timeout=0)
            if reply.get("completed"):  # PostgreSQL keeps the result for a while.
                return (reply.get("result"),)
        return caught[0] if caught else None

    tcp.on_event = hear
    tcp.call("SubscribeEvents", queue=job.queue)
    threading.Thread(target=keep_reading, name="bqflow-wait", daemon=True).start()
    try:
        yield result
    finally:
        over.set()
