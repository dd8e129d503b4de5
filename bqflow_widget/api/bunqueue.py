"""A connection to Bunqueue."""

from bqflow_widget.api.broker import Broker
from bqflow_widget.brokers.bunqueue.admin import BunqueueAdmin
from bqflow_widget.brokers.bunqueue.backend import BunqueueBackend
from bqflow_widget.brokers.bunqueue.creator import BunqueueCreator
from bqflow_widget.brokers.bunqueue.write_connection import WriteConnection
from bqflow_widget.brokers.bunqueue.writer import BunqueueWriter


class BunqueueBroker(Broker, BunqueueAdmin):
    """A `Broker` that also has the rest of Bunqueue's API: queues, crons, webhooks and so on."""

    _backend: BunqueueBackend

    def __init__(self, backend: BunqueueBackend, *, writable: bool = False) -> None:
        self._writes = WriteConnection(backend)
        super().__init__(
            backend,
            writer=BunqueueWriter(backend, self._writes),
            creator=BunqueueCreator(backend, self._writes),
            writable=writable,
        )

    def close(self) -> None:
        self._writes.close()
        super().close()
