"""A connection to one Bunqueue broker."""

from collections.abc import Collection, Iterable
from datetime import datetime

from bqflow_widget.brokers.bunqueue.checks import BunqueueChecks
from bqflow_widget.brokers.bunqueue.events import BunqueueEvents
from bqflow_widget.brokers.bunqueue.http import Http
from bqflow_widget.brokers.bunqueue.progress_log import ProgressLog
from bqflow_widget.brokers.bunqueue.read_connection import ReadConnection
from bqflow_widget.brokers.bunqueue.reader import BunqueueReader
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.settings import Settings
from bqflow_widget.brokers.bunqueue.storage import StorageProbe
from bqflow_widget.flow.snapshot import Source
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.task import Task


class BunqueueBackend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.http = Http(settings)
        self._channel = ReadConnection(settings) if settings.tcp else None
        self.storage = StorageProbe(settings.storage)
        self._progress = ProgressLog()

    @property
    def source(self) -> Source:
        rules = self.storage.last_rules
        return Source(
            kind="Bunqueue", address=self.settings.url, rules=rules, patience=self.settings.patience
        )

    @property
    def has_credentials(self) -> bool:
        return bool(self.settings.token or self.settings.basic_auth)

    @property
    def budget_spent(self) -> float:
        on_tcp = self._channel.budget.seconds_spent if self._channel else 0
        return self.http.budget.seconds_spent + on_tcp

    def reader(self, task: Task, *, payloads: bool = True, finished: bool = True) -> BunqueueReader:
        requests = Requests(self.http, self._channel, task)
        return BunqueueReader(requests, self.storage, self._progress, payloads, finished)

    def events(self, queues: Collection[str], since: datetime | None = None) -> BunqueueEvents:
        return BunqueueEvents(self.http.events())

    def checks(self, task: Task) -> Iterable[Check]:
        return BunqueueChecks(self.http, self.reader(task).requests, self.storage)

    def close(self) -> None:
        self.http.close()
        if self._channel:
            self._channel.close()
