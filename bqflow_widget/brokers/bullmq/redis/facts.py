"""Why ready and active jobs may not be moving: their queues' settings, workers and lists."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.python_client import awaits_first_stall_check
from bqflow_widget.brokers.bullmq.queue_state import rate_limit, stored_number
from bqflow_widget.brokers.bullmq.redis.activity import read_activity
from bqflow_widget.brokers.bullmq.redis.address import Node
from bqflow_widget.brokers.bullmq.redis.connection import Command, Refusal
from bqflow_widget.brokers.bullmq.redis.health import Health, for_workers_on_replica, read_health
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.long_lists import LongListSearch
from bqflow_widget.brokers.bullmq.redis.pipeline_reads import state_commands, states_from
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.unnamed_workers import (
    Unserved,
    served_unnamed,
    with_unnamed_worker,
)
from bqflow_widget.brokers.bullmq.redis.workers import WorkerList
from bqflow_widget.brokers.queue_clues import recent_restart
from bqflow_widget.flow.grouping import grouped
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Activity, Facts, Gap, JobFacts, QueueFacts, ServerFacts
from bqflow_widget.flow.wording import one_line

MAX_LIST_SEARCH = 100_000
"""How far LPOS looks from each end of a waiting list."""

_SHORT_LIST = 2000
_LONGEST_LISTED = 20_000
_SEARCHED_JOBS = 3
_CONFIRMED_JOBS = 500

_ByQueue = Mapping[str, Sequence[Job]]


class _Counts(NamedTuple):
    settings: list[str | None]
    wait: int
    paused: int
    prioritized: int
    active: int
    started: str | None
    """Jobs started in the rate limit's window."""
    window_left: int
    stall_check: int
    """The key lives from one check for stalled jobs until the next is due."""
    last_taken: list[str]
    last_completed: list[str]


class _Line(NamedTuple):
    """Jobs to find in a queue's waiting lists."""

    jobs: Sequence[Job]
    listed: bool
    """The lists are short enough to be read whole."""


