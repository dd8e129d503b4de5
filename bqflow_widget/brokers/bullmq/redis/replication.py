"""Whether a node is a replica, and whether what it shows is current."""

import re
from enum import Enum, auto
from typing import Any

from bqflow_widget.brokers.bullmq.redis.connection import NodeConnection
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding

# A primary pings its replicas every ten seconds by default.
_SILENCE_SECONDS = 25


class Role(Enum):
    PRIMARY = auto()
    REPLICA = auto()
    CUT_OFF = auto()
    UNVERIFIED = auto()
    """A replica that does not say whether it is in touch with its primary."""

    @property
    def is_current(self) -> bool:
        """On any other, locks run out and queues stand still whatever the workers do."""
        return self in (Role.PRIMARY, Role.REPLICA)


NOTES = {
    Role.REPLICA: Finding(
        code="replica",
        severity="info",
        message="This Redis is a replica, so it may be a moment behind its primary.",
    ),
    Role.CUT_OFF: ReadGap.STALE_REPLICA.note(
        "This Redis is a replica that has lost touch with its primary, so what it shows "
        "may be out of date.",
    ),
    Role.UNVERIFIED: ReadGap.STALE_REPLICA.note(
        "This Redis is a replica, and may be out of date. To check that, this user needs INFO "
        "or CLIENT LIST.",
    ),
}


def role_of(connection: NodeConnection) -> Role:
    """As of its latest `hello`. A cluster's replica sends every read on to a primary."""
    if not connection.is_replica or connection.hello.get("mode") == "cluster":
        return Role.PRIMARY
    info, links = connection.ask([("INFO", "replication"), ("CLIENT", "LIST", "TYPE", "master")])
    if isinstance(info, str):
        silence = info_fields(info).get("master_last_io_seconds_ago", "")
    elif isinstance(links, str):
        silence = idle[1] if (idle := re.search(r" idle=(\d+)", links)) else ""
    else:
        return Role.UNVERIFIED
    in_touch = silence.isdecimal() and int(silence) < _SILENCE_SECONDS
    return Role.REPLICA if in_touch else Role.CUT_OFF


def info_fields(reply: Any) -> dict[str, str]:
    """Empty if INFO was refused."""
    lines = reply.splitlines() if isinstance(reply, str) else ()
    return dict(line.partition(":")[::2] for line in lines)
