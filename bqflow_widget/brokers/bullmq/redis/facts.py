"""Why ready and active jobs may not be moving: their queues' settings, workers and lists."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq.redis.address import Node
from bqflow_widget.brokers.bullmq.redis.connection import Command, NodeConnection, Refusal
from bqflow_widget.brokers.bullmq.redis.keys import queue_key
from bqflow_widget.brokers.bullmq.redis.pipeline_reads import state_commands, states_from
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.flow.job import Job
from bqflow_widget.flow.snapshot import Facts, Gap, JobFacts, QueueFacts, RateLimit, Worker
from bqflow_widget.flow.wording import one_line

MAX_LIST_SEARCH = 100_000
"""How far LPOS looks from each end of a waiting list."""

_SHORT_LIST = 2000
_LONGEST_LISTED = 20_000
_SEARCHED_JOBS = 3
_CONFIRMED_JOBS = 500
_LIMITED_BY_HAND = 2**53 - 1


class _Counts(NamedTuple):
    settings: list[str | None]
    wait: int
    paused: int
    prioritized: int
    active: int
    started: str | None
    """Jobs started in the rate limit's window."""
    window_left: int


class _Clients(NamedTuple):
    names: dict[str, str]
    """By the client's address, which tells a person more than its number does."""
    unseen: Gap | None = None