class FactFinder:
    """Each step is one round trip for all of the queues."""

    def __init__(self, caller: Caller, prefix: str, now: datetime) -> None:
        self._caller = caller
        self._prefix = prefix
        self._now = now
        self._workers: dict[Node, WorkerList] = {}
        self._health: dict[Node, Health] = {}

    def facts(self, pending: Sequence[Job], later: Sequence[Job]) -> Facts:
        own = grouped(pending, queue_key)
        names = {queue: jobs[-1].queue for queue, jobs in own.items()}
        names |= {queue_key(job): job.queue for job in later}
        queues, counts = {}, {}
        for queue, replies in self._caller.ask_grouped({q: _counting(q) for q in names}).items():
            if refusal := next((n for n in replies if isinstance(n, Refusal)), None):
                unseen = Gap(kind="queue-refused", error=one_line(str(refusal)))
                queues[queue] = QueueFacts(unseen=(unseen,))
            else:
                counts[queue] = _Counts(*replies)
                queues[queue] = self._queue(queue, names[queue], counts[queue], own.get(queue, ()))
        unserved = {q: self._unserved(q, counts[q]) for q in counts if queues[q].workers == ()}
        for queue in served_unnamed(unserved, self._caller):
            queues[queue] = with_unnamed_worker(queues[queue])

        def in_state(state: str) -> _ByQueue:
            jobs = (job for job in pending if job.state == state and queue_key(job) in counts)
            return grouped(jobs, queue_key)

        jobs = self._waiting(in_state("waiting"), counts)
        jobs |= self._ranked(in_state("prioritized"), counts)
        jobs |= self._unlocked(in_state("active"))
        return Facts(queues={names[queue]: facts for queue, facts in queues.items()}, jobs=jobs)

    def activity(self, pending: Sequence[Job], patience: timedelta) -> dict[str, Activity | Gap]:
        by_queue = grouped(pending, queue_key)
        found = read_activity(self._caller, by_queue, patience, self._now)
        return {by_queue[queue][0].queue: seen for queue, seen in found.items()}

    def server(self, queue: str, name: str) -> ServerFacts:
        """A replica is at fault only if the queue's workers are connected to it."""
        if (node := self._caller.server.node_for(queue)) not in self._health:
            self._health[node] = self._caller.run(node, read_health)
        health = self._health[node]
        if health.is_replica and self._worker_list(queue).of(*self._place(queue, name)):
            return for_workers_on_replica(health)
        return health.server

    def _place(self, queue: str, name: str) -> tuple[str, str]:
        return queue.rpartition(":")[::2] if name == queue else (self._prefix, name)

    def _queue(self, queue: str, name: str, counts: _Counts, pending: Sequence[Job]) -> QueueFacts:
        paused, concurrency = counts.settings[:2]
        listing = self._worker_list(queue)
        place = self._place(queue, name)
        workers = None if listing.unseen else listing.of(*place)
        unseen = listing.unseen
        if workers == () and counts.active and listing.may_have_unnamed:
            unseen = Gap(kind="workers-unnamed")
        most, duration, started = map(stored_number, [*counts.settings[2:], counts.started])
        limit, limited = rate_limit(most, duration, started, counts.window_left)
        return QueueFacts(
            paused=paused is not None,
            workers=workers,
            ready=counts.wait + counts.paused + counts.prioritized,
            active=counts.active,
            rate_limit=limit,
            rate_limited=limited,
            concurrency=stored_number(concurrency),
            checks_stalls=bool(counts.stall_check)
            or awaits_first_stall_check(listing.in_python(*place), self._now),
            server=self.server(queue, name),
            near_misses=listing.near_misses(*place) if workers == () else (),
            restarted_at=None
            if workers
            else recent_restart(listing.started_at, self._now, pending),
            unseen=(unseen,) if unseen else (),
        )

    def _worker_list(self, queue: str) -> WorkerList:
        server = self._caller.server
        if (node := server.node_for(queue)) not in self._workers:
            self._workers[node] = server.run(
                node, self._caller.task, lambda link: WorkerList(link, server.address.db, self._now)
            )
        return self._workers[node]

    def _unserved(self, queue: str, counts: _Counts) -> Unserved:
        in_use = bool(counts.stall_check or counts.active or counts.started)
        return Unserved(self._worker_list(queue), in_use, counts.last_taken, counts.last_completed)

    def _waiting(self, by_queue: _ByQueue, counts: Mapping[str, _Counts]) -> dict[str, JobFacts]:
        """Finds these jobs in the wait lists. They read as waiting only by being nowhere else."""
        lines = {}
        for queue, jobs in by_queue.items():
            length = counts[queue].wait + counts[queue].paused
            listed = length <= min(_SHORT_LIST + 2 * len(jobs), _LONGEST_LISTED)
            # The oldest show where to look for the others.
            oldest = sorted(jobs, key=lambda job: job.created_at or 0)[:_SEARCHED_JOBS]
            lines[queue] = _Line(jobs if listed else oldest, listed)
        facts = self._places(lines, thorough=False)
        suspects = {
            queue: _Line(unplaced[:_CONFIRMED_JOBS], line.listed)
            for queue, line in lines.items()
            if (unplaced := [job for job in line.jobs if job.key not in facts])
        }
        facts |= self._places(suspects, thorough=True)
        for queue, line in lines.items():
            if not line.listed and (rest := [j for j in by_queue[queue] if j.key not in facts]):
                places = (facts[job.key].ahead for job in line.jobs if job.key in facts)
                search = LongListSearch(self._caller, queue, rest)
                lengths = counts[queue].wait, counts[queue].paused
                facts |= search.facts(lengths, near=min(filter(None, places), default=0))
        return facts

    def _places(self, lines: Mapping[str, _Line], *, thorough: bool) -> dict[str, JobFacts]:
        """How many are ahead of each job found; and, if `thorough`, which are surely nowhere."""
        batches = {}
        for queue, (jobs, listed) in lines.items():
            ids = [job.id for job in jobs]
            lists = (f"{queue}:wait", f"{queue}:paused")
            commands = [command for key in lists for command in _searching(key, ids, listed)]
            if thorough:
                commands += [*state_commands(queue, ids), *[("EXISTS", job.key) for job in jobs]]
            batches[queue] = commands
        facts = {}
        for queue, answers in self._caller.ask_grouped(batches, atomic=True).items():
            if not any(isinstance(answer, Refusal) for answer in answers):
                facts.update(_found_in_line(lines[queue], answers, thorough))
        return facts

    def _ranked(self, by_queue: _ByQueue, counts: Mapping[str, _Counts]) -> dict[str, JobFacts]:
        """Jobs without a priority run before all that have one."""
        ranks = self._caller.ask_grouped(
            {
                (queue, job.key): [("ZRANK", f"{queue}:prioritized", job.id)]
                for queue, jobs in by_queue.items()
                for job in sorted(jobs, key=lambda job: job.priority)[:_CONFIRMED_JOBS]
            }
        )
        return {
            key: JobFacts(ahead=counts[queue].wait + counts[queue].paused + rank)
            for (queue, key), (rank,) in ranks.items()
            if isinstance(rank, int)
        }

    def _unlocked(self, by_queue: _ByQueue) -> dict[str, JobFacts]:
        # Locks first: without MULTI, a job that ends meanwhile is then seen to have ended.
        batches: dict[str, list[Command]] = {
            queue: [
                *(("EXISTS", f"{job.key}:lock") for job in jobs),
                ("LRANGE", f"{queue}:active", 0, -1),
            ]
            for queue, jobs in by_queue.items()
        }
        facts = {}
        for queue, (*locks, active) in self._caller.ask_grouped(batches, atomic=True).items():
            held = set(active) if isinstance(active, list) else set()
            for job, lock in zip(by_queue[queue], locks, strict=True):
                if lock == 0 and job.id in held:
                    facts[job.key] = JobFacts(lease_lost=True)
        return facts


