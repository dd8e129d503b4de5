"""Bunqueue's queues, schedules and health, as methods of its broker."""

from bqflow_widget.brokers.bunqueue.mapping.crons import Crons
from bqflow_widget.brokers.bunqueue.mapping.dlq import DeadLetters
from bqflow_widget.brokers.bunqueue.mapping.jobs import SingleJobs
from bqflow_widget.brokers.bunqueue.mapping.queues import Queues
from bqflow_widget.brokers.bunqueue.mapping.status import Status
from bqflow_widget.brokers.bunqueue.mapping.webhooks import Webhooks


class BunqueueMapping(Status, Queues, DeadLetters, SingleJobs, Crons, Webhooks):
    """Reads go over HTTP. Writes go over the proven TCP connection, and into the record.

    A length of time is given in milliseconds or as a `timedelta`.
    """
