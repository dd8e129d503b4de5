"""Finds queues. Redis has no index of them, so that takes a scan of every key."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import Refusal
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.wording import one_line

_SCAN_PAGE = 2500
"""Keys for one SCAN, which then holds Redis for about two milliseconds."""


class Queues(NamedTuple):
    keys: list[str]
    """Under every prefix."""
    gap: str | None
    """A sentence on why some may have been missed."""

    @classmethod
    def of(cls, metas: Iterable[str], gap: str | None) -> "Queues":
        return cls(sorted(key for meta in metas if ":" in (key := meta.removesuffix(":meta"))), gap)

    def under(self, prefix: str) -> list[str]:
        return [key for key in self.keys if key.startswith(f"{prefix}:")]


class HashScan:
    """The keys of the hashes that match a pattern, a page at a time, from every primary."""

    def __init__(self, caller: Caller, pattern: str) -> None:
        self._caller = caller
        self._options = ("MATCH", pattern, "COUNT", _SCAN_PAGE, "TYPE", "hash")
        self.scanned = 0
        self.gap: str | None = None

    def __iter__(self) -> Iterator[list[str]]:
        if (nodes := self._caller.primaries()) is None:
            nodes = [self._caller.server.entry]
            self.gap = (
                "Only one node of the cluster was searched: this user may not run CLUSTER SLOTS."
            )
        for node in nodes:
            cursor = None
            while cursor != "0":
                page = self._caller.keyless("SCAN", cursor or 0, *self._options, node=node)
                if isinstance(page, Refusal):
                    self.gap = f"Redis refused the search for queues: {one_line(str(page))}."
                    break
                cursor, keys = page
                self.scanned += _SCAN_PAGE
                yield keys


def find_queues(caller: Caller, most_keys: int | None = None) -> Queues:
    """`most_keys` is for a load, which must not take longer as the database grows."""
    scan = HashScan(caller, "*:meta")
    found: set[str] = set()
    caller.task.report("Looking for queues", 0)
    for keys in scan:
        found.update(keys)
        if most_keys and scan.scanned >= most_keys:
            break
        caller.task.report("Looking for queues", scan.scanned)
    return Queues.of(found, scan.gap)
