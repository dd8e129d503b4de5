"""Finds queues. Redis has no index of them, so the search is bounded."""

from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.wording import one_line

MAX_KEYS_SCANNED = 2_000_000

_SCAN_PAGE = 5000


class Queues(NamedTuple):
    keys: list[str]
    """Under every prefix."""
    gap: str | None
    """A sentence on why some may have been missed."""

    def under(self, prefix: str) -> list[str]:
        return [key for key in self.keys if key.startswith(f"{prefix}:")]


def find_queues(caller: Caller, most_keys: int | None = None) -> Queues:
    nodes, gap = caller.primaries(), None
    if nodes is None:
        nodes = [caller.server.entry]
        gap = "Only one node of the cluster was searched: this user may not run CLUSTER SLOTS."
    found: set[str] = set()
    most_keys = most_keys or MAX_KEYS_SCANNED
    scanned = 0
    for node in nodes:
        cursor = None
        while cursor != "0":
            if scanned >= most_keys:
                gap = f"The search for queues stopped after about {most_keys:,} keys."
                break
            caller.task.report("Looking for queues", scanned)
            options = ("MATCH", "*:meta", "COUNT", _SCAN_PAGE, "TYPE", "hash")
            page = caller.keyless("SCAN", cursor or 0, *options, node=node)
            if isinstance(page, Refusal):
                gap = f"Redis refused the search for queues: {one_line(str(page))}."
                break
            cursor, keys = page
            found.update(key.removesuffix(":meta") for key in keys)
            scanned += _SCAN_PAGE
    return Queues(sorted(key for key in found if ":" in key), gap)
