"""Which queues a call reads. On a large database, a search for them serves several calls."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from bqflow_widget.brokers.bullmq.redis.discovery import Queues, find_queues
from bqflow_widget.brokers.bullmq.redis.health import read_health
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames
from bqflow_widget.brokers.bullmq.redis.lookup import no_queues_note
from bqflow_widget.brokers.bullmq.redis.lost_jobs import LostSearch, queues_and_lost_parents
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.workers import WorkerList
from bqflow_widget.flow.gaps import ReadGap
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import no_such_queue

SMALL_DATABASE = 200_000
"""Up to this many keys, a scan takes about a tenth of a second, and every call makes its own."""
_KEYS_A_SECOND = 10_000
"""Searches that are repeated at this pace take about 1% of Redis's time."""
_LONGEST_KEPT_SECONDS = 300

_REMEMBERED = Finding(
    code="queues-remembered",
    severity="info",
    message="This database is large, so the list of queues is up to 5 minutes old. "
    "To see a newer queue that has no worker, name it or connect again.",
)


class _Lost(NamedTuple):
    """What a search found in one queue."""

    began: float
    keys: Sequence[str]
    is_whole: bool


@dataclass
class LastSearch:
    """What a connection keeps between calls. Threads share it, so values are only replaced."""

    began: float | None = None
    queues: frozenset[str] = frozenset()
    lost_parents: frozenset[str] = frozenset()
    lost: Mapping[str, _Lost] = field(default_factory=dict)


class KnownQueues:
    """For one operation. It deals in the keys of queues."""

    def __init__(self, caller: Caller, names: KeyNames, last: LastSearch) -> None:
        self._caller, self._names = caller, names
        self.last = last
        self.may_miss_lost_jobs = False

    def find(self, name: str | None, *, fresh: bool = False) -> tuple[list[str], list[Finding]]:
        """The named queue, or all under the prefix, and notes on what may be missing."""
        if name and (named := self._existing(self._names.queue_keys(name))):
            self.remember(named[:1])
            return named[:1], []
        if not (name or fresh) and self._is_recent():
            self._remember_those_with_workers(datetime.now(UTC))
            if kept := self._remembered():
                return kept, [_REMEMBERED]
        is_kept = not (name or fresh or self.is_database_small)
        queues = self._search_and_keep() if is_kept else find_queues(self._caller)
        ours = queues.under(self._names.prefix)
        if not (ours or queues.gap):
            return [], [no_queues_note(self._caller, queues)]
        if name:
            return [], [no_such_queue(name, [self._names.queue_name(key) for key in ours])]
        return ours, [ReadGap.CAP.note(queues.gap)] if queues.gap else []

    def likely(self, now: datetime) -> list[str]:
        """If `find` is about to make a long search: the queues that were known, or have workers."""
        if self.is_database_small or self._is_recent():
            return []
        self._remember_those_with_workers(now)
        return self._remembered()

    def lost_jobs(self, queues: Sequence[str]) -> Iterator[list[str]]:
        """Pages of their keys. A large database is searched whole only on a sign of loss."""
        if self.is_database_small:
            yield from LostSearch(self._caller, self._names.prefix, queues)
            return
        starts = tuple(f"{queue}:" for queue in queues)
        parents = sorted(key for key in self.last.lost_parents if key.startswith(starts))
        last = self.last.lost
        kept = {q: last[q] for q in queues if q in last and self._is_kept(last[q].began)}
        yield list(dict.fromkeys([*parents, *(key for own in kept.values() for key in own.keys)]))
        if unsearched := [queue for queue in queues if queue not in kept]:
            has_sign = bool(parents) or self._has_evicted_keys()
            yield from self._search_for_lost(unsearched, sample_first=not has_sign)
        self.may_miss_lost_jobs = not all(self.last.lost[queue].is_whole for queue in queues)

    def keys_of(self, names: Sequence[str]) -> list[str]:
        """With no search. Only a name with a colon can stand for more than one key."""
        guesses = [self._names.queue_keys(name) for name in dict.fromkeys(names)]
        exist = set(self._existing([key for keys in guesses if keys[1:] for key in keys]))
        return [next(filter(exist.__contains__, keys), keys[0]) for keys in guesses]

    def remember(self, queues: Sequence[str]) -> None:
        self.last.queues = self.last.queues.union(queues)

    @property
    def is_database_small(self) -> bool:
        return self._size <= SMALL_DATABASE

    @cached_property
    def _size(self) -> int:
        """0 if Redis will not say, so that nothing is taken from memory."""
        nodes = self._caller.primaries() or [self._caller.server.entry]
        sizes = [self._caller.keyless("DBSIZE", node=node) for node in nodes]
        return sum(size for size in sizes if isinstance(size, int))

    def _is_recent(self) -> bool:
        began = self.last.began
        return began is not None and not self.is_database_small and self._is_kept(began)

    def _is_kept(self, began: float) -> bool:
        return time.monotonic() - began < min(self._size / _KEYS_A_SECOND, _LONGEST_KEPT_SECONDS)

    def _remember_those_with_workers(self, now: datetime) -> None:
        server, prefix = self._caller.server, self._names.prefix
        for node in self._caller.primaries() or [server.entry]:
            workers = self._caller.run(node, lambda link: WorkerList(link, server.address.db, now))
            self.remember([f"{prefix}:{name}" for name in workers.queues(prefix)])

    def _remembered(self) -> list[str]:
        ours = Queues(sorted(self.last.queues), None).under(self._names.prefix)
        replies = self._caller.ask_each([("EXISTS", f"{key}:meta") for key in ours])
        # One that this user may not read stays, so that the refusal is reported.
        return [key for key, reply in zip(ours, replies, strict=True) if reply != 0]

    def _search_and_keep(self) -> Queues:
        began = time.monotonic()
        queues, lost = queues_and_lost_parents(self._caller, self._names.prefix)
        self.last.queues, self.last.lost_parents = frozenset(queues.keys), frozenset(lost)
        self.last.began = None if queues.gap else began
        return queues

    def _has_evicted_keys(self) -> bool:
        nodes = self._caller.primaries() or [self._caller.server.entry]
        return any(self._caller.run(node, read_health).server.evicted_keys for node in nodes)

    def _search_for_lost(self, queues: Sequence[str], *, sample_first: bool) -> Iterator[list[str]]:
        began = time.monotonic()
        search = LostSearch(self._caller, self._names.prefix, queues, sample_first=sample_first)
        found: list[str] = []
        for keys in search:
            found += keys
            yield keys
        self.last.lost = dict(self.last.lost) | {
            queue: _Lost(began, [k for k in found if k.startswith(f"{queue}:")], search.is_whole)
            for queue in queues
        }

    def _existing(self, queues: Sequence[str]) -> list[str]:
        replies = self._caller.ask_each([("EXISTS", f"{key}:meta") for key in queues])
        return [key for key, found in zip(queues, replies, strict=True) if found]
