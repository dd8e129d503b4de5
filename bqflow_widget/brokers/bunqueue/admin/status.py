"""The broker's health, and its workers."""

import time
from datetime import timedelta

from pydantic import AwareDatetime, Field

from bqflow_widget.brokers.bunqueue.admin.base import Answer, Routes, queue_argument
from bqflow_widget.protocols.calls import public_call


class Storage(Answer):
    disk_full: bool
    error: str | None = None
    since: AwareDatetime | None = None
    """When the trouble began."""


class Health(Answer):
    ok: bool
    """False if the broker is degraded; `storage` then says why."""
    status: str
    version: str
    uptime: timedelta
    jobs: dict[str, int] = Field(validation_alias="queues")
    """Over all queues: waiting, active, delayed, completed and dlq."""
    connections: dict[str, int]
    memory: dict[str, int]
    """In MiB."""
    storage: Storage | None = None


class WorkerInfo(Answer):
    id: str
    name: str
    queues: tuple[str, ...]
    status: str
    """`active`, or `stale` if the broker has not heard from it lately."""
    concurrency: int = 1
    hostname: str | None = None
    pid: int | None = None
    registered_at: AwareDatetime
    last_seen: AwareDatetime
    active_jobs: int = 0
    processed_jobs: int = 0
    failed_jobs: int = 0
    current_job: str | None = None


class Status(Routes):
    @public_call("read")
    def health(self) -> Health:
        """A degraded broker is an answer, with `ok` false. This needs no token, so tests none."""
        return self._get(Health, "/health")

    @public_call("refresh")
    def ping(self) -> timedelta:
        """How long one request takes. Raises if the broker is down or refuses the token."""
        start = time.perf_counter()
        self._get(bool, "/ping", "data", "pong")
        return timedelta(seconds=time.perf_counter() - start)

    @public_call("read")
    def storage(self) -> Storage:
        return self._get(Storage, "/storage", "data")

    @public_call("read")
    def workers(self, queue: str | None = None) -> list[WorkerInfo]:
        """The registered workers, or those of one queue. A client can pull jobs unregistered."""
        wanted = None if queue is None else queue_argument(queue)
        workers = self._get(list[WorkerInfo], "/workers", "data", "workers")
        return [worker for worker in workers if wanted is None or wanted in worker.queues]
