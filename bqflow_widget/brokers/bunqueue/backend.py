"""A connection to one Bunqueue broker."""

from collections.abc import Collection, Iterable
from datetime import timedelta

from bqflow_widget.brokers.bunqueue.checks import BunqueueChecks
from bqflow_widget.brokers.bunqueue.events import BunqueueEvents
from bqflow_widget.brokers.bunqueue.facts import ACTIVE_LIFETIME
from bqflow_widget.brokers.bunqueue.http import Http
from bqflow_widget.brokers.bunqueue.read_connection import ReadConnection
from bqflow_widget.brokers.bunqueue.reader import BunqueueReader
from bqflow_widget.brokers.bunqueue.requests import Requests
from bqflow_widget.brokers.bunqueue.settings import Settings, Storage
from bqflow_widget.flow.snapshot import Rules, Source
from bqflow_widget.protocols.checks import Check
from bqflow_widget.protocols.task import Task

_RULES = Rules(
    blocked_lifetime=timedelta(hours=1),
    active_lifetime=ACTIVE_LIFETIME,
    can_resume=True,
    workers_can_park=True,
    enforces_ttl=True,
    removal_hides_success=True,
    stall_uses_attempt=True,
    locks_failed_data=True,
    stores_types=True,
    loses_jobs_by="removal",
    strands_jobs_by="lost-completion",
)
_POSTGRES_RULES = _RULES.model_copy(
    update={"blocked_lifetime": None, "active_lifetime": None, "can_detach_failed": True}
)


class BunqueueBackend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.http = Http(settings)
        self._channel = ReadConnection(settings) if settings.tcp else None

    @property
    def storage(self) -> Storage | None:
        """As the user declared it. No reply names it."""
        return self.settings.storage

    @property
    def source(self) -> Source:
        rules = _POSTGRES_RULES if self.storage == "postgres" else _RULES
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
        return BunqueueReader(requests, self.source.rules, payloads, finished)

    def events(self, queues: Collection[str]) -> BunqueueEvents:
        return BunqueueEvents(self.http.events())

    def checks(self, task: Task) -> Iterable[Check]:
        return BunqueueChecks(self.http, self.reader(task).requests)

    def close(self) -> None:
        self.http.close()
        if self._channel:
            self._channel.close()
