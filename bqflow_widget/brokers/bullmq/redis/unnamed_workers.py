"""Workers whose connections have no name, such as those of Python's bullmq 2.15."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from bqflow_widget.brokers.bullmq import python_client
from bqflow_widget.brokers.bullmq.redis.connection import Command
from bqflow_widget.brokers.bullmq.redis.server import Caller
from bqflow_widget.brokers.bullmq.redis.workers import WorkerList, can_be_listed
from bqflow_widget.flow.snapshot import Gap, QueueFacts


class Unserved(NamedTuple):
    """A queue for which no worker is listed."""

    listing: WorkerList
    in_use: bool
    """It has an active job, a recent stall check or an open rate-limit window."""
    active: Sequence[str]
    completed: Sequence[str]
    """The ids of a few of its latest jobs."""


def served_unnamed(queues: Mapping[str, Unserved], caller: Caller) -> list[str]:
    """The keys of the queues that may well have such a worker."""
    traces = caller.ask_grouped({q: _traces(q, own) for q, own in queues.items() if own.in_use})
    return [
        queue
        for queue, own in queues.items()
        if own.listing.has_new_unnamed or (own.in_use and _shows_a_worker(own, traces[queue]))
    ]


def with_unnamed_worker(facts: QueueFacts) -> QueueFacts:
    """Such a worker may be too new to have checked for stalled jobs."""
    unseen, checks = (Gap(kind="workers-unnamed"),), facts.checks_stalls or None
    changed = {"workers": None, "near_misses": (), "unseen": unseen, "checks_stalls": checks}
    return facts.model_copy(update=changed)


def _traces(queue: str, own: Unserved) -> list[Command]:
    locks = [(command, f"{queue}:{n}:lock") for n in own.active for command in ("GET", "PTTL")]
    return [*locks, *[("HGET", f"{queue}:{n}", "pb") for n in (*own.active, *own.completed)]]


def _shows_a_worker(own: Unserved, traces: Sequence[Any]) -> bool:
    locks, names = traces[: 2 * len(own.active)], traces[2 * len(own.active) :]
    idle = own.listing.unnamed_idle
    # A lock is renewed halfway, so its worker last spoke less long ago than the lock has left.
    renewed = idle is not None and any(
        python_client.holds_lock(token) and isinstance(left, int) and idle <= _milliseconds(left)
        for token, left in zip(locks[::2], locks[1::2], strict=True)
    )
    refused_name = any(isinstance(name, str) and not can_be_listed(name) for name in names)
    return own.listing.has_unnamed or renewed or refused_name


def _milliseconds(number: int) -> timedelta:
    return timedelta(milliseconds=min(number, 10**15))
