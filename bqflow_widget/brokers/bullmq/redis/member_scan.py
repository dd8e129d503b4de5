"""Lists the jobs of flows a round at a time, while workers move them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.job_keys import STATE_OF_PART, Place, refusal_notes
from bqflow_widget.brokers.bullmq.redis.jobs import Jobs
from bqflow_widget.brokers.bullmq.redis.keys import KeyNames, collections_of
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.shares import (
    PAGE_OF_JOBS,
    Sizes,
    Span,
    in_rounds,
    shares_of,
    unseen_notes,
)
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import BLOCKED, FINISHED, State
from bqflow_widget.flow.snapshot import Finding
from bqflow_widget.protocols.reading import MOVED_TOO_FAST, ScanPage

# In the order of a job's life, so that a job which moves on is listed where it arrives.
_PARTS = (BLOCKED, "delayed", "prioritized", "paused", "wait", "active", "failed", "completed")
_SPAN = 2000
_OVERLAP = 50


class MemberKeys:
    def __init__(
        self,
        caller: Caller,
        queues: Sequence[str],
        most: int | None,
        states: Collection[State] | None = None,
    ) -> None:
        self._caller = caller
        self.queues = queues
        self._begun: set[Place] = set()
        self._last_round: set[str] = set()
        self._rounds = 0
        self.scanned = 0
        self.refused: set[str] = set()
        self.slipped = False
        """Jobs moved so fast that some may have been passed over."""
        parts = [part for part in _PARTS if states is None or STATE_OF_PART[part] in states]
        self.sizes = self._sizes((queue, part) for part in parts for queue in queues)
        self.wanted = self.sizes
        self.most = sum(self.sizes.values()) if most is None else most
        self.shares = self.sizes if most is None else shares_of(self.sizes, most)

    def leave_out_completed_before(self, moment: datetime) -> None:
        """By rank, since a range by score would walk all the later jobs."""
        sizes, score = dict(self.sizes), round(moment.timestamp() * 1000)
        keys = {at: ":".join(at) for at, size in sizes.items() if at[1] == "completed" and size}
        firsts = self._caller.ask_each(
            [("ZRANGEBYSCORE", key, score, "+inf", "LIMIT", 0, 1) for key in keys.values()]
        )
        later = {at: ids for at, ids in zip(keys, firsts, strict=True) if isinstance(ids, list)}
        sizes |= {at: 0 for at, ids in later.items() if not ids}
        asked = [at for at, ids in later.items() if ids]
        ranks = self._caller.ask_each([("ZRANK", keys[at], later[at][0]) for at in asked])
        for at, rank in zip(asked, ranks, strict=True):
            if isinstance(rank, int):
                sizes[at] = max(0, sizes[at] - rank)
        self.wanted, self.shares = sizes, shares_of(sizes, self.most)

    def listed(self) -> Iterator[tuple[list[str], list[str]]]:
        """For each round, the keys of blocked jobs and of all others."""
        for spans in in_rounds(self._spans()):
            blocked, others = self._list(spans)
            self.scanned += len(blocked) + len(others)
            yield blocked, others

    def rounds(self) -> Iterator[list[str]]:
        """The keys of blocked jobs, then of others with a parent or children."""
        for blocked, others in self.listed():
            yield [*blocked, *self._linked(others)]

    def _sizes(self, places: Iterable[tuple[str, str]]) -> Sizes:
        asked = list(places)
        replies = self._caller.ask_each([Place(*at).size() for at in asked])
        counts = dict(zip(asked, replies, strict=True))
        self.refused.update(queue for (queue, _), n in counts.items() if isinstance(n, Refusal))
        return {at: 0 if isinstance(n, Refusal) else n for at, n in counts.items()}

    def _spans(self) -> Iterator[Span]:
        """Each place from its newest job back, so jobs that leave shift none past the cursor.

        A share is the newest of the finished jobs, and of the others those that waited longest.
        """
        sizes, shares = self.sizes, self.shares
        latest, measured_after = sizes, 0
        for at, size in sizes.items():
            if measured_after != self._rounds:  # Jobs have arrived while a round was read.
                latest, measured_after = self._sizes(sizes), self._rounds
            first, end = 0, latest[at]
            if shares[at] < size:
                first, end = (
                    (max(0, end - shares[at]), end) if at[1] in FINISHED else (0, shares[at])
                )
            for stop in range(end, first, -_SPAN):
                start = max(first, stop - _SPAN)
                yield Span(*at, start, stop - start)

    def _list(self, spans: Sequence[Span]) -> tuple[list[str], list[str]]:
        """The keys of blocked jobs, and of the others."""
        commands, overlaps = [], []
        for queue, part, start, length in spans:
            # If a span shares no job with the one before, jobs were pushed past the cursor.
            overlaps.append(_OVERLAP if (place := Place(queue, part)) in self._begun else 0)
            commands.append(place.from_oldest(start, length + overlaps[-1]))
            self._begun.add(place)
        blocked: list[str] = []
        others: list[str] = []
        seen: set[str] = set()
        for span, overlap, ids in zip(
            spans, overlaps, self._caller.ask_each(commands), strict=True
        ):
            if isinstance(ids, Refusal):
                self.refused.add(span.queue)
                continue
            keys = [f"{span.queue}:{job_id}" for job_id in ids]
            new = [key for key in keys if key not in seen and key not in self._last_round]
            self.slipped |= bool(overlap and new) and len(new) == len(keys)
            (blocked if span.state == BLOCKED else others).extend(new)
            seen.update(keys)
        self._last_round = seen
        self._rounds += 1
        return blocked, others

    def _linked(self, keys: Sequence[str]) -> Iterator[str]:
        for number, part in enumerate(slices(keys, _SPAN)):
            self._caller.task.report("Looking for flows", number * _SPAN, len(keys))
            commands: list[Command] = [("HEXISTS", key, "parentKey") for key in part]
            commands += [("EXISTS", *collections_of(key)) for key in part]
            replies = self._caller.ask_each(commands)
            for key, parent, children in zip(part, replies, replies[len(part) :], strict=False):
                if parent == 1 or (isinstance(children, int) and children):
                    yield key


def member_pages(
    members: MemberKeys, names: KeyNames, jobs: Jobs, found: Sequence[Finding]
) -> Iterator[ScanPage]:
    """`found` has the notes of the search for queues."""
    total = sum(members.sizes.values())
    yield ScanPage((), 0, total, found, [names.queue_name(key) for key in members.queues])
    for keys in members.rounds():
        for part in list(slices(keys, PAGE_OF_JOBS)) or [[]]:
            yield ScanPage(list(jobs.read(dict.fromkeys(part)).values()), members.scanned, total)
    notes = refusal_notes(names, members.refused)
    notes += unseen_notes(members.wanted, members.shares, members.most)
    notes += [MOVED_TOO_FAST] if members.slipped else []
    yield ScanPage((), members.scanned, total, notes)


def changed_member_pages(
    members: MemberKeys,
    names: KeyNames,
    jobs: Jobs,
    found: Sequence[Finding],
    since: datetime,
    known: Iterable[str],
) -> Iterator[ScanPage]:
    """Only where there are too many jobs to list them all."""
    if (total := sum(members.sizes.values())) <= members.most:
        yield from member_pages(members, names, jobs, found)
        return
    members.leave_out_completed_before(since)
    listed: set[str] = set()
    for page in member_pages(members, names, jobs, found):
        listed.update(job.key for job in page.jobs)
        yield page
    unlisted = [key for key in islice(known, members.most) if key not in listed]
    for part in slices(unlisted, PAGE_OF_JOBS):
        yield ScanPage(list(jobs.read(dict.fromkeys(part)).values()), members.scanned, total)
