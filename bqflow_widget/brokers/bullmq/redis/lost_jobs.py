"""Finds jobs that are in none of their queue's lists and sets, for many jobs at a time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.discovery import HashScan, Queues
from bqflow_widget.brokers.bullmq.redis.job_keys import LISTS, Place
from bqflow_widget.brokers.bullmq.redis.keys import JOB_PARTS, SORTED_STATES, KeyNames
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices

_BATCH = 250_000
"""Ids that are kept for one reading of the lists. It bounds our memory."""
_IDS_IN_A_COMMAND = 2000
_SAMPLED_KEYS = 10_000
_LIST_PAGE = 5000
_PAGES_AT_ONCE = 10
_META_OR_PROCESSED = "*:[mp][er][to][ac]*"
"""A pattern has no "or", so this also matches a few other keys."""
_NOT_JOBS = JOB_PARTS | {"meta"}


class LostJobs:
    """Collects jobs, since only a reading of a whole list shows that a job is not in it."""

    def __init__(self, caller: Caller, prefix: str) -> None:
        self._caller, self._prefix = caller, prefix
        self._ids: defaultdict[str, set[str]] = defaultdict(set)
        self._number = 0
        self.queues: set[str] = set()
        """Those of all the jobs that were added."""

    @property
    def is_full(self) -> bool:
        return self._number >= _BATCH

    def add(self, keys: Sequence[str]) -> None:
        ids = self._ids
        # One `KeyNames` for all would remember something of every id that has a colon.
        for key, queue in KeyNames(self._caller, self._prefix).split(keys).items():
            ids[queue].add(key[len(queue) + 1 :])
        self._number += len(keys)
        self.queues.update(ids)

    def take(self, states: Sequence[str] = SORTED_STATES) -> list[str]:
        """The keys of those that are in no list and none of these sets, by two searches.

        The second finds a job that moved from one place to another during the first.
        """
        ids, self._ids, self._number = self._ids, defaultdict(set), 0
        for _ in range(2):
            places = [Place(q, part) for q in ids if ids[q] for part in (*states, *LISTS)]
            sizes = self._caller.ask_each([place.size() for place in places])
            filled = {
                at: n for at, n in zip(places, sizes, strict=True) if isinstance(n, int) and n
            }
            for state in states:
                self._drop_sorted(ids, [place for place in filled if place.part == state])
            self._drop_listed(ids, {at: n for at, n in filled.items() if at.part in LISTS})
        return [f"{queue}:{job_id}" for queue, left in ids.items() for job_id in sorted(left)]

    def take_stored(self) -> list[str]:
        """As `take`, for keys from a scan: schedulers and metrics are hashes too."""
        keys = self.take()
        rows = self._caller.ask_each([("HMGET", key, "name", "timestamp") for key in keys])
        pairs = zip(keys, rows, strict=True)
        return [key for key, row in pairs if isinstance(row, list) and None not in row]

    def _drop_sorted(self, ids: dict[str, set[str]], places: Iterable[Place]) -> None:
        asked = [
            (place, part)
            for place in places
            for part in slices(list(ids[place.queue]), _IDS_IN_A_COMMAND)
        ]
        commands: list[Command] = [("ZMSCORE", ":".join(place), *part) for place, part in asked]
        for (place, part), scores in zip(asked, self._caller.ask_each(commands), strict=True):
            if not isinstance(scores, Refusal):
                ids[place.queue].difference_update(compress(part, scores))

    def _drop_listed(self, ids: dict[str, set[str]], sizes: dict[Place, int]) -> None:
        """From the newest job on, so that a job which moves up is still ahead of the search."""
        pages = [
            (place, start, min(size, _LIST_PAGE))
            for place, size in sizes.items()
            for start in range((size - 1) // _LIST_PAGE * _LIST_PAGE, -1, -_LIST_PAGE)
        ][::-1]
        while pages:
            asked, room = [], _PAGES_AT_ONCE * _LIST_PAGE
            while pages and room > 0:
                place, start, length = pages.pop()
                if ids[place.queue]:
                    asked.append((place, start))
                    room -= length
            commands = [place.from_oldest(start, _LIST_PAGE) for place, start in asked]
            for (place, _), listed in zip(asked, self._caller.ask_each(commands), strict=True):
                if not isinstance(listed, Refusal):
                    ids[place.queue].difference_update(listed)


class LostSearch:
    """Pages of the lost jobs of these queues, which only a scan of every key can find."""

    def __init__(
        self, caller: Caller, prefix: str, queues: Sequence[str], *, sample_first: bool = False
    ) -> None:
        """With `sample_first`, it goes on past the first keys only if they hold a lost job."""
        self._caller, self._prefix, self._queues = caller, prefix, queues
        self._sample_first = sample_first
        self.is_whole = False

    def __iter__(self) -> Iterator[list[str]]:
        queues, is_sampling = self._queues, self._sample_first
        start = re.sub(r"[*?\[\]\\]", r"\\\g<0>", queues[0] if len(queues) == 1 else self._prefix)
        starts = tuple(f"{queue}:" for queue in queues)
        stored, scan = LostJobs(self._caller, self._prefix), HashScan(self._caller, f"{start}:*")
        for keys in scan:
            ours = (key for key in keys if key.startswith(starts))
            stored.add([key for key in ours if key.rpartition(":")[2] not in _NOT_JOBS])
            if is_sampling and scan.scanned >= _SAMPLED_KEYS:
                if not (lost := stored.take_stored()):
                    return
                is_sampling = False
                yield lost
            yield stored.take_stored() if stored.is_full else []
        self.is_whole = scan.gap is None
        yield stored.take_stored()


def queues_and_lost_parents(caller: Caller, prefix: str) -> tuple[Queues, list[str]]:
    """Both from one scan. A parent shows by its children's results, so most keys stay in Redis."""
    scan = HashScan(caller, _META_OR_PROCESSED)
    parents = LostJobs(caller, prefix)
    metas: set[str] = set()
    lost: list[str] = []
    for keys in scan:
        caller.task.report("Looking for queues", scan.scanned)
        metas.update(key for key in keys if key.endswith(":meta"))
        ours = (key for key in keys if key.startswith(f"{prefix}:") and key.endswith(":processed"))
        parents.add([key.removesuffix(":processed") for key in ours])
        lost += parents.take_stored() if parents.is_full else []
    return Queues.of(metas, scan.gap), lost + parents.take_stored()