def _found_in_line(line: _Line, answers: Sequence[Any], thorough: bool) -> dict[str, JobFacts]:
    ids = [job.id for job in line.jobs]
    replies, whole = iter(answers), True
    places: dict[str, int] = {}
    for _ in ("wait", "paused"):
        length = next(replies)
        whole &= length <= (_LONGEST_LISTED if line.listed else 2 * MAX_LIST_SEARCH)
        if line.listed:
            places |= {job_id: n for n, job_id in enumerate(reversed(next(replies)))}
            continue
        for job_id in ids:
            if found := [index for index in islice(replies, 2) if index is not None]:
                places[job_id] = length - 1 - found[0]
    facts = {job.key: JobFacts(ahead=places[job.id]) for job in line.jobs if job.id in places}
    if thorough and whole:
        placed = {*places, *states_from(ids, replies)}  # type: ignore[misc]
        lost = [job for job in line.jobs if next(replies) and job.id not in placed]
        facts |= {job.key: JobFacts(lost=True) for job in lost}
    return facts


def _counting(queue: str) -> list[Command]:
    return [
        ("HMGET", f"{queue}:meta", "paused", "concurrency", "max", "duration"),
        ("LLEN", f"{queue}:wait"),
        ("LLEN", f"{queue}:paused"),
        ("ZCARD", f"{queue}:prioritized"),
        ("LLEN", f"{queue}:active"),
        ("GET", f"{queue}:limiter"),
        ("PTTL", f"{queue}:limiter"),
        ("EXISTS", f"{queue}:stalled-check"),
        ("LRANGE", f"{queue}:active", 0, 2),
        ("ZREVRANGE", f"{queue}:completed", 0, 0),
    ]


def _searching(key: str, ids: Sequence[str], listed: bool) -> list[Command]:
    if listed:
        return [("LLEN", key), ("LRANGE", key, -_LONGEST_LISTED, -1)]
    searches = [
        ("LPOS", key, job_id, "RANK", end, "MAXLEN", MAX_LIST_SEARCH)
        for job_id in ids
        for end in (1, -1)
    ]
    return [("LLEN", key), *searches]
