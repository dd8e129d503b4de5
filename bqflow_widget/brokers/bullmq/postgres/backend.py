"""A BullMQ installation: one database, and one schema."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from bqflow_widget.brokers.bullmq.postgres.checks import postgres_checks
from bqflow_widget.brokers.bullmq.postgres.database import Database, Reads
from bqflow_widget.brokers.bullmq.postgres.events import PostgresEvents
from bqflow_widget.brokers.bullmq.postgres.reader import PostgresReader
from bqflow_widget.brokers.bullmq.rules import rules
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.reading import Backend, EventStream
from bqflow_widget.protocols.task import Task

_RULES = rules(loses_jobs_by="deletion", keeps_links_to_missing=True)


class PostgresBackend(Backend):
    def __init__(self, database: Database, patience: timedelta) -> None:
        self.database = database
        self._patience = patience

    @property
    def source(self) -> Source:
        address = str(self.database.address)
        return Source(kind="BullMQ", address=address, rules=_RULES, patience=self._patience)

    @property
    def has_credentials(self) -> bool:
        return self.database.address.has_credentials

    def reader(self, task: Task, *, payloads: bool = True, finished: bool = True) -> PostgresReader:
        reads = Reads(self.database, task)
        return PostgresReader(reads, self._patience, payloads=payloads, finished=finished)

    def events(self, queues: Collection[str], since: datetime | None = None) -> EventStream:
        return PostgresEvents(self.database, queues, since)

    def checks(self, task: Task) -> Iterable[Check]:
        return postgres_checks(Reads(self.database, task))

    def close(self) -> None:
        self.database.close()
