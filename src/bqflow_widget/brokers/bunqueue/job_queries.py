"""The Job methods that only read, with the official client's answers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from bqflow_widget.brokers.bunqueue import official
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.frames import as_json_data
from bqflow_widget.brokers.bunqueue.ids import job_path
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.tcp import Tcp
from bqflow_widget.brokers.task import Task
from bqflow_widget.errors import BqflowError, BrokerUnavailable, InvalidInput, MalformedReply
from bqflow_widget.flow.job import FINISHED, Job
from bqflow_widget.flow.wording import named, one_line

_WAIT_SLICE_SECONDS = 0.25


class BunqueueJobQueries:
    def __init__(self, backend: BunqueueBackend) -> None:
        self._backend = backend

    def to_json(self, job: Job) -> dict[str, Any]:
        raw = self._backend.reader(Task()).raw(job.key)
        try:
            return official.to_json(raw, with_group=bool(raw.get("groupId")) and self._has_groups())
        except (LookupError, TypeError, AttributeError):
            raise MalformedReply(f"The snapshot of {named(job)} lacks a field.") from None

    def as_json(self, job: Job) -> dict[str, Any]:
        return official.as_json(self.to_json(job))

    def dependencies(self, job: Job) -> dict[str, Any]:
        """A child that is gone, which the official client throws on, has its bare id."""
        children = self._backend.reader(Task()).read(dict.fromkeys(job.children, job))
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
        return self._requests_about(job).ask(
            {"cmd": "GetChildrenValues", "id": job.id},
            lambda: job_path(job.id, "/children"),
            lambda reply: dict(as_json_data(reply["data"]["values"])),
        )

    def failed_children_values(self, job: Job) -> dict[str, str]:
        return self._failures("GetFailedChildrenValues", job)

    def ignored_children_failures(self, job: Job) -> dict[str, str]:
        return self._failures("GetIgnoredChildrenFailures", job)

    @contextmanager
    def catch_result(self, job: Job) -> Iterator[Callable[[], tuple[Any] | None]]:
        """Only a `WaitJob` that is pending at that instant is told such a job's result."""
        if not (job.options.get("removeOnComplete") and self._requests_about(job).on_tcp):
            yield lambda: None
            return
        caught: list[tuple[Any]] = []
        over = threading.Event()
        tcp = Tcp(self._backend.settings)
        milliseconds = round(min(_WAIT_SLICE_SECONDS, self._backend.settings.timeout / 2) * 1000)

        def listen() -> None:
            with closing(tcp), suppress(BqflowError):
                while not caught and not over.is_set():
                    reply = tcp.call("WaitJob", id=job.id, timeout=milliseconds)
                    if reply.get("completed"):
                        caught.append((reply.get("result"),))

        def result() -> tuple[Any] | None:
            over.set()
            listener.join()
            return caught[0] if caught else None

        listener = threading.Thread(target=listen, name="bqflow-wait", daemon=True)
        listener.start()
        try:
            yield result
        finally:
            over.set()

    def _requests_about(self, job: Job) -> Requests:
        """TCP is taken into use only once it has given the same job as HTTP."""
        requests = self._backend.requests(Task())
        if isinstance(requests.jobs([job.id])[job.id], BqflowError) and not requests.down:
            requests.job_by_tcp_alone(job.id)
        return requests

    def _failures(self, command: str, job: Job) -> dict[str, str]:
        if self._backend.settings.tcp is None:
            raise InvalidInput(
                "Bunqueue tells this only on its TCP port. Connect with tcp=, such as tcp=6789."
            )
        requests = self._requests_about(job)
        failures = requests.ask_tcp(
            {"cmd": command, "id": job.id}, lambda reply: dict(as_json_data(reply["values"]))
        )
        if failures is None:
            why = requests.down or " ".join(note.message for note in requests.notes)
            raise BrokerUnavailable(f"Bunqueue tells this only on its TCP port. {why}")
        return failures

    def _has_groups(self) -> bool:
        """The client of 2.8 leaves a job's group out."""
        health = self._backend.http.request("/health", allow_not_ok=True)
        return not str(health.get("version")).startswith("2.8.")
