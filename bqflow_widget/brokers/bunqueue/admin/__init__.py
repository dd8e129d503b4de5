"""Bunqueue's queues, schedules and health, as methods of its broker."""

from bqflow_widget.brokers.bunqueue.admin.crons import Crons
from bqflow_widget.brokers.bunqueue.admin.dlq import DeadLetters
from bqflow_widget.brokers.bunqueue.admin.jobs import SingleJobs
from bqflow_widget.brokers.bunqueue.admin.queues import Queues
from bqflow_widget.brokers.bunqueue.admin.status import Status
from bqflow_widget.brokers.bunqueue.admin.webhooks import Webhooks


class BunqueueAdmin(Status, Queues, DeadLetters, SingleJobs, Crons, Webhooks):
    """Reads go through a reader. Writes go over the verified TCP connection, and into the record.

    A length of time is given in milliseconds or as a `timedelta`.
    """
