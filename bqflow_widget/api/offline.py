"""A broker with nothing behind it, so that an investigation opens with no URL and no extra."""

from typing import Any, NoReturn, cast

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.bunqueue import BunqueueBroker
from bqflow_widget.api.door import door_of
from bqflow_widget.brokers.bullmq import write_rules
from bqflow_widget.brokers.bullmq.dialect import DIALECT
from bqflow_widget.brokers.bullmq.postgres.write_rules import POSTGRES_WRITE_RULES
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.settings import Settings
from bqflow_widget.errors import BrokerUnavailable
from bqflow_widget.flow.snapshot import Source

_NO_BROKER = "This connection has only its investigation's file. To change anything, give it a URL."


class _NoBullMQ:
    """As much of a backend, a writer and a creator as is used without asking the broker."""

    has_credentials, budget_spent = False, 0.0
    obstacle, dialect = _NO_BROKER, DIALECT

    def __init__(self, source: Source) -> None:
        self.source = source
        on_postgres = source.address.startswith("postgres")
        self.write_rules = POSTGRES_WRITE_RULES if on_postgres else write_rules.WRITE_RULES

    def reader(self, *arguments: object, **options: object) -> NoReturn:
        raise BrokerUnavailable(_NO_BROKER)

    def close(self) -> None:
        pass


def offline_broker(source: Source | None, *, writable: bool) -> Broker:
    """Of the class that a connection to `source` has."""
    if source and source.kind == "BullMQ":
        nothing = cast(Any, _NoBullMQ(source))
        return Broker(nothing, writer=nothing, creator=nothing, writable=writable)
    broker = BunqueueBroker(BunqueueBackend(Settings(url="")), writable=writable)
    if source:
        door_of(broker).source, broker._operator.writer.obstacle = source, _NO_BROKER
    return broker
