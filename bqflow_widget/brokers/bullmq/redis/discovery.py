"""Finds queues and the jobs of flows. Redis has an index of neither, so every pass is bounded."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames, collections_of
from bqflow_widget.brokers.bullmq.redis.server import Caller, slices
from bqflow_widget.brokers.bullmq.shares import shares_of, unseen_notes
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.flow.wording import listed, one_line

MAX_KEYS_SCANNED = 2_000_000

_SCAN_PAGE = 5000
_LIST_PAGE = 2000
_BLOCKED = "waiting-children"
# In the order in which they get a share of the limit.
_PLACES = (_BLOCKED, "failed", "active", "delayed", "prioritized", "paused", "wait", "completed")
_LISTS = ("active", "paused", "wait")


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
        nodes = [caller.server.address.node]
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


def find_members(
    caller: Caller, names: KeyNames, queues: Sequence[str], limit: int
) -> tuple[list[str], list[Finding]]:
    """Blocked jobs, then others with a parent or children; and what was missed."""
    places = [(queue, place) for place in _PLACES for queue in queues]
    counts = caller.ask_each(
        [("LLEN" if place in _LISTS else "ZCARD", f"{queue}:{place}") for queue, place in places]
    )
    sizes = {at: 0 if isinstance(n, Refusal) else n for at, n in zip(places, counts, strict=True)}
    refused = {at[0] for at, n in zip(places, counts, strict=True) if isinstance(n, Refusal)}
    shares = shares_of(sizes, limit)
    pages = [
        (at, start, min(start + _LIST_PAGE, share) - 1)
        for at, share in shares.items()
        for start in range(0, share, _LIST_PAGE)
    ]
    listings = caller.ask_each([_listing(*at, first, last) for at, first, last in pages])
    blocked: list[str] = []
    others: list[str] = []
    for ((queue, place), _, _), ids in zip(pages, listings, strict=True):
        if isinstance(ids, Refusal):
            refused.add(queue)
        else:
            (blocked if place == _BLOCKED else others).extend(f"{queue}:{n}" for n in ids)
    notes = []
    if refused:
        shown = listed([one_line(names.queue_name(key)) for key in sorted(refused)])
        message = f"Redis refused to list the jobs of {shown}."
        notes.append(Finding(code="unreadable", severity="warning", message=message))
    notes += unseen_notes(sizes, shares, limit)
    return list(dict.fromkeys([*blocked, *_linked(caller, others)])), notes


def _listing(queue: str, place: str, first: int, last: int) -> Command:
    """The newest of the finished jobs, and of the others those that have waited longest."""
    key = f"{queue}:{place}"
    if place in _LISTS:
        return "LRANGE", key, -last - 1, -first - 1
    return "ZREVRANGE" if place in ("completed", "failed") else "ZRANGE", key, first, last


def _linked(caller: Caller, keys: Sequence[str]) -> Iterator[str]:
    for number, part in enumerate(slices(keys, _LIST_PAGE)):
        caller.task.report("Looking for flows", number * _LIST_PAGE, len(keys))
        commands: list[Command] = [("HEXISTS", key, "parentKey") for key in part]
        commands += [("EXISTS", *collections_of(key)) for key in part]
        replies = caller.ask_each(commands)
        for key, parent, children in zip(part, replies, replies[len(part) :], strict=False):
            if parent == 1 or (isinstance(children, int) and children):
                yield key
