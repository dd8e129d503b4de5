"""Sends a write: once, and only to a primary."""

import re
from typing import Any

from bqflow_widget.brokers.bullmq.redis.address import Node, host_and_port
from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, NotRun
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.errors import ActionRefused, BqflowError, BrokerUnavailable, OutcomeUnknown

_LONGEST_REPLICATION_SECONDS = 3
_REPLICA = re.compile(r"ip=[^,\s]+,port=\d+,state=online")


def send_write(caller: Caller, key: str, script: Command) -> Any:
    """The reply of conditional_write.lua, whose last argument is added here.

    `BrokerUnavailable` means that the write may or may not be on the primary.
    """
    sentinels = caller.server.sentinels
    sent_to: Node | None = None
    awaits_replica = False

    def send(connection: NodeConnection) -> Any:
        nonlocal sent_to, awaits_replica
        # In this order, the Sentinels tell of a failover before the list of replicas was made,
        # and the script sees one after it, since the promoted replica has left.
        replicas = _replicas_of(connection) if sentinels else []
        if sentinels and sentinels.settled_primary(caller.task) != connection.node:
            raise NotRun("The primary has just changed. Try again.")
        _refuse_replica(connection)
        sent_to, awaits_replica = connection.node, bool(replicas)
        (reply,) = connection.ask([(*script, " ".join(replicas))])
        if replicas and _has_written(reply):
            awaits_replica = not _reaches_a_replica(connection, caller.server.timeout)
        return reply

    try:
        if sentinels:
            sentinels.settled_primary(caller.task)  # Waits for a failover to end.
        reply = caller.run_for_key(key, send)
    except BrokerUnavailable as error:
        if sent_to is None or isinstance(error, NotRun):
            raise ActionRefused("Nothing was changed. " + error.message) from error
        _require_same_primary(caller, sent_to)
        # Only the lost connection could wait for a replica, and the primary's word is not enough.
        if awaits_replica:
            raise _unconfirmed("sent to", sent_to) from error
        raise
    if sent_to and _has_written(reply):
        _require_same_primary(caller, sent_to)
        if awaits_replica:
            raise _unconfirmed("made on", sent_to)
    return reply


def _unconfirmed(how: str, primary: Node) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The write was {how} {host_and_port(primary)}, once, but no replica has confirmed it, so "
        "a failover would undo it. Look at the broker before you repeat it."
    )


def _has_written(reply: Any) -> bool:
    return isinstance(reply, list) and reply[0] in ("done", "stopped")


def _replicas_of(connection: NodeConnection) -> list[str]:
    """As INFO names them. Empty if that is refused."""
    (info,) = connection.ask_with_hello([("INFO", "replication")])
    return _REPLICA.findall(info) if isinstance(info, str) else []


def _reaches_a_replica(connection: NodeConnection, timeout: float) -> bool:
    """A primary that is cut off still accepts writes, so ask WAIT. True if WAIT is refused."""
    seconds = min(timeout / 2, _LONGEST_REPLICATION_SECONDS)
    try:
        (confirmed,) = connection.ask([("WAIT", 1, max(1, round(seconds * 1000)))])
    except BqflowError as error:  # Of whatever kind, it must not read as "nothing was changed".
        raise BrokerUnavailable(str(error)) from error
    return bool(confirmed != 0)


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
            f"The write was sent to {old}, once, and a failover may yet undo it. Look at "
            "the broker before you repeat it. " + error.message
        ) from error
    if primary != sent_to:
        raise BrokerUnavailable(
            f"A failover replaced {old} by {host_and_port(primary)} while the write was on its way."
        )
