"""A BullMQ installation: one Redis, and one prefix."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from bqflow_widget.brokers.bullmq.redis.checks import RedisChecks
from bqflow_widget.brokers.bullmq.redis.events import RedisEvents
from bqflow_widget.brokers.bullmq.redis.known_queues import LastSearch
from bqflow_widget.brokers.bullmq.redis.reader import BullMQReader
from bqflow_widget.brokers.bullmq.redis.server import Caller, Server
from bqflow_widget.brokers.bullmq.rules import rules
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.reading import Backend, EventStream
from bqflow_widget.protocols.task import Task

RULES = rules(loses_jobs_by="eviction")


class BullMQBackend(Backend):
    def __init__(
        self, server: Server, prefix: str, version: int | None, patience: timedelta
    ) -> None:
        self._patience = patience
        self._last_search = LastSearch()
        self.server = server
        self.prefix = prefix
        self.version = version
        """The major version of BullMQ, if the user declared it."""

    @property
    def source(self) -> Source:
        address = self.server.address.with_prefix(self.prefix)
        return Source(kind="BullMQ", address=address, rules=RULES, patience=self._patience)

    @property
    def has_credentials(self) -> bool:
        return self.server.address.has_credentials

    def reader(self, task: Task, *, payloads: bool = True, finished: bool = True) -> BullMQReader:
        return BullMQReader(
            self.server, self.prefix, self._last_search, task, payloads=payloads, finished=finished
        )

    def events(self, queues: Collection[str], since: datetime | None = None) -> EventStream:
        return RedisEvents(self.server, self.prefix, queues, since)

    def checks(self, task: Task) -> Iterable[Check]:
        return RedisChecks(Caller(self.server, task), self.prefix)

    def close(self) -> None:
        self.server.close()
