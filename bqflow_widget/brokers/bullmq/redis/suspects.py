"""Lists the jobs that can be wrong. Healthy jobs are checked where they are, and never built."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.job_checks import check_jobs, in_cycles
from bqflow_widget.brokers.bullmq.redis.job_keys import Place, refusal_notes
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import SORTED_STATES, KeyNames
from bqflow_widget.brokers.bullmq.redis.known_queues import KnownQueues
from bqflow_widget.brokers.bullmq.redis.lost_jobs import LostJobs
from bqflow_widget.brokers.bullmq.redis.member_scan import MemberKeys
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import BLOCKED, UNFINISHED
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import MOVED_TOO_FAST, ScanPage, SuspectKind

_FIRST_PAGE = 200
_PAGE = 2000
_CHECKED_AT_ONCE = 10_000
_AT_EACH_END = 3
"""More than one, since a job may be taken, or its hash be gone, before it is read."""
_SCORES_PER_PRIORITY = 2**32
_SECONDS_BETWEEN_PAGES = 0.2
# A child that has completed and is still awaited will never release its parent.
_AWAITED_STATES = [state for state in SORTED_STATES if state != "completed"]

_ONLY_SAMPLED = Finding(
    code="sampled",
    severity="info",
    message="Only a sample of this large database was checked for lost jobs that no other job "
    "waits for. It had none. To check a job that never ran, open it by its id.",
)


class Suspects:
    """One kind of suspect, in the queues that have these keys."""

    def __init__(
        self, caller: Caller, names: KeyNames, jobs: Jobs, known: KnownQueues, queues: Sequence[str]
    ) -> None:
        self._caller, self._names, self._jobs, self._known = caller, names, jobs, known
        self._queues = queues
        self._scanned = self._total = 0
        self._refused: set[str] = set()
        self._slipped = False

    def pages(self, kind: SuspectKind) -> Iterator[ScanPage]:
        listing = {"failed": self._failed, "pending": self._pending, "broken": self._broken}[kind]
        last_page = time.monotonic()
        for keys in listing() if self._queues else ():
            if keys or time.monotonic() - last_page > _SECONDS_BETWEEN_PAGES:
                for part in list(slices(keys, _PAGE)) or [[]]:
                    jobs = list(self._jobs.read(dict.fromkeys(part)).values())
                    yield ScanPage(jobs, self._scanned, max(self._scanned, self._total))
                last_page = time.monotonic()
        notes = refusal_notes(self._names, self._refused) + [MOVED_TOO_FAST] * self._slipped
        if kind == "broken" and self._known.may_miss_lost_jobs:
            notes.append(_ONLY_SAMPLED)
        yield ScanPage((), self._scanned, max(self._scanned, self._total), notes)

    def _failed(self) -> Iterator[list[str]]:
        """Counted from the oldest, so that neither a new failure nor a retry hides another."""
        sizes = self._ask([(queue, Place(queue, "failed").size()) for queue in self._queues])
        left = {queue: size for queue, size in sizes if size}
        self._total, page = sum(left.values()), _FIRST_PAGE
        while left:
            share = max(1, page // len(left))
            starts = {queue: max(0, end - share) for queue, end in left.items()}
            listed = self._ask(
                [(q, Place(q, "failed").from_oldest(n, left[q] - n)) for q, n in starts.items()]
            )
            self._scanned += sum(left.values()) - sum(starts.values())
            left, page = {queue: n for queue, n in starts.items() if n}, _PAGE
            yield [f"{queue}:{job_id}" for queue, ids in listed for job_id in reversed(ids)]

    def _pending(self) -> Iterator[list[str]]:
        listed = self._ask([(queue, each) for queue in self._queues for each in _ends(queue)])
        # The job that has waited longest is likeliest the first of the lowest priority.
        lowest = self._ask(
            [(q, ("ZREVRANGE", f"{q}:prioritized", 0, 0, "WITHSCORES")) for q in self._queues]
        )
        listed += self._ask([(q, _first_of_priority(q, last[1])) for q, last in lowest if last])
        keys = list(dict.fromkeys(f"{queue}:{job_id}" for queue, ids in listed for job_id in ids))
        self._scanned = self._total = len(keys)
        yield keys

    def _broken(self) -> Iterator[list[str]]:
        members = MemberKeys(self._caller, self._queues, None, UNFINISHED)
        self._total = sum(members.sizes.values())
        children = LostJobs(self._caller, self._names.prefix)
        for blocked, others in members.listed():
            yield from self._check(blocked, children, blocked=True)
            yield from self._check(others, children, blocked=False)
        self._refused |= members.refused
        self._slipped = members.slipped
        yield self._waiters_of(children.take(_AWAITED_STATES))
        self._known.remember(list(children.queues))
        yield from self._known.lost_jobs(self._queues)

    def _check(
        self, keys: Sequence[str], children: LostJobs, *, blocked: bool
    ) -> Iterator[list[str]]:
        for part in slices(keys, _CHECKED_AT_ONCE):
            self._scanned += len(part)
            for checked in check_jobs(self._caller, part, blocked=blocked):
                found = self._still_unfinished(checked.suspects)
                yield found + in_cycles(self._caller, checked.parents)
                children.add(checked.awaited)
                if children.is_full:
                    yield self._waiters_of(children.take(_AWAITED_STATES))

    def _still_unfinished(self, keys: Sequence[str]) -> list[str]:
        """A busy queue releases and finishes many jobs between their listing and their check."""
        rows = self._caller.ask_each([("HMGET", key, "finishedOn", "name", "opts") for key in keys])
        return [
            key
            for key, row in zip(keys, rows, strict=True)
            if isinstance(row, Refusal) or (any(row) and not row[0])
        ]

    def _waiters_of(self, children: Sequence[str]) -> list[str]:
        """Those that still wait: most such children have only completed since their check."""
        parents = self._caller.ask_each([("HGET", key, "parentKey") for key in children])
        links = [
            (up, key) for up, key in zip(parents, children, strict=True) if isinstance(up, str)
        ]
        waits = self._caller.ask_each([("SISMEMBER", f"{up}:dependencies", k) for up, k in links])
        return list(dict.fromkeys(parent for parent, _ in compress(links, waits)))

    def _ask(self, asked: Sequence[tuple[str, Command]]) -> list[tuple[str, Any]]:
        """Each reply with its queue. A queue that refuses is noted, and left out."""
        replies = self._caller.ask_each([command for _, command in asked])
        answers = [(queue, reply) for (queue, _), reply in zip(asked, replies, strict=True)]
        self._refused.update(queue for queue, reply in answers if isinstance(reply, Refusal))
        return [(queue, reply) for queue, reply in answers if not isinstance(reply, Refusal)]


def _ends(queue: str) -> Iterable[Command]:
    """Every active job, and those that stand for the queue's other unfinished jobs."""
    yield "LRANGE", f"{queue}:active", 0, -1
    for part in ("wait", "paused", "prioritized"):
        yield Place(queue, part).from_oldest(0, _AT_EACH_END)
        yield Place(queue, part).page(0, _AT_EACH_END)
    yield Place(queue, "delayed").from_oldest(0, _AT_EACH_END)
    yield Place(queue, BLOCKED).from_oldest(0, _AT_EACH_END)


def _first_of_priority(queue: str, score: str) -> Command:
    start = int(float(score)) // _SCORES_PER_PRIORITY * _SCORES_PER_PRIORITY
    return "ZRANGEBYSCORE", f"{queue}:prioritized", start, "+inf", "LIMIT", 0, 1
