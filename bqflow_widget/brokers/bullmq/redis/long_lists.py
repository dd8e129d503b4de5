"""Searches a long wait list for jobs a page at a time, so that no command holds Redis up."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.pipeline_reads import state_commands, states_from
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.grouping import slices
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import JobFacts

LONGEST_SEARCHED = 2_000_000
_PAGE = 10_000
_PAGES_AT_ONCE = 5
# Jobs with `lifo` go in at the front, and push the others back during the search.
_OVERLAP = 500
_JOBS_AT_ONCE = 500
_PLACES_KEPT = 3
# Reading this many ids costs about as much as asking for the state of one job.
_IDS_FOR_A_STATE = 20


class LongListSearch:
    """For the jobs of one queue that read as waiting only because they are in no other state.

    A place is counted from the front, where workers take jobs, so new jobs do not change it.
    """

    def __init__(self, caller: Caller, queue: str, jobs: Iterable[Job]) -> None:
        self._caller, self._queue = caller, queue
        self._lists = (f"{queue}:wait", f"{queue}:paused")
        self._sought = {job.id: job for job in jobs}
        self._places: dict[str, int] = {}

    def facts(self, lengths: Sequence[int], near: int) -> dict[str, JobFacts]:
        """`lengths` are those of the wait and paused lists, and `near` is a sibling's place."""
        try:
            rest = self._search(dict(zip(self._lists, lengths, strict=True)), near)
        except _Refused:
            rest = {}
        first = sorted(self._places, key=self._places.__getitem__)[:_PLACES_KEPT]
        return {key: JobFacts(ahead=self._places[key]) for key in first} | rest

    def _search(self, lengths: Mapping[str, int], near: int) -> dict[str, JobFacts]:
        # A flow's jobs are added together.
        start, end = max(0, near - _OVERLAP), near + 2 * len(self._sought) + _OVERLAP
        for key, length in lengths.items():
            self._read(key, start, min(end, length))
        total = sum(lengths.values())
        if total > min(LONGEST_SEARCHED, len(self._sought) * _IDS_FOR_A_STATE):
            self._drop_those_that_left()
        if total > LONGEST_SEARCHED:
            return {job.key: JobFacts(beyond_search=True) for job in self._sought.values()}
        for key, length in lengths.items():
            self._read(key, 0, length + _OVERLAP if length else 0)
        if not self._sought:
            return {}
        # A job that has run meanwhile may be back, at either end.
        self._drop_those_that_left()
        for key, length in lengths.items():
            (now,) = self._ask([("LLEN", key)])
            if bool(now) != bool(length):
                return {}  # BullMQ 5 renames the list at a pause.
            self._read(key, max(0, min(now, length) - _PAGE), now + _OVERLAP if now else 0)
            self._read(key, 0, min(now, _PAGE))
        self._drop_those_that_left()
        return {job.key: JobFacts(lost=True) for job in self._sought.values()}

    def _read(self, key: str, start: int, end: int) -> None:
        """From the back, since a job that moves up is then still ahead of the search."""
        for firsts in slices(range(start, end, _PAGE)[::-1], _PAGES_AT_ONCE):
            if not self._sought:
                return
            pages = [("LRANGE", key, -min(n + _PAGE + _OVERLAP, end), -n - 1) for n in firsts]
            for first, ids in zip(firsts, self._ask(pages), strict=True):
                if self._sought.keys().isdisjoint(ids):
                    continue
                for place, job_id in enumerate(reversed(ids), first):
                    if job := self._sought.pop(job_id, None):
                        self._places[job.key] = place

    def _drop_those_that_left(self) -> None:
        """Jobs that a worker has taken since they were read, or that were removed."""
        for ids in slices(list(self._sought), _JOBS_AT_ONCE):
            exists: list[Command] = [("EXISTS", self._sought[each].key) for each in ids]
            replies = iter(self._ask([*state_commands(self._queue, ids), *exists], atomic=True))
            states = states_from(ids, replies)
            for job_id, is_there in zip(ids, replies, strict=True):
                if isinstance(states, Refusal) or job_id in states or not is_there:
                    del self._sought[job_id]

    def _ask(self, commands: Sequence[Command], *, atomic: bool = False) -> list[Any]:
        replies = self._caller.ask_grouped({self._queue: commands}, atomic=atomic)[self._queue]
        if any(isinstance(reply, Refusal) for reply in replies):
            raise _Refused
        return replies


class _Refused(Exception):
    pass
