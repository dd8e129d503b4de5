"""Sends a write: once, and only to a primary."""

from typing import Any

from bqflow_widget.brokers.bullmq.redis.address import Node, host_and_port
from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, NotRun
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import ActionRefused, BqflowError, BrokerUnavailable, OutcomeUnknown


def send_write(caller: Caller, key: str, command: Command) -> Any:
    """The reply. `BrokerUnavailable` means that the write may or may not be on the primary."""
    sentinels = caller.server.sentinels
    sent_to: Node | None = None

    def send(connection: NodeConnection) -> Any:
        nonlocal sent_to
        if primary not in (None, connection.node):
            raise NotRun("The primary has just changed. Try again.")
        _refuse_replica(connection)
        sent_to = connection.node
        return connection.ask([command])[0]

    try:
        primary = sentinels.settled_primary(caller.task) if sentinels else None
        reply = caller.run_for_key(key, send)
    except BrokerUnavailable as error:
        if sent_to is None or isinstance(error, NotRun):
            raise ActionRefused(f"Nothing was changed. {error}") from error
        _require_same_primary(caller, sent_to)
        raise
    if sent_to:
        _require_same_primary(caller, sent_to)
    return reply


def _refuse_replica(connection: NodeConnection) -> None:
    """One with `replica-read-only no` would take the write, and no worker would ever see it."""
    if not connection.is_replica or connection.hello.get("mode") == "cluster":
        return  # A cluster's replica redirects the write.
    connection.ask_with_hello([])  # It may have been promoted since.
    if connection.is_replica:
        raise NotRun(f"{connection.name} is a replica. To write, connect to the primary.")


def _require_same_primary(caller: Caller, sent_to: Node) -> None:
    """An old primary still takes writes, and shows them, until it is told of the failover."""
    if (sentinels := caller.server.sentinels) is None:
        return
    old = host_and_port(sent_to)
    try:
        primary = sentinels.settled_primary(caller.task)
    except BqflowError as error:
        raise OutcomeUnknown(
            f"The write was sent to {old}, once, and a failover may yet undo it. Look at the "
            f"broker before you repeat it. {error}"
        ) from error
    if primary != sent_to:
        raise BrokerUnavailable(
            f"A failover replaced {old} by {host_and_port(primary)} while the write was on its way."
        )