class FactFinder:
    def __init__(self, caller: Caller, prefix: str) -> None:
        self._caller = caller
        self._prefix = prefix
        self._clients: dict[Node, _Clients] = {}

    def facts(self, pending: Sequence[Job]) -> Facts:
        by_queue = defaultdict(list)
        for job in pending:
            by_queue[queue_key(job)].append(job)
        commands = [command for queue in by_queue for command in _counting(queue)]
        replies = iter(self._caller.ask_each(commands))
        queues = {}
        jobs: dict[str, JobFacts] = {}
        for queue, members in by_queue.items():
            counts = _Counts(*islice(replies, len(_Counts._fields)))
            if refusal := next((n for n in counts if isinstance(n, Refusal)), None):
                unseen = Gap(kind="queue-refused", error=one_line(str(refusal)))
                queues[members[0].queue] = QueueFacts(unseen=(unseen,))
                continue
            queues[members[0].queue] = self._queue(queue, members[0].queue, counts)
            jobs |= self._waiting(queue, [j for j in members if j.state == "waiting"], counts)
            jobs |= self._ranked(queue, [j for j in members if j.state == "prioritized"], counts)
            jobs |= self._unlocked(queue, [j for j in members if j.state == "active"])
        return Facts(queues=queues, jobs=jobs)

    def _queue(self, queue: str, name: str, counts: _Counts) -> QueueFacts:
        paused, concurrency = counts.settings[:2]
        node = self._caller.server.node_for(queue)
        if node not in self._clients:
            self._clients[node] = self._caller.server.run(node, self._caller.task, self._clients_of)
        clients = self._clients[node]
        rate_limit, limited = _rate_limit(counts)
        return QueueFacts(
            paused=paused is not None,
            workers=None if clients.unseen else self._workers(queue, name, clients),
            ready=counts.wait + counts.paused + counts.prioritized,
            active=counts.active,
            rate_limit=rate_limit,
            rate_limited=limited,
            concurrency=_number(concurrency),
            unseen=(clients.unseen,) if clients.unseen else (),
        )

    def _clients_of(self, connection: NodeConnection) -> _Clients:
        if connection.hello.get("role") == "replica":
            return _Clients({}, Gap(kind="workers-on-primary"))
        (listing,) = connection.ask([("CLIENT", "LIST")])
        if not isinstance(listing, str):
            return _Clients({}, Gap(kind="workers-refused"))
        names = {}
        for line in listing.splitlines():
            client = dict(pair.partition("=")[::2] for pair in line.split(" "))
            if client.get("name") and client.get("db") == str(self._caller.server.address.db):
                names[client.get("addr", "")] = client["name"]
        return _Clients(names)

    def _workers(self, queue: str, name: str, clients: _Clients) -> tuple[Worker, ...]:
        prefix, name = queue.rpartition(":")[::2] if name == queue else (self._prefix, name)
        # Node writes the queue's name in base64, and Python as it is.
        signs = (f"{prefix}:{base64.b64encode(name.encode()).decode()}", queue)
        return tuple(
            Worker(id=address, name=own)
            for address, client in clients.names.items()
            for sign, _, own in [client.partition(":w:")]
            if sign in signs
        )

    def _waiting(self, queue: str, jobs: list[Job], counts: _Counts) -> dict[str, JobFacts]:
        """Finds these jobs in the wait list. They read as waiting only by being nowhere else."""
        if not jobs:
            return {}
        length = counts.wait + counts.paused
        listed = length <= min(_SHORT_LIST + 2 * len(jobs), _LONGEST_LISTED)
        if not listed:
            # A lost job is left behind by its siblings, so it is among the oldest.
            jobs = sorted(jobs, key=lambda job: job.created_at or 0)[:_SEARCHED_JOBS]
        places, _ = self._places(queue, jobs, listed=listed, thorough=False)
        facts = {job.key: JobFacts(ahead=places[job.id]) for job in jobs if job.id in places}
        if suspects := [job for job in jobs if job.id not in places][:_CONFIRMED_JOBS]:
            _, lost = self._places(queue, suspects, listed=listed, thorough=True)
            facts |= {job.key: JobFacts(lost=True) for job in lost}
        return facts

    def _places(
        self, queue: str, jobs: list[Job], *, listed: bool, thorough: bool
    ) -> tuple[dict[str, int], list[Job]]:
        """How many are ahead of each job found; and, if `thorough`, which are surely nowhere."""
        ids = [job.id for job in jobs]
        lists = (f"{queue}:wait", f"{queue}:paused")
        commands = [command for key in lists for command in _searching(key, ids, listed)]
        if thorough:
            commands += [*state_commands(queue, ids), *[("EXISTS", job.key) for job in jobs]]
        (answers,) = self._caller.ask_transactions(queue, [commands])
        if any(isinstance(answer, Refusal) for answer in answers):
            return {}, []
        replies, whole = iter(answers), True
        places: dict[str, int] = {}
        for _ in lists:
            length = next(replies)
            whole &= length <= (_LONGEST_LISTED if listed else 2 * MAX_LIST_SEARCH)
            if listed:
                places |= {job_id: n for n, job_id in enumerate(reversed(next(replies)))}
                continue
            for job_id in ids:
                if found := [index for index in islice(replies, 2) if index is not None]:
                    places[job_id] = length - 1 - found[0]
        if not (thorough and whole):
            return places, []
        placed = {*places, *states_from(ids, replies)}  # type: ignore[misc]
        return places, [job for job in jobs if next(replies) and job.id not in placed]

    def _ranked(self, queue: str, jobs: list[Job], counts: _Counts) -> dict[str, JobFacts]:
        """Jobs without a priority run before all that have one."""
        jobs = sorted(jobs, key=lambda job: job.priority)[:_CONFIRMED_JOBS]
        ranks = self._caller.ask(queue, [("ZRANK", f"{queue}:prioritized", j.id) for j in jobs])
        return {
            job.key: JobFacts(ahead=counts.wait + counts.paused + rank)
            for job, rank in zip(jobs, ranks, strict=True)
            if isinstance(rank, int)
        }

    def _unlocked(self, queue: str, jobs: list[Job]) -> dict[str, JobFacts]:
        if not jobs:
            return {}
        # Locks first: without MULTI, a job that ends meanwhile is then seen to have ended.
        commands: list[Command] = [("EXISTS", f"{job.key}:lock") for job in jobs]
        commands.append(("LRANGE", f"{queue}:active", 0, -1))
        *locks, active = self._caller.ask_transactions(queue, [commands])[0]
        held = set(active) if isinstance(active, list) else set()
        return {
            job.key: JobFacts(lease_lost=True)
            for job, lock in zip(jobs, locks, strict=True)
            if lock == 0 and job.id in held
        }


def _counting(queue: str) -> list[Command]:
    return [
        ("HMGET", f"{queue}:meta", "paused", "concurrency", "max", "duration"),
        ("LLEN", f"{queue}:wait"),
        ("LLEN", f"{queue}:paused"),
        ("ZCARD", f"{queue}:prioritized"),
        ("LLEN", f"{queue}:active"),
        ("GET", f"{queue}:limiter"),
        ("PTTL", f"{queue}:limiter"),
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


def _rate_limit(counts: _Counts) -> tuple[RateLimit | None, bool]:
    """The limit, and whether it is reached."""
    most, duration = map(_number, counts.settings[2:])
    started = (_number(counts.started) or 0) if counts.window_left > 0 else 0
    if started >= _LIMITED_BY_HAND:
        left = timedelta(milliseconds=min(counts.window_left, 10**15))
        return RateLimit(limiter="manual", period=left), True
    if most and duration:
        period = timedelta(milliseconds=duration)
        return RateLimit(limiter="fixed-window", jobs=most, period=period), started >= most
    # A worker's own limit is not in Redis. Idle workers beside ready jobs show that it is reached.
    if started and not counts.active:
        return RateLimit(limiter="worker", jobs=started), True
    return None, False


def _number(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 17 else None
